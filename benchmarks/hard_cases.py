"""The hard set: registrations whose status and error bar are easy to get wrong.

Each function yields the trials of one source of X-rays. All is seeded.
"""

import functools
import itertools
from collections.abc import Iterator
from typing import Any, NamedTuple

import cases
import jax
import numpy as np
from common import data_path

import jaxfluoro as jf

_CORNERS = np.indices((2, 2, 2)).reshape(3, -1).T - 0.5
_DOSES = (1e4, 1e5, 1e6, 1e7, 1e8)


class Trial(NamedTuple):
    """`register`'s arguments, and the true places of some points of the volume.

    With `true_cameras`, the X-rays' own are rough, and errors are judged through the refined ones.
    """

    group: str
    volume: Any
    xrays: list[jf.Xray]
    start: jf.Pose
    options: dict[str, Any]
    points: np.ndarray
    places: np.ndarray
    true_cameras: list[jf.Camera] | None = None


def _trial(
    group: str, volume: Any, xrays: Any, truth: jf.Pose, start: jf.Pose, points: Any, **options: Any
) -> Trial:
    options = {"search": None} | options
    return Trial(
        group, volume, list(xrays), start, options, points, np.asarray(truth.apply(points))
    )


def _middle(ct: jf.Volume, label: int) -> np.ndarray:
    voxel = np.argwhere(np.asarray(ct.label_at_voxels()) == label).mean(0)
    return (np.asarray(ct.world_from_voxel) @ np.r_[voxel, 1])[:3]


def _collimated(xray: jf.Xray, point: Any, side: int) -> jf.Xray:
    middle = np.asarray(xray.require_camera().project(point))[::-1, None, None]
    return xray.with_mask((np.abs(np.indices(xray.image.shape) - middle) < side / 2).all(0))


def _vertebra_trials(
    ct: jf.Volume, xrays: Any, truth: jf.Pose, labels: tuple[int, int], random: np.random.Generator
) -> Iterator[Trial]:
    """One vertebra from its own place, and from its neighbor's."""
    own, other = (_middle(ct, label) for label in labels)
    right = cases.off(truth, truth.apply(own), (3, 4), random)
    wrong, points = right @ jf.Pose.from_euler((0, 0, 0), other - own), own + 40 * _CORNERS
    alone = functools.partial(_trial, volume=ct, truth=truth, points=points, labels=labels[0])
    yield alone("one vertebra", xrays=xrays, start=right)
    yield alone("a level off", xrays=xrays, start=wrong)
    yield _trial("a level off", ct, xrays, truth, wrong, points)
    yield _trial("a level off", ct, xrays, truth, wrong, points, target=own, radius=25)
    beyond = truth.apply(other + 0.7 * (other - own))
    elsewhere = [_collimated(xray, beyond, 90) for xray in xrays]
    yield alone("out of the field", xrays=elsewhere, start=wrong, search=jf.Search())


def phantoms(name: str) -> Iterator[Trial]:
    """The spine or the vessel phantom at each dose, by this library's own renderer."""
    ct, random = getattr(jf.phantoms, name)(), np.random.default_rng(1)
    ready, reach = jf.prepare(ct), {"lumbar": 95, "vessels": 60}[name]
    for number, (photons, views) in enumerate(itertools.product(_DOSES, (1, 1, 1, 2))):
        truth, xrays = cases.off(jf.Pose.identity(), np.zeros(3), (5, 5), random), []
        for primary in (0, 90, 40, 0)[number % 4] + np.array([0, 90])[:views]:
            camera = jf.Camera.carm(
                sdd=1100, sod=750, primary=primary, shape=(256, 256), spacing=1.2
            )
            drr, key = jf.render(ready, camera, truth), jax.random.key(random.integers(2**31))
            xrays.append(jf.Xray.from_intensity(jf.Detector(photons=photons)(drr, key=key), camera))
        start = cases.off(truth, truth.shift, cases.RANGES["near"], random)
        yield _trial("each dose", ready, xrays, truth, start, reach * _CORNERS)
        narrow = [_collimated(xray, truth.shift, 75) for xray in xrays]
        start = cases.off(truth, truth.shift, (3, 4), random)
        yield _trial("narrow field", ready, narrow, truth, start, 40 * _CORNERS)
        if name == "lumbar":
            labels = ((3, 2), (3, 4), (2, 3), (4, 3), (2, 1))[number % 5]
            yield from _vertebra_trials(ct, xrays, truth, labels, random)


def simulated(name: str) -> Iterator[Trial]:
    """One of the sets of `cases`, with cameras, fields and starts made harder."""
    (ready, each), random = cases.load(name), np.random.default_rng(2)
    for number, case in enumerate(each[:10]):
        middle, truth, near = case.targets.mean(0), case.truth, case.starts["near"]
        points = np.asarray(truth.inverse().apply(case.targets))
        one = [case.xrays[number % 2]]
        whole = functools.partial(_trial, volume=ready, truth=truth, points=points)
        yield whole("whole field", xrays=one, start=near)
        yield whole("whole field", xrays=case.xrays, start=near)
        yield whole("start too far", xrays=one, start=case.starts["far"])
        yield whole("start too far", xrays=one, start=case.starts["wide"], search=jf.Search())

        small = functools.partial(whole, points=points.mean(0) + 40 * _CORNERS)
        close = cases.off(truth, middle, (3, 4), random)
        for xrays in (one, case.xrays):
            narrow = [_collimated(xray, middle, 60 + 30 * (number % 3) // 2) for xray in xrays]
            yield small("narrow field", xrays=narrow, start=close)
            yield small("narrow field", xrays=xrays, start=close, target=points.mean(0), radius=25)
        yield small("narrow field", xrays=narrow[:1], start=case.starts["far"], search=jf.Search())

        for twist in (np.radians(3) * np.eye(6)[number % 3], 10 * np.eye(6)[3 + number % 3]):
            camera = case.xrays[1].require_camera()
            matrix = np.asarray(camera.matrix) @ np.asarray(jf.Pose.exp(twist, middle).matrix)
            moved = case.xrays[1].with_camera(jf.Camera.from_matrix(matrix, camera.shape))
            yield whole(
                "views disagree", xrays=[case.xrays[0], moved], start=near, search=jf.Search()
            )

        if name in cases.STORED:
            rough, cameras = cases.nominal(name)[number], [xray.camera for xray in case.xrays]
            for views in (1, 2):
                trial = whole("rough cameras", xrays=rough[:views], start=near)
                yield trial._replace(true_cameras=cameras[:views])
        if name == "lumbar":
            labels = ((28, 29), (29, 28), (28, 27))[number % 3]
            xrays = case.xrays if number % 5 == 4 else one
            yield from _vertebra_trials(_labeled_lumbar(), xrays, truth, labels, random)


@functools.cache
def _labeled_lumbar() -> jf.Volume:
    return jf.read_volume(data_path("lumbar_ct.nii.gz"), labels=data_path("lumbar_labels.nii.gz"))


def bent(name: str) -> Iterator[Trial]:
    """One rigid pose for a spine that has bent. The targets are points of all its vertebrae."""
    arrays = np.load(data_path(f"../cases/bent_{name}.npz"))
    ready = jf.prepare(cases.read({"lumbar": "lumbar", "thoracic": "new"}[name]))
    cameras = [jf.Camera.from_matrix(matrix, (384, 384)) for matrix in arrays["projections"]]
    points = arrays["points"]
    for images, truths, start in zip(
        arrays["images"], arrays["truth"], arrays["start"], strict=True
    ):
        xrays = [jf.Xray.from_intensity(*view) for view in zip(images, cameras, strict=True)]
        places = points @ truths[:, :3, :3].mT + truths[:, None, :3, 3]
        for views in (xrays[:1], xrays):
            rest = jf.Pose.from_matrix(start), {}, points.reshape(-1, 3), places.reshape(-1, 3)
            yield Trial("bent spine", ready, views, *rest)


def wrist(frame: int) -> Iterator[Trial]:
    """Real X-rays of four bones. The reference is this library's stored fit to both views."""
    data, fits = jf.datasets.wrist(), np.load(data_path("wrist/fits.npz"))
    both, random = data.xrays if frame == 99 else data.later_xrays, np.random.default_rng(frame)
    for bone in ("rad", "uln", "mc2_mc3", "mc3"):
        path, spacing = data_path(f"wrist/{bone}_dcm_cropped.tif"), (0.39625, 0.39625, 0.625)
        ready = jf.prepare(jf.read_volume(path, unit="attenuation", spacing=spacing))
        truth, points = jf.Pose.from_matrix(fits[f"{bone}_{frame}"]), np.asarray(ready.corners)
        middle = np.asarray(truth.apply(points.mean(0)))
        for xrays in (both, both[:1], both[1:]):
            for limits in ((2, 2), (2, 2), (20, 20)):
                start = cases.off(truth, middle, limits, random)
                yield _trial(f"wrist, {len(xrays)} of 2 views", ready, xrays, truth, start, points)


def scout(name: str) -> Iterator[Trial]:
    """A real scout, whole and in part. The reference is the scanner's own geometry."""
    arrays, random = np.load(data_path(f"../cases/scout_{name}.npz")), np.random.default_rng(3)
    ct = jf.Volume(arrays["hu"], np.diag([0.9, 0.9, 1.4, 1]), unit="hu")
    steps = {"column_step": (0.9, 0, 0), "row_step": (0, 0.9, 0), "shape": (256, 320)}
    camera = jf.Camera.parallel(direction=(0, 0, 1), detector=(143.55, 114.75, 0), **steps)
    ready, xray, truth = jf.prepare(ct), jf.Xray(arrays["image"], camera), jf.Pose.identity()
    middle = np.asarray(ct.center)
    for limits, side in itertools.product([(3, 5), (3, 5), (5, 10), (30, 40)], (999, 120)):
        start, xrays = cases.off(truth, middle, limits, random), [_collimated(xray, middle, side)]
        yield _trial("scout", ready, xrays, truth, start, middle + 80 * _CORNERS)


#: Each source's trials, and whether the constants of the status were fitted on it.
SOURCES = {
    "spine phantom": (functools.partial(phantoms, "lumbar"), True),
    "lumbar": (functools.partial(simulated, "lumbar"), True),
    "chest": (functools.partial(simulated, "chest"), True),
    "bent lumbar": (functools.partial(bent, "lumbar"), True),
    "wrist 99": (functools.partial(wrist, 99), True),
    "phantom's scout": (functools.partial(scout, "phantom"), True),
    "vessel phantom": (functools.partial(phantoms, "vessels"), False),
    "vessels": (functools.partial(simulated, "vessels"), False),
    "new": (functools.partial(simulated, "new"), False),
    "bent thoracic": (functools.partial(bent, "thoracic"), True),
    "wrist 158": (functools.partial(wrist, 158), False),
    "patient's scout": (functools.partial(scout, "head"), False),
}
