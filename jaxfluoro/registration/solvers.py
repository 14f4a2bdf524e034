"""Solvers: rules for the next pose."""

import abc
from typing import Any, ClassVar, NamedTuple, final

import equinox as eqx
import jax
import jax.numpy as jnp
from jaxtyping import Array, Bool, Float

from ..geometry.linalg import apply, length
from ..geometry.pose import Pose
from .objectives import AbstractLeastSquares, AbstractObjective
from .problem import Linearization, Problem


class Step(NamedTuple):
    """A solver's next pose, the loss at the last one, its state, and whether the level is done."""

    pose: Pose
    loss: Float[Array, "*batch"]
    state: Any
    done: Bool[Array, "*batch"]


class AbstractSolver(eqx.Module):
    """Steps that `register` repeats at each level, until one is done or `max_steps` are taken."""

    max_steps: eqx.AbstractVar[int]
    #: Whether the finest level renders from slabs, which pay off after about five DRRs.
    uses_slabs: ClassVar[bool] = True
    #: Whether a rough start is also tried a little to each side.
    hops: ClassVar[bool] = True

    def check(self, objective: AbstractObjective) -> None:
        """Raise a `ValueError` if this solver cannot minimize the objective."""

    @abc.abstractmethod
    def init(self, problem: Problem, pose: Pose) -> Any:
        """The state at the start of a level, as a pytree of arrays."""

    @abc.abstractmethod
    def step(self, problem: Problem, pose: Pose, state: Any) -> Step:
        """One step from `pose`."""


@final
class GaussNewton(AbstractSolver):
    """The default: Gauss-Newton steps, with the curvature corrected along the previous step.

    Attributes:
        max_steps: The most steps at each level.
        tolerance: A level ends at a step that moves the image by less than this many pixels.
        max_move: The most pixels that one step may move the image.
    """

    max_steps: int = 30
    tolerance: float = 0.1
    max_move: float = 1.0
    # It takes two or three steps at the finest level.
    uses_slabs: ClassVar[bool] = False

    def check(self, objective: AbstractObjective) -> None:
        if not isinstance(objective, AbstractLeastSquares):
            raise ValueError(
                f"GaussNewton needs residuals, and {type(objective).__name__} has none; "
                "use solver=HillClimbing() or solver=Optax(...)"
            )

    def init(self, problem: Problem, pose: Pose) -> tuple[Float[Array, "6"], Linearization]:
        return jnp.zeros(6, jnp.float32), problem.no_linearization()

    def step(self, problem: Problem, pose: Pose, state: Any) -> Step:
        last_step, last = state
        now = problem.linearize(pose)
        gradient = now.gradients.sum((0, 1))
        hessian = damped(now.hessians.sum(0), 1e-3)
        hessian = _secant(hessian, last_step, gradient - last.gradients.sum((0, 1)))
        step = -jax.scipy.linalg.solve(hessian, gradient, assume_a="pos")
        size = length(step)
        step = jnp.nan_to_num(step * self.max_move / jnp.maximum(size, self.max_move))
        done = ~(size >= self.tolerance)
        return Step(problem.move(pose, step), now.losses.mean(), (step, now), done)


@final
class Optax(AbstractSolver):
    """Any optax optimizer, on steps that are measured in pixels: try `optax.adam(0.2)`.

    Attributes:
        optimizer: A gradient transformation. Those with a line search, such as L-BFGS, work too.
        max_steps: The most steps at each level. The optimizer starts afresh at each.
        tolerance: A level ends when the last few steps moved the image by less, in pixels.
    """

    optimizer: Any
    max_steps: int = 100
    tolerance: float = 0.01

    def check(self, objective: AbstractObjective) -> None:
        if not objective.needs.smooth:
            raise ValueError(
                "Optax needs a gradient, and discrete histograms and Eq. 8 have none; use "
                'solver=HillClimbing(), or parzen=True and mapping="smooth"'
            )

    def init(self, problem: Problem, pose: Pose) -> Any:
        offset = jnp.zeros(6, jnp.float32)
        return pose, offset, self.optimizer.init(offset), jnp.ones((), jnp.float32)

    def step(self, problem: Problem, pose: Pose, state: Any) -> Step:
        import optax

        start, offset, inner, speed = state

        def loss_at(offset: Float[Array, "6"]) -> Float[Array, ""]:
            return problem.loss(problem.move(start, offset))

        loss, gradient = jax.value_and_grad(loss_at)(offset)
        update, inner = optax.with_extra_args_support(self.optimizer).update(
            gradient, inner, offset, value=loss, grad=gradient, value_fn=loss_at
        )
        update = jnp.asarray(update, jnp.float32)
        # Momentum passes through zero at each turn, so one short step is not yet the end.
        speed = jnp.maximum(length(update), 0.7 * speed)
        state = start, offset + update, inner, speed
        return Step(problem.move(start, offset + update), loss, state, speed < self.tolerance)


def damped(hessian: Float[Array, "6 6"], share: float) -> Float[Array, "6 6"]:
    """The Hessian plus a share of its trace, for the motions that the images say little about."""
    return hessian + (share * jnp.trace(hessian) + 1e-20) * jnp.eye(6, dtype=hessian.dtype)


def _secant(
    hessian: Float[Array, "6 6"], step: Float[Array, "6"], change: Float[Array, "6"]
) -> Float[Array, "6 6"]:
    """One BFGS update, with Powell's damping: `hessian @ step` becomes the gradient's change."""
    predicted = apply(hessian, step)
    expected, found = jnp.sum(step * predicted), jnp.sum(step * change)
    floor = 0.3 * expected
    blend = jnp.where(found >= floor, 1, (expected - floor) / (expected - found))
    change = blend * change + (1 - blend) * predicted
    update = (
        jnp.outer(change, change) / jnp.sum(step * change)
        - jnp.outer(predicted, predicted) / expected
    )
    return jnp.where(expected > 0, hessian + update, hessian)
