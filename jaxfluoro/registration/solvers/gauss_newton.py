"""Gauss-Newton steps in a trust region: the default solver."""

from typing import Any, ClassVar, NamedTuple, final

import equinox as eqx
import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, ArrayLike, Float

from ...control import select
from ...geometry.linalg import apply, dot
from ..problem import Problem
from ..terms.base import Linearization
from ..terms.objective import AbstractObjective
from .base import AbstractSolver, Step


class _State(NamedTuple):
    """The last accepted values, the linearization there, and the step that is being tried."""

    pose: Any
    linearization: Linearization
    step: Float[Array, "*batch size"]


def _as_data(value: Any) -> Any:
    """A number as an array, so that another value needs no new program."""
    return np.float32(value) if isinstance(value, int | float) else value


@final
class GaussNewton(AbstractSolver):
    """The default solver: Gauss-Newton steps in a trust region.

    It needs an objective with residuals, whose Jacobian gives the loss's curvature. One BFGS update
    corrects that curvature along the previous step. A step that raises the loss is rejected, and
    the next is at most half as long.

    Attributes:
        max_steps: The most steps at each pyramid level.
        tolerance: A pyramid level ends with a step that moves the image by less than this many
            pixels.
        max_move: The most pixels that one step may move the image.
    """

    max_steps: int = eqx.field(static=True, default=30)
    tolerance: Float[ArrayLike, ""] = eqx.field(default=0.07, converter=_as_data)
    max_move: Float[ArrayLike, ""] = eqx.field(default=1.0, converter=_as_data)
    # It takes only two or three steps at the finest pyramid level, too few for slabs to pay off.
    uses_slabs: ClassVar[bool] = False
    has_safe_last_step: ClassVar[bool] = True
    refines_cameras: ClassVar[bool] = True

    def check(self, objective: AbstractObjective) -> None:
        if not objective.has_hessian:
            raise ValueError(
                f"GaussNewton needs residuals, and {type(objective).__name__} has none; "
                "use solver=HillClimbing() or solver=Optax(...)"
            )

    def init(self, problem: Problem, pose: Any) -> _State:
        nothing = problem.no_linearization()
        return _State(pose, nothing._replace(loss=nothing.loss + jnp.inf), nothing.gradient)

    def step(self, problem: Problem, pose: Any, state: _State) -> Step:
        trial, last = problem.linearize(pose), state.linearization
        is_accepted = trial.loss <= last.loss
        pose, best = select(is_accepted, (pose, trial), (state.pose, last))
        # Even a rejected step tells the curvature along it.
        hessian = _secant(damped(best.hessian, 1e-3), state.step, trial.gradient - last.gradient)
        factor = jax.scipy.linalg.cho_factor(hessian, lower=True)
        step = -jax.scipy.linalg.cho_solve(factor, best.gradient)
        size = jnp.sqrt(dot(step, step))
        limit = jnp.where(is_accepted, self.max_move, jnp.sqrt(dot(state.step, state.step)) / 2)
        step = jnp.nan_to_num(step * limit / jnp.maximum(size, limit))
        done = ~(size >= self.tolerance) | (~is_accepted & (limit < self.tolerance))
        return Step(problem.move(pose, step), best.loss, _State(pose, best, step), done)

    def linearization(self, state: _State) -> Linearization:
        return state.linearization


def damped(hessian: Float[Array, "n n"], share: float) -> Float[Array, "n n"]:
    """The Hessian plus a share of its trace, for the motions that the images say little about."""
    identity = np.eye(len(hessian), dtype=np.float32)
    return hessian + (share * jnp.sum(hessian * identity) + 1e-20) * identity


def _secant(
    hessian: Float[Array, "n n"], step: Float[Array, " n"], change: Float[Array, " n"]
) -> Float[Array, "n n"]:
    """One BFGS update, with Powell's damping: `hessian @ step` becomes the gradient's change."""
    expected, found = jnp.sum(step * apply(hessian, step)), jnp.sum(step * change)
    # Gauss-Newton's curvature tends to be off alike in all directions, so they get half of the fix.
    scale = jnp.where(expected > 0, jnp.sqrt(jnp.clip(found / expected, 0.3, 3)), 1)
    hessian, expected = scale * hessian, scale * expected
    predicted = apply(hessian, step)
    floor = 0.3 * expected
    blend = jnp.where(found >= floor, 1, (expected - floor) / (expected - found))
    change = blend * change + (1 - blend) * predicted
    update = (
        jnp.outer(change, change) / jnp.maximum(found, floor)
        - jnp.outer(predicted, predicted) / expected
    )
    return jnp.where(expected > 0, hessian + update, hessian)
