"""A joint's motion: one body's pose in another's anatomical frame, with standard errors."""

from typing import Any, Literal, final

import equinox as eqx
import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Bool, Float

from ..control import take
from ..geometry.checks import Numbers, check_single, checked, is_traced
from ..geometry.linalg import affine, invert_affine, length, matmul, unit
from ..geometry.pose import Pose
from ..geometry.rotation import euler_from_matrix, matrix_from_vector
from ..registration.result import Result
from .helical import HelicalAxis, helical_axis
from .runs import body_center, carried, last_ok, propagated, recentered

# Past this middle angle, the errors of the other two are more than five times the rotation's.
_NEAR_LOCK = 80.0


@final
class JointMotion(eqx.Module):
    """The motion of a joint: the pose of one body, the child, relative to another, the parent.

    For a run, each array's first axis is that of the X-ray frames.

    Attributes:
        pose: Takes points from the child's anatomical frame to the parent's.
        covariance: The covariance of its twist about the child's origin, along the parent's axes.
        angles: Cardan (Euler) angles in degrees, as `order` lists them. In a run they do not jump
            at 180 degrees.
        angle_errors: Their standard errors.
        shifts: The child's origin in the parent's anatomical frame, in mm.
        shift_errors: The standard errors of `shifts`.
        helical: The screw that takes the child from its reference pose to this one.
        ok: Whether both bodies' results are ok. Where it is false, do not use the numbers.
        order: As for `Pose.from_euler`.
    """

    pose: Pose
    covariance: Float[Array, "*batch 6 6"]
    angles: Float[Array, "*batch 3"]
    angle_errors: Float[Array, "*batch 3"]
    shifts: Float[Array, "*batch 3"]
    shift_errors: Float[Array, "*batch 3"]
    helical: HelicalAxis
    ok: Bool[Array, "*batch"]
    order: str = eqx.field(static=True)

    @property
    def near_gimbal_lock(self) -> Bool[Array, "*batch"]:
        """Whether the middle angle is past 80 degrees. If so, choose another `order`.

        Near 90 degrees the first and the last axis line up, and their angles cannot be told apart.
        """
        return jnp.abs(self.angles[..., 1]) > _NEAR_LOCK


def anatomical_frame(origin: Numbers, **axes: Numbers) -> Pose:
    """A bone's anatomical coordinate frame, from landmarks in its volume's frame.

    Joint angles mean something only about anatomical axes. The result is a right-handed frame, as
    the pose that takes its points into the volume's frame.

    In `anatomical_frame(knee, z=hip, x=(medial, lateral))`, z points from the knee to the hip, and
    x as nearly from `medial` to `lateral` as a right angle with z allows.

    Args:
        origin: A point [3] in the volume's frame.
        **axes: Two of `x`, `y` and `z`, the exact one first. Each is a point [3] that the axis
            points to from the origin, or two points [2, 3] that it runs from and to, in the
            volume's frame.
    """
    if len(axes) != 2 or not set(axes) < set("xyz"):
        raise ValueError(f"give two of the axes x, y and z, not {list(axes)}")
    start = checked("origin", origin, (3,))

    def direction(name: str) -> Float[Array, "3"]:
        points = checked(name, axes[name])
        if points.shape not in ((3,), (2, 3)):
            raise ValueError(f"{name} must have shape (3,) or (2, 3), not {points.shape}")
        return unit(points - start if points.ndim == 1 else points[1] - points[0])

    exact, rough = map(direction, axes)
    normal = jnp.cross(exact, rough)
    if not is_traced(normal) and not length(normal) > 0.01:
        raise ValueError("the landmarks give no frame: the axes are parallel, or one has no length")
    first, second = map("xyz".index, axes)
    columns = {first: exact, second: jnp.cross(unit(normal), exact)}
    columns[3 - first - second] = unit(normal) * (1 if (second - first) % 3 == 1 else -1)
    return Pose(affine(jnp.stack([columns[axis] for axis in range(3)], axis=1), start))


def joint_motion(
    parent: Result,
    child: Result,
    *,
    parent_frame: Pose | None = None,
    child_frame: Pose | None = None,
    order: str = "xyz",
    reference: int | Literal["volume"] | None = None,
    step: int | None = None,
) -> JointMotion:
    """A joint's angles and translations, at one instant or through a run.

    They describe the child's pose in the parent's anatomical frame. Standard errors are propagated
    to first order, taking the two bodies' errors as independent. An error of the cameras moves both
    bodies alike, so it is left out. This works under jit.

    Args:
        parent: The result of the body that the joint is measured from, such as the femur. It may be
            one result or a run of them.
        child: The result of the other body, such as the tibia, from the same X-rays.
        parent_frame: The pose from the parent's anatomical frame to its volume's frame; see
            `anatomical_frame`. By default it has the volume's axes, and its origin at the result's
            pivot.
        child_frame: The same for the child.
        order: The order of the Cardan angles' axes. Lower case turns about the parent's axes, and
            upper case about axes that move with the child, as in a joint coordinate system.
        reference: The posture that the helical axis measures the motion from: an X-ray frame's
            number, or "volume" for the posture in the CT. By default, a run's first frame that is
            ok, or "volume" for a single result.
        step: In place of `reference`, measure each motion from this many frames earlier.
    """
    if not isinstance(parent, Result) or not isinstance(child, Result):
        raise TypeError("the parent and the child must each be a Result, such as results[27]")
    shape = parent.status.shape
    if child.status.shape != shape or len(shape) > 1:
        raise ValueError(
            "give two single results or two runs of one length, not the shapes "
            f"{shape} and {child.status.shape}"
        )
    for frame in (parent_frame, child_frame):
        if frame is not None:
            if not isinstance(frame, Pose):
                raise TypeError("an anatomical frame must be a Pose; see anatomical_frame")
            check_single("anatomical frame", frame.matrix)
    starts = _starts(shape[0] if shape else 0, reference, step)
    return _joint_motion(parent, child, parent_frame, child_frame, order, starts)


def _starts(count: int, reference: Any, step: int | None) -> np.ndarray | str:
    """The frame from which each helical axis starts, "first" or "volume"."""
    if step is not None:
        if reference is not None:
            raise ValueError("give the helical axis a reference or a step, not both")
        if not 0 < step < count:
            raise ValueError(f"step must be at least 1, and less than the run's {count} frames")
        return np.arange(count, dtype=np.int32) - np.int32(step)
    if reference is None or reference == "volume":
        return "first" if count and reference is None else "volume"
    if not isinstance(reference, int | np.integer) or not -count <= reference < count:
        raise ValueError(f"reference must be 'volume' or one of the run's {count} frames' numbers")
    return np.full(count, reference % count, np.int32)


@eqx.filter_jit
def _joint_motion(
    parent: Result,
    child: Result,
    parent_frame: Pose | None,
    child_frame: Pose | None,
    order: str,
    starts: Any,
) -> JointMotion:
    is_run = bool(parent.status.ndim)
    parent, child = (parent, child) if is_run else take((parent, child), None)
    parent_frame, child_frame = (
        Pose(affine(jnp.eye(3, dtype=np.float32), body_center(run))) if frame is None else frame
        for run, frame in ((parent, parent_frame), (child, child_frame))
    )
    from_world = jax.vmap(invert_affine)(matmul(parent.pose.matrix, parent_frame.matrix))
    poses = Pose(matmul(from_world, matmul(child.pose.matrix, child_frame.matrix)))
    origins = carried(child.pose, child_frame.shift)
    in_world = _covariance_at(parent, origins) + _covariance_at(child, origins)
    to_parent = jax.vmap(lambda turn: jnp.kron(np.eye(2, dtype=np.float32), turn[:3, :3]))
    covariance, ok = propagated(to_parent(from_world), in_world), parent.ok & child.ok

    def cardan(turn: Float[Array, "3"], rotation: Float[Array, "3 3"]) -> tuple[Array, Array]:
        angles = jnp.degrees(euler_from_matrix(matmul(matrix_from_vector(turn), rotation), order))
        return angles, angles

    with_slopes = jax.vmap(jax.jacfwd(cardan, has_aux=True), (None, 0))
    slopes, angles = with_slopes(jnp.zeros(3, np.float32), poses.rotation)
    angle_errors = _deviations(propagated(slopes, covariance[:, :3, :3]))
    # At the lock itself, one angle is set to zero and has no slope; its error is not zero.
    is_locked = (jnp.abs(angles[:, 1:2]) > 89.99) & np.array([True, False, True])
    angle_errors = jnp.where(is_locked, np.inf, angle_errors)
    held = angles[last_ok(ok)]
    angles += 360 * jnp.round((jnp.unwrap(held, period=360, axis=0) - angles) / 360)

    frames, now = np.arange(len(ok), dtype=np.int32), (poses, covariance, ok)
    if isinstance(starts, str) and starts == "volume":
        posture = (parent_frame.inverse() @ child_frame), np.zeros((6, 6), np.float32), np.True_
        before = jax.tree.map(lambda one, run: jnp.broadcast_to(one, run.shape), posture, now)
        starts = frames + 1
    else:
        starts = jnp.full_like(frames, ok.argmax()) if isinstance(starts, str) else starts
        before = take(now, jnp.maximum(starts, 0))
    helical = jax.vmap(helical_axis)(
        before[0], poses, before[1], covariance, before[2] & ok & (starts >= 0), starts == frames
    )
    shifts = poses.shift, _deviations(covariance)[:, 3:]
    motion = JointMotion(poses, covariance, angles, angle_errors, *shifts, helical, ok, order)
    return motion if is_run else take(motion, 0)


def _covariance_at(run: Result, points: Float[Array, "frames 3"]) -> Float[Array, "frames 6 6"]:
    """The covariance of a twist about each of `points`, which are in the cameras' world.

    It is relative to the first camera, whose own error moves both bodies alike.
    """
    views = run.view_covariances
    return recentered(run.covariance if views is None else views[:, 0], points - run.center)


def _deviations(covariance: Float[Array, "frames n n"]) -> Float[Array, "frames n"]:
    return jnp.sqrt(jnp.abs(jnp.diagonal(covariance, axis1=1, axis2=2)))
