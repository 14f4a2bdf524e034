"""One attempt: solve from a proposal, and assess the solution beside its rivals."""

from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np

from ..geometry.camera import Camera
from ..geometry.eager import library
from ..geometry.pose import Pose
from ..geometry.xray import Xray
from ..projection.slabs import Slabs
from .assess import Assessment, assess, with_rivals
from .job import Job, cameras_of, is_default, with_cameras
from .pyramid import canvas_for
from .refine import Scene, Values, linearize, refine
from .rough import Placements, corrected, limits_of
from .search import Proposal
from .search.repeats import find_repeats
from .solve import ONLY_FINEST, Solution
from .solvers import GaussNewton
from .terms.base import Linearization
from .terms.correlation import LocalNCC


class Attempt(NamedTuple):
    """Where an attempt ended. Nothing in it has a derivative.

    Attributes:
        scene: What the job's solver saw.
        found: Its solution.
        pose: That solution's.
        cameras: Those that go with the pose.
        values: What the next frame of a run starts from.
        verdict: Whether to believe it.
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
    """Solve and assess. The repeats of the anatomy are left to `check_repeats`."""
    values, levels, candidates = proposal
    cameras, strain = cameras_of(xrays), np.zeros((), np.float32)
    scene = job.scene(xrays, values, job.canvas_for(xrays))
    is_apart = isinstance(values, Placements) and not job.solver.refines_cameras
    if is_apart:
        assert scene.leeway is not None
        values = refine(job.volume, scene, LocalNCC(), GaussNewton(), levels).values
        pose, cameras, strain = corrected(cameras, scene.leeway, scene.center, values)
        xrays, levels = with_cameras(xrays, cameras), ONLY_FINEST
        scene = job.scene(xrays, pose, job.canvas_for(xrays))
    found = refine(job.volume, scene, job.objective, job.solver, levels, slabs)
    pose, values = found.values, values if is_apart else found.values
    if scene.leeway is not None:
        pose, cameras, strain = corrected(cameras, scene.leeway, scene.center, found.values)
    judged, evidence = _evidence(job, xrays, scene, found)
    verdict = assess(judged, evidence, found.values, candidates, limits_of(xrays), strain)
    return Attempt(scene, found, pose, cameras, values, verdict)


def check_repeats(
    job: Job,
    xrays: Sequence[Xray],
    last: Attempt,
    start: Pose | None,
    mm: Any,
    is_wanted: Any = np.True_,
) -> Attempt:
    """The attempt, which is no longer ok if a repeat of the anatomy fits as well.

    A search's range rules out the repeats that lie over `mm` from the start along some axis.
    """
    verdict, is_part = last.verdict, job.whole is not None
    xrays = with_cameras(xrays, [camera.exact() for camera in last.cameras])
    canvas = job.canvas_for(xrays) if is_default(job.objective) else canvas_for(xrays)
    where = job.region, last.pose, canvas, verdict
    wanted = is_wanted & (verdict.status == 0)
    repeats = find_repeats(job.whole or job.volume, is_part, xrays, *where, wanted)
    is_ruled_out = _are_beyond(repeats.poses, start or last.pose, last.pose, verdict.center, mm)
    return last._replace(verdict=with_rivals(verdict, *repeats, is_ruled_out))


def _are_beyond(rivals: Pose, start: Pose, pose: Pose, center: Any, mm: Any) -> Any:
    """Whether each rival moves the pivot over `mm` from where the start has it."""
    xp = library(rivals, start, pose, center, mm)
    matrix, moves = xp.asarray(pose.matrix), xp.asarray(rivals.matrix) - xp.asarray(start.matrix)
    point = (matrix[:3, :3].T * (xp.asarray(center) - matrix[:3, 3])).sum(-1)
    return xp.abs((moves[:, :3, :3] * point).sum(-1) + moves[:, :3, 3]).max(-1) > mm


def _evidence(
    job: Job, xrays: Sequence[Xray], scene: Scene, found: Solution
) -> tuple[Scene, Linearization]:
    """The default objective's linearization at a solution, and the scene that it was made in."""
    if is_default(job.objective) and found.linearization is not None:
        return scene, found.linearization
    canvas = job.canvas_for(xrays) if is_default(job.objective) else canvas_for(xrays)
    scene = job.scene(xrays, found.values, canvas)
    return scene, linearize(job.volume, scene, LocalNCC(), found.values)
