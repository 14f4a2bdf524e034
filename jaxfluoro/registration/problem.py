"""One level of a registration, as a solver sees it."""

from collections.abc import Callable
from typing import Any, NamedTuple, final

import equinox as eqx
import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Float

from ..geometry.camera import Camera
from ..geometry.images import resample
from ..geometry.linalg import apply, matmul, product
from ..geometry.pose import Pose
from ..projection.prepared import Prepared
from ..projection.slabs import Slabs
from .objectives import AbstractLeastSquares, AbstractObjective, Projector
from .views import View

# The share of a motion that counts even if no camera sees it, which bounds steps along a beam.
_UNSEEN = 0.25
#: The corners of a cube, as probes of how far a change of pose moves things.
PROBES = np.array(np.meshgrid(*[[-1, 1]] * 3), np.float32).reshape(3, 8).T
# How each of the six axes of a twist moves each probe.
_TURNS = np.cross(np.eye(6, 3, dtype=np.float32)[:, None], PROBES)
_SHIFTS = np.eye(6, 3, -3, dtype=np.float32)[:, None]
# The 4x4 matrices that give the same motions.
_GENERATORS = np.zeros((6, 4, 4), np.float32)
_GENERATORS[:3, :3, :3] = np.cross(np.eye(3)[:, None], np.eye(3)).mT
_GENERATORS[3:, :3, 3] = np.eye(3)
# The gradient is kept in this many tiles along each side, whose scatter measures its uncertainty.
_TILES = 6


class Linearization(NamedTuple):
    """For each view: the loss, its gradient by tile, its Hessian, and the DRR."""

    losses: Float[Array, "*batch views"]
    gradients: Float[Array, "*batch views tiles 6"]
    hessians: Float[Array, "*batch views 6 6"]
    drrs: Float[Array, "*batch views rows columns"]


@final
class Problem(eqx.Module):
    """The loss as a function of the pose, and the steps that change the pose.

    A step is six numbers. They are scaled so that any step of length one moves the images by about
    one pixel, whether it turns or shifts the volume.

    Attributes:
        objective: What is minimized.
        fixed: The objective's `prepare` of each view, stacked.
        cameras: The views' cameras, stacked.
        pixel_sizes: The mm of each view's pixels at `center`.
        center: The point that steps turn about, in the cameras' world.
        twist_from_step: The twist about `center` of each step.
    """

    objective: AbstractObjective
    ready: Prepared
    fixed: Any
    cameras: Camera
    pixel_sizes: Float[Array, " views"]
    center: Float[Array, "3"]
    twist_from_step: Float[Array, "6 6"]
    slabs: Slabs | None = None

    def move(self, pose: Pose, step: Float[Array, "6"]) -> Pose:
        """The pose after a step."""
        return pose.perturb(apply(self.twist_from_step, step), self.center)

    def loss(self, pose: Pose) -> Float[Array, ""]:
        """The objective, averaged over the views."""

        def one(projector: Projector, fixed: Any) -> Float[Array, ""]:
            return self.objective.loss(self.objective.render(projector, pose, fixed), fixed)

        return self._each_view(one).mean()

    def linearize(self, pose: Pose) -> Linearization:
        """The loss and its derivatives for a step. The objective must have residuals."""
        objective, pose_tangents = self.objective, self._pose_tangents(pose)
        assert isinstance(objective, AbstractLeastSquares)

        def one(projector: Projector, fixed: Any) -> tuple[Array, ...]:
            drr, tangents = _forward(
                lambda matrix: objective.render(projector, Pose(matrix), fixed),
                pose.matrix,
                pose_tangents,
            )
            loss, slope = jax.value_and_grad(objective.loss)(drr, fixed)
            side = np.array(drr.shape, np.float32) / _TILES
            tiles = resample(slope * tangents, (side - 1) / 2, side, (_TILES, _TILES)) * side.prod()
            jacobian = _forward(lambda drr: objective.residuals(drr, fixed).ravel(), drr, tangents)[
                1
            ]
            hessian = product(jacobian, jacobian.T)
            is_drr = drr.shape == self.cameras.shape
            kept = drr.astype(jnp.float32) if is_drr else jnp.zeros(self.cameras.shape, jnp.float32)
            return loss, tiles.reshape(6, -1).T, hessian, kept

        return Linearization(*self._each_view(one))

    def no_linearization(self) -> Linearization:
        """Zeros in the shape of `linearize`'s result."""
        shapes = ((), (_TILES**2, 6), (6, 6), self.cameras.shape)
        return Linearization(*(jnp.zeros((len(self.pixel_sizes), *s), jnp.float32) for s in shapes))

    def _each_view(self, function: Callable[[Projector, Any], Any]) -> Any:
        def one(parts: Any) -> Any:
            camera, size, slabs, fixed = parts
            return function(Projector(self.ready.grid_for(size), camera, slabs), fixed)

        return jax.lax.map(one, (self.cameras, self.pixel_sizes, self.slabs, self.fixed))

    def _pose_tangents(self, pose: Pose) -> Float[Array, "6 4 4"]:
        """The derivative of `move(pose, step).matrix` along each axis, at no step."""
        generators = jnp.sum(self.twist_from_step.T[:, :, None, None] * _GENERATORS, axis=1)
        return matmul(generators, pose.matrix - jnp.pad(self.center[:, None], ((0, 1), (3, 0))))


def make_problem(
    objective: AbstractObjective,
    ready: Prepared,
    views: View,
    center: Float[Array, "3"],
    basis: Float[Array, "6 6"],
) -> Problem:
    """The problem of stacked views. `basis` is `step_basis` for the whole X-rays' pixels."""
    sizes = jax.vmap(lambda camera: camera.pixel_size(center))(views.camera)
    fixed = jax.vmap(objective.prepare)(views)
    return Problem(objective, ready, fixed, views.camera, sizes, center, basis * views.step.mean())


def step_basis(views: View, center: Float[Array, "3"]) -> Float[Array, "6 6"]:
    """Twists about `center` that each move what the views show by a pixel of the whole X-rays."""

    def metric(view: View) -> Float[Array, "6 6"]:
        pixel = view.camera.pixel_size(center)
        offsets = PROBES * pixel * min(view.camera.shape) / 4
        motions = pixel * min(view.camera.shape) / 4 * _TURNS + _SHIFTS
        seen = _forward(view.camera.project, center + offsets, motions)[1]
        moves = jnp.concatenate([seen, _UNSEEN * motions / pixel], axis=2).reshape(6, -1)
        return product(moves, moves.T) / len(PROBES)

    root = jnp.linalg.cholesky(jax.vmap(metric)(views).mean(0))
    inverse = jax.scipy.linalg.solve_triangular(root.T, np.eye(6, dtype=np.float32))
    return inverse / views.step.mean()


def _forward(function: Callable[[Any], Any], point: Array, tangents: Array) -> tuple[Array, Array]:
    """The function's value, and its derivative along each of `tangents`."""
    return jax.vmap(lambda one: jax.jvp(function, (point,), (one,)), out_axes=(None, 0))(tangents)
