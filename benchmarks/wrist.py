"""Agreement on the real biplane wrist, which has no ground truth.

In each frame the reference is the default search of both views from the rough fit to frame 99. Ten
starts lie up to 10 degrees and 10 mm from it on each axis. Distances are at the corners of the
radius's box: mTRE for two views, and mRPD for one, in the view that was used and in the other.
"""

from typing import Any

import cases
import numpy as np
from common import record

import jaxfluoro as jf


def rows(frame: int) -> list[dict[str, Any]]:
    """The scores of one frame, with both views and with each alone."""
    wrist = jf.datasets.wrist()
    xrays = wrist.xrays if frame == 99 else wrist.later_xrays
    ready, random = jf.prepare(wrist.radius), np.random.default_rng(frame)
    reference = jf.register(ready, xrays, wrist.pose).pose
    targets = np.asarray(reference.apply(ready.corners))
    starts = [cases.off(reference, targets.mean(0), (10, 10), random) for _ in range(10)]

    def distance(pose: jf.Pose, views: list[int]) -> float:
        if len(views) == 2:
            return float(jf.mtre(pose, reference, targets))
        return float(jf.mrpd(pose, reference, targets, xrays[views[0]].require_camera()))

    table = []
    for views in ([0, 1], [0], [1]):
        results = [jf.register(ready, [xrays[view] for view in views], start) for start in starts]
        own = np.array([distance(result.pose, views) for result in results])
        other = [distance(result.pose, [1 - view for view in views]) for result in results]
        ok = np.array([bool(result.ok) for result in results])
        table.append(
            {
                "frame": frame,
                "cameras": " and ".join(str(view + 1) for view in views),
                "within 0.5 mm, of 10": int((own < 0.5).sum()),
                "ok": int(ok.sum()),
                "ok but over 2 mm": int((ok & (own > 2)).sum()),
                "median (mm)": float(np.median(own)),
                "median mTRE (mm)": float(np.median([distance(r.pose, [0, 1]) for r in results])),
                "median in the other view (mm)": float(np.median(other)) if len(views) == 1 else "",
            }
        )
    return table


if __name__ == "__main__":
    record("wrist", [row for frame in (99, 158) for row in rows(frame)])
