"""Solving for rough cameras, which are those that are known only within limits.

An X-ray shows only where the volume lies relative to its camera. So each view gets a pose of its
own, relative to the camera as it was given, and a focal length. The limits keep those poses close
together. Their weighted mean is the resulting pose, and each one's difference from it is the
correction of its camera.
"""

import dataclasses
from collections.abc import Sequence
from typing import Any, NamedTuple, final

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, ArrayLike, Float

from ..control import take
from ..geometry.camera import Camera
from ..geometry.linalg import apply, dot, product
from ..geometry.pose import Pose
from ..geometry.xray import Xray
from ..projection.pyramid import VolumePyramid
from ..stages import stage
from .beam_frame import beam_frame
from .unknowns import FOCAL_STEP, AbstractUnknowns, Axes, dolly, step_basis
from .views import View

#: The tightest limits that are solved with: degrees, mm and a share of the focal length.
TIGHTEST = np.array([0.1, 0.15, 2e-4], np.float32)
# One view cannot tell a smaller error of the focal length than this from one of depth.
_LEAST_SEEN_FOCAL = np.float32(0.02)


class Placements(NamedTuple):
    """Each view's own pose of the volume, and the relative change of its focal length.

    A pose is relative to the camera as it was given. See `dolly` for the focal length.
    """

    poses: Pose
    focals: Float[Array, "*batch views"]


class Leeway(NamedTuple):
    """How far the views' own poses may differ from one another.

    A view's place is seven numbers: a twist, and the relative change of its focal length.

    Attributes:
        bases: For each view, takes its seven numbers of a solver's step to a change of place.
        in_limits: Takes a change of place to the camera's errors, as fractions of their limits.
        to_mean: Takes all views' places to their weighted mean twist.
    """

    bases: Float[Array, "*batch views 7 7"]
    in_limits: Float[Array, "*batch views 7 7"]
    to_mean: Float[Array, "*batch 6 places"]

    def split(
        self, values: Placements, center: Float[Array, "3"]
    ) -> tuple[Pose, Float[Array, "views 7"]]:
        """The mean pose, and each camera's correction as fractions of its limits."""
        first = take(values.poses, 0)
        twists = jax.vmap(lambda pose: (pose @ first.inverse()).log(center))(values.poses)
        places = jnp.column_stack([twists, values.focals])
        mean = product(self.to_mean, places.ravel())
        shares = jax.vmap(apply)(self.in_limits, places - jnp.pad(mean, (0, 1)))
        return first.perturb(mean, center), shares


@final
class RoughCameras(AbstractUnknowns):
    """One body, seen by cameras that may be off. Its values are `Placements`.

    Attributes:
        volume: The volume that is registered.
        center: The pivot, in the cameras' world.
        leeway: From `leeway_of`.
    """

    volume: VolumePyramid
    center: Float[Array, "*batch 3"]
    leeway: Leeway

    @property
    def size(self) -> int:
        return self.view_size * len(self.leeway.bases)

    @property
    def view_size(self) -> int:
        return 7

    def move(self, values: Placements, step: Float[Array, " size"]) -> Placements:
        changes = jax.vmap(apply)(self.leeway.bases, step.reshape(-1, 7))
        poses = jax.vmap(Pose.perturb, (0, 0, None))(values.poses, changes[:, :6], self.center)
        return Placements(poses, values.focals + changes[:, 6])

    def place(self, values: Placements, view: View) -> tuple[Camera, Pose]:
        return placed(values, view, self.center)

    def axes(self, values: Any, tangents: Any, view: View, pixel: Float[Array, ""]) -> Axes:
        own = 7 * view.index + np.arange(7, dtype=np.int32)
        return super().axes(values, take(tangents, own), view, pixel)._replace(first=own[0])


def placed(values: Placements, view: View, center: Float[Array, "3"]) -> tuple[Camera, Pose]:
    """A view's camera, and the volume's pose in it."""
    pose, focal = take(values, view.index)
    return dolly(view.camera, focal, center), pose


def limits_of(xrays: Sequence[Xray]) -> Float[np.ndarray, "views 3"] | None:
    """Each camera's limits, or None if all are exact."""
    limits = [xray.require_camera().limits or (0, 0, 0) for xray in xrays]
    return np.array(limits, np.float32) if np.any(limits) else None


def refines(xrays: Sequence[Xray]) -> bool:
    """Whether the cameras are solved for.

    With one view the pose absorbs its camera's errors, so only a very uncertain focal length is.
    """
    limits = limits_of(xrays)
    return limits is not None and (len(xrays) > 1 or bool(limits[0, 2] > _LEAST_SEEN_FOCAL))


def leeway_of(
    views: View,
    center: Float[Array, "3"],
    radius: Float[Array, ""],
    limits: Float[ArrayLike, "views 3"],
) -> Leeway:
    """The leeway of stacked views of a ball, whose `center` is in the cameras' world."""
    limits = jnp.maximum(limits, TIGHTEST)

    def one(view: View, limits: Float[Array, "3"]) -> tuple[Array, Array]:
        basis = step_basis(jax.tree.map(lambda leaf: leaf[None], view), center, radius)
        # The image hardly tells the focal length, so the limit sizes its steps.
        focal = jnp.minimum(10 * limits[2], 1e-3 if view.camera.is_parallel else 2 * FOCAL_STEP)
        in_limits = jnp.linalg.inv(at_limits(view.camera, center, limits))
        return jax.scipy.linalg.block_diag(basis, focal[None, None]), in_limits

    bases, in_limits = jax.vmap(one)(views, limits)
    information = product(in_limits[..., :6].mT, in_limits).swapaxes(0, 1)
    to_mean = jax.scipy.linalg.solve(
        information[..., :6].sum(1), information.reshape(6, -1), assume_a="pos"
    )
    return Leeway(bases, in_limits, to_mean)


def at_limits(
    camera: Camera, center: Float[Array, "3"], limits: Float[Array, "3"]
) -> Float[Array, "7 7"]:
    """A matrix with a column for each error of a camera: the change of place at its limit.

    A place is as in `Leeway`, with its twist about `center`, a point of the cameras' world.
    """
    degrees, mm, focal = limits
    axes, turn = np.eye(3, dtype=np.float32), jnp.radians(degrees)
    swing = jnp.cross(axes, center - beam_frame(camera, center).anchor).T
    # A longer focal length looks like a shorter distance.
    depth = 0 if camera.is_parallel else dot(center - camera.source, camera.direction)
    return jnp.block(
        [
            [turn * axes, np.zeros((3, 4), np.float32)],
            [turn * swing, mm * axes, -focal * depth * camera.direction[:, None]],
            [np.zeros((1, 6), np.float32), focal[None, None]],
        ]
    )


@stage
def corrected(
    cameras: Sequence[Camera], leeway: Leeway, center: Float[Array, "3"], values: Placements
) -> tuple[Pose, list[Camera], Float[Array, ""]]:
    """The mean pose, the corrected cameras, and the largest correction over its limit."""
    pose, shares = leeway.split(values, center)

    def one(index: int, camera: Camera) -> Camera:
        own, focal = take(values, index)
        matrix = product(dolly(camera, focal, center).matrix, (own @ pose.inverse()).matrix)
        return camera if camera.limits is None else dataclasses.replace(camera, matrix=matrix)

    return pose, [one(*pair) for pair in enumerate(cameras)], jnp.abs(shares).max()
