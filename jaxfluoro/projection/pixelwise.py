"""Functions of each pixel's ray, with cheap derivatives for the matrix that makes the rays."""

from collections.abc import Callable, Sequence
from typing import Any

import equinox as eqx
import jax
import jax.numpy as jnp
from jaxtyping import Array, Bool, Float

from ..devices import in_turn
from ..geometry.linalg import product

#: The coordinates of each ray, kept apart because XLA vectorizes no short last axis.
type Vectors = Sequence[Float[Array, " rays"]]

# An image of this many pixels fills a CPU's cache, so a batch of them gains nothing together.
_LARGE = 2**16


def pixels_of(shape: tuple[int, int], by_column: Bool[Array, ""] | bool = False) -> Vectors:
    """The column and row of each pixel, row by row or column by column."""
    down, across = (jax.lax.broadcasted_iota(jnp.float32, shape, axis).ravel() for axis in (0, 1))
    over, under = (jax.lax.broadcasted_iota(jnp.float32, shape[::-1], a).ravel() for a in (0, 1))
    return jnp.where(by_column, over, across), jnp.where(by_column, under, down)


def at_pixels(matrix: Float[Array, "n 3"], pixels: Vectors) -> Vectors:
    """`matrix @ (column, row, 1)` for each pixel."""
    column, row = pixels
    return [matrix[n, 0] * column + matrix[n, 1] * row + matrix[n, 2] for n in range(len(matrix))]


def pixelwise(
    function: Callable[[Any, Vectors], Float[Array, " rays"]],
    data: Any,
    matrix: Float[Array, "n 3"],
    pixels: Vectors,
) -> Float[Array, " rays"]:
    """`function(data, at_pixels(matrix, pixels))`, for a function that treats each ray alone.

    One backward pass then gives every ray's own gradient, and a change of the matrix costs one
    product with those, however many changes are asked for.
    """
    return _pixelwise(data, matrix, pixels, function=function)


@eqx.filter_custom_jvp
def _pixelwise(data: Any, matrix: Any, pixels: Any, *, function: Any) -> Float[Array, " rays"]:
    return _by_image(
        lambda data, matrix, pixels: function(data, at_pixels(matrix, pixels)), data, matrix, pixels
    )


@_pixelwise.def_jvp
def _pixelwise_jvp(primals: Any, tangents: Any, *, function: Any) -> tuple[Array, Array]:
    (data, matrix, pixels), (data_change, change, _) = primals, tangents

    def with_slopes(data: Any, matrix: Any, pixels: Any) -> tuple[Array, Array]:
        value, backward = jax.vjp(lambda parts: function(data, parts), at_pixels(matrix, pixels))
        # A stack, but written as a select, which XLA vectorizes.
        each = [
            jnp.broadcast_to(s, (len(matrix), s.size)) for s in backward(jnp.ones_like(value))[0]
        ]
        return value, jax.lax.select_n(jax.lax.broadcasted_iota(jnp.int32, each[0].shape, 0), *each)

    value, tangent = None, 0
    if jax.tree.leaves(data_change):
        parts = at_pixels(matrix, pixels)
        value, tangent = eqx.filter_jvp(lambda data: function(data, parts), (data,), (data_change,))
    if change is not None:
        value, slopes = _by_image(with_slopes, data, matrix, pixels)
        sums = product(change.T, slopes)
        tangent += sums[0] * pixels[0] + sums[1] * pixels[1] + sums[2]
    assert value is not None
    return value, jnp.asarray(tangent)


def _by_image(function: Callable[..., Any], data: Any, matrix: Any, pixels: Vectors) -> Any:
    """The function's result. On a CPU, `vmap` takes large images one after another."""
    if pixels[0].size < _LARGE:
        return function(data, matrix, pixels)
    arrays, rest = eqx.partition((data, matrix, pixels), eqx.is_array)
    call = jax.jit(lambda arrays: function(*eqx.combine(arrays, rest)))
    return jax.lax.platform_dependent(arrays, cpu=in_turn(call), default=call)
