"""Rigid poses."""

from typing import final

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Float

from . import rotation
from .checks import Numbers, check_affine, check_single, checked, is_traced
from .linalg import affine, apply, invert_affine, matmul, transform
from .stacks import AbstractStack
from .summary import opaque, point, single

_ORIGIN = (0.0, 0.0, 0.0)
# Lets through a rotation that was typed with three decimals.
_RIGID_TOLERANCE = 2e-3


@final
class Pose(AbstractStack):
    """A rigid motion that takes points from the volume's frame into the cameras' world.

    The volume's frame is the coordinate system in which its `world_from_voxel` places the voxels,
    such as the CT scanner's. A point `x` there sits at `matrix @ x` in the cameras' world. `a @ b`
    applies `b` first.

    A small change of pose is written as a twist. That is six numbers: a rotation vector (radians)
    about a given center, followed by a shift (mm), both along the world's axes.

    A stack of poses, such as `track(...).pose`, has a length and can be indexed and iterated.
    """

    matrix: Float[Array, "*batch 4 4"]

    @classmethod
    def identity(cls) -> "Pose":
        """The pose that moves nothing."""
        return cls(jnp.asarray(np.eye(4, dtype=np.float32)))

    @classmethod
    def from_matrix(cls, matrix: Numbers) -> "Pose":
        """From a rigid [4, 4] matrix, or from a stack [..., 4, 4] of them."""
        matrix = checked("a pose's matrix", matrix)
        if matrix.shape[-2:] != (4, 4):
            raise ValueError(f"a pose's matrix must have shape (4, 4), not {matrix.shape}")
        check_affine("a pose's matrix", matrix)
        if not is_traced(matrix):
            linear = np.asarray(matrix, np.float64)[..., :3, :3]
            if np.abs(linear @ linear.mT - np.eye(3)).max() > _RIGID_TOLERANCE:
                raise ValueError("the pose is not rigid: its matrix scales or shears")
            if (np.linalg.det(linear) < 0).any():
                raise ValueError("the pose is not rigid: its matrix is a reflection")
        return cls(matrix)

    @classmethod
    def exp(cls, twist: Numbers, center: Numbers = _ORIGIN) -> "Pose":
        """The pose of a twist [6] about `center` [3]. It is the inverse of `log`.

        `center` is in the frame that the pose moves points from: for a volume's pose, the volume's.
        """
        return cls(_exp(checked("twist", twist, (6,)), checked("center", center, (3,))))

    @classmethod
    def from_euler(
        cls,
        degrees: Numbers,
        shift: Numbers = _ORIGIN,
        *,
        order: str = "xyz",
        center: Numbers = _ORIGIN,
    ) -> "Pose":
        """Turn by three angles in degrees about `center`, then move by `shift` mm.

        `center` is in the frame that the pose moves points from: for a volume's pose, the volume's.
        As in SciPy, a lower-case `order` turns about the world's axes, and an upper-case one about
        axes that move with the body.
        """
        turn = _matrix_from_euler(jnp.radians(checked("degrees", degrees, (3,))), order)
        return cls(_about(turn, checked("shift", shift, (3,)), checked("center", center, (3,))))

    @classmethod
    def from_quaternion(cls, quaternion: Numbers, shift: Numbers = _ORIGIN) -> "Pose":
        """Turn by a quaternion (w, x, y, z) about the origin, then move by `shift` mm."""
        turn = rotation.matrix_from_quaternion(checked("quaternion", quaternion, (4,)))
        return cls(
            affine(checked("the quaternion's rotation", turn), checked("shift", shift, (3,)))
        )

    @property
    def rotation(self) -> Float[Array, "*batch 3 3"]:
        """The rotation matrix."""
        return self.matrix[..., :3, :3]

    @property
    def shift(self) -> Float[Array, "*batch 3"]:
        """Where the origin of the volume's frame lies in the cameras' world, in mm."""
        return self.matrix[..., :3, 3]

    def log(self, center: Numbers = _ORIGIN) -> Float[Array, "6"]:
        """The twist about `center` that gives this pose, as in `exp`. It turns by at most pi."""
        center = checked("center", center, (3,))
        check_single("pose", self.matrix)
        turn = rotation.vector_from_matrix(self.rotation)
        return jnp.concatenate([turn, self.apply(center) - center])

    def euler(self, order: str = "xyz") -> Float[Array, "3"]:
        """The angles of `from_euler`, in degrees."""
        check_single("pose", self.matrix)
        return jnp.degrees(rotation.euler_from_matrix(self.rotation, order))

    def quaternion(self) -> Float[Array, "4"]:
        """The rotation as a unit quaternion (w, x, y, z), with w >= 0."""
        check_single("pose", self.matrix)
        return rotation.quaternion_from_matrix(self.rotation)

    def perturb(self, twist: Numbers, center: Numbers = _ORIGIN) -> "Pose":
        """This pose followed by a twist [6] about `center` [3], a point of the cameras' world."""
        return Pose.exp(twist, center) @ self

    def inverse(self) -> "Pose":
        """The pose that undoes this one."""
        check_single("pose", self.matrix)
        return Pose(_invert(self.matrix))

    def apply(self, points: Numbers) -> Float[Array, "*n 3"]:
        """Move points [..., 3] from the volume's frame into the cameras' world."""
        check_single("pose", self.matrix)
        return transform(self.matrix, checked_points(points))

    def _batch_shape(self) -> tuple[int, ...]:
        return np.shape(self.matrix)[:-2]

    def __matmul__(self, other: "Pose") -> "Pose":
        return Pose(_matmul(self.matrix, other.matrix))

    def __repr__(self) -> str:
        matrix = single(self.matrix, 2)
        if matrix is None:
            return opaque("Pose", self.matrix, 2)
        turn = matrix[:3, :3]
        sine = np.linalg.norm(turn - turn.T) / 8**0.5
        degrees = np.degrees(np.arctan2(sine, (np.trace(turn) - 1) / 2))
        return f"Pose(turn {degrees:.2f} degrees, shift {point(matrix[:3, 3])} mm)"


def checked_points(points: Numbers) -> Float[Array, "*n 3"]:
    """`points` as a float32 array whose last axis is (x, y, z)."""
    points = checked("points", points)
    if points.shape[-1:] != (3,):
        raise ValueError(f"points must have shape (..., 3), not {points.shape}")
    return points


# Compiled whole, so that a call outside jit is one dispatch and not dozens.
_invert = jax.jit(invert_affine)
_matmul = jax.jit(matmul)
_matrix_from_euler = jax.jit(rotation.matrix_from_euler, static_argnums=1)


@jax.jit
def _about(
    turn: Float[Array, "3 3"], shift: Float[Array, "3"], center: Float[Array, "3"]
) -> Float[Array, "4 4"]:
    return affine(turn, shift - apply(turn - jnp.eye(3, dtype=turn.dtype), center))


@jax.jit
def _exp(twist: Float[Array, "6"], center: Float[Array, "3"]) -> Float[Array, "4 4"]:
    return _about(rotation.matrix_from_vector(twist[:3]), twist[3:], center)
