"""Two-view registration with the cameras of a header, and from clicks: `rough_starts.py [SET ...]`.

Each row is the 20 simulated cases of a stored set. *Nominal* cameras are off by up to 2 degrees and
10 mm on each axis and 1% in focal length, and are given with those limits. With *clicks* there is
no start: three random corners of the targets' cube are clicked in both views, each 2 pixels off in
a random direction. `near` only refines, and the other rows use the default search.

The error is the targets' mean distance from the truth, when their true pixels are triangulated with
`result.cameras` and taken into the CT with `result.pose`. The time is the mean of warm calls, over
that with exact cameras from the same start, or from `far` for clicks.
"""

import sys
import time

import cases
import numpy as np
from common import Row, update

import jaxfluoro as jf

#: The cameras and the start of each row.
ROWS = [("nominal", "near"), ("nominal", "far"), ("exact", "clicks"), ("nominal", "clicks")]


def clicked(case: cases.Case, seed: int) -> jf.Landmarks:
    """Three points, each clicked 2 pixels off in both views."""
    random = np.random.default_rng(seed)
    corners = np.argsort(np.linalg.norm(case.targets - case.targets.mean(0), axis=1))[-8:]
    places = case.targets[random.choice(corners, 3, replace=False)]
    pixels = np.stack([xray.require_camera().project(places) for xray in case.xrays])
    angles = random.uniform(0, 2 * np.pi, pixels.shape[:2])
    misses = 2 * np.stack([np.cos(angles), np.sin(angles)], -1)
    return jf.Landmarks(case.truth.inverse().apply(places), pixels + misses)


def run(name: str, cameras: str, start: str) -> tuple[list[jf.Result], float]:
    """A set's results, and their warm time in all."""
    ready, each = cases.load(name)
    views = cases.nominal(name) if cameras == "nominal" else [case.xrays for case in each]
    search = cases.SEARCHES.get(start, jf.Search())
    clicks = [clicked(case, seed) if start == "clicks" else None for seed, case in enumerate(each)]
    for count in (2, len(each)):  # The first pass compiles.
        begun, inputs = time.perf_counter(), zip(each, views, clicks[:count], strict=False)
        results = [
            jf.register(ready, xrays, case.starts.get(start), search=search, landmarks=landmarks)
            for case, xrays, landmarks in inputs
        ]
    return results, time.perf_counter() - begun


def rows(name: str) -> list[Row]:
    """The scores of one set."""
    exact, table = {start: run(name, "exact", start)[1] for start in ("near", "far")}, []
    for cameras, start in ROWS:
        (results, took), errors = run(name, cameras, start), []
        for result, case in zip(results, cases.load(name)[1], strict=True):
            true, points = [x.camera for x in case.xrays], case.truth.inverse().apply(case.targets)
            errors.append(cases.triangulated_error(result, true, points, case.targets))
        right, ok = np.array(errors) < 1, np.array([bool(result.ok) for result in results])
        table.append(
            {
                "cameras": cameras,
                "start": start,
                "set": name,
                "within 1 mm, of 20": int(right.sum()),
                "median error (mm)": float(np.median(errors)),
                "right and ok": int((right & ok).sum()),
                "wrong but ok": int((~right & ok).sum()),
                "time over exact": took / exact.get(start, exact["far"]),
            }
        )
    return table


def place(row: Row) -> tuple[int, int]:
    """Where a row stands in the table."""
    return ROWS.index((row["cameras"], row["start"])), cases.SETS.index(row["set"])


if __name__ == "__main__":
    for name in sys.argv[1:] or cases.STORED:
        for row in rows(name):
            update("rough_starts", row, place)
