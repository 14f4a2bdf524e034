"""One attempt at a registration: solve from a proposal, then judge whether to believe the pose."""

import dataclasses
from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np

from ..geometry.camera import Camera
from ..geometry.eager import library
from ..geometry.pose import Pose
from ..geometry.xray import Xray
from ..projection.slabs import Slabs
from .assess import Assessment, assess, with_rivals
from .candidates import Candidates
from .job import Job, cameras_of, is_default, with_cameras
from .pyramid import canvas_for
from .refine import Scene, Values, linearize, refine
from .rough import Placements, corrected, limits_of
from .search import Proposal, Search
from .search.repeats import find_repeats, pivot_moves
from .search.twins import has_twin, with_twin
from .solve import ONLY_FINEST, Solution
from .solvers import AbstractSolver, GaussNewton
from .terms.base import Linearization
from .terms.correlation import LocalNCC


class Attempt(NamedTuple):
    """The outcome of an attempt. No derivative passes through it.

    Attributes:
        scene: The X-rays as the job's solver saw them.
        found: That solver's solution.
        pose: The pose that the solution stands for.
        cameras: The cameras that go with the pose, refined if they had limits.
        values: The unknowns' values, from which the next frame of a run starts.
        verdict: The status, the score and the covariance.
    """

    scene: Scene
    found: Solution
    pose: Pose
    cameras: list[Camera]
    values: Values
    verdict: Assessment


def attempt(
    job: Job, xrays: Sequence[Xray], proposal: Proposal, slabs: Slabs | None = None
) -> Attempt:
    """Solve from the proposal and assess the result. `check_rivals` completes the assessment."""
    values, levels, candidates = proposal
    cameras, strain = cameras_of(xrays), np.zeros((), np.float32)
    scene = job.scene(xrays, values, job.canvas_for(xrays))
    # A solver that cannot refine cameras is given those that the default solver finds.
    is_two_step = isinstance(values, Placements) and not job.solver.refines_cameras
    if is_two_step:
        assert scene.leeway is not None
        values = refine(job.volume, scene, LocalNCC(), GaussNewton(), levels).values
        pose, cameras, strain = corrected(cameras, scene.leeway, scene.center, values)
        xrays, levels = with_cameras(xrays, cameras), ONLY_FINEST
        scene = job.scene(xrays, pose, job.canvas_for(xrays))
    found = refine(job.volume, scene, job.objective, _solver_for(job, candidates), levels, slabs)
    pose, values = found.values, values if is_two_step else found.values
    if scene.leeway is not None:
        pose, cameras, strain = corrected(cameras, scene.leeway, scene.center, found.values)
    judged, evidence = _evidence(job, xrays, scene, found)
    rest = candidates, limits_of(xrays), strain, job.volume.depths is not None
    verdict = assess(judged, evidence, found.values, *rest)
    return Attempt(scene, found, pose, cameras, values, verdict)


def check_rivals(
    job: Job,
    xrays: Sequence[Xray],
    last: Attempt,
    start: Pose | None,
    search: Search | None,
    is_wanted: Any = np.True_,
    was_searched: Any = np.True_,
) -> Attempt:
    """Mark the attempt as ambiguous if another pose fits about as well.

    For a CT, the other poses are the repeats of the anatomy, such as the next vertebra, and they
    are looked for only if that `is_wanted`. For a mesh in one view, it is the twin of
    `search.twins`.

    If the range about the start `was_searched`, a repeat that lies outside it along some axis
    counts only if it fits better than the attempt's pose.
    """
    verdict, is_part = last.verdict, job.whole is not None
    if job.volume.depths is not None:
        if has_twin(job.volume, last.scene):
            where = job.volume, last.scene, last.pose, verdict.loss
            verdict = with_twin(*where, verdict, start, search)
        return last._replace(verdict=verdict)
    xrays = with_cameras(xrays, [camera.exact() for camera in last.cameras])
    canvas = job.canvas_for(xrays) if is_default(job.objective) else canvas_for(xrays)
    where = job.region, last.pose, start, canvas, verdict
    wanted = is_wanted & (verdict.status == 0)
    repeats = find_repeats(job.whole or job.volume, is_part, xrays, *where, wanted)
    mm = np.inf if search is None or start is None else search.mm
    moves = pivot_moves(repeats.poses, start or last.pose, last.pose, verdict.center)
    is_ruled_out = (library(moves).abs(moves).max(-1) > mm) & was_searched
    return last._replace(verdict=with_rivals(verdict, *repeats, is_ruled_out))


def _solver_for(job: Job, candidates: Candidates) -> AbstractSolver:
    """The job's solver, which stops after one step if the search found no match at all.

    Another objective, or landmarks, may see what the search did not, so they are solved to the end.
    """
    solver = job.solver
    if not (isinstance(solver, GaussNewton) and is_default(job.objective) and job.clicks is None):
        return solver
    xp = library(solver, candidates)
    tolerance = xp.where(candidates.is_hopeless, np.float32(np.inf), solver.tolerance)
    return dataclasses.replace(solver, tolerance=tolerance)


def _evidence(
    job: Job, xrays: Sequence[Xray], scene: Scene, found: Solution
) -> tuple[Scene, Linearization]:
    """What `assess` needs: a scene, and the default objective's linearization at the solution."""
    if is_default(job.objective) and found.linearization is not None:
        return scene, found.linearization
    canvas = job.canvas_for(xrays) if is_default(job.objective) else canvas_for(xrays)
    scene = job.scene(xrays, found.values, canvas)
    return scene, linearize(job.volume, scene, LocalNCC(), found.values)
