"""What was drawn onto a picture or scanned with it: frames, boxes and lettering.

Boxes and lettering are called annotations here.
"""

from collections.abc import Iterator

import numpy as np
from jaxtyping import Bool, Float, Int

from ..geometry.cells import binned
from .overview import cell_of

# An annotation's distance from black or white, as a share of the range: one drawn, and one scanned.
_TOLERANCES = (0.02, 0.2)


def without_overlays(
    light: Float[np.ndarray, "r c"], mask: Bool[np.ndarray, "r c"], is_log: bool
) -> tuple[Float[np.ndarray, "r c"], Bool[np.ndarray, "r c"]]:
    """The picture with its frame and annotations painted over, and the mask without them.

    Air must be bright in `light`. Painting over keeps them from misleading the search for borders.
    """
    if min(light.shape) < 128 or light.min() == light.max():
        return light, mask
    scaled = (light - light.min()) / np.ptp(light)
    if np.mean((scaled > 0) & (scaled < 1)) < 0.01:  # A drawing in black and white is kept whole.
        return light, mask
    clean, keep = light.copy(), mask.copy()
    # A blank box as bright as air may be a saturated part of a linear detector.
    for distance, may_be_blank in ((scaled, True), (1 - scaled, is_log)):
        for tolerance in _TOLERANCES:
            for box in _annotations(distance, tolerance, may_be_blank):
                clean[box], keep[box] = np.median(_outline(clean[box])), False
    for turns in range(4):
        view, depth = np.rot90(clean, turns), _frame_depth(np.rot90(scaled, turns))
        view[:depth], np.rot90(keep, turns)[:depth] = view[depth], False
    return (clean, keep) if keep.any() else (light, mask)


def _frame_depth(image: Float[np.ndarray, "r c"]) -> int:
    """The rows at the top that a thin frame covers: an even strip that ends in a step all along."""
    cell = cell_of(image.shape, 384)
    cells = binned(image[: len(image) // 20 + 4 * cell], cell, np.add) / cell**2
    steps = cells[3:] - cells[:-3]
    is_step = np.maximum((steps > 0.1).mean(1), (steps < -0.1).mean(1)) > 0.7
    is_even = np.ptp(np.percentile(cells[:-3], (15, 85), axis=1), axis=0) < 0.15
    # The step is sharp: most of it lies between two neighboring rows.
    is_sharp = np.median(np.abs(cells[2:-1] - cells[:-3]) - 0.8 * np.abs(steps), axis=1) > 0
    rows = np.flatnonzero(is_step & is_even & is_sharp)
    return int(rows[-1] + 2) * cell + 2 if rows.size else 0


def _annotations(
    distance: Float[np.ndarray, "r c"], tolerance: float, may_be_blank: bool
) -> Iterator[tuple[slice, slice]]:
    """The rows and columns of each box and each word, with a margin.

    Args:
        distance: How far each pixel is from black, or from white, as a share of the range.
        tolerance: How far from that an annotation's gray level may be.
        may_be_blank: Whether a box without lettering is an annotation.
    """
    letters, (height, width) = [], distance.shape
    for box, area in _patches(distance < tolerance):
        top, left, bottom, right = box
        patch, middle = distance[top:bottom, left:right], (box[:2] + box[2:]) / 2 / (height, width)
        # Annotations keep clear of the middle, where a test object's plates and bars lie.
        if np.abs(middle - 0.5).max() < 0.25 or patch.size > distance.size / 8 or len(patch) < 5:
            continue
        ink = np.median(patch[patch < tolerance])
        is_drawn = np.percentile(_outline(distance[_grown(box, 2)]), 60) > tolerance + 0.08 + ink
        inset = min(patch.shape) // 20
        inner = patch[inset : len(patch) - inset, inset : patch.shape[1] - inset]
        if min(patch.shape) >= 8 and (_outline(inner) < tolerance).mean() > 0.97:
            is_blank = may_be_blank and is_drawn and np.ptp(patch) < 0.005
            if is_blank or ((inner > ink + 0.3).mean() > 0.02 and area > 0.6 * patch.size):
                yield _grown(box, 3 + inset)
        elif is_drawn and len(patch) <= height / 12:
            letters.append([*box, area < 0.65 * patch.size])
    yield from _words(np.array(letters, int).reshape(-1, 5))


def _words(letters: Int[np.ndarray, "n 5"]) -> Iterator[tuple[slice, slice]]:
    """The patches that stand in a line with others of their height, some of them thin strokes."""
    top, left, bottom, right, is_stroke = letters[:2000].T
    size = (bottom - top)[:, None]
    is_aligned = np.abs(bottom[:, None] - bottom) <= size / 4
    is_alike = np.abs(size - size.T) <= 0.4 * size
    is_near = np.maximum(left[:, None] - right, left - right[:, None]) < 2.5 * size
    for word in is_aligned & is_alike & is_near:
        if word.sum() >= 3 and is_stroke[word].sum() >= 3:
            box = np.array(
                [top[word].min(), left[word].min(), bottom[word].max(), right[word].max()]
            )
            yield _grown(box, 2 + (box[2] - box[0]) // 3)


def _patches(pixels: Bool[np.ndarray, "r c"]) -> Iterator[tuple[Int[np.ndarray, "4"], int]]:
    """The (top, left, bottom, right) and the area of each connected patch but the smallest."""
    import SimpleITK as sitk

    patches = sitk.ConnectedComponent(sitk.GetImageFromArray(pixels.astype(np.uint8)), True)
    shapes = sitk.LabelShapeStatisticsImageFilter()
    shapes.ComputePerimeterOff()
    shapes.Execute(sitk.RelabelComponent(patches, 5))
    for label in shapes.GetLabels():
        left, top, width, height = shapes.GetBoundingBox(label)
        yield np.array([top, left, top + height, left + width]), shapes.GetNumberOfPixels(label)


def _grown(box: Int[np.ndarray, "4"], margin: int | np.integer) -> tuple[slice, slice]:
    top, left, bottom, right = box
    return np.s_[max(top - margin, 0) : bottom + margin, max(left - margin, 0) : right + margin]


def _outline(patch: Float[np.ndarray, "r c"]) -> Float[np.ndarray, " n"]:
    """The pixels along a patch's four sides."""
    return np.concatenate([patch[0], patch[-1], patch[:, 0], patch[:, -1]])
