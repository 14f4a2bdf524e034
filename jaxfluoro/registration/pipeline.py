"""Turning an attempt into a `Result`.

This adds a last pyramid level if the data hold finer detail, gives the pose its derivative, and
records the history of the solver's steps.
"""

from collections.abc import Sequence

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, ArrayLike, Bool, Float

from ..control import choose, staged
from ..derivatives import constant, without_derivative
from ..geometry.camera import Camera
from ..geometry.checks import is_traced
from ..geometry.pose import Pose
from ..geometry.xray import Xray
from ..stages import stage
from .assess import Assessment
from .attempt import Attempt
from .implicit import optimum
from .job import Job, cameras_of, with_cameras
from .pyramid import STANDARD
from .refine import Scene, Values, refine_further
from .result import History, Result
from .rough import corrected
from .solve import Solution, Trace

# If both the X-rays and the voxels resolve this many times the standard canvas's pixels, one more
# pyramid level of that size is solved by default.
_FINER = 2
_ONLY_THE_POSE = (
    "of a registration's result, only the pose and the cameras have a derivative; wrap the score, "
    "the covariance and the rest in jax.lax.stop_gradient"
)


def result_of(job: Job, xrays: Sequence[Xray], kept: Attempt) -> Result:
    """Finish an attempt on these X-rays, and return it as a `Result`."""
    scene, found, verdict = kept.scene, kept.found, kept.verdict
    xrays = xrays if scene.leeway is not None else with_cameras(xrays, kept.cameras)
    start, standard = found.values, scene.views.image.shape[-1]
    canvas, is_wanted = _finer_level(job, xrays, scene)
    if canvas is None:
        values = _differentiable(job, xrays, start, standard, start)
    else:
        found = _solve_finer(*constant((job, xrays)), found, canvas, is_wanted)
        values = choose(
            is_wanted,
            lambda: _differentiable(job, xrays, start, canvas, found.values),
            lambda: _differentiable(job, xrays, start, standard, start),
        )

    pose, cameras = values, cameras_of(xrays)
    if scene.leeway is not None:
        assert not isinstance(values, Pose)
        pose, cameras, _ = corrected(cameras, scene.leeway, scene.center, values)
    assert isinstance(pose, Pose)
    return assembled(pose, cameras, scene, found, verdict)


def assembled(
    pose: Pose, cameras: Sequence[Camera], scene: Scene, found: Solution, verdict: Assessment
) -> Result:
    """Collect a solution and its assessment in a `Result`."""
    history, alternatives = _ending_at(constant(pose), scene, found.trace, verdict.alternatives)
    rest = jax.tree.map(
        jnp.asarray,
        {
            "status": verdict.status,
            "score": verdict.score,
            "covariance": verdict.covariance,
            "center": verdict.center,
            "history": history,
            "alternatives": Pose(alternatives),
            "alternative_scores": verdict.alternative_scores,
            "view_covariances": verdict.view_covariances,
        },
    )
    if is_traced(pose):
        rest = without_derivative(rest, pose.matrix, _ONLY_THE_POSE)
    return Result(pose, cameras=tuple(cameras), **rest)


def _finer_level(
    job: Job, xrays: Sequence[Xray], scene: Scene
) -> tuple[int | None, Bool[ArrayLike, ""]]:
    """The canvas of a pyramid level past the standard one, if any, and whether it is wanted."""
    longest = max(max(xray.image.shape) for xray in xrays)
    if job.resolution is not None:
        return (job.resolution if min(job.resolution, longest) > STANDARD else None), True
    if longest < _FINER * STANDARD:
        return None, False
    return _FINER * STANDARD, scene.unused_detail >= _FINER


@staged
def _solve_finer(
    job: Job, xrays: Sequence[Xray], found: Solution, canvas: int, is_wanted: Bool[ArrayLike, ""]
) -> Solution:
    def further() -> Solution:
        scene = job.scene(xrays, found.values, canvas)
        return refine_further(job.volume, scene, job.objective, job.solver, found)

    return choose(is_wanted, further, lambda: found)


def _differentiable(
    job: Job, xrays: Sequence[Xray], start: Values, canvas: int, values: Values
) -> Values:
    """The same values, with their derivatives with respect to the objective and the X-rays.

    The X-rays enter through their windows about `start`, as they did in the solve.
    """
    if not is_traced((xrays, job.objective)):
        return values
    scene = job.scene(xrays, start, canvas)
    return optimum(scene.views.image, job.objective, job.volume, constant(scene), values)


@stage
def _ending_at(
    pose: Pose, scene: Scene, trace: Trace, alternatives: Float[ArrayLike, "n 4 4"]
) -> tuple[History, Float[Array, "n 4 4"]]:
    """The history, padded at its end with the final pose, and the alternatives with it first."""
    is_step = trace.length > np.arange(len(trace.losses), dtype=np.int32)
    steps = jax.vmap(scene.pose_of)(trace.values)
    poses = Pose(jnp.where(is_step[:, None, None], steps.matrix, pose.matrix))
    history = History(poses, jnp.where(is_step, trace.losses, jnp.nan), trace.sides, trace.length)
    return history, jnp.asarray(alternatives).at[0].set(pose.matrix)
