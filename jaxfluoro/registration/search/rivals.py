"""From the screened poses to the candidates, by the same solve as any other refinement.

The promising poses descend at the coarse pyramid level. Then the best, and those that come close
to it, descend at the finest. So does the best one's mirror image, if it comes close.
After the first round, the user's start is one of the poses, so a search reaches what a solve does.
"""

from collections.abc import Sequence
from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, ArrayLike, Bool, Float, Integer

from ...control import choose, repeat, select, take
from ...geometry.checks import is_traced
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
from .ranking import Scored, distinct, for_its_size, with_first
from .screening import APART, KEPT
from .survey import Survey

# In the first round, a screened pose goes on if it has this share of the best one's loss.
_PROMISING = 0.6
# A candidate goes on to the finest level if it has this share of the best one's score.
_CLOSE_RIVAL = 0.72
# Only perspective tells a body from its mirror image, and a small one shows little. So its mirror
# image counts with this share of its loss.
_SMALL_MIRROR = 0.8
#: This is near enough to rank poses. The winner is solved to the end afterwards.
RANKING_SOLVER = GaussNewton(tolerance=0.15)
_NUMBERS = np.arange(KEPT, dtype=np.int32)


class _Queue(NamedTuple):
    """Poses that are refined one at a time, the least likely first.

    Attributes:
        entries: The mirror image, and then the poses. The loss is 0 until an entry is refined.
        is_waiting: Which entries are still to be refined.
        is_finest: Whether they descend at the finest level, or at the coarse one.
        number: The entry that is next,
        pose: its pose,
        levels: and its pyramid level.
    """

    entries: Scored
    is_waiting: Bool[Array, " entries"]
    is_finest: Bool[Array, ""]
    number: Integer[Array, ""]
    pose: Pose
    levels: Levels


def refine_rivals(
    volume: VolumePyramid,
    xrays: Sequence[Xray],
    survey: Survey,
    region: Region,
    kept: Scored,
    start: Pose | None,
    effort: Integer[ArrayLike, ""],
) -> Candidates:
    """The candidates that the kept poses lead to. `effort` counts a view's rounds, as in `find`."""

    def refine_next(queue: _Queue) -> tuple[_Queue, tuple[Scene, Solution, Candidates], Array]:
        views = choose(
            queue.is_finest,
            lambda: windows(xrays, queue.pose, region.center, region.radius, canvas_for(xrays)),
            lambda: survey.views,
        )
        scene = scene_of(volume.outline, views, region, queue.pose)
        found = refine(volume, scene, LocalNCC(), RANKING_SOLVER, queue.levels)
        where = volume, scene, region, found.values
        loss = choose(survey.is_small, lambda: _sized(*where, found.loss), lambda: found.loss)
        queue, candidates, goes_on = _advance(queue, found.values, loss, survey, region)
        return queue, (scene, found, candidates), goes_on

    queue = _first_queue(volume.outline, survey, region, kept, start, effort)
    scene, best, candidates = repeat(refine_next, queue, traced=is_traced(queue))[1]
    assert best.linearization is not None
    return candidates._replace(confidence=confidence_of(scene, best.linearization, candidates))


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
    start: Pose | None,
    effort: Integer[ArrayLike, ""],
) -> _Queue:
    # Reflected along the beam, the volume casts almost the same image. If that fits better, the
    # camera's handedness is wrong.
    best, beam = take(kept.poses, 0), survey.frames.axes[0, :, 2]
    middle = pivot(outline, survey.views.camera, best, region)
    mirrored = Pose(matmul(reflection(beam, middle), best.matrix))
    is_promising = jnp.roll(kept.losses, 1) < (effort == 0) * _PROMISING * kept.losses[0]
    poses, is_waiting = with_first(mirrored, kept.poses).matrix, is_promising | (_NUMBERS < 2)
    if start is not None:
        is_start = (_NUMBERS == KEPT - 1) & (effort != 0)
        poses, is_waiting = (
            jnp.where(is_start[:, None, None], start.matrix, poses),
            (is_waiting & jnp.greater_equal(effort, 0)) | is_start,
        )
    entries = Scored(Pose(poses), jnp.zeros(KEPT, jnp.float32))
    return _queue(entries, is_waiting, jnp.zeros((), bool))


@stage
def _advance(
    queue: _Queue, pose: Pose, loss: Float[Array, ""], survey: Survey, region: Region
) -> tuple[_Queue, Candidates, Bool[Array, ""]]:
    """Enter a result: the next queue, the candidates so far, and whether to go on."""
    result = Scored(pose, jnp.where(jnp.isfinite(loss), loss, 0))
    entries = jax.tree.map(lambda each, one: each.at[queue.number].set(one), queue.entries, result)
    is_waiting = queue.is_waiting & (_NUMBERS != queue.number)
    best = distinct(take(entries, slice(1, None)), KEPT - 1, take(survey.frames, 0), region, APART)
    ranked = jax.tree.map(lambda one, rest: jnp.concatenate([one[:1], rest]), entries, best)
    mirrored = ranked.losses[0] * jnp.where(survey.is_small, _SMALL_MIRROR, 1)
    flags = survey.began_in_view, survey.is_small
    candidates = Candidates(*take(best, slice(CANDIDATES)), mirrored, *flags)

    scores = score_of(ranked.losses)
    is_close = ((scores > _CLOSE_RIVAL * scores[1]) & (_NUMBERS <= CANDIDATES)) | (_NUMBERS == 1)
    rivals = ranked._replace(losses=jnp.zeros_like(scores)), is_close
    is_level_done = ~is_waiting.any()
    entries, is_waiting = select(is_level_done & ~queue.is_finest, rivals, (entries, is_waiting))
    following = _queue(entries, is_waiting, queue.is_finest | is_level_done)
    # The last solution is assessed, so a winner that was refined earlier is refined once more.
    is_winner_last = (following.number == queue.number) | ~queue.is_waiting.any()
    return following, candidates, ~(queue.is_finest & is_level_done & is_winner_last)


def _queue(entries: Scored, is_waiting: Bool[Array, " n"], is_finest: Bool[Array, ""]) -> _Queue:
    """The mirror image goes first, and the likeliest pose last. If none waits, the best is next."""
    losses = entries.losses[1:]
    winner = jnp.where(losses == losses.min(), _NUMBERS[1:], KEPT).min()
    index = jnp.where(is_waiting.any(), jnp.where(is_waiting, _NUMBERS, 0).max(), winner)
    index = jnp.where(is_waiting[0], 0, index)
    # The last entry may be the user's start, which has not been screened.
    levels = select(is_finest, ONLY_FINEST, select(index == KEPT - 1, UP_TO_COARSE, ONLY_COARSE))
    return _Queue(entries, is_waiting, is_finest, index, take(entries.poses, index), levels)
