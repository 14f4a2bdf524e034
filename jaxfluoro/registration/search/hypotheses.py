"""What a search tries: directions of the beam through the volume, rolls about it, and depths.

The tables have one length whatever the range, so that all ranges share a compiled program.
"""

import math
from typing import NamedTuple, final

import equinox as eqx
import numpy as np
from jaxtyping import ArrayLike, Float, Integer

#: The source's usual distance from the patient, in mm.
USUAL_DISTANCE = 750.0
#: Pairs of a roll and a depth are tried this many at a time.
CHUNK = 27
# Degrees between the directions, and between the rolls, that are tried.
_SPACING = 10.0
# The directions on a whole sphere, and the depths in the widest range.
_MOST_DIRECTIONS, _MOST_DEPTHS = math.ceil(4 * math.pi / math.radians(_SPACING) ** 2), 7
_MOST_TEMPLATES = CHUNK * math.ceil(360 / _SPACING * _MOST_DEPTHS / CHUNK)
# With no start: the mm about the usual distance that are tried, and the most degrees that the beam
# leans towards the head or the feet of a whole CT.
_USUAL_OFFSETS, _LEAN = (-150.0, 0.0, 190.0), 50.0


@final
class Search(eqx.Module):
    """How far off the start may be: up to `degrees` about, and `mm` along, each axis."""

    degrees: float = eqx.field(static=True, default=20.0, converter=float)
    mm: float = eqx.field(static=True, default=40.0, converter=float)

    def __check_init__(self) -> None:
        if not (0 <= self.degrees <= 180 and 0 <= self.mm <= 1000):
            raise ValueError(
                f"search 0 to 180 degrees and 0 to 1000 mm, not {self.degrees} and {self.mm}"
            )


#: A solve alone reaches this far.
NEAR = Search(5, 10)


class Hypotheses(NamedTuple):
    """Each of the first `direction_count` directions is tried with each of `template_count` pairs.

    Attributes:
        directions: The polar angle and the azimuth in radians, about the start's beam or, with no
            start, about the volume's z.
        direction_count: How many are used.
        upright_count: How many of those a whole CT needs, which stands near upright.
        rolls_and_depths: Radians about the beam, and mm along it.
        template_count: How many are used.
        most_turn: The radians by which the volume may be off.
        most_shift: The mm by which it may be off across the beam.
    """

    directions: Float[ArrayLike, "directions 2"]
    direction_count: Integer[ArrayLike, ""]
    upright_count: Integer[ArrayLike, ""]
    rolls_and_depths: Float[ArrayLike, "templates 2"]
    template_count: Integer[ArrayLike, ""]
    most_turn: Float[ArrayLike, ""]
    most_shift: Float[ArrayLike, ""]


def about_start(search: Search, axes: int) -> Hypotheses:
    """The range for so many axes at their limits at once. Three are rare, and cost far more."""
    turn = math.radians(min(180.0, math.sqrt(axes) * search.degrees + _SPACING / 4))
    shift = math.sqrt(axes) * search.mm
    depths = _evenly(min(shift, USUAL_DISTANCE / 2), USUAL_DISTANCE / _MOST_DEPTHS)
    return _tables(spiral(math.cos(turn), 1.0), depths, turn, shift)


def everywhere() -> Hypotheses:
    """Every roll and every direction, those nearest the axial plane first."""
    directions = spiral(-1.0, 1.0)
    leans = np.abs(np.degrees(directions[:, 0]) - 90)
    every = _tables(directions[leans.argsort()], np.array(_USUAL_OFFSETS), math.pi, 0.0)
    return every._replace(upright_count=np.int32((leans <= _LEAN).sum()))


def staggered(hypotheses: Hypotheses) -> Hypotheses:
    """The same range, with the directions turned into the gaps between those."""
    polar, azimuth = np.asarray(hypotheses.directions).T
    along = np.radians(_SPACING) / 2 / np.maximum(np.sin(polar), 0.05)
    directions = np.stack([polar + np.radians(_SPACING) / 2, azimuth + along], 1)
    return hypotheses._replace(directions=directions.astype(np.float32))


def _tables(
    directions: Float[np.ndarray, "n 2"], depths: Float[np.ndarray, " m"], turn: float, shift: float
) -> Hypotheses:
    pairs = np.stack(np.meshgrid(_evenly(turn, math.radians(_SPACING)), depths), -1).reshape(-1, 2)
    return Hypotheses(
        np.resize(directions, (_MOST_DIRECTIONS, 2)).astype(np.float32),
        np.int32(len(directions)),
        np.int32(len(directions)),
        np.resize(pairs, (_MOST_TEMPLATES, 2)).astype(np.float32),
        np.int32(len(pairs)),
        np.float32(turn),
        np.float32(shift),
    )


def spiral(low: float, high: float) -> Float[np.ndarray, "n 2"]:
    """Fibonacci points on the band of the unit sphere between two heights."""
    count = math.ceil(2 * math.pi * (high - low) / math.radians(_SPACING) ** 2)
    number = np.arange(count)
    heights = high - (high - low) * (number + 0.25) / count
    return np.stack([np.arccos(heights), number * math.pi * (3 - math.sqrt(5)) % (2 * math.pi)], 1)


def _evenly(most: float, spacing: float) -> Float[np.ndarray, " n"]:
    """The middles of equal cells, about `spacing` wide, that cover -most to most."""
    count = max(1, round(2 * most / spacing))
    return ((np.arange(count) + 0.5) * 2 / count - 1) * most
