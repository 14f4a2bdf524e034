"""What one body is seen against: the DRR of all the others, and of the tissue."""

import dataclasses
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, ArrayLike, Bool, Float

from ...geometry.camera import Camera
from ...geometry.pose import Pose
from ...projection.pyramid import VolumePyramid
from ...stages import stage
from ..unknowns import Projector
from ..views import View
from .assembly import Bodies, body_of


class Posture(NamedTuple):
    """Where each body is thought to lie, which of them are shown, and where the tissue lies."""

    poses: Float[ArrayLike, "bodies 4 4"]
    is_shown: Bool[ArrayLike, " bodies"]
    tissue: Float[ArrayLike, "4 4"]


def against(
    views: View,
    point: Float[Array, "3"],
    bodies: Bodies,
    posture: Posture,
    with_tissue: bool = True,
) -> View:
    """Stacked views with the shown bodies as their backdrop, as sharp as pixels are at `point`."""
    views = _add_bodies(views, point, bodies.parts, posture)
    if with_tissue and bodies.tissue is not None:
        return _add_tissue(views, point, bodies.tissue, posture.tissue)
    return views


def drr_of(
    volume: VolumePyramid, camera: Camera, pose: Pose, point: Float[Array, "3"]
) -> Float[Array, "r c"]:
    """A DRR from the pyramid level that suits the camera's pixels at `point`."""
    return Projector(volume.grid_for(camera.pixel_size(point)), camera, None)(pose)


@stage
def _add_bodies(
    views: View, point: Float[Array, "3"], parts: VolumePyramid, posture: Posture
) -> View:
    def in_view(camera: Camera) -> Float[Array, "r c"]:
        def is_seen(matrix: Array, corners: Array) -> Bool[Array, ""]:
            pixels = camera.project(Pose(matrix).apply(corners))[:, ::-1]
            return ((pixels.max(0) > 0) & (pixels.min(0) < np.array(camera.shape, "f4"))).all()

        def add(turn: Any, total: Array) -> Array:
            number = numbers[turn]
            return total + drr_of(body_of(parts, number), camera, Pose(poses[number]), point)

        poses = jnp.asarray(posture.poses)
        is_wanted = posture.is_shown & jax.vmap(is_seen)(poses, parts.outline.corners)
        numbers = jnp.flatnonzero(is_wanted, size=len(poses)).astype(jnp.int32)
        zeros = jnp.zeros(camera.shape, jnp.float32)
        return jax.lax.fori_loop(jnp.int32(0), is_wanted.sum(dtype=jnp.int32), add, zeros)

    return dataclasses.replace(views, backdrop=jax.lax.map(in_view, views.camera))


@stage
def _add_tissue(
    views: View, point: Float[Array, "3"], tissue: VolumePyramid, matrix: Float[ArrayLike, "4 4"]
) -> View:
    pose = Pose(jnp.asarray(matrix))
    drrs = jax.lax.map(lambda camera: drr_of(tissue, camera, pose, point), views.camera)
    return dataclasses.replace(views, backdrop=views.backdrop + drrs)
