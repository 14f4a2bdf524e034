"""Hill climbing: the solver of Liao et al. (2006), which needs no gradient."""

from typing import Any, ClassVar, NamedTuple, final

import equinox as eqx
import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Float

from ...control import take
from ...geometry.linalg import length
from ..problem import Problem
from .base import AbstractSolver, Step


class _State(NamedTuple):
    """The step to the predicted optimum, and the distance from that to its neighbors."""

    prediction: Float[Array, "*batch size"]
    stride: Float[Array, "*batch"]


@final
class HillClimbing(AbstractSolver):
    """A solver that needs no gradient: move to the best neighboring pose, or halve the stride.

    The neighbors lie one stride each way along each axis, and are rendered as one batch. Moving
    along one axis at a time is slow. So the neighbors surround not the present pose but a
    prediction of the optimum, made from the last move and from a parabola along each axis. The
    present pose competes too, so the loss never rises.

    Attributes:
        stride: The first stride at each pyramid level, in pixels.
        tolerance: A pyramid level ends when the stride is shorter than this.
        max_steps: The most batches at each pyramid level.
    """

    stride: float = eqx.field(static=True, default=1.0)
    tolerance: float = eqx.field(static=True, default=0.1)
    max_steps: int = eqx.field(static=True, default=40)
    # Its first batch already looks to each side.
    tries_offsets: ClassVar[bool] = False
    has_safe_last_step: ClassVar[bool] = True

    def __check_init__(self) -> None:
        if not (0 < self.tolerance <= self.stride and self.max_steps > 0):
            raise ValueError("HillClimbing needs 0 < tolerance <= stride, and max_steps > 0")

    def init(self, problem: Problem, pose: Any) -> _State:
        return _State(jnp.zeros(problem.size, jnp.float32), jnp.float32(self.stride))

    def step(self, problem: Problem, pose: Any, state: _State) -> Step:
        (prediction, stride), axes = state, np.eye(problem.size, dtype=np.float32)
        neighbors = prediction + stride * np.concatenate([0 * axes[:1], axes, -axes])
        # The pose itself is tried again, since new slabs change its loss a little.
        steps = jnp.pad(neighbors, ((1, 0), (0, 0)))
        poses = jax.vmap(lambda step: problem.move(pose, step))(steps)
        losses = jax.vmap(problem.loss)(poses)
        best = jnp.argmin(jnp.where(jnp.isnan(losses), jnp.inf, losses))
        ahead, behind = jnp.split(losses[2:], 2)

        slope, curve = (ahead - behind) / 2, ahead + behind - 2 * losses[1]
        vertex = jnp.nan_to_num(-slope / jnp.maximum(curve, jnp.abs(slope)))
        onward = jnp.where(best == 0, 0, prediction + stride * vertex - steps[best] / 2)
        # A prediction that led nowhere says nothing about the stride, unless it was a short one.
        is_settled = (best <= 1) & (length(prediction) < stride)
        stride = jnp.where(is_settled, stride / 2, stride)
        return Step(take(poses, best), losses[0], _State(onward, stride), stride < self.tolerance)
