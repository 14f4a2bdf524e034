"""Rotations as matrices, rotation vectors, quaternions (w, x, y, z) and Euler angles."""

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Float

from .linalg import dot, matmul, unit

# Below this squared angle the two-term series are exact to float32.
_SERIES = 1e-4
_IDENTITY = np.eye(3, dtype=np.float32)
# The matrices of the cross products with the three axes.
_CROSS = np.cross(_IDENTITY[:, None], _IDENTITY).mT


def matrix_from_quaternion(quaternion: Float[Array, "4"]) -> Float[Array, "3 3"]:
    """The rotation of a quaternion of any nonzero length."""
    w, vector = quaternion[0], quaternion[1:]
    return _rodrigues(vector, 2 * w / jnp.sum(quaternion**2), 2 / jnp.sum(quaternion**2))


def _rodrigues(
    vector: Float[Array, "3"], first: Float[Array, ""], second: Float[Array, ""]
) -> Float[Array, "3 3"]:
    """`I + first * K + second * K @ K`, where `K @ x` is the cross product of `vector` and x."""
    turn = vector[0] * _CROSS[0] + vector[1] * _CROSS[1] + vector[2] * _CROSS[2]
    twice = vector[:, None] * vector - dot(vector, vector) * _IDENTITY
    return first * turn + _IDENTITY + second * twice


def quaternion_from_matrix(matrix: Float[Array, "3 3"]) -> Float[Array, "4"]:
    """The unit quaternion with w >= 0."""
    trace, skew = jnp.trace(matrix), matrix - matrix.T
    axis = jnp.stack([skew[2, 1], skew[0, 2], skew[1, 0]])
    block = matrix + matrix.T + (1 - trace) * _IDENTITY
    # This is 4 q q^T. Its row with the largest diagonal is far from zero at any angle.
    outer = jnp.block([[(1 + trace)[None, None], axis[None]], [axis[:, None], block]])
    quaternion = unit(outer[jnp.argmax(jnp.diag(outer))])
    return jnp.where(quaternion[0] < 0, -quaternion, quaternion)


def matrix_from_vector(vector: Float[Array, "3"]) -> Float[Array, "3 3"]:
    """The rotation about `vector` by its length in radians."""
    squared = dot(vector, vector)
    small = squared < _SERIES
    angle = jnp.sqrt(jnp.where(small, 1, squared))
    first = jnp.where(small, 1 - squared / 6, jnp.sin(angle) / angle)
    second = jnp.where(small, 1 / 2 - squared / 24, 2 * (jnp.sin(angle / 2) / angle) ** 2)
    return _rodrigues(vector, first, second)


def vector_from_matrix(matrix: Float[Array, "3 3"]) -> Float[Array, "3"]:
    """The rotation vector, of length at most pi."""
    quaternion = quaternion_from_matrix(matrix)
    squared = jnp.sum(quaternion[1:] ** 2)
    small = squared < _SERIES
    sine = jnp.sqrt(jnp.where(small, 1, squared))
    scale = jnp.where(small, 2 + squared / 3, 2 * jnp.arctan2(sine, quaternion[0]) / sine)
    return scale * quaternion[1:]


def _fixed_axes(order: str) -> tuple[list[int], int]:
    """The world axes in the order that they act, and the step that so orders the angles."""
    if "".join(sorted(order)) not in ("xyz", "XYZ"):
        raise ValueError(
            f"order must name each axis once, like 'xyz' (fixed) or 'ZXY' (moving), not {order!r}"
        )
    step = 1 if order.islower() else -1
    return ["xyz".index(axis) for axis in order.lower()[::step]], step


def matrix_from_euler(radians: Float[Array, "3"], order: str) -> Float[Array, "3 3"]:
    """The rotation by three angles about the axes in `order`."""
    axes, step = _fixed_axes(order)
    turns = jax.vmap(matrix_from_vector)(radians[::step, None] * _IDENTITY[axes])
    return matmul(turns[2], matmul(turns[1], turns[0]))


def euler_from_matrix(matrix: Float[Array, "3 3"], order: str) -> Float[Array, "3"]:
    """Angles in radians. Where the first and last axes line up, one of their angles is zero."""
    (i, j, k), step = _fixed_axes(order)
    sign = 1 if (j - i) % 3 == 1 else -1
    squared = matrix[k, j] ** 2 + matrix[k, k] ** 2
    locked = squared < 1e-12
    first = jnp.arctan2(
        jnp.where(locked, 0, sign * matrix[k, j]), jnp.where(locked, 1, matrix[k, k])
    )
    second = jnp.arctan2(-sign * matrix[k, i], jnp.sqrt(jnp.maximum(squared, 1e-14)))
    # Undoing the first turn leaves a column that gives the last angle, even when nearly locked.
    column = jnp.cos(first) * matrix[:, j] - sign * jnp.sin(first) * matrix[:, k]
    third = jnp.arctan2(-sign * column[i], column[j])
    return jnp.stack([first, second, third])[::step]
