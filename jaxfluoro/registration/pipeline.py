"""From candidates to a result: solve from the best one, then assess it."""

from collections.abc import Sequence

import equinox as eqx
import jax.numpy as jnp
import numpy as np
from jaxtyping import ArrayLike, Bool

from ..control import choose, staged, take
from ..derivatives import constant, without_derivative
from ..geometry.checks import is_traced
from ..geometry.pose import Pose
from ..geometry.xray import Xray
from ..projection.slabs import Slabs
from ..stages import stage
from .assess import assess
from .candidates import Candidates
from .implicit import optimum
from .job import Job
from .pyramid import STANDARD, canvas_for
from .refine import Scene, linearize, refine, refine_further
from .result import History, Result
from .solve import Levels, Solution, Trace
from .terms.base import Linearization
from .terms.correlation import LocalNCC

# By default, data that hold this many times the standard canvas's detail get a level that fine.
_FINER = 2
_ONLY_THE_POSE = (
    "of a registration's result, only the pose has a derivative; wrap the score, the covariance "
    "and the rest in jax.lax.stop_gradient"
)


def solve_and_assess(
    job: Job,
    xrays: Sequence[Xray],
    candidates: Candidates,
    levels: Levels,
    slabs: Slabs | None = None,
) -> tuple[Result, Slabs | None]:
    """The result from the best candidate, and the slabs that it was last rendered from."""
    # The solver's steps are not differentiated. `optimum` gives the pose its derivative.
    fixed_job, fixed_xrays = constant((job, xrays))
    scene = job.scene(xrays, _best(candidates), job.canvas_for(xrays))
    settings = fixed_job.objective, fixed_job.solver, levels, slabs
    found = refine(job.volume, constant(scene), *settings)
    judged, evidence = _evidence(fixed_job, fixed_xrays, constant(scene), found)
    status, score, covariance, alternative_scores, _ = assess(judged, evidence, candidates)

    canvas, is_wanted = _finer_level(fixed_job, xrays, constant(scene))
    if canvas is None:
        pose = _differentiable(job, scene, found.values)
    else:
        start = found.values
        found = _solve_finer(fixed_job, fixed_xrays, found, canvas, is_wanted)
        pose = choose(
            is_wanted,
            lambda: _differentiable(job, job.scene(xrays, start, canvas), found.values),
            lambda: _differentiable(job, scene, found.values),
        )

    history, alternatives = _ending_at(found.values, found.trace, candidates)
    rest = status, score, covariance, judged.center, history, alternatives, alternative_scores
    if is_traced(pose):
        rest = without_derivative(rest, pose.matrix, _ONLY_THE_POSE)
    cameras = tuple(xray.require_camera() for xray in xrays)
    return Result(pose, *rest, cameras, jnp.stack([covariance] * len(xrays))), found.slabs


def _evidence(
    job: Job, xrays: Sequence[Xray], scene: Scene, found: Solution
) -> tuple[Scene, Linearization]:
    """The default objective's linearization at a solution, and the scene that it was made in."""
    is_default = not is_traced(job.objective) and eqx.tree_equal(job.objective, LocalNCC())
    if is_default and found.linearization is not None:
        return scene, found.linearization
    scene = job.scene(xrays, found.values, canvas_for(xrays))
    return scene, linearize(job.volume, scene, LocalNCC(), found.values)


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


def _differentiable(job: Job, scene: Scene, pose: Pose) -> Pose:
    if not is_traced((scene, job.objective)):
        return pose
    return optimum(scene.views.image, job.objective, job.volume, constant(scene), pose)


@stage
def _best(candidates: Candidates) -> Pose:
    return take(candidates.poses, 0)


@stage
def _ending_at(pose: Pose, trace: Trace, candidates: Candidates) -> tuple[History, Pose]:
    """The history, filled up with the pose, and the candidates with the pose first."""
    is_step = trace.length > np.arange(len(trace.losses), dtype=np.int32)
    poses = Pose(jnp.where(is_step[:, None, None], trace.values.matrix, pose.matrix))
    history = History(poses, jnp.where(is_step, trace.losses, jnp.nan), trace.sides, trace.length)
    return history, Pose(candidates.poses.matrix.at[0].set(pose.matrix))
