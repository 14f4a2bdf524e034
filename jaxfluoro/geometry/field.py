"""Finding the collimated field of an X-ray from its pixels alone.

The edge of the field is stronger than any anatomy and has no counterpart in a DRR, so it must be
masked. The search runs on a reduced image, whose pixels are called cells. It looks in turn for a
border that software painted in one gray level, a dark convex border, and straight collimator
blades.
"""

from typing import Any

import jax
import numpy as np
from jaxtyping import Bool, Float

from .blades import SIDE, find_blades
from .borders import dark_border, painted_border, step_width
from .cells import binned, filtered, opened, sampled
from .eager import AnyArray, library
from .hulls import FAR, cuts, filled, shrunk, spans

# The search runs on at most this many cells a side.
_CELLS = 256


def find_field(
    pixels: Float[AnyArray, "r c"], mask: Bool[AnyArray, "r c"], *, is_raw: bool = False
) -> Bool[AnyArray, "r c"]:
    """The exposed part of an image in which air is bright, less a margin for the penumbra.

    An image with no border is kept whole. The result lies within `mask`; if that already leaves the
    border out, it comes back as it is. An image that `is_raw` has no border painted white.
    """
    xp, (height, width) = library(pixels, mask), pixels.shape
    pixels = np.asarray(pixels, np.float32) if xp is np else jax.lax.stop_gradient(pixels)
    pixels, mask = xp.maximum(pixels, 0), xp.asarray(mask)
    if min(height, width) < max(height, width) / 32 or min(height, width) < 16:
        return mask  # There is no room for a border and a field.
    cell, size = -(-max(height, width) // _CELLS), 5 if max(height, width) > 128 else 3
    means = binned(pixels, cell, xp.add)
    brightest = xp.maximum(means.max(), 1e-30)
    means, darkest = means / brightest, binned(pixels, cell, xp.minimum) / brightest

    paint = _paint(means)
    contrast = opened(xp.abs(xp.log((means + 0.02) / (paint + 0.02))), size)
    painted = painted_border(contrast, paint > 0.75)
    painted = xp.where(is_raw & (paint > 0.75), FAR, painted)
    unpainted = filled(spans(painted, len(means)), means.shape[1])
    hull, is_enclosed = dark_border(opened(darkest, size) * unpainted)

    # A scanner blurs the edge of a frame. Around black, the dark border allows for that already.
    step = step_width(means.shape)
    is_blurred = cuts(painted, means.shape) & (paint > 0.02)
    narrower = xp.minimum(hull, xp.where(is_blurred, painted - 0.6 * step, painted))
    field, core = (
        filled(shrunk(spans(cell * outline, height), [cell * depth], width)[0], width)
        for outline, depth in ((xp.minimum(hull, painted) + 0.25, 0), (narrower, step))
    )
    # A round field that only touches the image's edge leaves slivers of border there.
    trim = xp.where(is_enclosed, cell - 1, 0)
    for index, side in zip(np.indices(mask.shape, np.int32, sparse=True), mask.shape, strict=True):
        core &= np.minimum(index, side - 1 - index) >= trim
    inside = xp.where((mask & ~field).any() & (mask & core).any(), mask & core, mask)

    cells = (binned(part, cell, xp.logical_and) for part in (mask, mask & core))
    between = inside & _between_blades(means * unpainted, *cells, cell=cell, shape=mask.shape)
    return xp.where(between.any(), between, inside)


def _paint(cells: Float[AnyArray, "a b"]) -> Any:
    """The gray level that paint would have: that of the corner most like the image's edge."""
    xp = library(cells)
    edge = xp.concatenate([cells[0], cells[-1], cells[:, 0], cells[:, -1]])
    corners = cells[np.array([0, 0, -1, -1]), np.array([0, -1, 0, -1])]
    return corners[(xp.abs(edge - corners[:, None]) < 0.01).sum(1).argmax()]


def _between_blades(
    cells: Float[AnyArray, "a b"],
    mask: Bool[AnyArray, "a b"],
    field: Bool[AnyArray, "a b"],
    *,
    cell: int,
    shape: tuple[int, ...],
) -> Bool[AnyArray, "r c"]:
    """The pixels that no blade covers, found on cells resampled to the search's own size."""
    xp, scale = library(cells, mask, field), max(cells.shape) / SIDE
    counts = [int(side / scale) for side in cells.shape]
    rows, columns = (
        scale * (index - (count - 1) / 2) + (side - 1) / 2
        for index, count, side in zip(
            np.indices(counts, np.float32, sparse=True), counts, cells.shape, strict=True
        )
    )
    layers = xp.stack([cells, mask, filtered(field, 5, xp.logical_and)]).astype(np.float32)
    image, mask, field = sampled(layers, rows, columns)
    normals, limits = find_blades(image, mask > 0.9, field > 0.9)
    limits = scale * limits + (normals[0] * cells.shape[1] + normals[1] * cells.shape[0]) / 2
    return filled(spans(cell * limits, shape[0], normals), shape[1])
