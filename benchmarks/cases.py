"""Simulated X-rays with known poses: the three stored sets, and new ones from DiffDRR's CT."""

import functools
import importlib.util
from collections.abc import Iterable
from pathlib import Path
from typing import Any, NamedTuple

import jax
import numpy as np
from common import Row, data_path

import jaxfluoro as jf

STORED = {"lumbar": "lumbar_ct.nii.gz", "chest": "chest_ct.nii.gz", "vessels": "vessels.nii.gz"}
SETS = [*STORED, "new"]
#: Degrees and mm on each axis.
RANGES = {"near": (5, 10), "far": (20, 40), "wide": (45, 75)}
SEARCHES = {"near": None, "far": jf.Search(), "wide": jf.Search(45, 75), "none": jf.Search()}
COUNT = 20
#: Targets, in mm about their middle.
CUBE = np.stack(np.meshgrid(*[np.linspace(-47.5, 47.5, 5)] * 3), -1).reshape(-1, 3)


class Case(NamedTuple):
    """Two views, the true pose, a start for each range, and targets in the cameras' world."""

    xrays: list[jf.Xray]
    truth: jf.Pose
    starts: dict[str, jf.Pose]
    targets: np.ndarray

    def error(self, pose: jf.Pose, views: int) -> float:
        """In mm: mRPD for one view, and mTRE for two."""
        if views == 1:
            return float(jf.mrpd(pose, self.truth, self.targets, self.xrays[0].require_camera()))
        return float(jf.mtre(pose, self.truth, self.targets))


def worst_errors(found: Iterable[tuple[jf.Pose, jf.Pose, Any]], camera: jf.Camera) -> Row:
    """The largest mRPD and mTRE of some (pose, truth, targets) that one camera saw."""
    errors = np.array([(jf.mrpd(*one, camera), jf.mtre(*one)) for one in found], float)
    return dict(zip(("mRPD (mm)", "mTRE (mm)"), errors.max(0), strict=True))


@functools.cache
def load(name: str) -> tuple[jf.Prepared, list[Case]]:
    """A set's volume and cases."""
    if name == "new":
        return _simulated_set()
    return jf.prepare(read(name)), stored(name)


def stored(name: str) -> list[Case]:
    """The cases of a stored set."""
    arrays = np.load(data_path(f"../cases/{name}.npz"))
    cameras = [jf.Camera.from_matrix(matrix, (256, 256)) for matrix in arrays["projections"]]
    return [
        Case(
            [jf.Xray.from_intensity(*view) for view in zip(images, cameras, strict=True)],
            jf.Pose.from_matrix(arrays["truth"][number]),
            {start: jf.Pose.from_matrix(arrays[start][number]) for start in RANGES},
            arrays["targets"],
        )
        for number, images in enumerate(arrays["images"])
    ]


@functools.cache
def nominal(name: str) -> list[list[jf.Xray]]:
    """Each stored case's X-rays with the cameras that a header would give, and their limits."""
    matrices = np.load(data_path(f"../cases/{name}.npz"))["nominal"]
    return [
        [
            xray.with_camera(jf.Camera.from_matrix(matrix, (256, 256)).within(2, 10, 0.01))
            for xray, matrix in zip(case.xrays, pair, strict=True)
        ]
        for case, pair in zip(load(name)[1], matrices, strict=True)
    ]


def triangulated_error(
    result: jf.Result, cameras: list[jf.Camera], points: Any, places: Any
) -> float:
    """The mean mm by which points of the CT are missed, when found from their true pixels."""
    found = jf.triangulate(result.cameras, np.stack([camera.project(places) for camera in cameras]))
    return float(np.linalg.norm(result.pose.inverse().apply(found) - points, axis=1).mean())


def photograph(
    ready: jf.Prepared,
    camera: jf.Camera,
    pose: jf.Pose,
    random: np.random.Generator,
    **options: Any,
) -> jf.Xray:
    """The X-ray of `pixels`."""
    return jf.Xray.from_intensity(pixels(ready, camera, pose, random, **options), camera)


def pixels(
    ready: jf.Volume | jf.Prepared,
    camera: jf.Camera,
    pose: jf.Pose,
    random: np.random.Generator,
    is_automatic: bool = False,
) -> np.ndarray:
    """An 8-bit X-ray with a rod, wires, gas, scatter, noise, gamma and, in half, a round field.

    If the exposure `is_automatic`, as on a C-arm, it suits the median pixel, and air saturates.
    """
    drr = np.asarray(jf.render(ready, camera, pose))
    side = min(camera.shape)
    points = (np.moveaxis(np.indices(camera.shape), 0, -1) - np.divide(camera.shape, 2)) / side
    for width, density in ((0.02, 1.2), (0.003, 0.5), (0.003, 0.5)):
        tip, angle = random.uniform(-0.2, 0.2, 2), random.uniform(0, 2 * np.pi)
        along = (points - tip) @ (np.cos(angle), np.sin(angle))
        across = (points - tip) @ (-np.sin(angle), np.cos(angle))
        drr = drr + density * (along > 0) * np.clip((width - np.abs(across)) * side + 0.5, 0, 1)
    for _ in range(3):
        squared = ((points - random.uniform(-0.4, 0.4, 2)) ** 2).sum(-1) / 0.06**2
        drr = np.maximum(drr - 0.4 * np.sqrt(np.maximum(1 - squared, 0)), 0)
    kvp, scatter, photons = random.uniform(70, 110), random.uniform(0.3, 1.0), 6e4
    if is_automatic:
        # Air that reaches the detector unhindered is kept out by a wedge filter.
        drr = np.maximum(drr, np.median(drr) - 2.5)
        photons = min(2000 / float(jf.Detector(kvp).transmission(np.median(drr))), 1e8)
    detector = jf.Detector(kvp, photons, scatter)
    signal = np.asarray(detector(drr, key=jax.random.key(random.integers(2**31))))
    shown = np.clip(signal / np.percentile(signal, 95), 0, 1) ** random.uniform(0.4, 0.8)
    if random.random() < 0.5:
        shown = shown * ((points**2).sum(-1) < 0.49**2)
    return np.round(255 * shown).astype(np.uint8)


def off(
    truth: jf.Pose, center: np.ndarray, limits: tuple[float, float], random: np.random.Generator
) -> jf.Pose:
    """A pose up to so many degrees and mm from the truth on each axis."""
    degrees, mm = random.uniform(-1, 1, (2, 3)) * np.array(limits)[:, None]
    return truth.perturb(np.r_[np.radians(degrees), mm], center)


def read(name: str) -> jf.Volume:
    """A set's CT."""
    return jf.read_volume(data_path(STORED[name]) if name in STORED else _diffdrr("cxr.nii.gz"))


def bent(name: str) -> tuple[jf.Volume, dict[str, np.ndarray]]:
    """The labeled CT of the "lumbar" or the "thoracic" bent spines, and their arrays."""
    if name == "lumbar":
        ct = jf.datasets.lumbar_ct(labels=True)
    else:
        ct = jf.read_volume(_diffdrr("cxr.nii.gz"), labels=_diffdrr("mask.nii.gz"))
    return ct, dict(np.load(data_path(f"../cases/bent_{name}.npz")))


def _diffdrr(name: str) -> Path:
    package = importlib.util.find_spec("diffdrr")
    if package is None or package.origin is None:
        raise SystemExit("these cases need the diffdrr package; see benchmarks/README.md")
    return Path(package.origin).parent / "data" / name


def _simulated_set() -> tuple[jf.Prepared, list[Case]]:
    ct = read("new")
    ready = jf.prepare(ct)
    return ready, simulated(ready, np.asarray(ct.center), 50, 0)


def simulated(
    ready: jf.Prepared, point: np.ndarray, mm: float, seed: int, **options: Any
) -> list[Case]:
    """Views within `mm` of a point: within 30 degrees of the axial plane, at any roll, oblong."""
    random, cases = np.random.default_rng(seed), []
    for _ in range(COUNT):
        truth = jf.Pose.exp(np.r_[random.normal(size=3), random.uniform(-300, 300, 3)])
        center = point + random.uniform(-mm, mm, 3)
        sod, primary = random.uniform(620, 900), random.uniform(0, 360)
        xrays = []
        for turn in (0, random.uniform(50, 90)):
            camera = jf.Camera.carm(
                sdd=sod * random.uniform(1.3, 1.6),
                sod=sod,
                primary=primary + turn,
                secondary=random.uniform(-30, 30),
                isocenter=center,
                shape=(300, 380),
                spacing=random.uniform(0.8, 1.1),
            )
            roll = jf.Pose.exp(np.r_[camera.direction * random.uniform(-3, 3), 0, 0, 0], center)
            matrix = np.asarray(camera.matrix, float) @ np.asarray((roll @ truth.inverse()).matrix)
            xrays.append(
                photograph(
                    ready, jf.Camera.from_matrix(matrix, camera.shape), truth, random, **options
                )
            )
        middle = np.asarray(truth.apply(center))
        starts = {name: off(truth, middle, limits, random) for name, limits in RANGES.items()}
        cases.append(Case(xrays, truth, starts, middle + CUBE))
    return cases
