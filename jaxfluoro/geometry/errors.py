"""How far a pose is from the true one, measured at points that matter."""

import jax
import jax.numpy as jnp
from jaxtyping import Array, Float

from .camera import Camera
from .checks import Numbers
from .linalg import length, unit
from .pose import Pose


def mtre(pose: Pose, truth: Pose, targets: Numbers) -> Float[Array, ""]:
    """The mean target registration error in mm: how far `pose` puts targets from their place.

    Args:
        pose: The pose to judge.
        truth: The true pose.
        targets: The targets' true places [..., 3], in the cameras' world. For points in the
            volume's frame, which `Result.target_error` and `batch.Trial` take, pass
            `truth.apply(points)`.
    """
    targets, moved = _moved(pose, truth, jnp.asarray(targets, jnp.float32))
    return length(moved - targets).mean()


def mrpd(pose: Pose, truth: Pose, targets: Numbers, camera: Camera) -> Float[Array, ""]:
    """The mean reprojection distance in mm: the part of `mtre` that one view can see.

    It is the distance from each target's true place to the ray through the place where `pose` puts
    it, so an error along the beam does not count. As in `mtre`, `targets` [..., 3] are the true
    places in the cameras' world.
    """
    targets, moved = _moved(pose, truth, jnp.asarray(targets, jnp.float32))
    rays = camera.direction if camera.is_parallel else unit(moved - camera.source)
    return length(jnp.cross(moved - targets, rays)).mean()


@jax.jit
def _moved(
    pose: Pose, truth: Pose, targets: Float[Array, "*n 3"]
) -> tuple[Float[Array, "*n 3"], Float[Array, "*n 3"]]:
    return targets, pose.apply(truth.inverse().apply(targets))
