"""The prior with two views, at the default `alpha`: `objectives_views.py`.

The first ten cases of a simulated set are refined from their near starts (`search=None`). A learned
prior comes from one of the other ten cases, which has another pose, gamma, gas and instruments. A
simulated one comes from the CT at the start.
"""

from collections.abc import Callable
from typing import Any

import cases
import jax
import numpy as np
from common import Row, record

import jaxfluoro as jf

COUNT = 10
#: Each takes the CT, the case and an earlier one.
PRIORS: dict[str, Callable[[jf.Prepared, cases.Case, cases.Case], jf.Prior | None]] = {
    "none": lambda *_: None,
    "learned from both views": lambda ct, _, other: jf.learn_prior(ct, other.xrays, other.truth),
    "learned from the first": lambda ct, _, other: jf.learn_prior(ct, other.xrays[0], other.truth),
    "simulated": lambda ct, case, _: jf.simulate_prior(
        ct, [x.require_camera() for x in case.xrays], case.starts["near"], key=jax.random.key(0)
    ),
}


def measure(name: str, term: Any, kind: str) -> Row:
    """One row of the table."""
    (ct, each), errors = cases.load(name), []
    for case, other in zip(each[:COUNT], each[COUNT:], strict=True):
        prior = PRIORS[kind](ct, case, other)
        objective = term if prior is None else jf.WithPrior(prior, term)
        result = jf.register(ct, case.xrays, case.starts["near"], objective=objective, search=None)
        errors.append(case.error(result.pose, 2))
    return {
        "set": name,
        "objective": type(term).__name__,
        "prior": kind,
        "median mTRE (mm)": float(np.median(errors)),
        "largest": max(errors),
    }


if __name__ == "__main__":
    terms = jf.PatternIntensity(), jf.LocalNCC()
    rows = [
        measure(n, term, kind) for n in ("lumbar", "chest") for term in terms for kind in PRIORS
    ]
    record("objectives_views", rows)
