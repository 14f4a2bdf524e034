"""Pedicle screws and a retractor, simulated into the 8-bit X-rays of `bent_lumbar.npz`.

The instruments are solids in the cameras' world, so all views agree. The length of each ray inside
them is found in closed form, without this library's renderer.
"""

from collections.abc import Iterator
from typing import Any

import numpy as np
from scipy import ndimage

#: Where each ray enters and leaves a solid, in mm from the source.
type Span = tuple[np.ndarray, np.ndarray]

# Attenuation in 1/mm near 70 keV, rounded.
_TITANIUM, _STEEL = 0.24, 0.6
# The X-rays' display gamma, and the share of a pixel that is scatter, which metal does not stop.
_GAMMA, _SCATTER = 0.6, 0.3
# A pixel is under metal if this much is added to its line integral.
_COVERED = 0.3
# The parts of a screw: mm from the vertebra's middle along its axis, from and to, and the radius.
_SCREW = ((-28, 0, 2.0), (-18, 22, 3.2), (22, 36, 6.5))
# Half the retractor blade's length, width and thickness in mm.
_BLADE = (70, 22, 1.5)


def with_instruments(
    images: np.ndarray, projections: np.ndarray, poses: np.ndarray, points: np.ndarray, seed: int
) -> tuple[np.ndarray, np.ndarray]:
    """One case's X-rays with six screws and a retractor, and the pixels under those.

    Args:
        images: [views, rows, columns], 8-bit, air bright.
        projections: [views, 3, 4].
        poses: [bodies, 4, 4], the true pose of each vertebra. Three in a row get two screws each.
        points: [bodies, n, 3], points of each vertebra in the CT.
        seed: Chooses the vertebrae, the screws' angles and the retractor's place.
    """
    shown, covered = [], []
    for image, projection in zip(images, projections, strict=True):
        rays, random = _rays(projection, image.shape), np.random.default_rng(seed)
        first = random.integers(len(poses) - 2)
        chosen = list(zip(poses, points.mean(1), strict=True))[first : first + 3]
        screws = sum(length for body in chosen for length in _screws(rays, *body, random))
        added = _TITANIUM * screws + _STEEL * _retractor(rays, *chosen[1], random)
        passed = ndimage.gaussian_filter(np.exp(-added), 0.6)
        darker = image * (_SCATTER + (1 - _SCATTER) * passed) ** _GAMMA
        shown.append(np.round(darker).astype(np.uint8))
        covered.append(added > _COVERED)
    return np.stack(shown), np.stack(covered)


def _rays(projection: np.ndarray, shape: tuple[int, ...]) -> tuple[np.ndarray, np.ndarray]:
    """The source, and a unit vector for each pixel."""
    inverse, (rows, columns) = np.linalg.inv(projection[:, :3]), np.indices(shape)
    directions = np.stack([columns, rows, np.ones(shape)], -1) @ inverse.T
    return -inverse @ projection[:, 3], _unit(directions)


def _screws(
    rays: Any, pose: np.ndarray, middle: np.ndarray, random: np.random.Generator
) -> Iterator[np.ndarray]:
    """The mm of each ray within the left screw, then the right. They converge towards the front."""
    for side in (1, -1):
        axis = pose[:3, :3] @ _unit(np.array([0.25 * side, 1, 0]) + random.normal(0, 0.05, 3))
        center = pose[:3] @ np.r_[middle + np.array([14 * side, 2, 4]), 1]
        parts = [
            _length(_slab(rays, center, axis, start, end), _tube(rays, center, axis, radius))
            for start, end, radius in _SCREW
        ]
        yield np.maximum(*parts[:2]) + parts[2]


def _retractor(
    rays: Any, pose: np.ndarray, middle: np.ndarray, random: np.random.Generator
) -> np.ndarray:
    """The mm of each ray within a flat blade that reaches the spine from behind and aside."""
    side = random.choice([1, -1])
    along = _unit(np.array([side, 1, 0]) + random.normal(0, 0.15, 3))
    normal = _unit(np.cross(along, (0, 0, 1)))
    center = pose[:3] @ np.r_[middle + (_BLADE[0] + 15) * along + random.normal(0, 5, 3), 1]
    axes = np.stack([along, np.cross(normal, along), normal]) @ pose[:3, :3].T
    halves = zip(axes, _BLADE, strict=True)
    return _length(*(_slab(rays, center, axis, -half, half) for axis, half in halves))


def _slab(rays: Any, center: np.ndarray, axis: np.ndarray, start: float, end: float) -> Span:
    offset, slope = (rays[0] - center) @ axis, rays[1] @ axis
    ends = (start - offset) / slope, (end - offset) / slope
    return np.minimum(*ends), np.maximum(*ends)


def _tube(rays: Any, center: np.ndarray, axis: np.ndarray, radius: float) -> Span:
    offset, slope = np.cross(rays[0] - center, axis), np.cross(rays[1], axis)
    squared = (slope**2).sum(-1)
    nearest = -(slope @ offset) / squared
    half = np.sqrt(np.maximum(nearest**2 - (offset @ offset - radius**2) / squared, 0))
    return nearest - half, nearest + half


def _length(*spans: Span) -> np.ndarray:
    """The mm of each ray that lie within all the spans."""
    starts, ends = zip(*spans, strict=True)
    return np.maximum(np.min(ends, 0) - np.max(starts, 0), 0)


def _unit(vectors: np.ndarray) -> np.ndarray:
    return vectors / np.linalg.norm(vectors, axis=-1, keepdims=True)
