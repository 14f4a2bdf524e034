"""Every objective on two real scouts: `objectives_scouts.py [OBJECTIVE ...] [--near N] [--far N]`.

Each start is only refined (`search=None`). The error is the mean distance in the image's plane from
the scanner's own geometry, over a 95 mm cube at the CT's center; the patient may have moved a
little. A learned prior comes from the other scout, and a simulated one from the CT at the start.
Signatures are learned with the defaults, about the first near start. The names are those of
`objectives.py`, and the rows of objectives that are not named are kept.
"""

import argparse
import functools

import cases
import hard_cases
import jax
import numpy as np
from common import Row, update
from objectives import OBJECTIVES, SUCCESS, Cases

import jaxfluoro as jf

SCOUTS = {"phantom": "head", "head": "phantom"}
TRUTH = jf.Pose.identity()


class Scout(Cases):
    """A scout as a set of cases that differ only in their starts."""

    def __init__(self, name: str) -> None:
        trial = next(hard_cases.scout(name))
        self.name, self.ready, self.image = name, trial.volume, trial.xrays[0]
        self.volume, self.center = self.ready.volume, trial.places.mean(0)
        self.cameras = [self.image.require_camera()]

    def pose(self, kind: str, case: int) -> jf.Pose:
        return cases.off(TRUTH, self.center, cases.RANGES[kind], np.random.default_rng(case))

    def xray(self, case: int, view: int = 0) -> jf.Xray:
        return self.image

    def prior(self, case: int) -> jf.Prior:
        other = _scout(SCOUTS[self.name])
        return jf.learn_prior(other.ready, other.image)

    @functools.cached_property
    def signatures(self) -> jf.Signatures:
        view = self.ready, self.cameras[0], self.pose("near", 0)
        return jf.learn_signatures(*view, key=jax.random.key(1))

    @functools.cached_property
    def segmentation(self) -> jf.Segmentation:
        """The same for every start."""
        return super().fuzzy(0)

    def fuzzy(self, case: int) -> jf.Segmentation:
        return self.segmentation

    def errors(self, objective: str, start: str, count: int) -> np.ndarray:
        """In mm, from each start."""
        found = [self.job(objective, case, start)().pose for case in range(count)]
        targets = self.center + cases.CUBE
        return np.array([jf.mrpd(pose, TRUTH, targets, self.cameras[0]) for pose in found], float)


_scout = functools.cache(Scout)


def _place(row: Row) -> tuple[str, int]:
    return row["scout"], list(OBJECTIVES).index(row["objective"])


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("objectives", nargs="*", choices=OBJECTIVES)
    parser.add_argument("--near", type=int, default=6, help="starts within 5 degrees and 10 mm")
    parser.add_argument("--far", type=int, default=6, help="starts within 20 degrees and 40 mm")
    arguments = parser.parse_args()
    for objective in arguments.objectives or OBJECTIVES:
        for name in SCOUTS:
            near = _scout(name).errors(objective, "near", arguments.near)
            far = _scout(name).errors(objective, "far", arguments.far)
            row = {"scout": name, "objective": objective}
            row |= {"near: median (mm)": float(np.median(near)), "near: largest": float(near.max())}
            for start, errors in (("near", near), ("far", far)):
                rate = f"{(errors < SUCCESS).sum()}/{len(errors)}"
                row[f"{start}: successes"] = rate if len(errors) else "not measured"
            update("objectives_scouts", row, _place)
