"""A body's backdrop: the DRR of all the other bodies, and of the tissue around them."""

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
from ..unknowns import drr_of
from ..views import View
from .assembly import Bodies, by_kind

# Scatter reaches the detector even behind thick metal.
_MOST_OPAQUE = 0.95


class Posture(NamedTuple):
    """Each body's present pose, which bodies appear in backdrops, and the tissue's pose."""

    poses: Float[ArrayLike, "bodies 4 4"]
    is_shown: Bool[ArrayLike, " bodies"]
    tissue: Float[ArrayLike, "4 4"]


def against(
    views: View, point: Float[Array, "3"], bodies: Bodies, posture: Posture, for_mesh: bool = False
) -> View:
    """Stacked views, with the DRR of the shown bodies as their backdrop.

    The DRR is as sharp as the pixels are at `point`, which is in the cameras' world. Other bodies
    are faint beside metal, so the backdrop `for_mesh` holds only meshes.
    """
    views = _add_bodies(views, point, bodies.parts, bodies.is_mesh, posture, for_mesh)
    if bodies.tissue is None:
        return views
    return _add_tissue(views, point, bodies.tissue, posture.tissue)


@stage
def _add_bodies(
    views: View,
    point: Float[Array, "3"],
    parts: VolumePyramid,
    is_mesh: Bool[Array, " bodies"],
    posture: Posture,
    for_mesh: bool,
) -> View:
    def in_view(camera: Camera) -> Float[Array, "r c"]:
        def is_seen(matrix: Array, corners: Array) -> Bool[Array, ""]:
            pixels = camera.project(Pose(matrix).apply(corners))[:, ::-1]
            return ((pixels.max(0) > 0) & (pixels.min(0) < np.array(camera.shape, "f4"))).all()

        def add(turn: Any, total: Array) -> Array:
            def line_integrals(body: VolumePyramid) -> Array:
                drr = drr_of(body, camera, Pose(poses[numbers[turn]]), point)
                return drr if body.depths is None else -jnp.log1p(-_MOST_OPAQUE * drr)

            return total + by_kind(parts, is_mesh, numbers[turn], line_integrals)

        poses = jnp.asarray(posture.poses)
        is_wanted = posture.is_shown & jax.vmap(is_seen)(poses, parts.outline.corners)
        is_wanted &= is_mesh | (not for_mesh)
        numbers = jnp.flatnonzero(is_wanted, size=len(poses)).astype(jnp.int32)
        zeros = jnp.zeros(camera.shape, jnp.float32)
        return jax.lax.fori_loop(jnp.int32(0), is_wanted.sum(dtype=jnp.int32), add, zeros)

    total = jax.lax.map(in_view, views.camera)
    return dataclasses.replace(views, backdrop=-jnp.expm1(-total) if for_mesh else total)


@stage
def _add_tissue(
    views: View, point: Float[Array, "3"], tissue: VolumePyramid, matrix: Float[ArrayLike, "4 4"]
) -> View:
    pose = Pose(jnp.asarray(matrix))
    drrs = jax.lax.map(lambda camera: drr_of(tissue, camera, pose, point), views.camera)
    return dataclasses.replace(views, backdrop=views.backdrop + drrs)
