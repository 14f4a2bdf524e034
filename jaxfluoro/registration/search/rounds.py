"""The search, in rounds.

A view's first round takes a few of its starts through three sizes of image, and its second takes
the rest. The third has new starts, from the whole range and from directions between those that were
tried. The search ends with the first winner that is beyond doubt.
"""

from collections.abc import Sequence
from typing import Any, NamedTuple

import jax.numpy as jnp
import numpy as np
from jaxtyping import ArrayLike, Bool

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
from .hypotheses import Search, about_start, everywhere, staggered
from .ranking import STARTS, Scored
from .rivals import refine_rivals
from .screening import BATCH, KEPT, screen
from .starts import add_starts
from .survey import survey_of

# The number of the round that only solves from the start.
_FROM_START = -1
# Which of a view's starts each of its rounds tries, from the first to one past the last.
_SPANS = np.array([(0, BATCH), (BATCH, STARTS), (0, STARTS)], np.int32)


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
    # A small body resembles much else in an X-ray, so it is first looked for near its start.
    ranges = (Search(search.degrees, search.mm / 3), 3), (search, 2), (search, 3)
    near, likely, whole = (everywhere() if start is None else about_start(*one) for one in ranges)
    traced, xp = is_traced(survey), library(is_brief, survey)
    rounds = xp.where(is_brief, 1, len(_SPANS)) * len(xrays)

    def play(last: _Progress) -> tuple[_Progress, Candidates, Any]:
        effort, index = last.rounds // len(xrays), last.rounds % len(xrays)
        report("searching", last.rounds, rounds)

        def new_starts() -> Pose:
            first = choose(survey.is_small, lambda: near, lambda: likely)
            hypotheses = choose(effort == 0, lambda: first, lambda: staggered(whole))
            return add_starts(volume, survey, region, start, hypotheses, index, last.starts)

        starts = choose((effort == 0) | (effort == 2), new_starts, lambda: last.starts)
        span = xp.asarray(_SPANS)[effort]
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
    progress = _Progress(first, _identities(len(xrays), STARTS), nothing)
    return repeat(play, progress, traced=traced)[1]


def _identities(*shape: int) -> Pose:
    return Pose(jnp.asarray(np.broadcast_to(np.eye(4, dtype=np.float32), (*shape, 4, 4))))
