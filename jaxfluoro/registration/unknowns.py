"""What a registration solves for: how a step changes it, and the DRRs that it gives."""

import abc
from collections.abc import Callable
from typing import Any, NamedTuple, final

import equinox as eqx
import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Float

from ..geometry.camera import Camera
from ..geometry.linalg import apply, product
from ..geometry.pose import Pose
from ..projection.grid import Grid
from ..projection.pyramid import VolumePyramid
from ..projection.render import project
from ..projection.slabs import Slabs
from .views import View

#: The corners of a cube, as probes of how far a change of pose moves things.
PROBES = np.array(np.meshgrid(*[[-1, 1]] * 3), np.float32).reshape(3, 8).T
# How each of the six axes of a twist moves each probe.
_TURNS = np.cross(np.eye(6, 3, dtype=np.float32)[:, None], PROBES)
_SHIFTS = np.eye(6, 3, -3, dtype=np.float32)[:, None]
# The share of a motion that counts even if no camera sees it, which bounds steps along a beam.
_UNSEEN = 0.25


class Projector(NamedTuple):
    """Renders one view at one pyramid level.

    Attributes:
        grid: The level of the volume that suits the view's pixels.
        camera: The view's.
        slabs: What to render from in place of the grid, if anything.
        known: A pose whose DRR has been rendered already, and that DRR.
    """

    grid: Grid
    camera: Camera
    slabs: Slabs | None
    known: tuple[Pose, Float[Array, "rows columns"]] | None = None

    def __call__(self, pose: Pose) -> Float[Array, "rows columns"]:
        if self.known is not None and self.known[0] is pose:
            return self.known[1]
        if self.slabs is None:
            return project(self.grid, self.camera, pose, whole_slices=True)
        return self.slabs.project(self.camera, pose)

    def remembering(self, pose: Pose) -> "Projector":
        """This projector, but all who ask it for this pose share one DRR."""
        return self._replace(known=(pose, self(pose)))


class AbstractUnknowns(eqx.Module):
    """The meaning of a problem's *values*, which are any pytree, and of a solver's steps."""

    volume: eqx.AbstractVar[VolumePyramid]

    @property
    @abc.abstractmethod
    def size(self) -> int:
        """The length of a step."""

    @abc.abstractmethod
    def move(self, values: Any, step: Float[Array, " size"]) -> Any:
        """The values after a step. One of length one moves the X-rays by about a detector pixel."""

    @abc.abstractmethod
    def place(self, values: Any, view: View) -> tuple[Camera, Pose]:
        """A view's camera and the volume's pose in it, at these values."""


@final
class RigidBody(AbstractUnknowns):
    """One pose for all views, whose cameras are exact. Its values are a `Pose`.

    Attributes:
        volume: What moves.
        center: The pivot, in the cameras' world.
        twist_from_step: The twist about `center` of each step, from `step_basis`.
    """

    volume: VolumePyramid
    center: Float[Array, "*batch 3"]
    twist_from_step: Float[Array, "*batch 6 6"]

    @property
    def size(self) -> int:
        return 6

    def move(self, values: Pose, step: Float[Array, "6"]) -> Pose:
        return values.perturb(apply(self.twist_from_step, step), self.center)

    def place(self, values: Pose, view: View) -> tuple[Camera, Pose]:
        return view.camera, values


def step_basis(
    views: View, center: Float[Array, "3"], radius: Float[Array, ""]
) -> Float[Array, "6 6"]:
    """Twists about `center` that each move a ball's image by a pixel of the whole X-rays.

    Turns and shifts then count alike, and so do the directions that the views see well and badly.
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
