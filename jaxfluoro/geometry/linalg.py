"""Matrix algebra that keeps all of float32.

A default matrix product rounds to 10 bits on GPUs and 7 on TPUs, which is millimeters at a C-arm's
distances. Small products are written as elementwise sums, which are exact everywhere.
"""

from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Float

_LAST_ROW = np.array([[0, 0, 0, 1]], np.float32)
# Entry (i, j) of an adjugate sums e[j, a, c] e[i, b, d] m[a, b] m[c, d] over a < c, b and d.
_LEVI_CIVITA = np.cross(np.eye(3, dtype=np.float32)[:, None], np.eye(3, dtype=np.float32))
_COFACTORS = (
    np.einsum("jac,ibd->ijabcd", _LEVI_CIVITA, _LEVI_CIVITA)
    * np.tri(3, dtype="f4").T[:, None, :, None]
)
# Factors with more entries than this are many points, not one matrix.
_FEW = 128


def matmul(a: Float[Array, "... i k"], b: Float[Array, "... k j"]) -> Float[Array, "... i j"]:
    """`a @ b` for small matrices."""
    if max(a.size, b.size) <= _FEW:
        # A sum gets one kernel. Added terms would be copied into each kernel that uses them.
        return jnp.sum(a[..., None] * b[..., None, :, :], axis=-2)
    terms = [a[..., :, k, None] * b[..., None, k, :] for k in range(a.shape[-1])]
    return sum(terms[1:], terms[0])


def product(a: Any, b: Any) -> Array:
    """`a @ b` for large matrices."""
    return jnp.matmul(a, b, precision="highest")


def apply(matrix: Float[Array, "i k"], vectors: Float[Array, "*n k"]) -> Float[Array, "*n i"]:
    """`matrix @ vector` for each vector."""
    return matmul(matrix, vectors[..., None])[..., 0]


def dot(a: Float[Array, "... k"], b: Float[Array, "... k"]) -> Float[Array, "..."]:
    """The dot product along the last axis."""
    return matmul(a[..., None, :], b[..., None])[..., 0, 0]


def transform(matrix: Float[Array, "i 4"], points: Float[Array, "*n 3"]) -> Float[Array, "*n 3"]:
    """The first three rows of `matrix @ (x, y, z, 1)` for each point."""
    return apply(matrix[:3, :3], points) + matrix[:3, 3]


def affine(linear: Float[Array, "3 3"], shift: Float[Array, "3"]) -> Float[Array, "4 4"]:
    """The 4x4 matrix of `x -> linear @ x + shift`."""
    return jnp.concatenate([jnp.concatenate([linear, shift[:, None]], axis=1), _LAST_ROW])


def reflection(normal: Float[Array, "3"], point: Float[Array, "3"]) -> Float[Array, "4 4"]:
    """The 4x4 matrix that reflects in the plane through a point, across a unit vector."""
    flip = jnp.eye(3, dtype=jnp.float32) - 2 * jnp.outer(normal, normal)
    return affine(flip, point - apply(flip, point))


@jax.custom_jvp
def invert(matrix: Float[Array, "3 3"]) -> Float[Array, "3 3"]:
    """The inverse of a 3x3 matrix, from its cofactors."""
    adjugate = jnp.sum(_COFACTORS * matrix[:, :, None, None] * matrix, axis=(2, 3, 4, 5))
    return adjugate / jnp.sum(matrix[0] * adjugate[:, 0])


@invert.defjvp
def _invert_jvp(primals: Any, tangents: Any) -> tuple[Array, Array]:
    inverse = invert(*primals)
    return inverse, -matmul(matmul(inverse, *tangents), inverse)


def invert_affine(matrix: Float[Array, "4 4"]) -> Float[Array, "4 4"]:
    """The inverse of an affine 4x4 matrix."""
    linear = invert(matrix[:3, :3])
    return affine(linear, -apply(linear, matrix[:3, 3]))


def length(vectors: Float[Array, "*n k"]) -> Float[Array, "*n"]:
    """Euclidean length along the last axis, with a zero gradient, not NaN, at zero."""
    squared = jnp.sum(vectors**2, axis=-1)
    zero = squared == 0
    return jnp.where(zero, 0, jnp.sqrt(jnp.where(zero, 1, squared)))


def unit(vectors: Float[Array, "*n k"]) -> Float[Array, "*n k"]:
    """Vectors scaled to length one."""
    return vectors / length(vectors)[..., None]
