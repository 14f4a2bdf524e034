"""Running a solver to the end of one level."""

import dataclasses
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
from jaxtyping import Array, Bool, Float, Integer

from ..geometry.camera import Camera
from ..geometry.pose import Pose
from ..projection.slabs import Slabs, slabs_of
from .problem import Problem
from .result import History
from .solvers import AbstractSolver, Step

# Slabs in a registration: their number, and their margin in pixels.
_SLABS, _MARGIN = 16, 8


class Descent(NamedTuple):
    """The last step, how many were taken, and the pose and loss before each."""

    last: Step
    steps: Integer[Array, "*batch"]
    poses: Float[Array, "*batch steps 4 4"]
    losses: Float[Array, "*batch steps"]

    def history(self, level: int) -> History:
        """The steps, which were all taken at `level` pixels along a side."""
        levels = jnp.full(self.losses.shape, level, jnp.int32)
        return History(Pose(self.poses), self.losses, levels, self.steps)


def descend(problem: Problem, solver: AbstractSolver, pose: Pose) -> Descent:
    """Take steps until the solver is done. If the problem has slabs, stop where they do."""
    return _continue(problem, solver, _begin(problem, solver, pose))


def descend_on_slabs(
    problem: Problem, solver: AbstractSolver, pose: Pose, slabs: Slabs | None = None
) -> tuple[Descent, Slabs]:
    """Take steps on slabs, built anew whenever the pose leaves them. Returns the last slabs too."""

    def build(pose: Pose) -> Slabs:
        def one(view: tuple[Camera, Float[Array, ""]]) -> Slabs:
            grid = problem.ready.grid_for(view[1])
            return slabs_of(grid, problem.ready.corners, view[0], pose, _SLABS, _MARGIN)

        return jax.lax.map(one, (problem.cameras, problem.pixel_sizes))

    def lap(state: Any) -> Any:
        descent, old = state
        pose = descent.last.pose
        new = (
            build(pose)
            if slabs is None
            else jax.lax.cond(_covers(problem, old, pose), lambda: old, lambda: build(pose))
        )
        return _continue(dataclasses.replace(problem, slabs=new), solver, descent), new

    first = slabs
    if first is None:
        first = jax.tree.map(jnp.zeros_like, jax.eval_shape(build, pose))
    state = _begin(problem, solver, pose), first
    return jax.lax.while_loop(lambda state: _unfinished(solver, state[0]), lap, state)


def _begin(problem: Problem, solver: AbstractSolver, pose: Pose) -> Descent:
    zero = jnp.zeros_like(pose.matrix[0, 0])
    return Descent(
        Step(pose, zero, solver.init(problem, pose), zero > 0),
        zero.astype(jnp.int32),
        jnp.broadcast_to(pose.matrix, (solver.max_steps, 4, 4)),
        jnp.full(solver.max_steps, zero + jnp.nan),
    )


def _continue(problem: Problem, solver: AbstractSolver, descent: Descent) -> Descent:
    def goes_on(now: Descent) -> Bool[Array, ""]:
        if problem.slabs is None:
            return _unfinished(solver, now)
        # Each lap takes at least one step, so that the loop ends whatever the slabs say.
        covered = (now.steps == descent.steps) | _covers(problem, problem.slabs, now.last.pose)
        return _unfinished(solver, now) & covered

    def advance(now: Descent) -> Descent:
        step = solver.step(problem, now.last.pose, now.last.state)
        step = step._replace(loss=step.loss.astype(jnp.float32))
        poses = now.poses.at[now.steps].set(now.last.pose.matrix)
        return Descent(step, now.steps + 1, poses, now.losses.at[now.steps].set(step.loss))

    return jax.lax.while_loop(goes_on, advance, descent)


def _unfinished(solver: AbstractSolver, descent: Descent) -> Bool[Array, ""]:
    return ~descent.last.done & (descent.steps < solver.max_steps)


def _covers(problem: Problem, slabs: Slabs, pose: Pose) -> Bool[Array, ""]:
    return jax.vmap(lambda one, camera: one.covers(camera, pose))(slabs, problem.cameras).all()
