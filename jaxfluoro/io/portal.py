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
_QUARTER_TURN = NORMALS.shape[1] // 4


def portal_field(dose: Float[np.ndarray, "r c"]) -> Bool[np.ndarray, "r c"] | None:
    """The convex outline of the beam, less its penumbra, or None if no shadow flanks it."""
    cell = cell_of(dose.shape, 512)
    cells = binned(dose, cell, np.add)
    # The median of three along each axis drops dead pixels and lines.
    for _ in range(2):
        padded = np.pad(cells, ((1, 1), (0, 0)), "reflect")
        cells = np.sort([padded[:-2], padded[1:-1], padded[2:]], axis=0)[1].T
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
            margin = min(
                1.5 * np.median(drift[is_cut]) + 0.5,
                (hull + opposite(hull)).min() / 20,
            )
            outline = spans(cell * (hull - is_cut * margin), len(dose))
            return np.asarray(filled(outline, dose.shape[1]))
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
