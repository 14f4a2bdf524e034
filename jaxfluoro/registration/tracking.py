"""Following a pose through a run of frames."""

import itertools
from collections.abc import Iterable, Iterator, Sequence
from typing import Any, NamedTuple

import equinox as eqx
import jax
import jax.numpy as jnp
import numpy as np

from ..control import choose, repeat, select, take
from ..derivatives import constant, not_differentiable
from ..geometry.checks import Numbers, is_traced
from ..geometry.pose import Pose
from ..geometry.volume import LabelChoice, Volume
from ..geometry.xray import Xray
from ..projection.prepared import Prepared
from ..projection.slabs import Slabs
from ..stages import stage
from .candidates import single_candidate
from .job import DEFAULT_OBJECTIVE, Job, checked_job, checked_xrays
from .pipeline import solve_and_assess
from .register import DEFAULT_SEARCH
from .result import Result, Status
from .search import Search, find
from .solve import FROM_COARSE, empty_slabs
from .solvers import AbstractSolver
from .terms.objective import AbstractObjective

# The most pixels along a side, by default. Slabs resolve hardly more.
_RESOLUTION = 160


class _Carry(NamedTuple):
    """What a frame hands to the next: the last pose that was ok, and the last slabs."""

    trusted: Pose
    slabs: Slabs | None


def track(
    volume: Volume | Prepared,
    frames: Iterable[Xray | Sequence[Xray]],
    pose: Pose | None = None,
    *,
    search: Search | None = DEFAULT_SEARCH,
    objective: AbstractObjective = DEFAULT_OBJECTIVE,
    solver: AbstractSolver | None = None,
    target: Numbers | None = None,
    radius: Numbers | None = None,
    labels: LabelChoice | None = None,
    resolution: int | None = None,
) -> Result:
    """Register each frame from the last trusted pose. Under jit and vmap this is one scan.

    Args:
        volume: In either unit, or prepared.
        frames: For each instant, an X-ray or its several views. Any iterable will do, and only one
            instant is held at a time. Cameras may move between instants, but shapes may not change.
        pose: The pose at or near the first frame. With none, that frame is searched everywhere.
        search: How far to search about the last trusted pose when a frame is not ok. With `None`
            such a frame is only reported.
        objective: As for `register`, and so are `solver`, `target`, `radius` and `labels`.
        resolution: The most pixels along a side at the finest pyramid level. By default, 160.

    Returns:
        A batch of results, one for each frame.
    """
    instants = _checked_instants(frames, pose, objective)
    first = next(instants)
    job = checked_job(volume, objective, solver, target, radius, labels, resolution)
    job = job._replace(resolution=job.resolution or _RESOLUTION)
    if pose is None:
        pose = take(find(job.volume, constant(first), job.region, None, DEFAULT_SEARCH).poses, 0)
    assert pose is not None
    carry = _Carry(constant(pose), empty_slabs(len(first), job.canvas_for(first)))
    if is_traced((job, first, pose)):
        stacked = jax.tree.map(lambda *leaves: jnp.stack(leaves), first, *instants)
        return _scan(job, search, carry, stacked)
    results = []
    for xrays in itertools.chain([first], instants):
        carry, result = _follow(job, search, carry, xrays)
        results.append(jax.tree.map(np.array, result))
    return jax.tree.map(lambda *leaves: jnp.asarray(np.stack(leaves)), *results)


def _follow(
    job: Job, search: Search | None, carry: _Carry, xrays: list[Xray]
) -> tuple[_Carry, Result]:
    """One frame's result. If it is not ok at first, the frame is searched."""
    trusted = carry.trusted

    def attempt(state: Any) -> tuple[Any, Result, Any]:
        is_second, slabs = state
        candidates = single_candidate(trusted)
        if (limits := search) is not None:
            candidates = choose(
                is_second,
                lambda: find(job.volume, constant(xrays), job.region, trusted, limits),
                lambda: single_candidate(trusted),
            )
        result, slabs = solve_and_assess(job, xrays, candidates, FROM_COARSE, slabs)
        return (np.True_, slabs), result, _is_to_be_searched(result.status, is_second, search)

    (_, slabs), result = repeat(attempt, (np.False_, carry.slabs), traced=is_traced(carry))
    return _Carry(_trusted(result.status, result.pose, trusted), slabs), result


@stage
def _is_to_be_searched(status: Any, is_second: Any, search: Search | None) -> Any:
    return (status != int(Status.OK)) & ~is_second & (search is not None)


@stage
def _trusted(status: Any, pose: Pose, last: Pose) -> Pose:
    return select(status == int(Status.OK), pose, last)


@eqx.filter_jit
def _scan(job: Job, search: Search | None, carry: _Carry, frames: list[Xray]) -> Result:
    job, frames = not_differentiable((job, frames), "track has no derivative; register has one")
    return jax.lax.scan(lambda carry, xrays: _follow(job, search, carry, xrays), carry, frames)[1]


def _checked_instants(
    frames: Iterable[Xray | Sequence[Xray]], pose: Pose | None, objective: AbstractObjective
) -> Iterator[list[Xray]]:
    kinds = set()
    for frame in frames:
        xrays = checked_xrays(frame, pose, objective)
        kinds.add(tuple(xray.image.shape for xray in xrays))
        if len(kinds) > 1:
            break
        yield xrays
    if len(kinds) != 1:
        raise ValueError("give one or more frames, all with the same number and shapes of views")
