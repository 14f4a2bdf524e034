"""The problem of one rigid pose: assembling it from X-rays, and solving it."""

from collections.abc import Sequence
from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Float

from ..control import take
from ..geometry.linalg import apply
from ..geometry.pose import Pose
from ..geometry.xray import Xray
from ..projection.pyramid import Outline, VolumePyramid
from ..projection.slabs import Slabs
from ..stages import heavy_stage, stage
from .beam_frame import beam_frame
from .problem import Problem, prepared
from .pyramid import COARSE, COARSEST, Level, coarser, level_of, windows
from .region import Region, pivot
from .solve import Levels, Solution, descend, solve
from .solvers import AbstractSolver
from .terms.base import Linearization
from .terms.image import ImageTerm
from .terms.objective import AbstractObjective
from .unknowns import RigidBody, step_basis
from .views import ROOM, View

# A rough start is also tried this many coarsest pixels to each side, since ribs and vertebrae
# repeat.
_OFFSETS = 1.2 * np.array([(0, 0), (1, 0), (0, 1), (-1, 0), (0, -1)], np.float32)


class Scene(NamedTuple):
    """The X-rays as they are compared with the volume near one pose.

    Attributes:
        views: Their windows at the finest pyramid level, stacked.
        center: The pivot, in the cameras' world.
        twist_from_step: The `step_basis` about it.
        core: The radius that the coarse levels look at.
        starts: The pose, and then the same a little to each side.
        unused_detail: How many times finer than the views' pixels both X-rays and voxels are.
    """

    views: View
    center: Float[Array, "*batch 3"]
    twist_from_step: Float[Array, "*batch 6 6"]
    core: Float[Array, "*batch"]
    starts: Pose
    unused_detail: Float[Array, "*batch"]

    def problem(
        self, volume: VolumePyramid, objective: AbstractObjective, finest: Level | None = None
    ) -> Problem:
        """The problem at the finest level, which may have been prepared already."""
        terms = (ImageTerm(objective),)
        finest = finest or prepared(terms, level_of(self.views, self.center))
        return Problem(RigidBody(volume, self.center, self.twist_from_step), terms, finest)


def scene_at(
    outline: Outline, xrays: Sequence[Xray], region: Region, pose: Pose, canvas: int
) -> Scene:
    """The scene about the region at a pose."""
    return scene_of(
        outline, windows(xrays, pose, region.center, region.radius, canvas), region, pose
    )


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
    """`solve` from the scene's pose. `levels` is data, so all callers share one program."""
    return _solve(volume, scene, objective, solver, *_pyramid(scene, objective), levels, slabs)


@stage
def _pyramid(scene: Scene, objective: AbstractObjective) -> tuple[Level, Level]:
    """The finest level, and the two coarse ones stacked, prepared for the objective."""
    terms = [ImageTerm(objective)]

    def coarse(fill: Float[Array, ""]) -> Level:
        return prepared(terms, coarser(scene.views, scene.center, scene.core, COARSE, fill))

    fills = jnp.array([COARSEST / COARSE, 1], jnp.float32)
    return prepared(terms, level_of(scene.views, scene.center)), jax.vmap(coarse)(fills)


@heavy_stage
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


@heavy_stage
def refine_further(
    volume: VolumePyramid,
    scene: Scene,
    objective: AbstractObjective,
    solver: AbstractSolver,
    last: Solution,
) -> Solution:
    """Go on from a solution in a finer scene, with exact DRRs."""
    problem = scene.problem(volume, objective)
    found = descend(problem, solver, last._replace(slabs=None), solver.max_steps)
    return last._replace(values=found.values, trace=found.trace)


@heavy_stage
def linearize(
    volume: VolumePyramid, scene: Scene, objective: AbstractObjective, pose: Pose
) -> Linearization:
    """An objective's linearization at a pose."""
    return scene.problem(volume, objective).linearize(pose)
