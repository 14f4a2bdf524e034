"""The search, in rounds of growing cost. It ends as soon as a pose matches beyond doubt.

Each round screens some starts on small images, and refines the most promising ones. All views take
their turn at one kind of round before the next kind begins.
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
from ..candidates import Candidates, more_confident, single_candidate
from ..region import Region
from .hypotheses import Hypotheses, Search, about_start, everywhere, staggered
from .ranking import STARTS, Scored
from .refinement import Refined, nothing_refined, refine_candidates
from .repeats import pivot_moves
from .screening import BATCH, KEPT, screen
from .starts import add_starts
from .survey import Survey, has_small_core, survey_of

# The kinds of round, in their order:
# - solve from the user's start, if that is known to be near;
# - correlate a view with the likely hypotheses, and screen the best batch of starts;
# - screen more of those starts, and solve from the user's own;
# - correlate again, over the whole range and with directions between those that were tried;
# - with one view and no start, repeat the first round at an unusual distance from the source.
_FROM_START, _FIRST, _MORE_STARTS, _STAGGERED, _UNUSUAL = range(-1, 4)
# Of n hypotheses, this many times the square root of n are screened: all the starts for a range of
# 45 degrees, and a quarter of them for the default one.
_STARTS_PER_ROOT = 2.3
# A pose ends the search early only within this many times the range, plus this many mm.
_LEEWAY, _SLACK = 1.5, 15.0


class _Progress(NamedTuple):
    """What one round hands to the next.

    Attributes:
        rounds: How many have been run.
        starts: Each view's starts, best first.
        count: How many of each view's starts are worth screening.
        kept: The best screened poses so far.
        refined: The work that `refine_candidates` need not repeat.
        candidates: The best result so far.
    """

    rounds: Any
    starts: Pose
    count: Any
    kept: Scored
    refined: Refined
    candidates: Candidates


@staged
def find(
    volume: VolumePyramid,
    xrays: Sequence[Xray],
    region: Region,
    start: Pose | None,
    search: Search,
    is_brief: Bool[ArrayLike, ""],
    is_near: Any,
) -> Candidates:
    """Search about `start`, or everywhere if there is none.

    A search that `is_brief` gives up after the first round in each view. If the start `is_near`,
    the search begins by simply solving from there.
    """
    views, usual = len(xrays), survey_of(volume, xrays, region, start, search, np.False_)
    traced, xp = is_traced(usual), library(is_brief, usual)
    rounds = xp.where(is_brief, _MORE_STARTS, _UNUSUAL) * views
    # A small body is looked for at all depths in every round.
    is_depth_open = start is None and views == 1 and volume.depths is None
    has_extra = is_depth_open and xp.logical_not(is_brief) & ~has_small_core(region)
    nothing = Scored(_identities(KEPT), jnp.asarray(np.ones(KEPT, np.float32)))
    first = _Progress(
        _FROM_START * is_near.astype(np.int32),
        _identities(views, STARTS),
        np.int32(0),
        nothing,
        nothing_refined(),
        single_candidate(_identities()),
    )

    def run_round(last: _Progress) -> tuple[_Progress, None, Any]:
        kind, index = last.rounds // views, last.rounds % views
        report("searching", last.rounds, rounds + has_extra)
        is_unusual = is_depth_open and kind == _UNUSUAL
        is_first = (kind == _FIRST) | is_unusual
        # Poses at the usual distance would only crowd out those at the unusual one.
        survey, kept, refined = choose(
            is_unusual,
            lambda: (
                survey_of(volume, xrays, region, start, search, np.True_),
                nothing,
                first.refined,
            ),
            lambda: (usual, last.kept, last.refined),
        )

        def new_starts() -> tuple[Pose, Any]:
            hypotheses = _hypotheses(start, search, is_first, survey.is_small)
            starts = add_starts(volume, survey, region, start, hypotheses, index, last.starts)
            return starts, _worth_screening(hypotheses, survey.is_small)

        starts, count = choose(
            is_first | (kind == _STAGGERED), new_starts, lambda: (last.starts, last.count)
        )
        span = xp.stack([BATCH * (kind == _MORE_STARTS), xp.where(is_first, BATCH, count)])
        screened = choose(
            kind == _FROM_START,
            lambda: kept,
            lambda: screen(volume, survey, region, starts, index, span.astype(np.int32), kept),
        )
        tries_start = (kind == _FROM_START) | (last.rounds == _MORE_STARTS * views)
        found, refined = refine_candidates(
            volume, xrays, survey, region, screened, refined, start, is_first, tries_start
        )
        found = choose(is_unusual, lambda: more_confident(last.candidates, found), lambda: found)
        done, confidence = last.rounds + 1, xp.asarray(found.confidence)
        is_sure = (confidence >= BEYOND_DOUBT) & _is_in_range(found, start, search, survey)
        is_blank = xp.isinf(confidence)
        goes_on = (done < rounds) & ~(is_sure | is_blank)
        goes_on |= (done == rounds) & has_extra & (confidence < 1)
        return _Progress(done, starts, count, screened, refined, found), None, goes_on

    return repeat(run_round, first, traced=traced)[0].candidates


def _is_in_range(found: Candidates, start: Pose | None, search: Search, survey: Survey) -> Any:
    """Whether the best pose is about as near to the start as the user said that it would be.

    In one view, a bone can drift far in depth to a false optimum that still matches well.
    """
    if start is None:
        return np.True_
    move = pivot_moves(found.poses, start, start, survey.point)
    xp = library(move)
    return xp.abs(xp.asarray(move)[0]).max() <= _LEEWAY * search.mm + _SLACK


def _hypotheses(start: Pose | None, search: Search, is_first: Any, is_small: Any) -> Hypotheses:
    """The hypotheses of a first round, or else of a staggered one."""
    if start is None:
        table = everywhere()
        return choose(is_first, lambda: table, lambda: staggered(table))

    def likely() -> Hypotheses:
        # A small body resembles much else in an X-ray, so it is first looked for near its start.
        near = Search(search.degrees, search.mm / 3)
        return choose(is_small, lambda: about_start(near, 3), lambda: about_start(search, 2))

    return choose(is_first, likely, lambda: staggered(about_start(search, 3)))


def _worth_screening(hypotheses: Hypotheses, is_small: Any) -> Any:
    """How many starts to screen. The more hypotheses, the more chance peaks outrank the right one.

    A small body is tried at every place in the X-ray as well, so it gets all of its starts.
    """
    xp = library(hypotheses, is_small)
    count = _STARTS_PER_ROOT * xp.sqrt(hypotheses.direction_count * hypotheses.template_count)
    return xp.where(is_small, STARTS, xp.clip(count, 2 * BATCH, STARTS)).astype(np.int32)


def _identities(*shape: int) -> Pose:
    return Pose(jnp.asarray(np.broadcast_to(np.eye(4, dtype=np.float32), (*shape, 4, 4))))
