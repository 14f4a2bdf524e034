"""The `wide` search with one view, on simulated views of the lumbar CT that it was not tuned to.

Each set has 20 views within 25 mm of a point: from any side, up to 30 degrees from the axial plane,
at any roll. They come from our own renderer with `cases.pixels`' faults and an automatic exposure,
and show anatomy past the CT's ends. A success has an mRPD under 2 mm. Give a seed to try other
views without recording them; seed 1 was used in development.
"""

import sys

import cases
import numpy as np
from common import Row, record

import jaxfluoro as jf

#: The middle of each set's views, in the CT's LPS mm.
POINTS = {"lumbar spine": (4, -132, 297), "sacrum": (0, -100, 205), "hip": (83, -130, 162)}
_BEYOND = 50


def row(name: str, seed: int) -> Row:
    """The scores of one set."""
    ct = cases.read("lumbar")
    longer = np.pad(np.asarray(ct.values), ((0, 0), (0, 0), (_BEYOND, _BEYOND)), "symmetric")
    frame_of = np.asarray(ct.world_from_voxel) @ jf.Pose.exp([0, 0, 0, 0, 0, -_BEYOND]).matrix
    patient, ready = jf.prepare(jf.Volume(longer, frame_of)), jf.prepare(ct)
    seed = seed * len(POINTS) + list(POINTS).index(name)
    found = []
    for case in cases.simulated(patient, np.array(POINTS[name]), 25, seed, is_automatic=True):
        start, search = case.starts["wide"], cases.SEARCHES["wide"]
        result = jf.register(ready, case.xrays[0], start, search=search)
        found.append((case.error(result.pose, 1), bool(result.ok)))
    errors, ok = map(np.array, zip(*found, strict=True))
    return {
        "set": name,
        f"successes, of {len(found)}": int((errors < 2).sum()),
        "right and ok": int((ok & (errors < 2)).sum()),
        "ok but wrong": int((ok & (errors >= 2)).sum()),
        "median mRPD (mm)": float(np.median(errors)),
    }


if __name__ == "__main__":
    if len(sys.argv) > 1:
        print(*(row(name, int(sys.argv[1])) for name in POINTS), sep="\n")
    else:
        record("new_views", [row(name, 2) for name in POINTS])
