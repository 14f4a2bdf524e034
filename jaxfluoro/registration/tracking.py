"""`track`: following poses through a run, which is a sequence of X-ray frames."""

from collections.abc import Iterable, Mapping, Sequence
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Float

from ..control import choose, retry
from ..derivatives import constant
from ..geometry.checks import Numbers, is_traced
from ..geometry.eager import library
from ..geometry.pose import Pose
from ..geometry.volume import LabelChoice, Volume
from ..geometry.xray import Xray
from ..projection.prepared import Prepared
from ..projection.slabs import Slabs
from ..stages import stage
from .attempt import Attempt, attempt, check_rivals
from .branches import is_found, on_one_branch
from .candidates import best_of
from .job import DEFAULT_OBJECTIVE, Job, checked_job
from .multibody.assembly import Several, prepare_bodies
from .multibody.following import track_bodies
from .multibody.task import USUAL_JOINTS, Poses, checked_task
from .pipeline import result_of
from .pyramid import as_shown
from .refine import Values
from .register import DEFAULT_SEARCH
from .result import Result
from .runs import checked_instants, follow_all, forecast
from .search import Search, propose
from .search.proposal import unsearched, values_at
from .solve import FROM_COARSE, empty_slabs
from .solvers import AbstractSolver
from .terms.objective import AbstractObjective
from .views import may_have_twin

# The default `resolution`. DRRs that are rendered from slabs resolve hardly more.
_RESOLUTION = 160
# The score drops if the pose jumps to similar anatomy, such as the next vertebra. Such poses are
# looked for when the score falls below this fraction of its recent best.
_DROP = 0.9


class _Carry(NamedTuple):
    """What one frame hands to the next.

    Attributes:
        pose: The last pose that was ok.
        values: The solver's unknowns at that pose.
        before: The pose one frame earlier, or `pose` again unless both frames were ok.
        is_fresh: Whether the last frame was ok.
        score: The best score since similar anatomy was last looked for, or infinity if that is due.
        slabs: The last frame's slabs, which are reused while they cover the views.
    """

    pose: Pose
    values: Values
    before: Pose
    is_fresh: Any
    score: Any
    slabs: Slabs | None


def track(
    volume: Volume | Prepared | Several,
    frames: Iterable[Xray | Sequence[Xray]],
    pose: Poses = None,
    *,
    search: Search | None = DEFAULT_SEARCH,
    objective: AbstractObjective = DEFAULT_OBJECTIVE,
    solver: AbstractSolver | None = None,
    target: Numbers | None = None,
    radius: Numbers | None = None,
    labels: LabelChoice | None = None,
    resolution: int | None = None,
    joints: Numbers | None = None,
) -> Any:
    """Follow a volume, or several bodies, through a run of X-ray frames.

    A body moves little from one frame to the next. So each frame starts from the pose that the
    motion so far predicts, and is searched only if that fails. Under jit and vmap the run is one
    scan.

    In one view, a nearly symmetric mesh has a twin: a second pose that casts almost the same
    shadow. Of the two, `track` keeps the one that is continuous over the run.

    Args:
        volume: One volume, or several bodies as for `register_bodies`. To move the bones of one CT
            separately, pass `prepare_bodies(ct, labels)`.
        frames: For each instant, an X-ray or a list of its views. Any iterable will do, and only
            one instant is held at a time. Cameras may move between instants, but shapes may not
            change.
        pose: The pose at or near the first frame, or a dict with each body's. Without one, every
            position and orientation is searched in that frame.
        search: How far to search when a frame is not ok. With `None`, such a frame only gets its
            status.
        objective: As for `register`.
        solver: As for `register`.
        target: For one volume, the pivot, as a point [3] in the volume's frame.
        radius: For one volume, compare only what lies within this many mm of `target`.
        labels: For one volume, the values of its label map to track, together as one rigid body.
        resolution: The most pixels along a side at the finest pyramid level. By default, 160 for
            one volume, and as in `register_bodies` for several.
        joints: For several bodies, the stiffness of their joints, as in `register_bodies`. By
            default 1.

    Returns:
        A `Result` with an axis of frames, so that `results[3]` is the fourth frame's. For several
        bodies, a dict of them by label value or name.
    """
    if not isinstance(volume, Volume | Prepared):
        if any(option is not None for option in (target, radius, labels)):
            raise ValueError(
                "target, radius and labels choose a part of one volume, not of several bodies; "
                "to choose which bones of a CT move, pass prepare_bodies(ct, labels) as the volume"
            )
        joints = USUAL_JOINTS if joints is None else joints
        task = checked_task(
            prepare_bodies(volume), pose, objective, solver, resolution, search, joints
        )
        instants = checked_instants(frames, None, objective)
        return track_bodies(task, next(instants), instants, pose)
    if joints is not None:
        raise ValueError(
            "joints holds several bodies together, but one volume moves as one rigid body; to give "
            "each bone a pose of its own, pass prepare_bodies(ct, labels) as the volume"
        )
    if isinstance(pose, Mapping):
        raise ValueError(
            "a dict of starting poses needs several bodies, but this is one volume; pass "
            "prepare_bodies(ct, labels) as the volume"
        )
    instants = checked_instants(frames, pose, objective)
    first = next(instants)
    job = checked_job(volume, objective, solver, target, radius, labels, resolution)
    job = job._replace(resolution=job.resolution or _RESOLUTION)
    if pose is None:
        shown = constant(as_shown(first, job.volume))
        found = propose(job.volume, shown, job.region, None, DEFAULT_SEARCH)
        start, values = best_of(found.candidates), found.values
    else:
        start, values = constant((pose, values_at(pose, first)))
    is_mesh = job.volume.depths is not None
    slabs = None if is_mesh else empty_slabs(len(first), job.canvas_for(first))
    carry = _Carry(start, values, start, np.array(False), np.array(np.inf, np.float32), slabs)
    results = follow_all(_follow, (job, search), carry, first, instants)
    results = jax.tree.map(jnp.asarray, results)
    return on_one_branch(results) if may_have_twin(is_mesh, len(first)) else results


def _follow(
    fixed: tuple[Job, Search | None], carry: _Carry, xrays: list[Xray]
) -> tuple[_Carry, Result]:
    """One frame's result. If it is not ok at first, the frame is searched."""
    job, search = fixed
    has_twin = may_have_twin(job.volume.depths is not None, len(xrays))
    xrays, (pose, values) = (
        as_shown(xrays, job.volume),
        _expected(carry._replace(slabs=None), job.region.center),
    )

    def once(number: Any, _: Any) -> Attempt:
        proposal = near = unsearched(values, pose, FROM_COARSE)
        if search is not None:
            where = job.volume, xrays, job.region, carry.pose, search
            proposal = choose(number > 0, lambda: propose(*where), lambda: near)
        new = attempt(job, xrays, proposal._replace(levels=FROM_COARSE), carry.slabs)
        is_due = (number > 0) | (new.verdict.score < _DROP * carry.score)
        return check_rivals(job, xrays, new, carry.pose, search, is_due, number > 0)

    def merge(number: Any, _: Attempt, new: Attempt) -> tuple[Attempt, Any]:
        return new, ~is_found(new.verdict.status, has_twin) & (number == 0) & (search is not None)

    last = retry(once, merge, traced=is_traced(carry))
    score, xp = last.verdict.score, library(carry)
    score = xp.where(score < _DROP * carry.score, score, xp.maximum(score, carry.score))
    before = choose(carry.is_fresh, lambda: carry.pose, lambda: last.pose)
    lost = {"before": carry.pose, "is_fresh": xp.array(False), "score": xp.full_like(score, np.inf)}
    following = choose(
        is_found(last.verdict.status, has_twin),
        lambda: _Carry(last.pose, last.values, before, xp.array(True), score, last.found.slabs),
        lambda: carry._replace(slabs=last.found.slabs, **lost),
    )
    return following, result_of(job, xrays, last)


@stage
def _expected(carry: _Carry, point: Float[Array, "3"]) -> tuple[Pose, Values]:
    """The next frame's predicted pose and unknowns. `point` is in the volume's frame."""
    pose = Pose(forecast(carry.pose.matrix, carry.before.matrix, point))
    if isinstance(carry.values, Pose):
        return pose, pose
    return pose, carry.values._replace(poses=carry.values.poses @ (carry.pose.inverse() @ pose))
