"""The one loop that runs a solver, and its schedule from coarse to fine."""

import dataclasses
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, ArrayLike, Bool, Float, Integer

from ..control import select, take
from ..projection.slabs import Slabs, no_slabs, slabs_of
from .problem import Problem
from .pyramid import COARSE, COARSEST, Level
from .solvers import AbstractSolver
from .terms.base import Linearization

# The number of slabs that a registration renders from, and their margin in pixels.
_SLABS, _MARGIN = 16, 8
# A trace has room for this many pyramid levels.
_MOST_LEVELS = 4


class Levels(NamedTuple):
    """The first and the last pyramid level to solve at: 0 is the coarsest, and 2 the finest."""

    first: Integer[Array | np.ndarray, ""]
    last: Integer[Array | np.ndarray, ""]


#: The pyramid levels for each kind of start, in order: a rough one; the last frame's pose; one that
#: the search has refined; one that it has only screened; and a rough one that is to compete with
#: those.
ALL_LEVELS, FROM_COARSE, ONLY_FINEST, ONLY_COARSE, UP_TO_COARSE = (
    Levels(*(np.array(end, np.int32) for end in pair))
    for pair in ((0, 2), (1, 2), (2, 2), (1, 1), (0, 1))
)


class Trace(NamedTuple):
    """A record of the solver's first `length` steps.

    For each it holds the best values before it, their loss, and its pyramid level's side in pixels.
    """

    values: Any
    losses: Float[Array, "*batch steps"]
    sides: Integer[Array, "*batch steps"]
    length: Integer[Array, "*batch"]


class Solution(NamedTuple):
    """Where a solver ended.

    Attributes:
        values: The unknowns' values.
        loss: The lowest loss that the solver evaluated. `values` may lie one step further, if the
            solver `has_safe_last_step`.
        linearization: The derivatives where that loss was evaluated, if the solver keeps them.
        trace: The steps that led here.
        slabs: The last slabs, if the finest pyramid level was rendered from slabs.
    """

    values: Any
    loss: Float[Array, "*batch"]
    linearization: Linearization | None
    trace: Trace
    slabs: Slabs | None


def solve(
    problem: Problem,
    solver: AbstractSolver,
    starts: Any,
    coarse_levels: Level,
    levels: Levels,
    slabs: Slabs | None = None,
) -> Solution:
    """Minimize the loss from coarse to fine, and end no worse than the start.

    Coarse images have a wider capture range, but can also mislead the solver. So the phases are:

    - the coarsest pyramid level, from each start;
    - the coarse pyramid level, from the best of those;
    - one step that only measures the first start's loss at the finest pyramid level;
    - the finest pyramid level;
    - the finest pyramid level again, from the first start, if its loss was the lower.

    Args:
        problem: The problem at the finest pyramid level.
        solver: Takes the steps.
        starts: Stacked values. All but the first are tried only at the coarsest pyramid level.
        coarse_levels: The coarsest and the coarse pyramid level, stacked.
        levels: The pyramid levels to solve at.
        slabs: Slabs of an earlier solution, to be used for as long as they cover the views.
    """
    start, count = take(starts, 0), len(jax.tree.leaves(starts)[0])
    coarse, measuring, finest, retry = range(count, count + 4)
    if problem.unknowns.volume.depths is not None:
        slabs = None  # They would blur a mesh's outline.
    elif solver.uses_slabs and slabs is None:
        slabs = empty_slabs(*problem.finest.views.image.shape[:2])
    nothing = _unsolved(problem, solver, start, slabs)

    def run(phase: Integer[Array, ""], state: tuple[Solution, Any]) -> tuple[Solution, Any]:
        last, start_loss = state
        level = select(phase < coarse, take(coarse_levels, 0), take(coarse_levels, 1))
        at_phase = dataclasses.replace(problem, coarse=level, is_coarse=phase <= coarse)
        side = np.array([COARSEST] * count + [COARSE] + [np.inf] * 3, np.float32)
        is_idle = (phase == retry) & (last.loss <= start_loss)
        steps = jnp.where(phase == measuring, 1, solver.max_steps * ~is_idle)

        goes_on = (phase == coarse) | (phase == finest)
        anew = take(starts, jnp.where(phase < coarse, phase, 0)), nothing.trace.length
        values, taken = select(goes_on, (last.values, last.trace.length), anew)
        begun = last._replace(values=values, trace=last.trace._replace(length=taken))
        found = descend(at_phase, solver, begun, steps, jnp.asarray(side)[phase])

        is_kept = goes_on | ((phase != measuring) & (found.loss < last.loss))
        kept = select(is_kept, found._replace(slabs=None), last._replace(slabs=None))
        start_loss = jnp.where(phase == measuring, found.loss, start_loss)
        return kept._replace(slabs=found.slabs), start_loss

    # A solve that begins at the finest pyramid level needs neither the measuring nor the retry.
    first = jnp.array([0, coarse, finest], jnp.int32)[levels.first]
    final = jnp.where(levels.last < 2, coarse, jnp.where(levels.first < 2, retry, finest))
    return jax.lax.fori_loop(first, jnp.int32(final + 1), run, (nothing, nothing.loss))[0]


class _Iterate(NamedTuple):
    """The best solution so far, the values to step from, and the solver's own state."""

    best: Solution
    values: Any
    state: Any
    steps: Integer[Array, "*batch"]
    done: Bool[Array, "*batch"]
    is_extra: Bool[Array, "*batch"]


def descend(
    problem: Problem,
    solver: AbstractSolver,
    last: Solution,
    most_steps: Integer[ArrayLike, ""],
    most_side: Float[ArrayLike, ""] = np.inf,
) -> Solution:
    """Go on from a solution, at the problem's present pyramid level, until the solver is done.

    A step that raises the loss never becomes the result. The trace records the pyramid level's
    side, or `most_side` if that is less.
    """
    side = jnp.minimum(jax.vmap(lambda view: view.side)(problem.finest.views).max(), most_side)

    def iterate(now: _Iterate) -> _Iterate:
        slabs, is_rebuilt = _covering_slabs(problem, now.values, now.best.slabs)
        step = solver.step(_with_slabs(problem, slabs), now.values, now.state)
        # Losses on different slabs cannot be compared.
        loss, lowest = step.loss.astype(jnp.float32), jnp.where(is_rebuilt, jnp.inf, now.best.loss)
        values, lowest = select(loss < lowest, (now.values, loss), (now.best.values, lowest))
        trace = _appended(now.best.trace, values, lowest, jnp.round(side).astype(jnp.int32))
        if solver.has_safe_last_step:
            values = select(step.done & (loss <= lowest), step.pose, values)
        # Any other solver is called once more, only for the loss that its last step led to.
        is_extra = now.done | (now.steps >= most_steps)
        trace = trace._replace(length=trace.length - is_extra)
        best = Solution(values, lowest, None, trace, slabs)
        return _Iterate(best, step.pose, step.state, now.steps + 1, step.done, is_extra)

    def goes_on(now: _Iterate) -> Bool[Array, ""]:
        if solver.has_safe_last_step:
            return ~now.done & (now.steps < most_steps)
        return ~now.is_extra & jnp.greater(most_steps, 0)

    unseen, no = last._replace(loss=jnp.float32(jnp.inf), linearization=None), jnp.zeros((), bool)
    first = _Iterate(unseen, last.values, solver.init(problem, last.values), jnp.int32(0), no, no)
    end = jax.lax.while_loop(goes_on, iterate, first)
    return end.best._replace(linearization=solver.linearization(end.state))


def descend_from(problem: Problem, solver: AbstractSolver, start: Any) -> Solution:
    """`descend` from starting values instead of from a solution, with exact DRRs."""
    return descend(problem, solver, _unsolved(problem, solver, start, None), solver.max_steps)


def empty_slabs(views: int, canvas: int) -> Slabs:
    """Slabs that cover no view, so that the first step builds its own."""
    return no_slabs((views,), (canvas, canvas), _SLABS, _MARGIN)


def _unsolved(
    problem: Problem, solver: AbstractSolver, start: Any, slabs: Slabs | None
) -> Solution:
    room = _MOST_LEVELS * solver.max_steps
    trace = Trace(
        jax.tree.map(lambda leaf: jnp.zeros((room, *leaf.shape), leaf.dtype), start),
        jnp.zeros(room, jnp.float32),
        jnp.zeros(room, jnp.int32),
        jnp.int32(0),
    )
    linearization = solver.linearization(solver.init(problem, start))
    return Solution(start, jnp.float32(jnp.inf), linearization, trace, slabs)


def _appended(trace: Trace, values: Any, loss: Array, side: Array) -> Trace:
    def put(whole: Array, one: Array) -> Array:
        return jax.lax.dynamic_update_index_in_dim(whole, one, trace.length, 0)

    values = jax.tree.map(put, trace.values, values)
    return Trace(values, put(trace.losses, loss), put(trace.sides, side), trace.length + 1)


def _with_slabs(problem: Problem, slabs: Slabs | None) -> Problem:
    return dataclasses.replace(problem, finest=problem.finest._replace(slabs=slabs))


def _covering_slabs(
    problem: Problem, values: Any, slabs: Slabs | None
) -> tuple[Slabs | None, Bool[Array, ""] | bool]:
    """Slabs that cover the views at these values, and whether they had to be rebuilt.

    Coarse pyramid levels use no slabs, so nothing is rebuilt there.
    """
    if slabs is None:
        return None, False
    volume, level = problem.unknowns.volume, problem.finest
    cameras, poses = jax.vmap(lambda view: problem.unknowns.place(values, view))(level.views)

    def build(parts: Any) -> Slabs:
        camera, pose, pixel_size = parts
        grid = volume.grid_for(pixel_size)
        return slabs_of(grid, volume.outline.corners, camera, pose, _SLABS, _MARGIN)

    is_stale = ~(jax.vmap(Slabs.covers)(slabs, cameras, poses).all() | problem.is_coarse)
    # Under vmap a branch would always be taken, but a loop of no iterations is skipped. Its body
    # adds the iteration's number, which is 0, or XLA would move it out of the loop and always run
    # it.
    return jax.lax.fori_loop(
        jnp.int32(0),
        is_stale.astype(jnp.int32),
        lambda iteration, _: jax.lax.map(build, (cameras, poses, level.pixel_sizes + iteration)),
        slabs,
    ), is_stale
