"""Detecting wires: lines a few pixels wide that are in an X-ray but not in its DRR.

A wire may be fainter than the noise of one pixel, so pixels are averaged along short line segments
in many directions.
"""

from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Float, Int32

from .filters import dilate, local_magnitude, local_mean, resize
from .pair import SIDE, Pair

_DIRECTIONS = 16
# In pixels: half the length of a line segment, and the distance to each side at which its
# background is sampled.
_HALF_LENGTH, _SIDE_DISTANCE = 7, 3
# A wire's contrast must exceed this line integral, plus this multiple of the clutter (the typical
# ridge contrast nearby).
_MIN_CONTRAST, _CLUTTER_FACTOR = np.float32(0.05), np.float32(3.5)
# The width of a wire is measured at this fraction of its peak contrast.
_WIDTH_FRACTION = np.float32(0.25)


def wire_evidence(pair: Pair) -> Float[Array, "r c"]:
    """The contrast of each pixel as part of a wire, divided by the detection threshold.

    The search is repeated at coarser resolutions, to find catheters and contrast-filled vessels.
    """
    evidence, side = _at_one_resolution(pair), max(pair.mask.shape)
    while (side := side // 2) >= SIDE // 2:
        wider = resize(_at_one_resolution(pair.downsampled(side)), evidence.shape)
        # A coarse resolution would thicken a wire that a finer one has already found.
        is_found = dilate(evidence, 2 * max(evidence.shape) // side) > 1
        evidence = jnp.where(is_found, evidence, jnp.maximum(evidence, wider))
    return evidence


def _at_one_resolution(pair: Pair) -> Float[Array, "r c"]:
    # Outside the mask, the nearest pixels inside it serve as the background.
    images = local_mean(pair.images, pair.mask, 0.6)
    images = jnp.where(pair.mask, images, local_mean(pair.images, pair.mask, 2.0))
    margin = _HALF_LENGTH + _SIDE_DISTANCE
    padded = jnp.pad(images, ((0, 0), (margin, margin), (margin, margin)), "edge")

    def try_direction(found: tuple[Array, Array], offsets: Any) -> tuple[Any, None]:
        lines = _mean_along(padded, offsets[0])
        middle, *sides = (_shifted(lines, _SIDE_DISTANCE, offset) for offset in offsets[1])
        (xray_left, drr_left), (xray_right, drr_right) = (middle - side for side in sides)
        left, right = xray_left - drr_left, xray_right - drr_right
        # Unlike an edge, a ridge falls off on both sides. Most of its contrast must come from the
        # X-ray itself, not from subtracting the DRR.
        ridge = jnp.minimum(jnp.minimum(left, right), 0.75 * (xray_left + xray_right))
        contrast = ridge - pair.explained(jnp.minimum(drr_left, drr_right))
        curvature = jnp.abs(left + right) / 2
        return (jnp.maximum(found[0], contrast), found[1] + curvature / _DIRECTIONS), None

    blank = jnp.zeros_like(images[0])
    (contrast, curvatures), _ = jax.lax.scan(try_direction, (blank, blank), _offsets())
    threshold = _MIN_CONTRAST + _CLUTTER_FACTOR * local_magnitude(curvatures, pair.mask)
    return pair.mask * contrast / jnp.maximum(threshold, _WIDTH_FRACTION * dilate(contrast, 1))


def _offsets() -> tuple[Int32[np.ndarray, "n length 2"], Int32[np.ndarray, "n 3 2"]]:
    """For each direction, the (row, column) of each pixel along a line, and of three across it."""
    angles = np.pi * np.arange(_DIRECTIONS) / _DIRECTIONS
    unit = np.stack([np.sin(angles), np.cos(angles)], -1)[:, None]
    along = np.arange(-_HALF_LENGTH, _HALF_LENGTH + 1)[:, None] * unit
    across = np.array([[0], [-_SIDE_DISTANCE], [_SIDE_DISTANCE]]) * unit[..., ::-1] * (1, -1)
    return np.rint(along).astype(np.int32), np.rint(across).astype(np.int32)


def _mean_along(
    padded: Float[Array, "n a b"], offsets: Int32[Array, "length 2"]
) -> Float[Array, "n r c"]:
    # This is a loop because XLA would recompute an unrolled sum for each of its uses.
    def add(total: Array, offset: Array) -> tuple[Array, None]:
        return total + _shifted(padded, _HALF_LENGTH, offset), None

    blank = jnp.zeros_like(padded[:, _HALF_LENGTH:-_HALF_LENGTH, _HALF_LENGTH:-_HALF_LENGTH])
    return jax.lax.scan(add, blank, offsets, unroll=5)[0] / len(offsets)


def _shifted(
    padded: Float[Array, "n a b"], margin: int, offset: Int32[Array, "2"]
) -> Float[Array, "n r c"]:
    """Crop the margin off the images, with the crop shifted by `offset` (rows, columns)."""
    count, rows, columns = padded.shape
    start = np.int32(0), *(offset + margin)
    return jax.lax.dynamic_slice(padded, start, (count, rows - 2 * margin, columns - 2 * margin))
