"""What smoothing and kinematics both need of a run of results."""

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Bool, Float, Integer

from ..geometry.checks import Numbers, checked, is_traced
from ..geometry.linalg import matmul
from ..geometry.pose import Pose
from ..registration.result import Result


def checked_times(times: Numbers | None, count: int) -> Float[Array | np.ndarray, " frames"]:
    """One time for each frame, by default its number. Clock times keep their float64."""
    if times is None:
        return np.arange(count, dtype=float)
    traced = checked("times", times, (count,))
    if is_traced(times):
        return traced
    if (np.diff(times := np.asarray(times, float)) <= 0).any():
        raise ValueError("times must rise from each frame to the next")
    return times


def last_ok(ok: Bool[Array, " frames"]) -> Integer[Array, " frames"]:
    """For each frame, the latest that is ok. Frames before the first such get that one."""
    return jax.lax.cummax(jnp.where(ok, np.arange(len(ok), dtype=np.int32), ok.argmax()))


def body_center(run: Result) -> Float[Array, "3"]:
    """The mean pivot of a run's frames that are ok, as a point in the volume's frame."""
    centers = jax.vmap(lambda pose, center: pose.inverse().apply(center))(run.pose, run.center)
    return centers.mean(0, where=(run.ok | ~run.ok.any())[:, None])


def carried(poses: Pose, point: Float[Array, "3"]) -> Float[Array, "frames 3"]:
    """Where each pose puts a point of the volume's frame, in the cameras' world."""
    return jax.vmap(lambda pose: pose.apply(point))(poses)


def propagated(jacobian: Float[Array, "... m n"], covariance: Float[Array, "... n n"]) -> Array:
    """The covariance of `jacobian @ error`."""
    return matmul(matmul(jacobian, covariance), jacobian.mT)


def recentered(covariance: Float[Array, "... 6 6"], offset: Float[Array, "... 3"]) -> Array:
    """The covariance of a twist, about a center that lies `offset` from the old one."""
    lever = jnp.cross(np.eye(3, dtype=np.float32), offset[..., None, :]).mT
    padding = [(0, 0)] * (lever.ndim - 2) + [(3, 0), (0, 3)]
    return propagated(jnp.pad(lever, padding) + np.eye(6, dtype=np.float32), covariance)
