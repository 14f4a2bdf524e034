"""What a registration solves for: how a step changes it, and the DRRs that it gives."""

import abc
import dataclasses
from collections.abc import Callable
from typing import Any, NamedTuple, final

import equinox as eqx
import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Float

from ..geometry.camera import Camera
from ..geometry.linalg import apply, dot, product, transform
from ..geometry.pose import Pose
from ..projection.grid import Grid
from ..projection.pyramid import VolumePyramid
from ..projection.render import project
from ..projection.slabs import Slabs
from ..projection.solids import Solid
from .views import View

#: The corners of a cube, as probes of how far a change of pose moves things.
PROBES = np.array(np.meshgrid(*[[-1, 1]] * 3), np.float32).reshape(3, 8).T
# How each of the six axes of a twist moves each probe.
_TURNS = np.cross(np.eye(6, 3, dtype=np.float32)[:, None], PROBES)
_SHIFTS = np.eye(6, 3, -3, dtype=np.float32)[:, None]
# A motion counts by this fraction even if no camera sees it, which bounds steps along a beam.
_UNSEEN = 0.25
#: A `dolly` by this share moves a thick body's image by about half a pixel.
FOCAL_STEP = 0.1


class Projector(NamedTuple):
    """Renders one view at one pyramid level.

    Attributes:
        grid: The pyramid level of the volume that suits the view's pixels.
        camera: The view's camera.
        slabs: Slabs to render from in place of the grid, if any.
        backdrop: The DRR of other bodies, which is added.
        solid: For a mesh, what renders its sharp outline. The images and the backdrop are then
            opacities, 1 - exp(-line integral).
        known: A pose whose DRR has been rendered already, and that DRR.
    """

    grid: Grid
    camera: Camera
    slabs: Slabs | None
    backdrop: Float[Array, "rows columns"] | None = None
    solid: Solid | None = None
    known: tuple[Pose, Float[Array, "rows columns"]] | None = None

    @classmethod
    def of(cls, volume: VolumePyramid, camera: Camera, pixel_size: Float[Array, ""]) -> "Projector":
        """The projector for pixels of this many mm at the volume."""
        solid = volume.solid_for(pixel_size)
        # The outline is what must be sharp in a mesh, so a coarser grid serves for its thickness.
        grid = volume.grid_for(pixel_size if solid is None else 2 * pixel_size)
        return cls(grid, camera, None, solid=solid)

    def __call__(self, pose: Pose) -> Float[Array, "rows columns"]:
        if self.known is not None and self.known[0] is pose:
            return self.known[1]
        if self.slabs is None:
            drr = project(self.grid, self.camera, pose, whole_slices=True)
        else:
            drr = self.slabs.project(self.camera, pose)
        if self.solid is None:
            return drr if self.backdrop is None else drr + self.backdrop
        opacity = self.solid.opacity(drr, self.camera, pose)
        return opacity if self.backdrop is None else opacity + (1 - opacity) * self.backdrop

    def remembering(self, pose: Pose) -> "Projector":
        """This projector, with the DRR at this pose rendered once for all who ask for it."""
        return self._replace(known=(pose, self(pose)))


def drr_of(
    volume: VolumePyramid, camera: Camera, pose: Pose, point: Float[Array, "3"]
) -> Float[Array, "r c"]:
    """A DRR from the pyramid level that suits the camera's pixels at a point of the world."""
    return Projector.of(volume, camera, camera.pixel_size(point))(pose)


class Axes(NamedTuple):
    """The directions in which the unknowns can change one view.

    Attributes:
        changes: The derivatives along them of the view's camera, if that can change, and of the
            pose, stacked.
        first: The index of the first of them in a solver's step.
        size: The length of a solver's step.
    """

    changes: tuple[Camera | None, Pose]
    first: Any
    size: int

    def for_step(self, gradient: Any, hessian: Any) -> tuple[Array, Array]:
        """A gradient and a Hessian along these axes, as those for a solver's whole step.

        An axis beyond the step's length is dropped.
        """
        if len(gradient) >= self.size:
            return gradient[: self.size], hessian[: self.size, : self.size]
        zeros = jnp.zeros((self.size, self.size), jnp.float32)
        put = jax.lax.dynamic_update_slice
        return put(zeros[0], gradient, [self.first]), put(zeros, hessian, [self.first] * 2)


class AbstractUnknowns(eqx.Module):
    """What a problem solves for: how a step changes its values, and what they mean.

    The values may be any pytree.
    """

    volume: eqx.AbstractVar[VolumePyramid]

    @property
    @abc.abstractmethod
    def size(self) -> int:
        """The length of a step."""

    @property
    def view_size(self) -> int:
        """The number of each view's `axes`."""
        return self.size

    @abc.abstractmethod
    def move(self, values: Any, step: Float[Array, " size"]) -> Any:
        """The values after a step. A step of length one moves the DRRs by about an X-ray pixel."""

    @abc.abstractmethod
    def place(self, values: Any, view: View) -> tuple[Camera, Pose]:
        """A view's camera and the volume's pose in it, at these values."""

    def axes(self, values: Any, tangents: Any, view: View, pixel: Float[Array, ""]) -> Axes:
        """The axes of a view, from the values' `tangents` along steps that are `pixel` long."""
        changes = with_tangents(lambda values: self.place(values, view), values, tangents)[1]
        return Axes(changes, 0, self.size)


@final
class RigidBody(AbstractUnknowns):
    """One pose for all views, whose cameras are exact. Its values are a `Pose`.

    Attributes:
        volume: The volume that is registered.
        center: The pivot, in the cameras' world.
        twist_from_step: The twist about `center` of each step, from `step_basis`.
        checks_focal: Whether each view has a seventh axis, a `dolly`. No step moves along it, but
            the gradient there tells whether the focal length is right.
    """

    volume: VolumePyramid
    center: Float[Array, "*batch 3"]
    twist_from_step: Float[Array, "*batch 6 6"]
    checks_focal: bool = eqx.field(static=True, default=False)

    @property
    def size(self) -> int:
        return 6

    @property
    def view_size(self) -> int:
        return 6 + self.checks_focal

    def move(self, values: Pose, step: Float[Array, "6"]) -> Pose:
        return values.perturb(apply(self.twist_from_step, step), self.center)

    def place(self, values: Pose, view: View) -> tuple[Camera, Pose]:
        return view.camera, values

    def axes(self, values: Any, tangents: Any, view: View, pixel: Float[Array, ""]) -> Axes:
        if not self.checks_focal:
            return Axes((None, tangents), 0, self.size)
        seventh = np.eye(7, dtype=np.float32)[6] * FOCAL_STEP * pixel
        cameras = with_tangents(lambda f: dolly(view.camera, f, self.center), 0 * pixel, seventh)[1]
        poses = Pose(jnp.pad(tangents.matrix, ((0, 1), (0, 0), (0, 0))))
        return Axes((cameras, poses), 0, self.size)


def dolly(camera: Camera, share: Float[Array, ""], center: Float[Array, "3"]) -> Camera:
    """The camera with a longer focal length, moved back to magnify `center` as much as before.

    `share` is the relative change of the focal length, and `center` is in the cameras' world. Only
    the perspective changes. A parallel beam has none, so its image grows about `center`.
    """
    matrix, last = camera.matrix, np.array([0, 0, 0, 1], np.float32)
    if camera.is_parallel:
        change = share * (matrix - transform(matrix, center)[:, None] * last)
    else:
        depth = camera.direction
        principal = dot(matrix[:, :3], depth) / dot(matrix[2, :3], depth)
        nearer = transform(matrix, center)[2] * last - matrix[2]
        change = share / (1 + share) * principal[:, None] * nearer
    return dataclasses.replace(camera, matrix=matrix + change)


def step_basis(
    views: View, center: Float[Array, "3"], radius: Float[Array, ""]
) -> Float[Array, "6 6"]:
    """Six twists, as columns, that each move a ball's image by one pixel of the X-rays.

    In this basis rotations and shifts count alike, and so do the directions that the views see well
    and badly. The twists are about the ball's `center`, which is in the cameras' world.
    """

    def metric(view: View) -> Float[Array, "6 6"]:
        pixel = view.camera.pixel_size(center)
        reach = jnp.minimum(pixel * view.side, 2 * radius) / 4
        motions = reach * _TURNS + _SHIFTS
        seen = with_tangents(view.camera.project, center + reach * PROBES, motions)[1]
        unseen = _UNSEEN * motions / view.detector_pixel(center)
        moves = jnp.concatenate([seen * view.step[::-1], unseen], axis=2).reshape(6, -1)
        return product(moves, moves.T) / len(PROBES)

    root = jnp.linalg.cholesky(jax.vmap(metric)(views).mean(0))
    return jax.scipy.linalg.solve_triangular(root.T, np.eye(6, dtype=np.float32))


def with_tangents(function: Callable[[Any], Any], point: Any, tangents: Any) -> tuple[Any, Any]:
    """The function's value, and its derivative along each of stacked `tangents`."""
    return jax.vmap(lambda one: jax.jvp(function, (point,), (one,)), out_axes=(None, 0))(tangents)
