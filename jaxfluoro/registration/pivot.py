"""The part of the volume that is being registered, and the point that it turns about."""

import math

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Bool, Float

from ..geometry.camera import Camera
from ..geometry.linalg import length, transform
from ..geometry.pose import Pose
from ..projection.prepared import Prepared
from .views import Region


@jax.jit
def whole_region(ready: Prepared) -> Region:
    """The ball that holds all but air."""
    center = ready.corners.mean(0)
    return Region(center, length(ready.corners - center).max())


def core_radius(ready: Prepared) -> Float[Array, ""]:
    """The radius in mm that coarse levels look at: a few times the body's thickness.

    A window on the whole of a long bone would leave it too few pixels across to be recognized.
    """
    mass, points = ready.coarsest()
    mass = jnp.abs(mass)[:, None] / (jnp.abs(mass).sum() + 1e-30)
    offsets = points - jnp.sum(mass * points, axis=0)
    spread = jnp.sum(mass[:, None] * offsets[:, None] * offsets[..., None], axis=0)
    spread += np.eye(3, dtype=np.float32) * ready.voxel_sizes[-1] ** 2 / 12
    volume = jnp.sum(spread[0] * jnp.cross(spread[1], spread[2]))
    # A uniform ball's radius is 2.24 standard deviations.
    return jnp.maximum(2.8 * volume ** (1 / 6), whole_region(ready).radius / 3)


def pivot(
    ready: Prepared, cameras: Camera, pose: Pose, target: Float[Array, "3"] | None
) -> Float[Array, "3"]:
    """In the cameras' world: `target`, or else the center of mass of what stacked cameras see."""
    if target is not None:
        return pose.apply(target)
    mass, points = ready.coarsest()
    points = pose.apply(points)
    scaled = jax.vmap(lambda camera: transform(camera.matrix, points))(cameras)
    ends = np.array(cameras.shape[::-1], np.float32) * scaled[..., 2:]
    views = ((scaled[..., :2] > 0) & (scaled[..., :2] < ends)).all(2).sum(0, dtype=jnp.float32)
    # Each view that misses a voxel costs it a factor of 10^4, so those that most views see decide.
    score = jnp.log(jnp.abs(mass) + 1e-30) + math.log(1e4) * views
    return jnp.sum(jax.nn.softmax(score)[:, None] * points, axis=0)


def is_in_view(ready: Prepared, cameras: list[Camera], pose: Pose) -> Bool[Array, ""]:
    """Whether every camera sees some of the volume, to within a voxel of the coarsest level."""
    mass, points = ready.coarsest()
    points = pose.apply(points)

    def sees(camera: Camera) -> Bool[Array, ""]:
        half = np.array(camera.shape[::-1], np.float32) / 2
        margin = ready.voxel_sizes[-1] / jnp.abs(jax.vmap(camera.pixel_size)(points))
        inside = (jnp.abs(camera.project(points) - half) < half + margin[:, None]).all(1)
        return (inside & (mass != 0) & (transform(camera.matrix, points)[:, 2] > 0)).any()

    return jnp.stack([sees(camera) for camera in cameras]).all()
