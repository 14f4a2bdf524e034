"""How well `find_foreign` finds what the CT lacks: `foreign.py [--time]`.

A pixel is marked if its probability is over 0.5. Only pixels in the X-ray's field are scored, and
each figure is pooled over a set's images. A wire's length is counted along its center line, and is
found where a marked pixel lies within one pixel. Each set is run at the true pose, and at one that
is up to 1 degree and 2.5 mm off on each axis. The scouts are real X-rays, and the rest are
simulated. The constants were fitted on the sets that are marked so, and on other simulated X-rays
of both CTs. The patient's scout was looked at while the method was chosen. `--time` adds the time
of a call, DRR included, and needs RTK.
"""

import functools
import sys
from collections.abc import Iterator
from typing import Any, NamedTuple

import cases
import hard_cases
import jax
import numpy as np
from common import Row, data_path, record, rtk_frame, warm_seconds
from instruments import with_instruments
from scipy import ndimage

import jaxfluoro as jf
from jaxfluoro.foreign import find_foreign


class Image(NamedTuple):
    """An X-ray, its CT and true pose, and the pixels under instruments.

    Unless `is_complete`, the X-ray shows more instruments than `metal` has.
    """

    ct: jf.Prepared
    xray: jf.Xray
    truth: jf.Pose
    metal: np.ndarray
    is_complete: bool = True


def lumbar(part: slice) -> Iterator[Image]:
    """Stored X-rays with a rod and two wires."""
    (ct, each), metal = cases.load("lumbar"), np.load(data_path("../cases/lumbar.npz"))["metal"]
    for case, masks in zip(each[part], metal[part], strict=True):
        yield from (
            Image(ct, xray, case.truth, mask) for xray, mask in zip(case.xrays, masks, strict=True)
        )


def screws() -> Iterator[Image]:
    """Six screws and a retractor in a bent spine. The whole CT is at the middle vertebra's pose."""
    arrays, ct = dict(np.load(data_path("../cases/bent_lumbar.npz"))), cases.load("lumbar")[0]
    for seed in range(2, 10):  # The first two were used to fit the constants.
        poses, matrices = arrays["truth"][seed], arrays["projections"]
        spoiled = with_instruments(arrays["images"][seed], matrices, poses, arrays["points"], seed)
        for pixels, metal, matrix in zip(*spoiled, matrices, strict=True):
            xray = jf.Xray.from_intensity(pixels, jf.Camera.from_matrix(matrix, pixels.shape))
            yield Image(ct, xray, jf.Pose.from_matrix(poses[2]), metal, is_complete=False)


def chest(shape: tuple[int, int], *, has_objects: bool) -> Iterator[Image]:
    """New views of the chest CT, with gas, scatter, noise, gamma and, in half, edge enhancement."""
    ct, random = cases.read("chest"), np.random.default_rng(shape)
    ready, side, truth = jf.prepare(ct), max(shape), jf.Pose.identity()
    points = (np.moveaxis(np.indices(shape), 0, -1) - np.divide(shape, 2)) / side
    for number in range(12):
        view = {"isocenter": ct.center, "shape": shape, "spacing": 300 / side}
        camera = jf.Camera.carm(sdd=1100, sod=750, primary=random.uniform(0, 360), **view)
        gas = sum(0.7 * _ball(points, 0.06, random) for _ in range(4))
        added = _objects(points, random) * has_objects
        drr = np.maximum(jf.render(ready, camera, truth) - gas, 0) + added
        detector = jf.Detector(random.uniform(70, 110), 6e4, random.uniform(0.3, 1.0))
        signal = np.asarray(detector(drr, key=jax.random.key(number)))
        shown = np.clip(signal / np.percentile(signal, 95), 0, 1) ** random.uniform(0.4, 0.8)
        shown += number % 2 * 1.5 * (shown - ndimage.gaussian_filter(shown, side / 100))
        xray = jf.Xray.from_intensity(np.clip(255 * shown, 1, 255).round(), camera)
        yield Image(ready, xray, truth, added > 0.3)


def _ball(points: np.ndarray, radius: float, random: np.random.Generator) -> np.ndarray:
    squared = ((points - random.uniform(-0.3, 0.3, 2)) ** 2).sum(-1) / radius**2
    return np.sqrt(np.maximum(1 - squared, 0))


def _objects(points: np.ndarray, random: np.random.Generator) -> np.ndarray:
    """The line integrals of 20 mm of cement, a filled vessel of 5 mm, and a wire of 1.5 pixels."""
    side = max(points.shape)
    angle, phase = random.uniform(0, 2 * np.pi, 2)
    along, across = (
        points @ (np.cos(angle), np.sin(angle)),
        points @ (-np.sin(angle), np.cos(angle)),
    )
    vessel = np.sqrt(np.maximum(1 - ((across - 0.1 * np.sin(8 * along + phase)) / 0.012) ** 2, 0))
    wire = np.clip(1.25 - side * np.abs(along - 0.1 - 0.5 * across**2), 0, 1)
    return 1.5 * _ball(points, 0.05, random) + 1.0 * vessel + 0.8 * wire


def scout(name: str) -> Iterator[Image]:
    """A real scout. It shows a headrest and more that the CT lacks, but no instrument."""
    trial = next(hard_cases.scout(name))
    xray = trial.xrays[0]
    yield Image(trial.volume, xray, jf.Pose.identity(), np.zeros(xray.mask.shape, bool))


#: Each set's images, and whether the constants were fitted on it.
SETS = {
    "lumbar, cases 1 to 10": (functools.partial(lumbar, slice(10)), True),
    "lumbar, cases 11 to 20": (functools.partial(lumbar, slice(10, None)), False),
    "screws and retractor": (screws, False),
    "chest with cement, vessel, wire": (
        functools.partial(chest, (256, 256), has_objects=True),
        False,
    ),
    "the same, 600x760": (functools.partial(chest, (600, 760), has_objects=True), False),
    "clean chest": (functools.partial(chest, (256, 256), has_objects=False), False),
    "clean chest, 600x760": (functools.partial(chest, (600, 760), has_objects=False), False),
    "phantom's scout": (functools.partial(scout, "phantom"), True),
    "patient's scout": (functools.partial(scout, "head"), False),
}


def counts(image: Image, pose: jf.Pose) -> dict[str, Any]:
    """The numbers of pixels from which a set's figures follow."""
    field = np.asarray(image.xray.mask)
    marked, metal = np.asarray(find_foreign(image.ct, image.xray, pose)) > 0.5, image.metal & field
    thick = ndimage.binary_dilation(ndimage.binary_opening(metal, np.ones((5, 5))), iterations=2)
    depth = np.asarray(ndimage.distance_transform_edt(metal))
    center = metal & ~thick & (depth >= ndimage.maximum_filter(depth, 3))
    near = ndimage.binary_dilation(marked, np.ones((3, 3)))
    parts = {"field": field, "marked": marked, "metal": metal, "both": marked & metal}
    return {
        name: part.sum()
        for name, part in (parts | {"wire": center, "found": center & near}).items()
    }


def figures(images: list[Image], *, is_off: bool) -> Row:
    """A set's row of the table."""
    random, each = np.random.default_rng(0), []
    for image in images:
        middle = np.asarray(image.truth.apply(image.ct.corners.mean(0)))
        each.append(counts(image, cases.off(image.truth, middle, (is_off, 2.5 * is_off), random)))
    total = {name: float(sum(one[name] for one in each)) for name in each[0]}
    row: Row = dict.fromkeys(
        ("Dice", "metal found (%)", "wire found (%)", "marked (%)", "most marked (%)"), ""
    )
    if not total["metal"]:
        row["marked (%)"] = 100 * total["marked"] / total["field"]
        row["most marked (%)"] = float(max(100 * one["marked"] / one["field"] for one in each))
        return row
    row["metal found (%)"] = 100 * total["both"] / total["metal"]
    if images[0].is_complete:
        row["Dice"] = 2 * total["both"] / (total["marked"] + total["metal"])
        row["wire found (%)"] = 100 * total["found"] / total["wire"]
    return row


if __name__ == "__main__":
    rows, frame = [], rtk_frame() if "--time" in sys.argv else None
    for name, (source, is_fitted) in SETS.items():
        images = list(source())
        call = functools.partial(find_foreign, *images[0][:3])
        time = {"RTK frames": warm_seconds(call) / frame if frame else ""}
        for is_off in (False, True):
            row = {
                "set": name,
                "fitted": "yes" if is_fitted else "no",
                "pose": "off" if is_off else "true",
            }
            rows.append(row | figures(images, is_off=is_off) | time)
    record("foreign", rows)
