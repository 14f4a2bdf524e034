"""Whether a picture's air has the high values or the low ones, by the picture alone.

Each clue is a number that is positive if air is high. A clue of 1 is a fair hint, and clues add up.
"""

import numpy as np
from jaxtyping import Bool, Float

from ..geometry.cells import filtered, opened, smoothed
from ..geometry.field import find_field
from .overview import overview, reduced
from .portal import beam_evidence, despeckled

#: The evidence that is enough to decide where no tag does, and enough to overrule a convention.
CLEAR, BEYOND_DOUBT = 2.0, 3.5


def dose_evidence(values: Float[np.ndarray, "r c"], ends: tuple[float, float]) -> float:
    """The evidence in values that count the dose up or down from one of the `ends`."""
    cells = despeckled(values)
    low, high = float(cells.min()), float(cells.max())
    # The darkest pixel of a real exposure is nearer to no dose than the brightest is to overflow.
    below, above = (
        max(gap, 0) + 0.05 * (high - low) + 1e-9 for gap in (low - ends[0], ends[1] - high)
    )
    nearness = np.log(above / below)
    nearness = np.sign(nearness) * np.clip(abs(nearness) - 0.7, 0, 3.5)
    beams = beam_evidence(cells - ends[0]) - beam_evidence(ends[1] - cells)
    # The strips and spokes of a shaped beam are no anatomy.
    anatomy = 0 if beams else np.clip(anatomy_evidence(values) / 2, -1.4, 1.4)
    return float(nearness + beams + anatomy + _noise(values, low, high))


def anatomy_evidence(values: Float[np.ndarray, "r c"]) -> float:
    """The evidence of `picture_evidence`, without its search for the borders."""
    cells = overview(values)
    return _anatomy(cells, np.ones(cells.shape, bool))


def picture_evidence(values: Float[np.ndarray, "r c"], mask: Bool[np.ndarray, "r c"]) -> float:
    """The evidence in a radiograph or a fluoroscopic image, whatever its gray scale."""
    cells, seen = overview(values), reduced(mask)
    if not seen.any():
        return 0.0
    fields = (find_field(light + 0.05, seen) for light in (cells, 1 - cells))
    return _anatomy(cells, np.all(list(fields), axis=0))


def _noise(values: Float[np.ndarray, "r c"], low: float, high: float) -> float:
    """Noise grows with the dose. Clipped pixels have none, and tell nothing."""
    if min(values.shape) < 2:
        return 0.0
    a, b, c, d = (
        values[row:, column:][: len(values) - 1 : 2, : values.shape[1] - 1 : 2]
        for row in (0, 1)
        for column in (0, 1)
    )
    means, noise = (a + b + c + d) / 4, np.abs(a - b - c + d)
    nearby, quarter, spreads = smoothed(noise, 5), (high - low) / 4, []
    for part in (means < low + quarter, means > high - quarter):
        if part.sum() < 100:
            return 0.0
        # The quietest neighborhoods are those without edges.
        spreads.append(noise[part & (nearby <= np.percentile(nearby[part], 30))].mean())
    if min(spreads) <= 1e-9 * quarter:
        return 0.0
    return float(np.clip(2 * np.log(spreads[1] / spreads[0]), -2.5, 2.5))


def _anatomy(cells: Float[np.ndarray, "a b"], field: Bool[np.ndarray, "a b"]) -> float:
    """Thin lines, such as a bone's cortex, are dense, and so is the middle of the field."""
    field = np.asarray(filtered(field, 5, np.logical_and))
    if field.sum() < 100:
        return 0.0
    low, high = np.percentile(cells[field], (0.5, 99.5))
    if high <= low:
        return 0.0
    cells = (cells - low) / (high - low)
    ranks = np.searchsorted(np.sort(cells[field]), cells) / field.sum()
    # Halfway to its ranks, the picture depends less on its gray scale, but even air stays quiet.
    image = (cells + ranks) / 2
    lines = []
    for size in (3, 5):
        # What is thinner than `size` cells, and darker or brighter than its surroundings.
        dark, bright = -opened(-image, size) - image, image - opened(image, size)
        weight = field / (smoothed(bright + dark, 21) + 0.003)
        for power, usual in ((1, 0.07), (2, 0.2)):
            more, less = ((part**power * weight).sum() for part in (dark, bright))
            lines.append((more - less) / (more + less + 1e-9) / usual)
    distance = sum(((index - index.mean()) / (index.std() + 1)) ** 2 for index in np.nonzero(field))
    is_middle = distance <= np.percentile(distance, 25)
    margin = cells[field][~is_middle].mean() - cells[field][is_middle].mean()
    # Each of these counts in units of its usual size in real X-rays.
    return float(0.7 * np.clip([*lines, margin / 0.15], -1.5, 1.5).sum())
