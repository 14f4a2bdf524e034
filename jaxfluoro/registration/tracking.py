"""Following a pose through a run of frames."""

import itertools
from collections.abc import Iterable, Iterator, Sequence
from typing import Any, NamedTuple

import equinox as eqx
import jax
import jax.numpy as jnp
import numpy as np

from ..control import choose, retry
from ..derivatives import constant, not_differentiable
from ..geometry.checks import Numbers, is_traced
from ..geometry.eager import library
from ..geometry.pose import Pose
from ..geometry.volume import LabelChoice, Volume
from ..geometry.xray import Xray
from ..projection.prepared import Prepared
from ..projection.slabs import Slabs
from .attempt import Attempt, attempt, check_rivals
from .candidates import best_of
from .job import DEFAULT_OBJECTIVE, Job, checked_job, checked_xrays
from .pipeline import result_of
from .refine import Values
from .register import DEFAULT_SEARCH
from .result import Result, Status
from .search import Search, propose
from .search.proposal import unsearched, values_at
from .solve import FROM_COARSE, empty_slabs
from .solvers import AbstractSolver
from .terms.objective import AbstractObjective

# The most pixels along a side, by default. Slabs resolve hardly more.
_RESOLUTION = 160
# After a jump onto a repeat of the anatomy the score drops. Below this share, repeats are checked.
_DROP = 0.9


class _Carry(NamedTuple):
    """What a frame hands to the next.

    Attributes:
        pose: The last that was ok,
        values: and what was solved for there.
        score: The best since the repeats were last checked, or infinity if they are due.
        slabs: The last ones.
    """

    pose: Pose
    values: Values
    score: Any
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
        found = propose(job.volume, constant(first), job.region, None, DEFAULT_SEARCH)
        start, values = best_of(found.candidates), found.values
    else:
        start, values = constant((pose, values_at(pose, first)))
    slabs = empty_slabs(len(first), job.canvas_for(first))
    carry = _Carry(start, values, np.array(np.inf, np.float32), slabs)
    if is_traced((job, first, carry)):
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

    def once(number: Any, _: Any) -> Attempt:
        proposal = near = unsearched(carry.values, carry.pose, FROM_COARSE)
        if search is not None:
            where = job.volume, xrays, job.region, carry.pose, search
            proposal = choose(number > 0, lambda: propose(*where), lambda: near)
        new = attempt(job, xrays, proposal._replace(levels=FROM_COARSE), carry.slabs)
        is_due = (number > 0) | (new.verdict.score < _DROP * carry.score)
        return check_rivals(job, xrays, new, carry.pose, search, is_due, number > 0)

    def merge(number: Any, _: Attempt, new: Attempt) -> tuple[Attempt, Any]:
        return new, (new.verdict.status != int(Status.OK)) & (number == 0) & (search is not None)

    last = retry(once, merge, traced=is_traced(carry))
    score, xp = last.verdict.score, library(carry)
    score = xp.where(score < _DROP * carry.score, score, xp.maximum(score, carry.score))
    following = choose(
        last.verdict.status == int(Status.OK),
        lambda: _Carry(last.pose, last.values, score, last.found.slabs),
        lambda: carry._replace(score=xp.full_like(score, np.inf), slabs=last.found.slabs),
    )
    return following, result_of(job, xrays, last)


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
        kinds.add(tuple((xray.image.shape, xray.require_camera().limits) for xray in xrays))
        if len(kinds) > 1:
            break
        yield xrays
    if len(kinds) != 1:
        raise ValueError(
            "give one or more frames, all with the same number and shapes of views, and the same "
            "limits on their cameras"
        )
