"""The part of the volume that is being registered, and the pivot that it turns about."""

import math
from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, ArrayLike, Bool, Float

from ..geometry.camera import Camera
from ..geometry.linalg import dot, length, product, transform
from ..geometry.pose import Pose
from ..projection.pyramid import Outline, VolumePyramid
from ..stages import stage

# A coarse voxel with less than this share of the densest one's attenuation counts as empty.
_FAINT = 0.05


class Region(NamedTuple):
    """The part of the volume that is registered. Points are in the volume's frame, in mm.

    Attributes:
        center: The center of the ball that the X-rays' windows show.
        radius: That ball's radius.
        core: The radius that coarse pyramid levels look at, a few times the body's thickness. A
            window on the whole of a long bone would leave it too few pixels across.
        target: The pivot, if `has_target`.
        has_target: Whether the user chose the pivot.
    """

    center: Float[Array, "*batch 3"]
    radius: Float[Array, "*batch"]
    core: Float[Array, "*batch"]
    target: Float[Array, "*batch 3"]
    has_target: Bool[Array, "*batch"]


def region_of(
    volume: VolumePyramid,
    target: Float[Array, "3"] | None = None,
    radius: Float[Array, ""] | None = None,
) -> Region:
    """The ball of `radius` about `target`, or else the one that holds all but air.

    `target` is in the volume's frame.
    """
    point = np.zeros(3, np.float32) if target is None else target
    reach = np.float32(0) if radius is None else radius
    flags = np.bool_(target is not None), np.bool_(volume.depths is not None)
    return _region(volume.outline, point, reach, *flags)


@stage
def _region(
    outline: Outline,
    target: Float[ArrayLike, "3"],
    radius: Float[ArrayLike, ""],
    has_target: Bool[ArrayLike, ""],
    is_mesh: Bool[ArrayLike, ""],
) -> Region:
    middle = outline.corners.mean(0)
    whole = length(outline.corners - middle).max()
    mass, points = outline.masses()
    mass /= mass.sum() + 1e-30
    offsets = points - product(mass, points)
    spread = product(mass * offsets.T, offsets)
    spread += np.eye(3, dtype=np.float32) * outline.voxel_sizes[-1] ** 2 / 12
    # A uniform ball's radius is 2.24 standard deviations.
    core = jnp.maximum(2.8 * dot(spread[0], jnp.cross(spread[1], spread[2])) ** (1 / 6), whole / 3)
    # A mesh shows only its outline, so most of that must be in view.
    core = jnp.where(is_mesh, jnp.minimum(2 * core, whole), core)
    center, core, radius = (
        jnp.where(jnp.greater(radius, 0), chosen, usual)
        for chosen, usual in ((target, middle), (jnp.minimum(core, radius), core), (radius, whole))
    )
    return Region(center, radius, core, jnp.asarray(target), jnp.asarray(has_target, bool))


def snug_region(volume: VolumePyramid) -> Region:
    """The ball that holds a small body, without the empty corners of its box."""
    return _snug(volume.outline, region_of(volume))


@stage
def _snug(outline: Outline, region: Region) -> Region:
    mass, points = outline.masses()
    is_matter = (mass > _FAINT * mass.max())[:, None]
    low, high = (end(jnp.where(is_matter, points, region.center), 0) for end in (jnp.min, jnp.max))
    center = (low + high) / 2
    radius = length(is_matter * (points - center)).max() + outline.voxel_sizes[-1] / 2
    return region._replace(center=center, radius=radius, core=jnp.minimum(region.core, radius))


def pivot(outline: Outline, cameras: Camera, pose: Pose, region: Region) -> Float[Array, "3"]:
    """The point to turn about, in the cameras' world.

    It is the user's target, or else the center of mass of the voxels that the stacked cameras see.
    """
    mass, points = outline.masses()
    columns, rows, depths = _project(cameras, pose, points)
    is_seen = (columns > 0) & (columns < cameras.shape[1] * depths)
    is_seen &= (rows > 0) & (rows < cameras.shape[0] * depths)
    views = sum(is_seen.astype(jnp.float32))
    # Each view that misses a voxel costs it a factor of 10^4, so those that most views see decide.
    weights = jax.nn.softmax(jnp.log(mass + 1e-30) + math.log(1e4) * views)
    return pose.apply(jnp.where(region.has_target, region.target, product(weights, points)))


def is_in_view(outline: Outline, cameras: Camera, pose: Pose) -> Bool[Array, ""]:
    """Whether each of stacked cameras sees some of the volume, to within a coarsest voxel."""
    mass, points = outline.masses()
    points = pose.apply(points)

    def sees(camera: Camera) -> Bool[Array, ""]:
        half = np.array(camera.shape[::-1], np.float32) / 2
        margin = outline.voxel_sizes[-1] / jnp.abs(jax.vmap(camera.pixel_size)(points))
        inside = (jnp.abs(camera.project(points) - half) < half + margin[:, None]).all(1)
        return (inside & (mass > 0) & (transform(camera.matrix, points)[:, 2] > 0)).any()

    return jax.vmap(sees)(cameras).all()


def _project(cameras: Camera, pose: Pose, points: Float[Array, "n 3"]) -> Float[Array, "3 views n"]:
    """The homogeneous pixel coordinates of points in the volume's frame."""
    matrices = product(cameras.matrix, pose.matrix).swapaxes(0, 1)
    return product(matrices[..., :3], points.T) + matrices[..., 3:]
