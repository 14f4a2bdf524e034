"""The real wrist's three bones together. There is no ground truth, so results must agree.

The reference is `register_bodies` from the rough fits to frame 99, and for frame 158 from that
result. Each of ten starts has every bone up to 10 degrees and 8 mm from the reference on each axis.
Distances are the mean at the corners of a bone's box, for the worst bone.
"""

from functools import partial
from typing import Any

import cases
import numpy as np
from common import Row, record

import jaxfluoro as jf


def rows() -> list[Row]:
    """The agreement in each frame, and the radius found with no start."""
    wrist, (volumes, poses) = jf.datasets.wrist(), jf.datasets.wrist_bones()
    bodies = jf.prepare_bodies(volumes)
    corners = {name: jf.prepare(volume).corners for name, volume in volumes.items()}

    def row(task: str, calls: list[Any], reference: dict[str, jf.Result]) -> Row:
        found = [call() for call in calls]
        worst = [max(_apart(one[n], reference[n], corners[n]) for n in one) for one in found]
        ok = [all(result.ok for result in one.values()) for one in found]
        return {
            "task": task,
            "trials": len(calls),
            "ok and within 0.5 mm": int((np.array(ok) & (np.array(worst) < 0.5)).sum()),
            "median (mm)": float(np.median(worst)),
        }

    table, alone = [], jf.prepare(volumes["radius"])
    for number, xrays in ((99, wrist.xrays), (158, wrist.later_xrays)):
        reference, random = jf.register_bodies(bodies, xrays, poses), np.random.default_rng(number)
        if not all(result.ok for result in reference.values()):
            raise SystemExit(f"frame {number} was not found: {reference}")
        poses = {name: result.pose for name, result in reference.items()}
        starts = [
            {
                n: cases.off(r.pose, np.asarray(r.center), (10, 8), random)
                for n, r in reference.items()
            }
            for _ in range(10)
        ]
        calls = [partial(jf.register_bodies, bodies, xrays, start) for start in starts]
        table.append(row(f"frame {number}, three bones", calls, reference))
        calls = [lambda xrays=xrays: {"radius": jf.register(alone, xrays)}]
        table.append(row(f"frame {number}, the radius with no start", calls, reference))
    return table


def _apart(one: jf.Result, other: jf.Result, points: Any) -> float:
    return float(jf.mtre(one.pose, other.pose, other.pose.apply(points)))


if __name__ == "__main__":
    record("wrist_bones", rows())
