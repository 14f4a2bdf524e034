"""Choosing between a mesh's pose and its twin over a whole run, by dynamic programming.

In one view, a nearly symmetric mesh casts almost the same shadow at two poses, so one frame may fit
both alike. But a body does not jump between frames, and small differences in score add up along a
branch, which is a continuous sequence of poses.
"""

import dataclasses
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Bool, Float

from ..geometry.pose import Pose
from ..stages import stage
from .assess.constants import RIVAL
from .result import Result, Status
from .search.twins import degrees_between

# A jump of this many degrees between frames costs 1, as does a score that is just low enough to
# rule a pose out.
_JUMP = 15.0


@stage
def on_one_branch(results: Result) -> Result:
    """A run's results, each at whichever of its two best poses the cheapest sequence takes.

    A frame is ok if every sequence through its other pose costs clearly more, or if it was ok
    already and keeps its pose. A frame that was ok only because its twin lies far from the frame
    before inherits that frame's doubt.
    """
    matrices, scores = results.alternatives.matrix[:, :2], results.alternative_scores[:, :2]
    found = is_found(results.status, has_twin=True)
    costs = jnp.log(jnp.maximum(scores, 1e-9)) / np.float32(np.log(RIVAL))
    costs = jnp.where(found[:, None], costs - costs[:, :1], np.array([0, 99], np.float32))
    # If the first frame is ok, its score or the user's start has ruled its twin out.
    costs = costs.at[0, 1].max(jnp.where(results.ok[0], np.float32(1), -np.inf))
    jumps = degrees_between(matrices[:-1, :, None], matrices[1:, None]) / _JUMP
    jumps = jnp.where((found[:-1] & found[1:])[:, None, None], jumps, 0)
    totals = _cheapest(costs, jumps) + _cheapest(costs[::-1], jumps[::-1].mT)[::-1] + costs
    order = jnp.where((totals[:, 1] < totals[:, 0])[:, None], *_ORDERS)
    is_clear = jnp.abs(totals[:, 1] - totals[:, 0]) > 1
    is_kept = results.ok & (order[:, 0] == 0)
    is_clear = _inherited(is_clear | (is_kept & (costs[:, 1] > 1)), is_kept, found)
    status = jnp.where(is_clear, np.int32(Status.OK), np.int32(Status.AMBIGUOUS))
    alternatives, scores = jax.vmap(lambda order, *parts: [part[order] for part in parts])(
        order, results.alternatives.matrix, results.alternative_scores
    )
    return dataclasses.replace(
        results,
        pose=Pose(alternatives[:, 0]),
        status=jnp.where(found, status, results.status),
        score=scores[:, 0],
        alternatives=Pose(alternatives),
        alternative_scores=scores,
    )


def is_found(status: Any, has_twin: Any) -> Any:
    """Whether tracking may go on from a pose: it is ok, or ambiguous for a body that has a twin."""
    return (status == int(Status.OK)) | (has_twin & (status == int(Status.AMBIGUOUS)))


_ORDERS = np.array([[1, 0, 2, 3], [0, 1, 2, 3]], np.int32)


def _inherited(
    is_clear: Bool[Array, " n"], is_kept: Bool[Array, " n"], is_found: Bool[Array, " n"]
) -> Bool[Array, " n"]:
    """Which frames are clear themselves, or are kept after the user's start or a trusted frame."""

    def step(was_trusted: Array, frame: Any) -> tuple[Array, Array]:
        clear, kept, found = frame
        is_trusted = clear | (kept & was_trusted)
        return jnp.where(found, is_trusted, was_trusted), is_trusted

    return jax.lax.scan(step, jnp.ones((), bool), (is_clear, is_kept, is_found))[1]


def _cheapest(costs: Float[Array, "n 2"], jumps: Float[Array, "n-1 2 2"]) -> Float[Array, "n 2"]:
    """The least cost of reaching each pose from the first frame."""

    def step(reached: Array, frame: Any) -> tuple[Array, Array]:
        following = ((reached + frame[0])[:, None] + frame[1]).min(0)
        return following - following.min(), following

    zeros = jnp.zeros(2, jnp.float32)
    return jnp.concatenate([zeros[None], jax.lax.scan(step, zeros, (costs[:-1], jumps))[1]])
