"""Any optax optimizer as a solver."""

from typing import Any, ClassVar, NamedTuple, final

import equinox as eqx
import jax
import jax.numpy as jnp
from jaxtyping import Array, Float

from ...geometry.linalg import length
from ..problem import Problem
from ..terms.objective import AbstractObjective
from .base import AbstractSolver, Step


class _State(NamedTuple):
    """The first values, the sum of the steps since, optax's state, and the recent step length."""

    start: Any
    offset: Float[Array, "*batch size"]
    inner: Any
    speed: Float[Array, "*batch"]


@final
class Optax(AbstractSolver):
    """Any optax optimizer, on steps that are measured in pixels: try `optax.adam(0.2)`.

    Attributes:
        optimizer: A gradient transformation. Those with a line search, such as L-BFGS, work too.
        max_steps: The most steps at each pyramid level. The optimizer starts afresh at each.
        tolerance: A pyramid level ends when each of the last few steps moved the image by less than
            about this many pixels.
    """

    optimizer: Any = eqx.field(static=True)
    max_steps: int = eqx.field(static=True, default=100)
    tolerance: float = eqx.field(static=True, default=0.01)
    has_safe_last_step: ClassVar[bool] = True

    def check(self, objective: AbstractObjective) -> None:
        if not objective.needs.smooth:
            raise ValueError(
                "Optax needs a gradient, and discrete histograms and exact histogram matching have "
                'none; use solver=HillClimbing(), or parzen=True and mapping="smooth"'
            )

    def init(self, problem: Problem, pose: Any) -> _State:
        offset = jnp.zeros(problem.size, jnp.float32)
        return _State(pose, offset, self.optimizer.init(offset), jnp.ones((), jnp.float32))

    def step(self, problem: Problem, pose: Any, state: _State) -> Step:
        import optax

        def loss_at(offset: Float[Array, " size"]) -> Float[Array, ""]:
            return problem.loss(problem.move(state.start, offset))

        loss, gradient = jax.value_and_grad(loss_at)(state.offset)
        update, inner = optax.with_extra_args_support(self.optimizer).update(
            gradient, state.inner, state.offset, value=loss, grad=gradient, value_fn=loss_at
        )
        update = jnp.asarray(update, jnp.float32)
        # Momentum passes through zero whenever it reverses, so one short step is not yet the end.
        speed = jnp.maximum(length(update), 0.7 * state.speed)
        state = _State(state.start, state.offset + update, inner, speed)
        return Step(problem.move(state.start, state.offset), loss, state, speed < self.tolerance)
