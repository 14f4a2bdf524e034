"""A search's hypotheses: directions of the beam through the volume, rolls about it, and depths.

The tables have the same length for every range, with a count of the rows that are used. So all
ranges share one compiled program.
"""

import math
from typing import NamedTuple, final

import equinox as eqx
import numpy as np
from jaxtyping import ArrayLike, Bool, Float, Integer

#: The source's usual distance from the patient, in mm.
USUAL_DISTANCE = 750.0
#: Pairs of a roll and a depth are tried this many at a time, which suits a CPU's vector width. It
#: is also the most rolls, so those of a full circle lie a little further apart than `_SPACING`.
CHUNK = 32
# Degrees between the directions, and between the rolls, that are tried.
_SPACING = 10.0
# The directions on a whole sphere, and the depths in the widest range.
_MOST_DIRECTIONS, _MOST_DEPTHS = math.ceil(4 * math.pi / math.radians(_SPACING) ** 2), 7
_MOST_TEMPLATES = CHUNK * _MOST_DEPTHS
# With no start, these mm are added to the usual distance, and the beam leans by at most this many
# degrees towards the head or the feet of a whole CT.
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


#: The capture range of the solver alone, with no search.
NEAR = Search(5, 10)


class Hypotheses(NamedTuple):
    """Tables of what to try. Each direction is tried with each pair of a roll and a depth.

    Attributes:
        directions: The polar angle and the azimuth in radians. Their axis is the beam at the start
            or, with no start, the volume's z axis.
        direction_count: How many of the directions are used.
        upright_count: How many are enough for a whole CT, whose beam stays near the axial plane.
        rolls_and_depths: The rotation about the beam in radians, and the shift along it in mm.
        template_count: How many of those pairs are used.
        most_turn: The largest rotation, in radians, by which the start may be off.
        most_shift: The largest shift across the beam, in mm, by which it may be off.
        is_staggered: Whether these hypotheses fill the gaps that others left, the edge of the
            range included.
    """

    directions: Float[ArrayLike, "directions 2"]
    direction_count: Integer[ArrayLike, ""]
    upright_count: Integer[ArrayLike, ""]
    rolls_and_depths: Float[ArrayLike, "templates 2"]
    template_count: Integer[ArrayLike, ""]
    most_turn: Float[ArrayLike, ""]
    most_shift: Float[ArrayLike, ""]
    is_staggered: Bool[ArrayLike, ""] = np.False_


def about_start(search: Search, axes: int) -> Hypotheses:
    """The hypotheses for a start that is off by the search's limit on this many axes at once.

    All three axes are rarely at their limits, and covering that takes far more hypotheses than two.
    """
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
    """The same range, with each direction moved into the gap between its neighbors."""
    polar, azimuth = np.asarray(hypotheses.directions).T
    along = np.radians(_SPACING) / 2 / np.maximum(np.sin(polar), 0.05)
    directions = np.stack([polar + np.radians(_SPACING) / 2, azimuth + along], 1)
    return hypotheses._replace(directions=directions.astype(np.float32), is_staggered=np.True_)


def _tables(
    directions: Float[np.ndarray, "n 2"], depths: Float[np.ndarray, " m"], turn: float, shift: float
) -> Hypotheses:
    rolls = _evenly(turn, max(math.radians(_SPACING), 2 * turn / CHUNK))
    pairs = np.stack(np.meshgrid(rolls, depths), -1).reshape(-1, 2)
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
    """A Fibonacci spiral between two heights on the unit sphere, as (polar angle, azimuth)."""
    count = math.ceil(2 * math.pi * (high - low) / math.radians(_SPACING) ** 2)
    number = np.arange(count)
    heights = high - (high - low) * (number + 0.25) / count
    return np.stack([np.arccos(heights), number * math.pi * (3 - math.sqrt(5)) % (2 * math.pi)], 1)


def _evenly(most: float, spacing: float) -> Float[np.ndarray, " n"]:
    """The middles of equal cells, about `spacing` wide, that cover -most to most."""
    count = max(1, round(2 * most / spacing))
    return ((np.arange(count) + 0.5) * 2 / count - 1) * most
