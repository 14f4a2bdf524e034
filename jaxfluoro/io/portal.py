"""The field of a treatment beam, from its picture.

Such a field may be tiny, off the axis, or a row of strips, which the search for an X-ray's borders
does not allow. But no patient stops a megavoltage beam as its jaws and leaves do, so a threshold on
the dose finds it.
"""

import numpy as np
from jaxtyping import Bool, Float

from ..geometry.cells import binned, filtered
from ..geometry.hulls import NORMALS, cuts, filled, hull_of, opposite, spans
from .overview import cell_of

# Shares of the peak dose. Each is half of the one that lies two places before it.
_THRESHOLDS = 0.5 ** (1 + np.arange(7) / 2)
# The search runs on at most this many cells a side.
_SIDE = 512
_QUARTER_TURN = NORMALS.shape[1] // 4


def despeckled(values: Float[np.ndarray, "r c"]) -> Float[np.ndarray, "a b"]:
    """The mean of small cells, without a panel's dead pixels, dead lines and faulty margin."""
    cell = cell_of(values.shape, _SIDE)
    cells = np.asarray(binned(values, cell, np.add)) / cell**2
    for _ in range(2):  # Along each axis, the median of three.
        margin = len(cells) // 128
        padded = np.pad(cells[margin : len(cells) - margin], ((margin + 1,) * 2, (0, 0)), "edge")
        cells = np.sort([padded[:-2], padded[1:-1], padded[2:]], axis=0)[1].T
    return cells


def portal_field(dose: Float[np.ndarray, "r c"]) -> Bool[np.ndarray, "r c"] | None:
    """The convex outline of the beam, less its penumbra, or None if no shadow flanks it."""
    cells = despeckled(dose)
    hull, floor = _outline(cells), np.percentile(cells, 1)
    if hull is None and floor < cells.max() / 2 and beam_evidence(cells):
        hull = _outline(cells - floor)  # The panel adds an offset to the dose.
    if hull is None:
        return None
    return np.asarray(filled(spans(cell_of(dose.shape, _SIDE) * hull, len(dose)), dose.shape[1]))


def beam_evidence(cells: Float[np.ndarray, "a b"]) -> float:
    """From 0 to 2, how surely a bright patch in despeckled doses is a beam, and no negative."""
    floor = np.percentile(cells, 1)
    cells = cells - floor
    hull = _outline(cells)
    if hull is None or not (field := filled(spans(hull, len(cells)), cells.shape[1])).any():
        return 0.0
    peak, reach = np.percentile(cells[field], 99), max(cells.shape) // 100 + 1
    near, beyond = (filtered(field, n * reach + 1, np.logical_or) for n in (4, 8))
    if beyond.all() or peak <= 0:
        return 0.0
    # Scatter fades with the distance from a beam. Around an object's negative it grows.
    tail = (np.median(cells[beyond & ~near]) - np.median(cells[~beyond])) / peak
    if tail > 0.002:
        return 2.0 if floor < 0.15 * peak else 1.0
    is_filled = (cells[field] > peak / 3).mean() > 0.25
    return 2.0 if tail > -0.002 and floor < 0.05 * peak and is_filled else 0.0


def _outline(cells: Float[np.ndarray, "a b"]) -> Float[np.ndarray, " normals"] | None:
    """The hull of the beam, if there is one."""
    peak, side = filtered(cells, 3, np.minimum).max(), max(cells.shape)
    if peak <= 0:
        return None
    hulls = np.asarray(hull_of(cells > peak * _THRESHOLDS[:, None, None]))
    for hull, lower in zip(hulls, hulls[2:], strict=False):
        # The outline must hardly move when the threshold is halved, and have only shadow around it.
        is_cut, drift = cuts(hull, cells.shape), lower - hull
        shadow = cells[~filled(spans(hull + side / 25, len(cells)), cells.shape[1])]
        is_steep = is_cut.any() and np.percentile(drift[is_cut], 90) < side / 40
        if is_steep and shadow.size and np.percentile(shadow, 99) < 0.15 * peak:
            if not _is_collimated(hull, cells.shape):
                return None
            margin = min(1.5 * np.median(drift[is_cut]) + 0.5, (hull + opposite(hull)).min() / 20)
            return hull - is_cut * margin
    return None


def _is_collimated(hull: Float[np.ndarray, " normals"], shape: tuple[int, ...]) -> bool:
    """Whether an outline is that of a beam, and not of the air beside a body that stops X-rays."""
    is_cut, widths = cuts(hull, shape), hull + opposite(hull)
    is_enclosed = cuts(hull + max(shape) / 50, shape)[::_QUARTER_TURN].all()
    is_central = (hull > np.array(shape[::-1]) / 2 @ NORMALS).all()
    if is_central:
        return bool((is_cut & opposite(is_cut)).any())
    area = filled(spans(hull, shape[0]), shape[1]).sum()
    is_rectangle = area > 0.9 * (widths * np.roll(widths, _QUARTER_TURN)).min()
    return bool(is_enclosed and (is_rectangle or widths.max() < max(shape) / 4))
