"""Checks on what users pass in: shapes always, values whenever they are not being traced."""

from collections.abc import Sequence
from typing import Any

import jax
import numpy as np
from jax.core import Tracer
from jaxtyping import Array, ArrayLike, Float

#: An array, a number or nested sequences of numbers. A function that takes one checks its shape.
type Numbers = ArrayLike | Sequence[Any]


def is_traced(value: Any) -> bool:
    """Whether any leaf of `value` is being traced by jit, vmap or grad, and so has no value yet."""
    return any(isinstance(leaf, Tracer) for leaf in jax.tree.leaves(value))


def checked(name: str, value: Any, shape: Sequence[int | None] | None = None) -> Float[Array, "*s"]:
    """`value` as a float32 array, after checking that it is finite and has `shape` (None: any)."""
    traced = is_traced(value)
    array = jax.numpy.asarray(value, np.float32) if traced else np.asarray(value, np.float32)
    if shape is not None and (
        array.ndim != len(shape)
        or any(want not in (None, got) for want, got in zip(shape, array.shape, strict=True))
    ):
        wanted = ", ".join("any" if size is None else str(size) for size in shape)
        raise ValueError(f"{name} must have shape ({wanted}), not {array.shape}")
    if array.size == 0:
        raise ValueError(f"{name} is empty: its shape is {array.shape}")
    # The extremes carry any NaN or infinity, and need no temporary as large as a CT.
    if not traced and not np.isfinite(np.array([array.min(), array.max()])).all():
        raise ValueError(f"{name} holds NaN or infinite values")
    return jax.numpy.asarray(value if isinstance(value, jax.Array) else array, np.float32)


def check_single(name: str, matrix: Any) -> None:
    """Refuse a stack of poses or cameras where one is needed."""
    if matrix.ndim != 2:
        raise ValueError(f"this takes one {name}; use jax.vmap for a stack of them")


def check_invertible(name: str, matrix: Any) -> None:
    """Refuse a matrix whose leading 3x3 block flattens space."""
    if not is_traced(matrix):
        extents = np.linalg.svd(np.asarray(matrix, np.float64)[:3, :3], compute_uv=False)
        if extents[-1] <= 1e-7 * extents[0]:  # float32 resolves no finer ratio
            raise ValueError(f"{name} is singular: its first three columns are not independent")


def check_affine(name: str, matrix: Any) -> None:
    """Refuse 4x4 matrices whose last row is not (0, 0, 0, 1)."""
    if not is_traced(matrix) and not np.allclose(
        np.asarray(matrix)[..., 3, :], (0, 0, 0, 1), atol=1e-5
    ):
        raise ValueError(f"the last row of {name} must be 0 0 0 1; is the matrix transposed?")
