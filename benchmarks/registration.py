"""How often `register` succeeds on simulated X-rays, and how well it knows.

Each row is 20 cases. The error is mRPD with one view and mTRE with two; a success is under 2 mm.
`near` only refines, `far` uses the default search, `wide` uses 45 degrees and 75 mm, and `none` has
no start. The stored sets come from another renderer; `new` is simulated by this library's own, from
DiffDRR's CT. A prediction holds if the real mTRE is under 3 times `target_error`.

Name a set, a start and a number of views to run only those; rows are merged into the table, and one
that is absent has not been measured.
"""

import argparse
import itertools
from typing import Any

import cases
import numpy as np
from cases import SEARCHES
from common import update

import jaxfluoro as jf


def row(name: str, start: str, views: int) -> dict[str, Any]:
    """The scores of one set from one kind of start."""
    ready, each = cases.load(name)
    found = []
    for case in each:
        result = jf.register(
            ready, case.xrays[:views], case.starts.get(start), search=SEARCHES[start]
        )
        predicted = result.target_error(case.truth.inverse().apply(case.targets)).mean()
        errors = [case.error(result.pose, count) for count in (views, 1, 2)]
        found.append((*errors, result.ok, predicted))
    error, mrpd, mtre, ok, predicted = np.array(found, float).T
    right, ok = error < 2, ok > 0
    return {
        "start": start,
        "views": views,
        "set": name,
        "cases": len(each),
        "succeed": int(right.sum()),
        "median mRPD (mm)": float(np.median(mrpd)),
        "median mTRE (mm)": float(np.median(mtre)),
        "median predicted (mm)": float(np.median(predicted)),
        "right and ok": int((right & ok).sum()),
        "wrong but ok": int((~right & ok).sum()),
        "prediction holds": int((ok & (mtre < 3 * predicted)).sum()),
    }


def place(row: dict[str, Any]) -> tuple[int, int, int]:
    """Where a row stands in the table."""
    return list(SEARCHES).index(row["start"]), row["views"], cases.SETS.index(row["set"])


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--sets", nargs="+", choices=cases.SETS, default=cases.SETS)
    parser.add_argument("--starts", nargs="+", choices=SEARCHES, default=list(SEARCHES))
    parser.add_argument("--views", nargs="+", type=int, choices=(1, 2), default=[1, 2])
    arguments = parser.parse_args()
    for run in itertools.product(arguments.sets, arguments.starts, arguments.views):
        update("registration", row(*run), place)
