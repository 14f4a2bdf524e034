"""Wires: lines a few pixels wide that an X-ray has and its DRR lacks.

A wire may be fainter than the noise of one pixel, so pixels are averaged along many directions.
"""

from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Float, Int32

from .filters import dilate, local_mean, local_size, resize
from .pair import SIDE, Pair

_DIRECTIONS = 16
# In pixels: half the length of a piece of wire, and how far to each side its background is read.
_HALF, _ASIDE = 7, 3
# A wire stands out by this line integral, plus so many times the clutter around it.
_FAINTEST, _CLUTTERS = np.float32(0.05), np.float32(3.5)
# Its width is taken at this share of its peak.
_FLANK = np.float32(0.25)


def wire_evidence(pair: Pair) -> Float[Array, "r c"]:
    """Each pixel's contrast as part of a wire, over the least that counts.

    The image is also searched in ever larger pixels, for catheters and filled vessels.
    """
    evidence, side = _at_one_size(pair), max(pair.mask.shape)
    while (side := side // 2) >= SIDE // 2:
        wider = resize(_at_one_size(pair.shrunk(side)), evidence.shape)
        # Large pixels would thicken a wire that small ones have found.
        is_found = dilate(evidence, 2 * max(evidence.shape) // side) > 1
        evidence = jnp.where(is_found, evidence, jnp.maximum(evidence, wider))
    return evidence


def _at_one_size(pair: Pair) -> Float[Array, "r c"]:
    # Beyond the mask, the nearest pixels within it serve as the background.
    images = local_mean(pair.images, pair.mask, 0.6)
    images = jnp.where(pair.mask, images, local_mean(pair.images, pair.mask, 2.0))
    margin = _HALF + _ASIDE
    padded = jnp.pad(images, ((0, 0), (margin, margin), (margin, margin)), "edge")

    def turn(found: tuple[Array, Array], offsets: Any) -> tuple[Any, None]:
        lines = _mean_along(padded, offsets[0])
        middle, *sides = (_shifted(lines, _ASIDE, offset) for offset in offsets[1])
        (seen_left, known_left), (seen_right, known_right) = (middle - side for side in sides)
        left, right = seen_left - known_left, seen_right - known_right
        # A ridge falls on both sides, unlike an edge, and the X-ray itself must show most of it.
        ridge = jnp.minimum(jnp.minimum(left, right), 0.75 * (seen_left + seen_right))
        contrast = ridge - pair.explained(jnp.minimum(known_left, known_right))
        bend = jnp.abs(left + right) / 2
        return (jnp.maximum(found[0], contrast), found[1] + bend / _DIRECTIONS), None

    blank = jnp.zeros_like(images[0])
    (contrast, bends), _ = jax.lax.scan(turn, (blank, blank), _offsets())
    least = _FAINTEST + _CLUTTERS * local_size(bends, pair.mask)
    return pair.mask * contrast / jnp.maximum(least, _FLANK * dilate(contrast, 1))


def _offsets() -> tuple[Int32[np.ndarray, "n length 2"], Int32[np.ndarray, "n 3 2"]]:
    """For each direction, the (row, column) of each pixel along a line, and of three across it."""
    angles = np.pi * np.arange(_DIRECTIONS) / _DIRECTIONS
    unit = np.stack([np.sin(angles), np.cos(angles)], -1)[:, None]
    along = np.arange(-_HALF, _HALF + 1)[:, None] * unit
    across = np.array([[0], [-_ASIDE], [_ASIDE]]) * unit[..., ::-1] * (1, -1)
    return np.rint(along).astype(np.int32), np.rint(across).astype(np.int32)


def _mean_along(
    padded: Float[Array, "n a b"], offsets: Int32[Array, "length 2"]
) -> Float[Array, "n r c"]:
    # A loop, because XLA would compute a written-out sum again for each of its uses.
    def add(total: Array, offset: Array) -> tuple[Array, None]:
        return total + _shifted(padded, _HALF, offset), None

    blank = jnp.zeros_like(padded[:, _HALF:-_HALF, _HALF:-_HALF])
    return jax.lax.scan(add, blank, offsets, unroll=5)[0] / len(offsets)


def _shifted(
    padded: Float[Array, "n a b"], margin: int, offset: Int32[Array, "2"]
) -> Float[Array, "n r c"]:
    """The images without their margin, read at an offset."""
    count, rows, columns = padded.shape
    start = np.int32(0), *(offset + margin)
    return jax.lax.dynamic_slice(padded, start, (count, rows - 2 * margin, columns - 2 * margin))
