"""Collimator blades, however soft their edges and however gray their shadows.

A blade's edge is straight, the image steps down along all of it, and its shadow shows next to no
detail. A Hough transform proposes the straight edges, and each is judged by the profiles across it.
Places and distances are measured from the image's middle, in cells, which are the pixels of a
reduced image. The penumbra is the blurred band along a shadow's edge.
"""

from typing import Any, NamedTuple

import numpy as np
from jaxtyping import Bool, Float

from .cells import sampled, smoothed
from .eager import AnyArray, each, library, mean
from .hulls import FAR

#: The lengths in this module suit an image whose longer side has this many cells.
SIDE = 128
# The Hough transform's bins. Each sector of directions proposes two edges.
_ANGLES, _OFFSETS, _SECTORS = 128, 96, 8
# Where the profiles lie along an edge, and where their samples lie across it, from the inside out.
_ALONG = np.arange(-90, 91, 2, dtype=np.float32)
_ACROSS = np.arange(-12, 12.1, 0.5, dtype=np.float32)


class _Edge(NamedTuple):
    """What the image shows at a straight edge. Gray levels are means along its step.

    Attributes:
        angle: The direction of its outward normal, in radians.
        limit: The distance from the image's middle at which its penumbra begins.
        width: The penumbra's width.
        length: How much of the line has a step.
        span: That length, as a share of the line's length within the field.
        straight: The share of the steps near the line that lie on it.
        dark: The gray level past the penumbra, as a share of that before it.
        tail: The gray level well beyond the edge, as a share of that past the penumbra.
        variance: That of the gray level before the penumbra, relative to its square.
        detail: The mean slope in the shadow, other than a fading outward, relative to the step.
        bright: The share of the shadow that is nearly as bright as the field.
        is_unmasked: Whether the mask reaches past the line.
    """

    angle: Any
    limit: Any
    width: Any
    length: Any
    span: Any
    straight: Any
    dark: Any
    tail: Any
    variance: Any
    detail: Any
    bright: Any
    is_unmasked: Any


def find_blades(
    image: Float[AnyArray, "a b"], mask: Bool[AnyArray, "a b"], field: Bool[AnyArray, "a b"]
) -> tuple[Float[AnyArray, "2 n"], Float[AnyArray, " n"]]:
    """The outward (column, row) normals of straight edges, and how far the field reaches on each.

    An edge that is no blade's lies far outside the image.

    Args:
        image: Intensities, with the brightest near 1.
        mask: The cells in which to look for edges.
        field: The cells that lie inside any other border.
    """
    xp, (y, x) = library(image, mask, field), _places(image.shape)
    smooth = smoothed(image)
    down, right = xp.gradient(smooth)
    slope = xp.sqrt(down**2 + right**2) + 1e-9
    outward = -xp.stack([right, down]) / slope
    sides = np.array([-1, 1], np.float32)[:, None, None]
    beside = _at(slope, x + sides * outward[0], y + sides * outward[1]).max(0)
    # Votes saturate, so that a long faint edge wins over a short strong one.
    votes = xp.clip(slope / (smooth + 0.02) / 0.04 - 0.5, 0, 1) * (slope >= 0.999 * beside) * mask
    angles, offsets, counts = _hough(votes, xp.arctan2(outward[1], outward[0]))

    def measure(angle: Any, offset: Any) -> _Edge:
        line = _fit(angle, offset, votes, outward)
        return _measure(*line, image, (right, down), mask, field)

    edges = each(measure, counts > 14, angles, offsets)
    normals = xp.stack([xp.cos(edges.angle), xp.sin(edges.angle)])
    return normals, xp.where(_are_blades(edges) & edges.is_unmasked, edges.limit, FAR)


def _are_blades(edges: _Edge) -> Bool[AnyArray, " n"]:
    """Which edges are those of blades, rather than of a body, a table or an instrument."""
    xp, dark, detail, limit = library(edges), edges.dark, edges.detail, edges.limit
    is_sharp = (edges.width <= 3.5) & (edges.straight > 0.9) & (edges.span > 0.5)
    # The side of a body has even air beside it, and keeps darkening.
    is_no_body = (edges.variance > 0.03) | (edges.tail > 0.7) | (dark < 0.07)
    # What covers the image's middle is the patient, unless it is clearly not.
    is_aside = (limit > 0) | (is_sharp & (dark < 0.07) & (edges.tail > 0.7) & (limit > -SIDE / 4))
    is_long = (edges.length >= 20) & (edges.span < 1.3) & is_aside
    is_blank = is_long & (edges.bright < 0.02) & (detail < 0.01) & (dark < 0.6)
    # Anatomy may show through a thin blade, whose edge must then be beyond doubt.
    is_thin = is_long & is_sharp & (edges.bright < 0.15) & (detail < 0.05) & (dark < 0.5)
    is_shadow = (is_blank & (edges.straight > 0.85)) | is_thin
    # Anatomy bends the apparent edge of a soft blade. The tangents of a round field are shorter.
    is_likely = is_blank & (edges.straight > 0.6) & (dark < 0.2) & (detail < 0.004)
    is_likely &= edges.length >= 50

    # Blades come at right angles to each other, and most face another across the middle.
    turn = edges.angle[:, None] - edges.angle
    is_square = (xp.abs(xp.sin(2 * turn)) < 0.14) & (xp.cos(turn) < 0.5)
    is_opposite = is_square & (xp.cos(turn) < -0.5) & (xp.abs(limit[:, None] - limit) < SIDE / 4)
    has_opposite = (is_opposite & (is_shadow | (is_likely & (dark < 0.07)))).any(1)
    is_paired = has_opposite | ((is_square & is_shadow).any(1) & is_no_body)
    is_deep = (dark < 0.15) | (is_sharp & (dark < 0.45) & (edges.tail < 1.15))
    stands_alone = is_shadow & is_blank & (edges.span > 0.7) & is_deep & is_no_body
    return ((is_shadow | is_likely) & is_paired) | stands_alone


def _places(shape: tuple[int, ...]) -> list[Float[np.ndarray, "_ _"]]:
    """The places of the rows and of the columns."""
    indices = np.indices(shape, np.float32, sparse=True)
    return [index - (size - 1) / 2 for index, size in zip(indices, shape, strict=True)]


def _at(image: Float[AnyArray, "a b"], x: Any, y: Any) -> Any:
    return sampled(image, y + (image.shape[0] - 1) / 2, x + (image.shape[1] - 1) / 2)


def _hough(votes: Float[AnyArray, "a b"], outward: Float[AnyArray, "a b"]) -> tuple[Any, Any, Any]:
    """The normal's angle, the offset and the votes of the two longest edges in each sector."""
    xp, (y, x) = library(votes), _places(votes.shape)
    width, per_sector, size = 2 * np.pi / _ANGLES, _ANGLES // _SECTORS, _ANGLES * _OFFSETS
    turn = xp.rint(outward / width) + np.arange(-2, 3, dtype=np.float32)[:, None, None]
    offset = xp.rint((x * xp.cos(turn * width) + y * xp.sin(turn * width) + _OFFSETS) / 2)
    # The sectors are centered on the axes and the diagonals.
    index = (turn.astype(np.int32) + per_sector // 2) % _ANGLES * _OFFSETS + offset.astype(np.int32)
    length = {"minlength" if xp is np else "length": size}
    tally = xp.bincount(index.ravel(), xp.broadcast_to(votes, index.shape).ravel(), **length)
    tally = tally.astype(np.float32).reshape(_SECTORS, per_sector, _OFFSETS)
    offsets = 2 * np.arange(_OFFSETS, dtype=np.float32) - _OFFSETS
    # Among equally long edges, the outermost is the blade's.
    tally = (tally + (xp.roll(tally, 1, 2) + xp.roll(tally, -1, 2)) / 2) * (1 + offsets / 200)
    counts, sector = tally.max(1), np.arange(_SECTORS)
    longest = counts.argmax(1)
    is_apart = xp.abs(np.arange(_OFFSETS) - longest[:, None]) > 2
    best = xp.stack([longest, (counts * is_apart).argmax(1)])
    turn = tally.argmax(1)[sector, best] + sector * per_sector - per_sector // 2
    angles = turn.astype(np.float32) * width
    return angles.ravel(), xp.asarray(offsets)[best].ravel(), counts[sector, best].ravel()


def _fit(
    angle: Any, offset: Any, votes: Float[AnyArray, "a b"], outward: Float[AnyArray, "2 a b"]
) -> tuple[Any, Any]:
    """A line fitted by least squares to the edge cells near it that face the same way."""
    xp, (y, x) = library(votes), _places(votes.shape)
    votes = votes * (outward[0] * xp.cos(angle) + outward[1] * xp.sin(angle) > 0.95)
    for reach in (3, 1.5):
        cos, sin = xp.cos(angle), xp.sin(angle)
        across, along = x * cos + (y * sin - offset), y * cos - x * sin
        weight = votes * (xp.abs(across) < reach)
        weight = weight / (weight.sum() + 1e-9)
        middle = (weight * along).sum()
        lever = weight * (along - middle)
        tilt = (lever * across).sum() / ((lever * along).sum() + 1)
        angle, offset = angle - tilt, offset + (weight * across).sum() - tilt * middle
    return angle, offset


def _measure(
    angle: Any,
    offset: Any,
    image: Float[AnyArray, "a b"],
    gradient: tuple[Float[AnyArray, "a b"], Float[AnyArray, "a b"]],
    mask: Bool[AnyArray, "a b"],
    field: Bool[AnyArray, "a b"],
) -> _Edge:
    """Measure the profiles across one line, and what lies beyond it."""
    xp, middle = library(angle, image), len(_ACROSS) // 2
    cos, sin = xp.cos(angle), xp.sin(angle)
    x = (offset + _ACROSS) * cos - _ALONG[:, None] * sin
    y = (offset + _ACROSS) * sin + _ALONG[:, None] * cos
    profiles, x, y = _at(image, x, y), x[:, middle], y[:, middle]
    is_seen = (xp.abs(y) < image.shape[0] / 2) & (xp.abs(x) < image.shape[1] / 2)
    is_seen &= _at(mask.astype(np.float32), x, y) > 0.5

    # The penumbra ends on each side where the mean profile has lost most of its slope. Anatomy can
    # prolong the slope on the inside, so that side is held to about the width of the other.
    falls, index = profiles[:, :-1] - profiles[:, 1:], np.arange(len(_ACROSS) - 1, dtype=np.int32)
    fall = (falls * is_seen[:, None]).sum(0)
    is_gentle = fall < 0.2 * fall[middle - 2 : middle + 2].max()
    last = xp.where(is_gentle & (index > middle), index, index[-2]).min()
    first = xp.where(is_gentle & (index < middle - 1), index + 1, 2).max()
    first = xp.maximum(first, 2 * middle - last - 2)
    start, end = xp.asarray(_ACROSS)[first], xp.asarray(_ACROSS)[last]
    inner, outer, far = profiles[:, first - 1], profiles[:, last + 1], profiles[:, -1]

    # Wherever light meets the shadow, the steepest fall must lie on the line.
    is_near = xp.abs(_ACROSS[:-1] + 0.25) < 0.75 + (end - start) / 6
    is_steepest = (falls * is_near).max(1) >= 0.7 * (falls * (index > first - 6)).max(1)
    is_step = is_seen & is_steepest & (outer < 0.88 * inner - 0.002)
    is_lit = is_seen & (profiles[:, xp.maximum(first - 6, 0)] > 1.3 * far + 0.02)
    is_in_field = is_seen & (
        _at(field.astype(np.float32), x + (start - 3) * cos, y + (start - 3) * sin) > 0.5
    )
    light, dark, count = (
        mean(inner, is_step) + 1e-9,
        mean(outer, is_step),
        is_step.sum(dtype=np.float32),
    )

    # A shadow fades outward. It does not brighten again, nor change quickly along the edge.
    (y, x), (right, down) = _places(image.shape), gradient
    across = x * cos + (y * sin - offset)
    is_beyond = field & (across > end + 2)
    detail = xp.maximum(right * cos + down * sin, xp.abs(down * cos - right * sin) / 2)
    return _Edge(
        angle=angle,
        limit=offset + start,
        width=end - start,
        length=2 * count,
        span=count / (is_in_field.sum(dtype=np.float32) + 1e-9),
        straight=mean(is_step, is_lit),
        dark=dark / light,
        tail=mean(far, is_step) / (dark + 1e-9),
        variance=mean((inner / light - 1) ** 2, is_step),
        detail=mean(detail, is_beyond) / (light - dark),
        bright=mean(image > 0.6 * (inner * is_step).max(), is_beyond),
        is_unmasked=(mask & (across > 0.5)).sum(dtype=np.float32) > count,
    )
