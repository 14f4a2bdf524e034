"""Volumes made from formulas, for trying the library without a scan.

A voxel on a shape's edge is filled in proportion to how much of it lies inside, so one phantom
looks alike at every spacing.
"""

import itertools
from collections.abc import Sequence
from typing import Any

import numpy as np
from jaxtyping import Float

from .geometry.checks import Numbers
from .geometry.volume import Volume, check_size

type _Point = Sequence[Any] | np.ndarray
type _Number = float | int
#: The signed distance in mm from a shape's surface, negative inside, on a part of the grid.
type _Distance = Float[np.ndarray, "i j k"]
type _Box = tuple[slice, ...]

# L1 to L5: the body's center, its half width, depth and height, and its tilt and twist in degrees.
_VERTEBRAE = (
    ((-3.0, 9.0, 70.0), (19.0, 14.5, 12.0), -10.0, 7.0),
    ((-2.0, 4.0, 36.0), (20.0, 15.5, 13.0), -7.0, 4.0),
    ((0.0, 0.0, 0.0), (22.0, 16.5, 13.5), -2.0, -1.0),
    ((3.0, 0.0, -36.0), (23.5, 17.0, 12.5), 6.0, -5.0),
    ((3.0, 6.0, -70.0), (25.5, 17.5, 11.5), 16.0, -2.0),
)
# How far the left and right transverse processes and the spinous process of each reach, in mm.
_REACH = ((35, 32, 54), (41, 37, 60), (47, 42, 63), (41, 45, 58), (46, 40, 50))
# Soft organs and gas: center, radii, HU.
_ORGANS = (
    ((-72, -45, 100), (62, 62, 58), 60),  # liver
    ((66, 12, 52), (26, 24, 50), 35),  # kidneys
    ((-66, 14, 30), (26, 24, 48), 35),
    ((36, 4, -40), (17, 19, 90), 50),  # psoas
    ((-33, 4, -40), (17, 19, 90), 50),
    ((55, -68, 88), (30, 22, 20), -950),  # stomach
    ((92, -35, -10), (14, 16, 36), -950),  # bowel
    ((-84, -52, -42), (19, 16, 24), -950),
    ((8, -88, 20), (36, 11, 12), -950),
    ((38, -62, -62), (13, 12, 10), -950),
)


def lumbar(spacing: Numbers = 2.0) -> Volume:
    """A lumbar spine with sacrum, iliac wings and last ribs, in a body with organs and gas; in HU.

    It fills 320 x 224 x 256 mm of LPS space, with the body of L3 at the origin. In its label map,
    the values 1 to 5 are L1 to L5, 6 is the sacrum, 7 the iliac wings and 8 the ribs. No two
    vertebrae are alike, and left differs from right: the liver is on the right, and the stomach's
    gas on the left.

    Args:
        spacing: The mm between voxels, as one number or along (x, y, z).
    """
    canvas = _Canvas((-160, -132, -128), (160, 92, 128), spacing, -1000.0)
    x, y, z = canvas.axes
    waist = 1 - 0.07 * np.exp(-((z / 70) ** 2))
    skin = (np.hypot(x / (152 * waist), (y + 20) / 104) - 1) * 120
    canvas.paint(canvas.whole, skin, -100)
    canvas.paint(canvas.whole, skin + 15, 20)
    for center, radii, hu in _ORGANS:
        box, points = canvas.around(center, radii)
        canvas.paint(box, _ellipsoid(points, radii), hu)
    for label, ((center, half, tilt, twist), reach) in enumerate(
        zip(_VERTEBRAE, _REACH, strict=True), start=1
    ):
        box, points = canvas.around(np.add(center, (0, 22, -4)), (54, 48, 36))
        points = _turned(_shifted(points, (0, -22, 4)), tilt, twist)
        canvas.bone(box, _vertebra(points, half, reach), label, marrow=230 - 15 * label)
    box, points = canvas.around((2, 26, -108), (50, 32, 30))
    canvas.bone(box, _ellipsoid(_turned(points, 30, 0), (46, 17, 24)), 6, marrow=150)
    for side, lift in ((1, 0), (-1, -5)):
        box, points = canvas.around((80 * side, 8, -108 + lift), (44, 48, 48))
        canvas.bone(box, _ellipsoid(_turned(points, 0, -48 * side), (54, 6, 42)), 7, marrow=180)
        box, points = canvas.around((65 * side, 25, 85), (55, 35, 35))
        rib = [(-45 * side, 3, 20), (-12 * side, 22, 12), (22 * side, 14, -4 + lift)]
        rib += [(46, -12, -24)] if side == 1 else []
        parts = [_capsule(points, start, end, 4.5) for start, end in itertools.pairwise(rib)]
        canvas.bone(box, np.minimum.reduce(parts), 8, marrow=250)
    return Volume(canvas.values, canvas.world_from_voxel, "hu", canvas.labels)


def vessels(spacing: Numbers = 1.0, *, seed: int = 0) -> Volume:
    """A tree of contrast-filled vessels in an empty 128 mm cube about the origin, in 1/mm.

    Args:
        spacing: The mm between voxels, as one number or along (x, y, z).
        seed: Each seed grows another tree.
    """
    canvas = _Canvas((-64, -64, -64), (64, 64, 64), spacing, 0.0)
    random = np.random.default_rng(seed)
    tips = [(np.array([4.0, 0, -58]), np.array([0.0, 0, 1]), 3.2, 8)]
    while tips:
        point, heading, radius, steps = tips.pop(0)
        for _ in range(steps):
            # The steering toward the middle grows steeply near the walls, and keeps the tree
            # inside.
            inward = -((point / 52) ** 5) * np.where(point * heading > 0, 1, 0)
            heading = heading + 0.25 * random.normal(size=3) + inward
            heading /= np.linalg.norm(heading)
            half = 2.5 * heading
            box, points = canvas.around(point + half, np.abs(half) + radius)
            canvas.paint(box, _capsule(points, -half, half, radius), 0.1, darken=False)
            point = point + 2 * half
        if radius > 1.0:
            aside = np.cross(heading, random.normal(size=3))
            aside /= np.linalg.norm(aside)
            tips.append((point, heading + 0.6 * aside, 0.82 * radius, 5))
            tips.append((point, heading - 1.2 * aside, 0.68 * radius, 6))
    return Volume(canvas.values, canvas.world_from_voxel, "attenuation")


class _Canvas:
    """A grid to paint shapes on, each within a box of its own."""

    def __init__(self, low: _Point, high: _Point, spacing: Numbers, fill: float) -> None:
        step = np.broadcast_to(np.asarray(spacing, float), 3)
        if not (np.isfinite(step) & (step > 0)).all():
            raise ValueError(f"spacing must be positive, not {spacing}")
        shape = [max(1, round(size)) for size in np.subtract(high, low) / step]
        check_size("the phantom", shape)
        first = np.add(low, high) / 2 - step * (np.array(shape) - 1) / 2
        self.world_from_voxel = np.diag([*step, 1.0])
        self.world_from_voxel[:3, 3] = first
        index = np.indices(shape, sparse=True)
        self.axes = [(first[a] + step[a] * index[a]).astype(np.float32) for a in range(3)]
        self.values = np.full(shape, fill, np.float32)
        self.labels = np.zeros(shape, np.uint8)
        self.whole = (slice(None),) * 3
        self.edge = float(step.mean())

    def around(self, center: _Point, half: _Point) -> tuple[_Box, list[np.ndarray]]:
        """The box that reaches `half` from `center`, and its coordinates relative to `center`."""
        box, points = [], []
        for axis, (coordinates, middle) in enumerate(zip(self.axes, center, strict=True)):
            reach = half[axis] + self.edge
            box.append(slice(*np.searchsorted(coordinates.flat, (middle - reach, middle + reach))))
            points.append(coordinates[(slice(None),) * axis + (box[-1],)] - float(middle))
        return tuple(box), points

    def paint(self, box: _Box, distance: _Distance, value: _Number, darken: bool = True) -> None:
        """Blend `value` in by the share of each voxel that lies inside the shape."""
        share, old = np.clip(0.5 - distance / self.edge, 0, 1), self.values[box]
        self.values[box] = old + share * (value - old) if darken else np.maximum(old, share * value)

    def bone(self, box: _Box, distance: _Distance, label: int, marrow: _Number) -> None:
        """Paint marrow inside 2 mm of cortex."""
        self.paint(box, distance, 1000)
        self.paint(box, distance + 2, marrow)
        self.labels[box][distance < self.edge / 4] = label


def _vertebra(points: list[np.ndarray], half: _Point, reach: _Point) -> _Distance:
    x, y, z = points
    waist = 1 - 0.12 * np.clip(1 - (z / half[2]) ** 2, 0, 1)
    wall = (np.hypot(x / half[0], y / half[1]) - waist) * half[1]
    shape = np.maximum(wall, np.abs(z) - half[2])
    struts = [((0, 36, -5), (0, reach[2], -9), 4.0), ((0, 38, -10), (0, reach[2], -15), 4.0)]
    for side, span in ((1, reach[0]), (-1, reach[1])):
        joint = (13 * side, 25, 2)
        struts += [
            ((12 * side, 10, 4), joint, 5.0),  # pedicle
            (joint, (0, 36, -5), 4.5),  # lamina
            (joint, (span * side, 28, 4), 3.8),  # transverse process
            (joint, (16 * side, 30, 14), 4.0),  # articular processes
            ((8 * side, 31, -4), (10 * side, 33, -19), 4.0),
        ]
    for start, end, radius in struts:
        shape = np.minimum(shape, _capsule(points, start, end, radius))
    return shape


def _ellipsoid(points: list[np.ndarray], radii: _Point) -> _Distance:
    scaled = np.sqrt(sum((p / r) ** 2 for p, r in zip(points, radii, strict=True)) + 1e-12)
    slope = np.sqrt(sum((p / r**2) ** 2 for p, r in zip(points, radii, strict=True)) + 1e-16)
    return np.asarray(scaled * (scaled - 1) / slope)


def _capsule(points: list[np.ndarray], start: _Point, end: _Point, radius: _Number) -> _Distance:
    pairs = list(zip(_shifted(points, start), np.subtract(end, start).tolist(), strict=True))
    along = np.clip(sum(p * d for p, d in pairs) / sum(d * d for _, d in pairs), 0, 1)
    return np.asarray(np.sqrt(sum((p - along * d) ** 2 for p, d in pairs)) - radius)


def _shifted(points: list[np.ndarray], origin: _Point) -> list[np.ndarray]:
    return [p - float(o) for p, o in zip(points, origin, strict=True)]


def _turned(points: list[np.ndarray], tilt: _Number, twist: _Number) -> list[np.ndarray]:
    """Coordinates in a frame turned by degrees about x and about z."""
    x, y, z = points
    cos, sin = (turn(np.radians([tilt, twist])).tolist() for turn in (np.cos, np.sin))
    y, z = cos[0] * y + sin[0] * z, cos[0] * z - sin[0] * y
    return [cos[1] * x + sin[1] * y, cos[1] * y - sin[1] * x, z]
