"""`register`: the pose of one rigid volume, from one or more X-rays."""

import dataclasses
from collections.abc import Sequence
from typing import Any

import jax.numpy as jnp
import numpy as np

from ..control import choose, retry
from ..derivatives import constant
from ..geometry.checks import Numbers, is_traced
from ..geometry.eager import library
from ..geometry.landmarks import Landmarks
from ..geometry.pose import Pose
from ..geometry.volume import LabelChoice, Volume
from ..geometry.xray import Xray
from ..projection.prepared import Prepared
from ..stages import is_tracing
from .assess import beside_flipped
from .attempt import Attempt, attempt, check_rivals
from .job import (
    DEFAULT_OBJECTIVE,
    Job,
    cameras_of,
    checked_job,
    checked_landmarks,
    checked_xrays,
    with_cameras,
    with_fixed_cameras,
)
from .pipeline import result_of
from .pyramid import as_shown
from .result import Result
from .search import Search, propose
from .solvers import AbstractSolver
from .terms.clicks import ClicksTerm
from .terms.objective import AbstractObjective

DEFAULT_SEARCH = Search()


def register(
    volume: Volume | Prepared,
    xrays: Xray | Sequence[Xray],
    pose: Pose | None = None,
    *,
    search: Search | None = DEFAULT_SEARCH,
    landmarks: Landmarks | None = None,
    objective: AbstractObjective = DEFAULT_OBJECTIVE,
    solver: AbstractSolver | None = None,
    target: Numbers | None = None,
    radius: Numbers | None = None,
    labels: LabelChoice | None = None,
    resolution: int | None = None,
) -> Result:
    """Find the pose at which the volume's DRRs match the X-rays.

    A DRR is an X-ray that is simulated from the volume. Refining a pose finds only a nearby match,
    so `register` first searches for a good start, then refines it from coarse images to fine ones,
    and last judges whether the result can be trusted. Check `result.ok` before you use
    `result.pose`.

    It works under jit and vmap. `result.pose` is differentiable with respect to the X-rays' pixels
    and the objective's parameters.

    Args:
        volume: A volume in HU or as attenuation, or a mesh. Pass the result of `prepare` to save
            time on every call.
        xrays: One or more views, each with its camera, all in one world. Cameras that are known
            only within limits (`Camera.within`) are refined too, and come back in `result.cameras`.
        pose: The starting pose. Without one, the landmarks give the start. Without either, every
            position and orientation is searched.
        search: How far the start may be off. `None` only refines it, which works from about 5
            degrees and 10 mm.
        landmarks: Points in the volume's frame, and the pixels where they were clicked. They also
            add a term to the loss, in which a stray click counts for little.
        objective: The measure of mismatch that the refinement minimizes. The search and `result.ok`
            always use the default one.
        solver: The optimizer. By default it is `GaussNewton`, or `HillClimbing` if the objective
            has no residuals.
        target: The pivot that rotations are measured about, as a point [3] in the volume's frame.
            By default it is the center of mass of the part that the cameras see.
        radius: Compare only the part of each X-ray that shows this many mm around `target`.
        labels: One or more values of the volume's label map. Only their voxels are registered,
            together as one rigid body. To give each a pose of its own, use `register_bodies`.
        resolution: The most pixels along a side at the finest pyramid level. By default 192, or 384
            where both the X-rays and the voxels resolve that many. No X-ray is ever upsampled.
    """
    xrays = checked_xrays(xrays, pose, objective)
    job = checked_job(volume, objective, solver, target, radius, labels, resolution)
    return run_job(job, xrays, pose, search, checked_landmarks(landmarks, xrays))


def run_job(
    job: Job,
    xrays: Sequence[Xray],
    pose: Pose | None,
    search: Search | None,
    landmarks: Landmarks | None = None,
) -> Result:
    """`register`, once its arguments are checked."""
    xrays = as_shown(with_fixed_cameras(xrays), job.volume)
    job = job._replace(clicks=landmarks and ClicksTerm.of(landmarks))
    # The solver's steps are not differentiated. `result_of` gives the pose its derivative.
    fixed, views, start = constant((job, xrays, pose))
    kept = best_attempt(fixed, views, start, search, landmarks)
    return result_of(job, xrays, check_rivals(fixed, views, kept, start, search))


def best_attempt(
    job: Job,
    xrays: Sequence[Xray],
    start: Pose | None,
    search: Search | None,
    landmarks: Landmarks | None = None,
) -> Attempt:
    """Propose starts, solve from the best, and assess the solution.

    A mirrored image can match fairly well at a wrong pose. So any view whose match leaves doubt is
    also tried flipped, left to right and then top to bottom.
    """
    # With no start, one flip is enough: the other is the same image turned by 180 degrees.
    flips = 1 if start is None and len(xrays) == 1 else 2

    def once(number: Any, kept: Attempt | None) -> Attempt:
        shown = xrays if kept is None else _flipped(xrays, number, kept.verdict.is_doubtful)
        where = job.volume, shown, job.region, start, search
        return attempt(job, shown, propose(*where, landmarks, number > 0))

    def merge(number: Any, kept: Attempt, new: Attempt) -> tuple[Attempt, Any]:
        verdict = choose(
            number > 0, lambda: beside_flipped(kept.verdict, new.verdict), lambda: kept.verdict
        )
        return kept._replace(verdict=verdict), verdict.is_doubtful.any() & (number < flips)

    return retry(once, merge, traced=is_traced((job, xrays, start)) or is_tracing())


def _flipped(xrays: Sequence[Xray], number: Any, is_chosen: Any) -> list[Xray]:
    """The X-rays, with the chosen ones' columns reversed in attempt 1, and their rows in 2."""
    xp, cameras = library(number, is_chosen), []
    for index, camera in enumerate(cameras_of(xrays)):
        is_reversed = (is_chosen[index] & (number == np.array([1, 2, -1])))[:, None]
        matrix, last = (
            xp.asarray(camera.matrix),
            np.array([*camera.shape[::-1], 0], "f4")[:, None] - 1,
        )
        matrix = xp.where(is_reversed, last * matrix[2] - matrix, matrix)
        cameras.append(dataclasses.replace(camera, matrix=jnp.asarray(matrix)))
    return with_cameras(xrays, cameras)
