"""Ranking poses by their loss, and dropping those that nearly repeat a better one."""

from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Float

from ...geometry.linalg import apply, dot
from ...geometry.pose import Pose
from ..beam_frame import BeamFrame
from ..region import Region
from ..unknowns import PROBES

#: The number of starting poses that are taken from one correlation of a view.
STARTS = 128
# To choose n distinct poses, only the best n times this many are looked at.
_SHORTLIST = 16
# The fraction of its windows that a small body usually covers.
_USUAL_COVERAGE = 0.25


class Scored(NamedTuple):
    """Stacked poses and their losses. A pose that has not been tried has a loss of 0."""

    poses: Pose
    losses: Float[Array, "*batch n"]


def distinct(
    scored: Scored,
    count: int,
    frame: BeamFrame,
    region: Region,
    apart: float,
) -> Scored:
    """The `count` best poses, leaving out any that is within `apart` image widths of a better one.

    If there are too few, the remaining entries repeat the best pose with a loss of 0.
    """
    scores, order = jax.lax.top_k(-scored.losses, min(len(scored.losses), _SHORTLIST * count))
    matrices = scored.poses.matrix[order]

    def probes(matrix: Float[Array, "4 4"]) -> tuple[Float[Array, "24"], Float[Array, ""]]:
        # Poses are compared by the points of the volume that they put at the corners of a cube. The
        # cube is at the volume's own depth, so a shift along the beam makes no difference.
        depth = dot(Pose(matrix).apply(region.center) - frame.source, frame.axes[:, 2])
        size = jnp.minimum(frame.width * jnp.abs(depth / frame.distance), 2 * region.radius)
        points = frame.source + depth * frame.axes[:, 2] + PROBES * size / 4
        return apply(matrix[:3, :3].T, points - matrix[:3, 3]).ravel(), size

    places, sizes = jax.vmap(probes)(matrices)
    ranks = np.arange(len(scores), dtype=np.int32)

    def choose_next(number: Any, state: Any) -> Any:
        is_left, chosen = state
        index = jnp.where(is_left, ranks, len(ranks)).min()
        limit = len(PROBES) * (apart * sizes[index]) ** 2
        is_far = ((places - places[index]) ** 2).sum(1) > limit
        return is_left & is_far, chosen.at[number].set(index)

    state = scores == scores, jnp.full(count, len(ranks), jnp.int32)
    chosen = jax.lax.fori_loop(jnp.int32(0), jnp.int32(count), choose_next, state)[1]
    is_spare = chosen == len(ranks)
    chosen = jnp.where(is_spare, 0, chosen)
    return Scored(Pose(matrices[chosen]), jnp.where(is_spare, 0, -scores[chosen]))


def for_its_size(loss: Float[Array, ""], drrs: Float[Array, "views r c"]) -> Float[Array, ""]:
    """Scale a small body's loss as if the body covered the usual fraction of its windows.

    The loss is a mean over the windows. Without this, a plate that is seen face on and fits in part
    would beat one that is seen edge on and fits everywhere.
    """
    coverage = jnp.mean(jnp.abs(drrs) > 0.05 * jnp.abs(drrs).max(), dtype=jnp.float32)
    return loss * jnp.sqrt(_USUAL_COVERAGE / jnp.maximum(coverage, 0.02))


def with_first(pose: Pose, poses: Pose) -> Pose:
    """Put a pose in front of stacked poses, and drop the last of those."""
    return Pose(jnp.concatenate([pose.matrix[None], poses.matrix[:-1]]))
