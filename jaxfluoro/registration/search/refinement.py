"""Refining the screened poses into candidates, with the same solve as any other registration.

The promising poses are first solved at the coarse pyramid level, and so is the mirror image of the
best. Then the best pose, and any that come close to it, are solved at the finest pyramid level,
unless `preview` shows that none of them matches.
"""

from collections.abc import Sequence
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, ArrayLike, Bool, Float, Integer

from ...control import choose, repeat, select, take
from ...geometry.checks import is_traced
from ...geometry.eager import library
from ...geometry.linalg import matmul, reflection
from ...geometry.pose import Pose
from ...geometry.xray import Xray
from ...projection.pyramid import Outline, VolumePyramid
from ...stages import stage
from ..assess import confidence_of
from ..assess.match import score_of
from ..candidates import CANDIDATES, Candidates
from ..pyramid import canvas_for, windows
from ..refine import Scene, refine, scene_of
from ..region import Region, pivot
from ..solve import ONLY_COARSE, ONLY_FINEST, UP_TO_COARSE, Levels, Solution
from ..solvers import GaussNewton
from ..terms.correlation import LocalNCC
from ..unknowns import Projector
from ..views import View
from .preview import any_may_match
from .ranking import Scored, distinct, for_its_size, with_first
from .screening import APART, KEPT
from .survey import Survey

# In a first round, a screened pose is refined if it has this fraction of the best one's loss.
_PROMISING = 0.6
# Of a CT's screened poses, at most this many are refined in a first round, and in a later one.
_MOST_AT_FIRST, _MOST_LATER = 5, 8
# A pose goes on to the finest pyramid level if it has this fraction of the best one's score.
_CLOSE = 0.72
# Only perspective tells a body from its mirror image, and a small body shows little perspective. So
# its mirror image counts with only this fraction of its loss.
_SMALL_MIRROR = 0.8
#: This tolerance is enough to rank poses. The best one is solved to the end afterwards.
RANKING_SOLVER = GaussNewton(tolerance=0.15)
_NUMBERS = np.arange(KEPT, dtype=np.int32)


class Refined(NamedTuple):
    """What the rounds so far have solved at the coarse pyramid level.

    Attributes:
        best: The best of those solutions.
        sources: The screening losses of the poses that they began at, which identify those poses.
    """

    best: Scored
    sources: Float[ArrayLike, " entries"]


class _Queue(NamedTuple):
    """Poses that are refined one at a time, the least likely first.

    Attributes:
        entries: The mirror image, and then the poses. The loss is 0 until an entry is refined.
        is_waiting: Which entries are still to be refined.
        is_finest: Whether that happens at the finest pyramid level, or at the coarse one.
        refined: The coarse solutions. This round's join them when the coarse pyramid level is done.
        number: The entry that is next.
        pose: That entry's pose.
        levels: The pyramid levels at which it is solved.
    """

    entries: Scored
    is_waiting: Bool[Array, " entries"]
    is_finest: Bool[Array, ""]
    refined: Refined
    number: Integer[Array, ""]
    pose: Pose
    levels: Levels


def nothing_refined() -> Refined:
    """The `Refined` before the first round."""
    poses = np.tile(np.eye(4, dtype=np.float32), (KEPT - 1, 1, 1))
    losses = np.zeros(KEPT, np.float32)
    return Refined(Scored(Pose(jnp.asarray(poses)), jnp.asarray(losses[1:])), losses)


def refine_candidates(
    volume: VolumePyramid,
    xrays: Sequence[Xray],
    survey: Survey,
    region: Region,
    kept: Scored,
    refined: Refined,
    start: Pose | None,
    is_first: Any,
    tries_start: Any,
) -> tuple[Candidates, Refined]:
    """Refine the `kept` poses that earlier rounds have not, and rank them with those rounds' best.

    A round that `is_first` refines only the promising ones. One that `tries_start` also solves from
    the user's start, so that a search reaches whatever the solver alone would.
    """

    def refine_next(queue: _Queue) -> tuple[_Queue, tuple[Scene, Solution, Candidates], Any]:
        views = choose(
            queue.is_finest,
            lambda: windows(xrays, queue.pose, region.center, region.radius, canvas_for(xrays)),
            lambda: survey.views,
        )
        scene = scene_of(volume.outline, views, region, queue.pose)
        found = refine(volume, scene, LocalNCC(), RANKING_SOLVER, queue.levels)
        where = volume, scene, region, found.values
        loss = choose(survey.is_small, lambda: _sized(*where, found.loss), lambda: found.loss)
        following, ranked, candidates, goes_on = _advance(queue, found.values, loss, survey, region)
        xp = library(following)
        is_coarse_done = xp.asarray(following.is_finest) & ~xp.asarray(queue.is_finest)
        # A small body has too few pixels to be judged at a lower resolution.
        is_hopeless = choose(
            is_coarse_done & ~xp.asarray(survey.is_small),
            lambda: ~any_may_match(volume, survey.views, region, ranked),
            lambda: np.False_,
        )
        candidates = candidates._replace(is_hopeless=is_hopeless)
        return following, (scene, found, candidates), xp.asarray(goes_on) & ~is_hopeless

    queue = _first_queue(
        volume.outline, survey, region, kept, refined, start, is_first, tries_start
    )
    queue, (scene, best, candidates) = repeat(refine_next, queue, traced=is_traced(queue))
    linearization = best.linearization
    assert linearization is not None
    confidence = choose(
        candidates.is_hopeless,
        lambda: np.float32(0),
        lambda: confidence_of(scene, linearization, candidates),
    )
    return candidates._replace(confidence=confidence), queue.refined


@stage
def _sized(
    volume: VolumePyramid, scene: Scene, region: Region, pose: Pose, loss: Float[Array, ""]
) -> Float[Array, ""]:
    def drr(view: View) -> Float[Array, "r c"]:
        camera = view.around(scene.center, region.core, (32, 32)).camera
        return Projector.of(volume, camera, camera.pixel_size(scene.center))(pose)

    return for_its_size(loss, jax.lax.map(drr, scene.views))


@stage
def _first_queue(
    outline: Outline,
    survey: Survey,
    region: Region,
    kept: Scored,
    refined: Refined,
    start: Pose | None,
    is_first: Any,
    tries_start: Any,
) -> _Queue:
    # Reflected along the beam, the volume casts almost the same image. If that fits better, the
    # camera's handedness is wrong.
    best, beam = take(kept.poses, 0), survey.frames.axes[0, :, 2]
    middle = pivot(outline, survey.views.camera, best, region)
    mirrored = Pose(matmul(reflection(beam, middle), best.matrix))
    poses, losses = with_first(mirrored, kept.poses).matrix, jnp.roll(kept.losses, 1).at[0].set(0)
    is_promising = losses < is_first * _PROMISING * kept.losses[0]
    is_promising &= survey.is_small | (_NUMBERS <= jnp.where(is_first, _MOST_AT_FIRST, _MOST_LATER))
    is_new = (losses[:, None] != refined.sources).all(1)
    is_waiting = is_promising & is_new & (losses < 0)
    sources = jnp.where(is_waiting | ~is_new, losses, 0)
    # Before any screening the losses are positive, and there is no best pose to mirror.
    is_waiting |= (_NUMBERS == 0) & (kept.losses[0] <= 0)
    if start is not None:
        is_start = (_NUMBERS == KEPT - 1) & tries_start
        poses = jnp.where(is_start[:, None, None], start.matrix, poses)
        is_waiting, sources = is_waiting | is_start, jnp.where(is_start, 0, sources)
    entries = Scored(Pose(poses), jnp.zeros(KEPT, jnp.float32))
    return _queue(entries, is_waiting, jnp.zeros((), bool), refined._replace(sources=sources))


@stage
def _advance(
    queue: _Queue, pose: Pose, loss: Float[Array, ""], survey: Survey, region: Region
) -> tuple[_Queue, Scored, Candidates, Bool[Array, ""]]:
    """Record a solution.

    Returns the next queue; the mirror image and the distinct poses so far, best first; the
    candidates among those; and whether to go on.
    """
    result = Scored(pose, jnp.where(jnp.isfinite(loss), loss, 0))
    entries = jax.tree.map(lambda each, one: each.at[queue.number].set(one), queue.entries, result)
    is_waiting = queue.is_waiting & (_NUMBERS != queue.number)
    # Earlier rounds' losses compete at the coarse pyramid level only, where they were measured.
    earlier = queue.refined.best._replace(losses=queue.refined.best.losses * ~queue.is_finest)
    both = jax.tree.map(lambda new, old: jnp.concatenate([new[1:], old]), entries, earlier)
    best = distinct(both, KEPT - 1, take(survey.frames, 0), region, APART)
    ranked = jax.tree.map(lambda one, rest: jnp.concatenate([one[:1], rest]), entries, best)
    mirrored = ranked.losses[0] * jnp.where(survey.is_small, _SMALL_MIRROR, 1)
    flags = survey.began_in_view, survey.is_small
    candidates = Candidates(*take(best, slice(CANDIDATES)), mirrored, *flags)

    scores = score_of(ranked.losses)
    is_close = ((scores > _CLOSE * scores[1]) & (_NUMBERS <= CANDIDATES)) | (_NUMBERS == 1)
    finalists = ranked._replace(losses=jnp.zeros_like(scores)), is_close
    is_level_done = ~is_waiting.any()
    entries, is_waiting, refined = select(
        is_level_done & ~queue.is_finest,
        (*finalists, queue.refined._replace(best=best)),
        (entries, is_waiting, queue.refined),
    )
    following = _queue(entries, is_waiting, queue.is_finest | is_level_done, refined)
    # The confidence comes from the last solution, so a best pose that was not last is solved again.
    is_winner_last = (following.number == queue.number) | ~queue.is_waiting.any()
    return following, ranked, candidates, ~(queue.is_finest & is_level_done & is_winner_last)


def _queue(
    entries: Scored, is_waiting: Bool[Array, " n"], is_finest: Bool[Array, ""], refined: Refined
) -> _Queue:
    """The mirror image goes first, and the likeliest pose last. If none waits, the best is next."""
    losses = entries.losses[1:]
    winner = jnp.where(losses == losses.min(), _NUMBERS[1:], KEPT).min()
    index = jnp.where(is_waiting.any(), jnp.where(is_waiting, _NUMBERS, 0).max(), winner)
    index = jnp.where(is_waiting[0], 0, index)
    # The last entry may be the user's start, which has not been screened.
    levels = select(is_finest, ONLY_FINEST, select(index == KEPT - 1, UP_TO_COARSE, ONLY_COARSE))
    return _Queue(
        entries, is_waiting, is_finest, refined, index, take(entries.poses, index), levels
    )
