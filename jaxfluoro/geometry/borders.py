"""Convex borders around an X-ray's field: dark ones, and those painted in one gray level.

The images here are reduced ones, whose pixels are called cells. A hull is as in `hulls`.
"""

from typing import Any

import numpy as np
from jaxtyping import Bool, Float

from .eager import AnyArray, first, library, mean
from .hulls import FAR, NORMALS, cuts, filled, hull_of, opposite, shrunk, spans

# Shares of the brightest cell, each 1.41 times the next, and last anything above black.
_THRESHOLDS = np.append(0.5 ** (1 + np.arange(22) / 2), 0).astype(np.float32)
# How far paint may stray from its gray level: not at all, or by a scanner's or JPEG's noise.
_TOLERANCES = np.array([1e-4, 0.03], np.float32)


def step_width(shape: tuple[int, ...]) -> float:
    """The width in cells that a border's step may take."""
    return max(1.0, max(shape) / 100)


def dark_border(cells: Float[AnyArray, "a b"]) -> tuple[Float[AnyArray, " normals"], Any]:
    """The hull of the field inside a dark border, and whether the border takes all four corners.

    Image intensifiers, collimators and shutters leave a convex field that ends in a sharp step down
    to an even darkness. So the candidates are the convex hulls of the cells above each of a falling
    series of thresholds, and the field is the hull of the highest one that ends in such a step.
    Dark anatomy fails the tests: its outline moves with the threshold, is not convex, or keeps
    darkening past the step. Without a border, the hull lies far outside the image.
    """
    xp, (height, width), step = library(cells), cells.shape, step_width(cells.shape)
    thresholds = cells.max() * _THRESHOLDS
    hulls = hull_of(cells > thresholds[:, None, None])
    lower = np.minimum(np.arange(len(_THRESHOLDS)) + np.array([[3], [6], [14]]), len(hulls) - 1)
    # How many step widths each hull moves at the 3rd, 6th and 14th threshold below its own.
    drifts = (hulls[lower] - hulls).max(-1).T / step
    # A hull that misses both ends of the first and the last row encloses the field.
    corners = np.array([[0.5, width - 0.5] * 2, [0.5, 0.5, height - 0.5, height - 0.5]], np.float32)
    is_enclosed = xp.all(xp.any(hulls[..., None] < NORMALS.T @ corners, 1), 1)
    sums = _running_sums(xp.ones_like(cells), cells, (cells > 0).astype(cells.dtype))

    def is_border(threshold: Any, hull: Any, drift: Any, is_enclosed: Any) -> Any:
        limits = shrunk(spans(hull, height), step * np.array([-3, -1, 0, 1, 2, 6]), width)
        area, light, gray = _ring_sums(sums, limits)
        far, near, _, _, band, deep = range(6)
        outer, inner = filled(limits[3:5], width)
        is_lit = (outer & ~inner & (cells > threshold)).sum(dtype=np.float32) > 0.6 * area[band]
        is_central = filled(limits[2, :, height // 2, None], width)[0, width // 2]
        border = area[:3].sum() / cells.size
        is_outline = is_lit & is_central & (border > 0.005) & (border < 0.95)
        is_sharp = light[band] * area[deep] > 0.65 * light[deep] * area[band]
        # Black cells are left out: a gray border often lies in a black frame.
        is_even = light[far] * gray[near] >= 0.5 * light[near] * gray[far]
        is_step = ((drift[0] <= 1.5) & is_even) | (drift[1] <= 1.5) | (drift[2] <= 5)
        # Darkness in all four corners is hardly anatomy, so there a softer edge will do.
        is_soft_step = (is_even & (drift[0] <= 3)) | (drift[2] <= 8)
        return is_outline & ((is_sharp & is_step) | (is_enclosed & is_soft_step))

    could_be = cuts(hulls, cells.shape).any(1) & ((drifts[:, 0] <= 3) | (drifts[:, 2] <= 8))
    is_found, index = first(is_border, could_be, thresholds, hulls, drifts, is_enclosed)
    # Three thresholds lower, the hull takes in the dark anatomy along its edge. The sides that move
    # least on the way cross only the penumbra, so they tell how wide a margin to take off.
    hull = hulls[xp.minimum(index + 3, len(hulls) - 1)]
    is_cut, moves = cuts(hull, cells.shape), hull - hulls[index]
    lesser = is_cut & (moves <= mean(moves, is_cut) + 1e-3)
    hull = hull - is_cut * (1.5 * mean(moves, lesser) + 0.5)
    return xp.where(is_found, hull, FAR), is_found & is_enclosed[index]


def painted_border(
    contrast: Float[AnyArray, "a b"], could_be_air: Any
) -> Float[AnyArray, " normals"]:
    """The hull of the field inside a border of one gray level, or one far outside the image.

    Args:
        contrast: How much each cell differs from the paint, as the logarithm of a ratio.
        could_be_air: Whether the paint is about as bright as anything in the image.
    """
    xp, (height, width) = library(contrast), contrast.shape

    def is_border(tolerance: Any, hull: Any) -> Any:
        limits = shrunk(spans(hull, height), [0, 2.5, 4.5, 8, 11], width)
        lit = (contrast > tolerance).astype(contrast.dtype)
        area, lit, total, squares = _ring_sums(
            _running_sums(xp.ones_like(lit), lit, contrast, contrast**2), limits
        )
        outside, _, rim, _, deep = range(5)
        border = area[outside] / contrast.size
        is_outline = (lit[rim] > 0.6 * area[rim]) & (border > 0.005) & (border < 0.85)
        # A body's own outline fades out, since rays that graze it cross almost nothing.
        is_abrupt = total[rim] * area[deep] > 0.8 * total[deep] * area[rim]
        is_cut = _is_uneven(lit[rim], total[rim], squares[rim]) | ~could_be_air
        is_distinct = total[rim] > xp.where(could_be_air, 7, 3) * tolerance * area[rim]
        return is_outline & is_abrupt & is_cut & is_distinct

    hulls = hull_of(contrast > _TOLERANCES[:, None, None])
    is_cut = cuts(hulls, contrast.shape)
    # Air may lie on one side of an object, but a frame lies on two.
    could_be = (is_cut & (opposite(is_cut) | ~could_be_air)).any(1)
    is_found, index = first(is_border, could_be, xp.asarray(_TOLERANCES), hulls)
    hull = xp.where(is_found, hulls[index], FAR)

    # Where saturated air merges with the paint, only the cuts along rows and columns show.
    square = xp.pad(contrast, [(0, max(height, width) - side) for side in contrast.shape])
    views = xp.stack([square.T[::-1], square[::-1], square.T, square])
    lengths = np.array([height, width] * 2, np.float32)
    sides = np.arange(len(hull)) / (len(hull) / 4)  # The normals along the axes are at 0 to 3.
    is_abrupt = _starts_with_a_cut(views, lengths)[sides.astype(int)] & (sides % 1 == 0)
    return xp.where(is_abrupt & is_cut[0], xp.minimum(hull, hulls[0]), hull)


def _starts_with_a_cut(
    views: Float[AnyArray, "n a a"], lengths: Float[np.ndarray, " n"]
) -> Bool[AnyArray, " n"]:
    """Whether anatomy starts abruptly in the first row of each view that is not all paint."""
    xp = library(views)
    start = (views.max(2) > _TOLERANCES[0]).argmax(1)
    index = xp.minimum(start + np.array([[1], [2], [7]]), views.shape[1] - 1)
    rows = views[np.arange(len(views)), index]
    lit = (rows > 0.05).astype(np.float32)
    count, (edge, rim, deep), squares = xp.stack([lit, rows * lit, rows**2 * lit]).sum(-1)
    is_abrupt = edge > xp.maximum(0.8 * deep, 0.93 * rim)
    return (count[0] > 0.25 * lengths) & is_abrupt & _is_uneven(count[0], edge, squares[0])


def _is_uneven(count: Any, total: Any, squares: Any) -> Any:
    """Whether a rim varies as anatomy does. A plate in air ends abruptly too, but evenly."""
    spread = squares * count - total**2
    return (spread > (0.2 * total) ** 2) | (spread > (0.07 * count) ** 2)


def _running_sums(*images: Float[AnyArray, "a b"]) -> Float[AnyArray, "k a b+1"]:
    """The sum of each row up to each column."""
    xp = library(images)
    return xp.pad(xp.cumsum(xp.stack(images), 2), ((0, 0), (0, 0), (1, 0)))


def _ring_sums(
    running: Float[AnyArray, "k a stops"], limits: Float[AnyArray, "n 2 a"]
) -> Float[AnyArray, "k n"]:
    """Sums over the rings between one set of spans and the next, from the image's edge inward."""
    xp, (_, height, stops) = library(running, limits), running.shape
    start = xp.clip(xp.ceil(limits[:, 0] - 0.5), 0, stops - 1)
    stop = xp.clip(xp.floor(limits[:, 1] + 0.5), start, stops - 1)
    ends = running[:, np.arange(height), xp.stack([start, stop]).astype(np.int32)]
    return -xp.diff(ends[:, 1] - ends[:, 0], axis=1, prepend=running[:, None, :, -1]).sum(2)
