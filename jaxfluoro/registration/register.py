"""The main verb: `register`."""

from collections.abc import Sequence

from ..derivatives import constant
from ..geometry.checks import Numbers
from ..geometry.pose import Pose
from ..geometry.volume import LabelChoice, Volume
from ..geometry.xray import Xray
from ..projection.prepared import Prepared
from .candidates import single_candidate
from .job import DEFAULT_OBJECTIVE, Job, checked_job, checked_xrays, with_fixed_cameras
from .pipeline import solve_and_assess
from .result import Result
from .search import Search, find
from .solve import ALL_LEVELS, ONLY_FINEST
from .solvers import AbstractSolver
from .terms.objective import AbstractObjective

DEFAULT_SEARCH = Search()


def register(
    volume: Volume | Prepared,
    xrays: Xray | Sequence[Xray],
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
    """Find the pose at which the volume matches the X-rays.

    It works under jit and vmap. `result.pose` has a derivative by the X-rays' pixels and by the
    objective's parameters.

    Args:
        volume: In either unit, or prepared, which saves time on every call.
        xrays: One or more views, each with its camera, all in one world.
        pose: The start. With none, the volume may lie anywhere and face any way.
        search: How far the start may be off. `None` only refines, from about 5 degrees and 10 mm.
        objective: What the refinement minimizes. The search and `result.ok` always use the default.
        solver: How it does so. By default `GaussNewton`, or `HillClimbing` if the objective has no
            residuals.
        target: The point [3] of the volume to turn about. By default, the middle of what is seen.
        radius: Compare only the part of each X-ray that shows this many mm around `target`.
        labels: Register only the voxels with this label, or with one of these.
        resolution: The most pixels along a side at the finest pyramid level. By default 192, or 384
            where both the X-rays and the voxels resolve that many. No X-ray is ever upsampled.
    """
    xrays = checked_xrays(xrays, pose, objective)
    job = checked_job(volume, objective, solver, target, radius, labels, resolution)
    return run_job(job, xrays, pose, search)


def run_job(job: Job, xrays: Sequence[Xray], pose: Pose | None, search: Search | None) -> Result:
    """Propose starts, solve from the best, and assess it."""
    xrays = with_fixed_cameras(xrays)
    if search is not None:
        candidates = find(job.volume, constant(xrays), job.region, constant(pose), search)
        return solve_and_assess(job, xrays, candidates, ONLY_FINEST)[0]
    if pose is None:
        raise ValueError("search=None refines a starting pose, so it needs one")
    return solve_and_assess(job, xrays, single_candidate(constant(pose)), ALL_LEVELS)[0]
