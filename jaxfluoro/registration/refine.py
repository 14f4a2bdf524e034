"""The problem of one rigid body: assembling it from X-rays, and solving it."""

from collections.abc import Sequence
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, ArrayLike, Float

from ..control import take
from ..geometry.linalg import apply
from ..geometry.pose import Pose
from ..geometry.xray import Xray
from ..projection.pyramid import Outline, VolumePyramid
from ..projection.slabs import Slabs
from ..stages import stage
from .beam_frame import beam_frame
from .problem import Problem, prepared
from .pyramid import COARSE, COARSEST, Level, coarser, level_of, windows
from .region import Region, pivot
from .rough import Leeway, Placements, RoughCameras, leeway_of, limits_of
from .solve import Levels, Solution, descend, solve
from .solvers import AbstractSolver
from .terms.base import AbstractTerm, Linearization
from .terms.clicks import ClicksTerm
from .terms.image import ImageTerm
from .terms.joints import JointsTerm
from .terms.limits import LimitsTerm
from .terms.objective import AbstractObjective
from .unknowns import RigidBody, step_basis
from .views import ROOM, View

# Ribs and vertebrae repeat, so a rough start is also tried to each side, by this many pixels of the
# coarsest pyramid level.
_OFFSETS = 1.2 * np.array([(0, 0), (1, 0), (0, 1), (-1, 0), (0, -1)], np.float32)
#: The values of the unknowns: a pose or, if the cameras are refined too, a pose for each view.
type Values = Pose | Placements


class Scene(NamedTuple):
    """All that is needed of the X-rays to compare them with the volume near one pose.

    Attributes:
        views: Their windows at the finest pyramid level, stacked.
        center: The pivot, in the cameras' world.
        twist_from_step: Takes a solver's step to a twist about `center`; see `step_basis`.
        core: The radius in mm of the ball that the coarse pyramid levels show.
        starts: The starting values, and then the same shifted a little to each side.
        unused_detail: How many times finer than the views' pixels both the X-rays and the voxels
            are.
        leeway: How far each camera may be corrected, if the cameras are refined.
        clicks: The landmarks' term, if there are any.
        joints: The term that holds a body to its neighbors, if it is one of several.
    """

    views: View
    center: Float[Array, "*batch 3"]
    twist_from_step: Float[Array, "*batch 6 6"]
    core: Float[Array, "*batch"]
    starts: Values
    unused_detail: Float[Array, "*batch"]
    leeway: Leeway | None = None
    clicks: ClicksTerm | None = None
    joints: JointsTerm | None = None

    def terms(self, objective: AbstractObjective) -> tuple[AbstractTerm, ...]:
        """The summands of the loss."""
        limits = None if self.leeway is None else LimitsTerm(self.views.step.mean())
        return tuple(filter(None, (ImageTerm(objective), limits, self.clicks, self.joints)))

    def problem(
        self, volume: VolumePyramid, objective: AbstractObjective, finest: Level | None = None
    ) -> Problem:
        """The problem at the finest pyramid level, which may have been prepared already."""
        terms = self.terms(objective)
        finest = finest or prepared(terms, level_of(self.views, self.center))
        if self.leeway is not None:
            return Problem(RoughCameras(volume, self.center, self.leeway), terms, finest)
        # With several views, a wrong focal length shows as their disagreement.
        checks_focal = len(self.views.image) == 1 and not self.views.camera.is_parallel
        body = RigidBody(volume, self.center, self.twist_from_step, checks_focal)
        return Problem(body, terms, finest)

    def pose_of(self, values: Any) -> Pose:
        """The pose that the values stand for."""
        return values if self.leeway is None else self.leeway.split(values, self.center)[0]


def scene_at(
    outline: Outline, xrays: Sequence[Xray], region: Region, values: Values, canvas: int
) -> Scene:
    """The scene about the region at these values."""
    poses = [values] * len(xrays) if isinstance(values, Pose) else _unstacked(values.poses)
    views = windows(xrays, poses, region.center, region.radius, canvas)
    scene = scene_of(outline, views, region, poses[0])
    if isinstance(values, Pose):
        return scene
    starts, leeway = _starts_and_leeway(scene, region, values, limits_of(xrays))
    return scene._replace(starts=starts, leeway=leeway)


@stage
def _unstacked(poses: Pose) -> list[Pose]:
    return [Pose(matrix) for matrix in poses.matrix]


@stage
def _starts_and_leeway(
    scene: Scene, region: Region, values: Placements, limits: Float[ArrayLike, "views 3"] | None
) -> tuple[Placements, Leeway]:
    assert isinstance(scene.starts, Pose) and limits is not None
    offsets = scene.starts.matrix - scene.starts.matrix[0]
    focals = jnp.broadcast_to(values.focals, (len(offsets), len(values.focals)))
    starts = Placements(Pose(values.poses.matrix + offsets[:, None]), focals)
    return starts, leeway_of(scene.views, scene.center, ROOM * region.radius, limits)


@stage
def scene_of(outline: Outline, views: View, region: Region, pose: Pose) -> Scene:
    """The scene of stacked windows at a pose."""
    center = pivot(outline, views.camera, pose, region)
    first = take(views, 0)
    frame = beam_frame(first.camera, center)
    pixel = jnp.minimum(frame.width * first.side / len(first.image), ROOM * 2 * region.radius)
    shifts = apply(frame.axes[:, :2], jnp.asarray(_OFFSETS)) * pixel / COARSEST
    starts = Pose(pose.matrix + jnp.pad(shifts[..., None], ((0, 0), (0, 1), (3, 0))))

    def unused_detail(view: View) -> Float[Array, ""]:
        finest = jnp.maximum(view.detector_pixel(center), outline.voxel_sizes[0])
        return view.camera.pixel_size(center) / finest

    basis = step_basis(views, center, ROOM * region.radius)
    return Scene(views, center, basis, region.core, starts, jax.vmap(unused_detail)(views).min())


def refine(
    volume: VolumePyramid,
    scene: Scene,
    objective: AbstractObjective,
    solver: AbstractSolver,
    levels: Levels,
    slabs: Slabs | None = None,
) -> Solution:
    """`solve` from the scene's pose. `levels` holds arrays, so all callers share one program."""
    return _solve(volume, scene, objective, solver, *_pyramid(scene, objective), levels, slabs)


@stage
def _pyramid(scene: Scene, objective: AbstractObjective) -> tuple[Level, Level]:
    """The finest pyramid level, and the two coarse ones stacked, prepared for the objective."""
    terms = scene.terms(objective)

    def coarse(fill: Float[Array, ""]) -> Level:
        return prepared(terms, coarser(scene.views, scene.center, scene.core, COARSE, fill))

    fills = jnp.array([COARSEST / COARSE, 1], jnp.float32)
    return prepared(terms, level_of(scene.views, scene.center)), jax.vmap(coarse)(fills)


@stage
def _solve(
    volume: VolumePyramid,
    scene: Scene,
    objective: AbstractObjective,
    solver: AbstractSolver,
    finest: Level,
    coarse: Level,
    levels: Levels,
    slabs: Slabs | None,
) -> Solution:
    starts = scene.starts if solver.tries_offsets else take(scene.starts, slice(1))
    return solve(scene.problem(volume, objective, finest), solver, starts, coarse, levels, slabs)


@stage
def refine_further(
    volume: VolumePyramid,
    scene: Scene,
    objective: AbstractObjective,
    solver: AbstractSolver,
    last: Solution,
) -> Solution:
    """Continue from a solution in a finer scene, with exact DRRs in place of slabs."""
    problem = scene.problem(volume, objective)
    found = descend(problem, solver, last._replace(slabs=None), solver.max_steps)
    return last._replace(values=found.values, trace=found.trace)


@stage
def linearize(
    volume: VolumePyramid, scene: Scene, objective: AbstractObjective, values: Values
) -> Linearization:
    """The linearization at these values, with this objective."""
    return scene.problem(volume, objective).linearize(values)
