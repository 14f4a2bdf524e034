"""Convex outlines in an image, as the distance that they reach along each of a set of normals.

Distances count from the image's corner, so the center of the first pixel is at (0.5, 0.5).
"""

from typing import Any

import jax
import numpy as np
from jaxtyping import Bool, Float, Shaped

from .eager import AnyArray, library

#: A distance beyond any image.
FAR = np.float32(1e6)
_ANGLES = np.arange(192) * (2 * np.pi / 192)
#: The outward normals of a hull's sides, as their parts along the (columns, rows).
NORMALS = np.array([np.cos(_ANGLES), np.sin(_ANGLES)], np.float32)


def hull_of(lit: Bool[AnyArray, "*n r c"]) -> Float[AnyArray, "*n normals"]:
    """The convex hull of the true pixels."""
    xp, (right, down) = library(lit), NORMALS[..., None]
    rows, columns = (np.arange(size, dtype=np.int16) for size in lit.shape[-2:])
    # One more than the last true column, counted from the left and from the right.
    ends = ((lit * (order + 1)).max(-1).astype(np.float32) for order in (columns, columns[::-1]))
    last, first = (xp.where(end > 0, end, -FAR)[..., None, :] for end in ends)
    reach = last * np.maximum(right, 0) + first * np.maximum(-right, 0) + rows * down
    corner = np.maximum(NORMALS[1], 0) + np.minimum(NORMALS[0], 0) * len(columns)
    return xp.where(last > 0, reach, -FAR).max(-1) + corner


def cuts(
    hull: Float[AnyArray, "*n normals"], shape: tuple[int, ...]
) -> Bool[AnyArray, "*n normals"]:
    """Which sides of a hull cut into an image of `shape`, rather than follow its edge."""
    right, down = np.maximum(NORMALS, 0)
    return hull < right * shape[1] + down * shape[0] - 0.5


def opposite(sides: Shaped[AnyArray, "*n normals"]) -> Shaped[AnyArray, "*n normals"]:
    """For each side of a hull, the value of the side that faces the other way."""
    return library(sides).roll(sides, sides.shape[-1] // 2, -1)


def spans(
    hull: Float[AnyArray, " normals"], height: int, normals: Float[AnyArray, "2 normals"] = NORMALS
) -> Float[AnyArray, "2 r"]:
    """The column coordinates at which each row enters and leaves a convex outline."""
    xp, (right, down) = library(hull, normals), normals
    # A side that follows a row is turned a little, so that it crosses every row somewhere.
    right = xp.where(xp.abs(right) < 1e-5, 1e-5, right)
    crossing = (hull - (np.arange(height, dtype=np.float32)[:, None] + 0.5) * down) / right
    first = xp.where(right < 0, crossing, -FAR).max(1)
    return xp.stack([first, xp.where(right > 0, crossing, FAR).min(1)])


def shrunk(limits: Float[AnyArray, "2 r"], depths: Any, width: int) -> Float[AnyArray, "n 2 r"]:
    """Spans moved inward by each of the `depths`, but not away from the image's edge."""
    xp, (first, last) = library(limits), limits
    depths = np.asarray(depths, np.float32)[:, None, None]
    # As limits on column and on -column, so that one expression moves both inward.
    limits = xp.stack(
        [xp.where(first < 0.5, -FAR, first), xp.where(last > width - 0.5, -FAR, -last)]
    )
    around = np.linspace(-np.pi / 2, np.pi / 2, 5, dtype=np.float32)[:, None]
    nearby = np.arange(len(first)) + np.rint(depths * np.sin(around))
    moved = limits[:, np.clip(nearby, 0, len(first) - 1).astype(np.int32)] + depths * np.cos(around)
    moved = xp.where(depths[..., 0] >= 0, moved.max(2), moved.min(2))
    return xp.stack([moved[0], -moved[1]], 1)


def filled(limits: Float[AnyArray, "*n 2 r"], width: int) -> Bool[AnyArray, "*n r c"]:
    """The pixels whose centers lie within their row's span."""
    if library(limits) is not np:  # Or XLA works out the spans again for every pixel.
        limits = jax.lax.optimization_barrier(limits)
    columns = np.arange(width, dtype=np.float32) + 0.5
    return (columns >= limits[..., 0, :, None]) & (columns <= limits[..., 1, :, None])
