"""The search, in rounds.

Each round takes more of one view's starts through three sizes of image. The search ends with the
first round whose winner is beyond doubt.
"""

import math
from collections.abc import Sequence
from typing import Any, NamedTuple

import jax.numpy as jnp
import numpy as np
from jaxtyping import ArrayLike, Bool, Integer

from ...control import choose, repeat, staged
from ...geometry.checks import is_traced
from ...geometry.eager import library
from ...geometry.pose import Pose
from ...geometry.xray import Xray
from ...projection.pyramid import VolumePyramid
from ...stages import report
from ..assess import BEYOND_DOUBT
from ..candidates import Candidates
from ..region import Region
from .hypotheses import Hypotheses, Search, about_start, everywhere
from .ranking import Scored
from .rivals import refine_rivals
from .screening import BATCH, KEPT, screen
from .spotting import SPOTTED
from .starts import MOST_STARTS, add_starts
from .survey import survey_of

# The batches of starts for each root of the number of hypotheses.
_EFFORT = 1 / 3
# Each round tries this many times as many starts as the one before.
_GROWTH = 6
# The number of the round that only solves from the start.
_FROM_START = -1


class _Progress(NamedTuple):
    """The number of rounds so far, each view's starts, and the best poses at the rough level."""

    rounds: Any
    starts: Pose
    kept: Scored


@staged
def find(
    volume: VolumePyramid,
    xrays: Sequence[Xray],
    region: Region,
    start: Pose | None,
    search: Search,
    is_brief: Bool[ArrayLike, ""],
    is_near: Any,
    is_unusual: Any = np.False_,
) -> Candidates:
    """Search about `start`, or everywhere if there is none.

    A brief search has one round a view. If the start `is_near`, a round before those only solves
    from there. With one view and no start, a CT is taken to lie at a C-arm's usual distance from
    the source, unless that `is_unusual`.
    """
    survey = survey_of(volume, xrays, region, start, search, is_unusual)
    likely, whole = (everywhere() if start is None else about_start(search, n) for n in (2, 3))
    spans, traced, xp = _spans(whole), is_traced(survey), library(is_brief, survey)
    efforts = xp.where(survey.is_small, np.sum(spans[:, 1] <= SPOTTED, dtype=np.int32), len(spans))
    rounds = xp.where(is_brief, 1, efforts) * len(xrays)
    # For a large volume, a view's first round leaves out the corners of the range.
    is_staged = ~xp.asarray(survey.is_small) & (start is not None)

    def play(last: _Progress) -> tuple[_Progress, Candidates, Any]:
        effort, index = last.rounds // len(xrays), last.rounds % len(xrays)
        report("searching", last.rounds, rounds)
        is_likely, is_anew = is_staged & (effort == 0), is_staged & (effort == 1)

        def new_starts() -> Pose:
            hypotheses = choose(is_likely, lambda: likely, lambda: whole)
            count = xp.where(is_likely, spans[0, 1], spans[-1, 1])
            return add_starts(volume, survey, region, start, hypotheses, count, index, last.starts)

        starts = choose((effort == 0) | is_anew, new_starts, lambda: last.starts)
        span = xp.asarray(spans)[effort] * xp.where(is_anew, np.int32([0, 1]), np.int32(1))
        kept = choose(
            effort == _FROM_START,
            lambda: last.kept,
            lambda: screen(volume, survey, region, starts, index, span, last.kept),
        )
        candidates = refine_rivals(volume, xrays, survey, region, kept, start, effort)
        goes_on = (last.rounds + 1 < rounds) & (candidates.confidence < BEYOND_DOUBT)
        return _Progress(last.rounds + 1, starts, kept), candidates, goes_on

    nothing = Scored(_identities(KEPT), jnp.asarray(np.ones(KEPT, np.float32)))
    first = _FROM_START * is_near.astype(np.int32)
    progress = _Progress(first, _identities(len(xrays), MOST_STARTS), nothing)
    return repeat(play, progress, traced=traced)[1]


def _spans(hypotheses: Hypotheses) -> Integer[np.ndarray, "rounds 2"]:
    """Which of a view's starts each round tries, from the first to one past the last."""
    batches = _EFFORT * math.sqrt(
        np.multiply(hypotheses.direction_count, hypotheses.template_count)
    )
    count = min(BATCH * max(2, round(batches)), MOST_STARTS)
    ends = [0, BATCH]
    while ends[-1] < count:
        ends.append(count if 1.3 * _GROWTH * ends[-1] > count else _GROWTH * ends[-1])
    return np.array([ends[:-1], ends[1:]], np.int32).T


def _identities(*shape: int) -> Pose:
    return Pose(jnp.asarray(np.broadcast_to(np.eye(4, dtype=np.float32), (*shape, 4, 4))))
