"""Deciding among the search's candidates at the finest level."""

from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
from jaxtyping import Array, Bool, Float

from ..geometry.pose import Pose
from ..geometry.xray import Xray
from ..projection.prepared import Prepared
from .candidates import CANDIDATES, Candidates, distinct
from .descent import descend
from .objectives import LocalNCC
from .refine import FINE, set_up
from .result import Result
from .solvers import GaussNewton
from .trust import is_plain, judge, score_of
from .views import Region

# A candidate is refined if it scored at least this share of the best one's score.
_CLOSE_RIVAL = 0.72
# Refined poses that are nearer than this share of the image count as one.
_APART = 0.015


class Winner(NamedTuple):
    """The best candidate's result, all the candidates, and whether the search may end there."""

    result: Result
    candidates: Candidates
    is_plain: Bool[Array, ""]


@jax.jit
def decide(
    ready: Prepared,
    xrays: list[Xray],
    candidates: Candidates,
    region: Region,
    target: Float[Array, "3"] | None,
) -> Winner:
    """Refine the best candidate, and those of the others, its mirror image too, that come close."""
    solver = GaussNewton(max_steps=15)
    starts = jnp.concatenate([candidates.poses.matrix, candidates.mirrored.matrix[None]])
    scores = score_of(jnp.append(candidates.losses, candidates.mirrored_loss))
    chosen = (scores > _CLOSE_RIVAL * scores[0]).at[0].set(True)
    order = jnp.argsort(~chosen, stable=True)

    @jax.jit
    def polish(start: Float[Array, "4 4"]) -> Any:
        scene = set_up(ready, xrays, Pose(start), region, target)
        return scene, descend(scene.problem(LocalNCC(), ready), solver, Pose(start))

    def enter(number: Any, entries: Any) -> Any:
        index = order[number]
        return jax.tree.map(
            lambda each, one: each.at[index].set(one), entries, polish(starts[index])
        )

    shapes = polish.eval_shape(starts[0])
    blank = jax.tree.map(lambda part: jnp.zeros((len(starts), *part.shape), part.dtype), shapes)
    scenes, descents = jax.lax.fori_loop(0, chosen.sum(), enter, blank)

    losses = jnp.nan_to_num(descents.last.loss)
    matrices = jnp.where(chosen[:, None, None], descents.last.pose.matrix, starts)
    best = jnp.argmin(jnp.where(chosen, losses, jnp.inf)[:-1])
    scene, descent = jax.tree.map(lambda leaf: leaf[best], (scenes, descents))
    camera = jax.tree.map(lambda leaf: leaf[0], scene.views.camera)
    ranked = distinct(Pose(matrices[:-1]), losses[:-1], CANDIDATES, camera, region, _APART)
    candidates = Candidates(*ranked, Pose(matrices[-1]), losses[-1])
    last = descent.last
    result = judge(scene, last.pose, last.state[1], candidates, descent.history(FINE))
    return Winner(result, candidates, is_plain(result, scene))
