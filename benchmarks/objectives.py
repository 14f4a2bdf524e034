"""Every objective on the simulated cases: `objectives.py [--sets ...] [--objectives ...]`.

Each start is only refined (`search=None`), on the first view. A prior is learned from the second
view of the same case, or simulated at the start. Signatures are learned from the CT alone. Each
registration is appended to `results/objectives.csv` and is never repeated, so delete that file to
start again. The tables are made from it. The recorded registrations are those of release 0.1.0, and
hold only mRPD. For times, see `objectives_time.py`.
"""

import argparse
import csv
import functools
from collections.abc import Callable
from pathlib import Path
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from common import RESULTS, data_path, record
from scipy import stats
from scipy.spatial.transform import Rotation

import jaxfluoro as jf
from jaxfluoro.segmentation import ViewRange

SETS = {"chest": "chest_ct", "vessels": "vessels", "lumbar": "lumbar_ct"}
LOG = RESULTS / "objectives.csv"
SUCCESS = 2.0


class Cases:
    """One set of cases, and what is learned from it. Signatures are kept in `folder`, if given."""

    def __init__(self, name: str, folder: Path | None = None) -> None:
        self.name, self.folder = name, folder
        self.arrays = dict(np.load(data_path("").parent / "cases" / f"{name}.npz"))
        self.volume = jf.read_volume(data_path(f"{SETS[name]}.nii.gz"))
        self.ready, shape = jf.prepare(self.volume), self.arrays["images"].shape[2:]
        self.cameras = [jf.Camera.from_matrix(m, shape) for m in self.arrays["projections"]]

    def pose(self, kind: str, case: int) -> jf.Pose:
        """The truth, or a start."""
        return jf.Pose.from_matrix(self.arrays[kind][case])

    def xray(self, case: int, view: int = 0) -> jf.Xray:
        """One view of a case."""
        return jf.Xray.from_intensity(self.arrays["images"][case, view], self.cameras[view])

    def prior(self, case: int) -> jf.Prior:
        """From the second view."""
        return jf.learn_prior(self.ready, self.xray(case, 1), self.pose("truth", case))

    def fuzzy(self, case: int) -> jf.Segmentation:
        """Of the first view."""
        return jf.segment(self.signatures, self.xray(case))

    @functools.cached_property
    def signatures(self) -> jf.Signatures:
        """Learned about the cases' mean pose, over a range that covers them all."""
        saved = self.folder and self.folder / f"{self.name}.npz"
        if saved and saved.exists():
            return jf.load(saved, jf.Signatures)
        truths, target = self.arrays["truth"], np.append(self.arrays["targets"].mean(0), 1)
        middle = np.eye(4)
        middle[:3, :3] = Rotation.from_matrix(truths[:, :3, :3]).mean().as_matrix()
        middle[:3, 3] = (target - middle @ (np.linalg.inv(truths) @ target).mean(0))[:3]
        cover, pose = ViewRange(source=0, tilt=0, degrees=11, mm=17), jf.Pose.from_matrix(middle)
        key = jax.random.key(1)
        learned = jf.learn_signatures(self.ready, self.cameras[0], pose, key=key, view_range=cover)
        if saved:
            jf.save(saved, learned)
        return learned

    @functools.cached_property
    def layers(self) -> jf.Layers:
        """For the path-space objectives."""
        return jf.prepare_layers(self.ready, self.signatures.bins)

    @functools.cached_property
    def bone(self) -> jf.Prepared:
        """The CT's bone alone."""
        return jf.prepare(jf.bone_volume(self.volume))

    def job(self, objective: str, case: int, start: str) -> Callable[[], jf.Result]:
        """One registration, with all that it needs made ready."""
        volume, xray, pose = self.ready, self.xray(case), self.pose(start, case)
        if objective == "bone map":
            fuzzy = self.fuzzy(case)
            volume, xray = self.bone, jf.Xray(fuzzy.bone, xray.camera, fuzzy.known)
        chosen = OBJECTIVES[objective](self, case, pose)
        return lambda: jf.register(volume, xray, pose, objective=chosen, search=None)


def _mixed(term: Any, alpha: float, **options: Any) -> Callable[[Cases, int, jf.Pose], Any]:
    # With alpha as an array, one compiled program serves a term alone, the prior alone, and both.
    return lambda s, i, _: jf.WithPrior(s.prior(i), term, jnp.float32(alpha), **options)


def _simulated(term: Any) -> Callable[[Cases, int, jf.Pose], Any]:
    return lambda s, i, pose: jf.WithPrior(
        jf.simulate_prior(s.ready, s.cameras[0], pose, key=jax.random.key(i)),
        term,
        jnp.float32(0.5),
    )


OBJECTIVES: dict[str, Callable[[Cases, int, jf.Pose], Any]] = {
    "PI + JSD": _mixed(jf.PatternIntensity(), 0.5),
    "PI": _mixed(jf.PatternIntensity(), 0),
    "JSD": _mixed(jf.PatternIntensity(), 1),
    "MI + JSD": _mixed(jf.MutualInformation(), 0.5),
    "MI": _mixed(jf.MutualInformation(), 0),
    "PI + simulated JSD": _simulated(jf.PatternIntensity()),
    "PI + exact JSD": _mixed(jf.PatternIntensity(), 0.5, mapping="exact"),
    "LocalNCC": lambda *_: jf.LocalNCC(),
    "GradientNCC": lambda *_: jf.GradientNCC(),
    "NCC": lambda *_: jf.NCC(),
    "LocalNCC + JSD": _mixed(jf.LocalNCC(), 0.5),
    "path EMD": lambda s, i, _: jf.PathEMD(s.layers, s.fuzzy(i)),
    "path MI": lambda s, i, _: jf.PathInformation(s.layers, s.fuzzy(i)),
    "bone map": lambda *_: jf.LocalNCC(),
}


def applies(objective: str, name: str) -> bool:
    """The vessels are not in HU, and their images are subtracted."""
    return name != "vessels" or not any(word in objective for word in ("path", "bone", "simulated"))


def logged() -> list[list[str]]:
    """Objective, set, start, case, starting mTRE and final mRPD of each registration so far."""
    return list(csv.reader(LOG.read_text().splitlines())) if LOG.exists() else []


def measure(cases: Cases, objective: str, start: str) -> None:
    """Run and log the registrations that are not logged yet."""
    done, targets = [row[:4] for row in logged()], cases.arrays["targets"]
    for case in range(len(cases.arrays["truth"])):
        if (key := [objective, cases.name, start, str(case)]) not in done:
            truth, found = cases.pose("truth", case), cases.job(objective, case, start)().pose
            before = jf.mtre(cases.pose(start, case), truth, targets)
            after = jf.mrpd(found, truth, targets, cases.cameras[0])
            with LOG.open("a") as file:
                print(*key, f"{before:.2f}", f"{after:.3f}", sep=",", file=file)


def capture_range(before: np.ndarray, after: np.ndarray) -> float:
    """The largest starting mTRE, of a success, up to which 95% of the starts succeed."""
    order = np.argsort(before)
    won = after[order] < SUCCESS
    return float(
        before[order][won & (won.cumsum() >= 0.95 * np.arange(1, len(won) + 1))].max(initial=0)
    )


def _rate(errors: np.ndarray) -> str:
    won = int((errors < SUCCESS).sum())
    low, high = stats.binomtest(won, len(errors)).proportion_ci(method="wilson")
    return f"{won}/{len(errors)} ({low:.0%} to {high:.0%})"


def _resampled(statistic: Callable[..., Any], digits: int, *columns: np.ndarray) -> str:
    draws = np.random.default_rng(0).integers(len(columns[0]), size=(1000, len(columns[0])))
    low, high = np.percentile(
        [statistic(*(c[draw] for c in columns)) for draw in draws], [2.5, 97.5]
    )
    return f"{statistic(*columns):.{digits}f} ({low:.{digits}f} to {high:.{digits}f})"


def summary(objective: str, name: str) -> dict[str, Any]:
    """One row, with 95% intervals: Wilson's for rates, and the bootstrap's for the rest."""
    mine = [row for row in logged() if row[:2] == [objective, name]]
    near, far = (
        np.array([r[4:] for r in mine if r[2] == s], float).reshape(-1, 2) for s in ("near", "far")
    )
    missing, both = "not measured", np.concatenate([near, far])
    capture = _resampled(capture_range, 0, *both.T) if len(near) else missing
    return {
        "set": name,
        "objective": objective,
        "near: successes": _rate(near[:, 1]) if len(near) else missing,
        "near: median mRPD (mm)": _resampled(np.median, 2, near[:, 1]) if len(near) else missing,
        "far: successes": _rate(far[:, 1]) if len(far) else missing,
        "capture range (mm)": capture,
        "largest start (mm)": round(both[:, 0].max()) if len(both) else missing,
    }


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--sets", nargs="*", choices=SETS, default=list(SETS))
    parser.add_argument("--objectives", nargs="*", choices=OBJECTIVES, default=list(OBJECTIVES))
    parser.add_argument("--starts", nargs="*", choices=("near", "far"), default=("near", "far"))
    parser.add_argument("--signatures", type=Path, help="a folder to keep learned signatures in")
    arguments = parser.parse_args()
    for name in arguments.sets:
        cases = Cases(name, arguments.signatures)
        for objective in filter(lambda one: applies(one, name), arguments.objectives):
            for start in arguments.starts:
                measure(cases, objective, start)
    record(
        "objectives", [summary(o, name) for name in SETS for o in OBJECTIVES if applies(o, name)]
    )
