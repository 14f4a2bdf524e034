"""What a search costs when it finds nothing, beside one that succeeds.

A success registers the chest CT to the first view of a stored chest case. A failure has the same
camera and start, but the pixels of a lumbar case, so no pose is right. Its time includes the
searches in the flipped X-ray that `register` makes before it gives up. `far` uses the default
search, `wide` uses 45 degrees and 75 mm, and `none` has no start.

Each time is the median over five cases, or three with no start, after everything has been compiled.
The run stops if a success is not ok, or if a failure is.
"""

from functools import partial

import cases
import numpy as np
from common import Row, record, rtk_frame, timed

import jaxfluoro as jf

#: The number of cases for each kind of start.
COUNTS = {"far": 5, "wide": 5, "none": 3}


def frames(start: str, pixels_of: str) -> float:
    """The median RTK frames of registering the chest CT to the pixels of one set's cases."""
    ready, chest = cases.load("chest")
    calls = []
    for case, source in zip(chest[: COUNTS[start]], cases.stored(pixels_of), strict=False):
        xray = source.xrays[0].with_camera(case.xrays[0].require_camera())
        pose, search = case.starts.get(start), cases.SEARCHES[start]
        calls.append(partial(jf.register, ready, xray, pose, search=search))
    calls[0]()  # This compiles.
    times, results = zip(*map(timed, calls), strict=True)
    if any(bool(result.ok) != (pixels_of == "chest") for result in results):
        raise SystemExit(f"a wrong status from the start {start!r}, with {pixels_of} X-rays")
    return float(np.median(times)) / rtk_frame()


def row(start: str) -> Row:
    """The times for one kind of start."""
    success, failure = frames(start, "chest"), frames(start, "lumbar")
    return {
        "start": start,
        "success (RTK frames)": success,
        "failure (RTK frames)": failure,
        "failure over success": failure / success,
    }


if __name__ == "__main__":
    record("failed_search", [row(start) for start in COUNTS])
