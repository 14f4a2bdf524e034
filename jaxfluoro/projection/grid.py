"""The layout that the marcher reads, and the samples that rays take from it.

This is Joseph's method. A ray steps through the slices across its own dominant axis, in voxel
space, and takes one bilinear sample from each.
"""

from collections.abc import Sequence
from typing import Any, NamedTuple, TypeAlias

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Float, Integer, UInt32

#: A stride through the flat voxels: a constant, or one for each ray.
Stride: TypeAlias = int | UInt32[Array, "..."]


class Grid(NamedTuple):
    """A volume with a border of zeros, at `offset` in a flat buffer.

    With a tuple for `shape` the marcher's strides are constants, which is fastest. With an array,
    the grid can be chosen while tracing. No ray crosses more than `most_slices`. A sample's four
    voxels lie within `reach` of its first, which the buffer must have room for.
    """

    voxels: Float[Array, " size"]
    shape: tuple[int, ...] | Integer[Array, "3"]
    world_from_voxel: Float[Array, "4 4"]
    most_slices: int
    reach: int
    offset: int | Integer[Array, ""] = 0


class Rays(NamedTuple):
    """Rays among the slices across their own `axis`.

    In slice k a ray is at `(x + k * dx, y + k * dy)`, along the next two axes in cyclic order.
    Slice k stands for k - 1/2 to k + 1/2, and counts for as much of that as lies from `low` to
    `high`. Rays that all cross the same whole slices give `low`, `high` and `axis` as constants.
    """

    x: Float[Array, "..."]
    dx: Float[Array, "..."]
    y: Float[Array, "..."]
    dy: Float[Array, "..."]
    low: float | Float[Array, "..."]
    high: float | Float[Array, "..."]
    axis: int | Integer[Array, "..."]


def bordered(values: Float[Array, "i j k"], world_from_voxel: Float[Array, "4 4"]) -> Grid:
    """The grid of a volume."""
    shape = bordered_shape(values.shape)
    widths = [(1, new - old - 1) for new, old in zip(shape, values.shape, strict=True)]
    matrix = world_from_voxel.at[:, 3].add(-world_from_voxel[:, :3].sum(1))
    return Grid(jnp.pad(values, widths).ravel(), shape, matrix, max(values.shape), reach_of(shape))


def bordered_shape(shape: Sequence[int]) -> tuple[int, ...]:
    """Room for a border, made odd so that no stride maps whole rows onto the same cache lines."""
    return tuple((size + 2) | 1 for size in shape)


def reach_of(shape: tuple[int, ...]) -> int:
    """The furthest that a sample's voxels lie apart in the buffer, for a bordered shape."""
    return sum(strides(shape, 0)[:2])


def cyclic(parts: Sequence[Any], axis: int | Integer[Array, "..."]) -> list[Any]:
    """Three values, one for each axis, reordered to start at `axis`."""
    if isinstance(axis, int):
        return [*parts[axis:], *parts[:axis]]
    orders = [cyclic(parts, first) for first in range(3)]
    return [
        jnp.where(axis == 0, a, jnp.where(axis == 1, b, c)) for a, b, c in zip(*orders, strict=True)
    ]


def strides(
    shape: tuple[int, ...] | Integer[Array, "3"], axis: int | Integer[Array, "..."]
) -> list[Any]:
    """The steps through the flat voxels to the next slice, the next x and the next y."""
    steps = [shape[1] * shape[2], shape[2], 1]
    if isinstance(shape, tuple) and isinstance(axis, int):
        return cyclic(steps, axis)
    return cyclic([jnp.asarray(step).astype(jnp.uint32) for step in steps], axis)


def first_slice(rays: Rays) -> Float[Array, "..."]:
    """The first slice that counts."""
    return jnp.floor(rays.low + 0.5)


def chunk_of(first: Float[Array, "..."], count: int) -> Float[Array, "... count _"]:
    """`count` slices for each ray, from `first` on."""
    return first + jnp.arange(count, dtype=jnp.float32)[:, None]


def corner_index(
    rays: Rays, slices: Float[Array, "..."], steps: Sequence[Stride], offset: Any
) -> UInt32[Array, "..."]:
    """The flat index of the first of the four voxels around each sample."""
    position = (slices, jnp.floor(rays.x + slices * rays.dx), jnp.floor(rays.y + slices * rays.dy))
    index = jnp.asarray(offset).astype(jnp.uint32)
    for whole, step in zip(position, steps, strict=True):
        # Adding 2^23 leaves a whole number in the low bits. XLA's own conversion saturates, and is
        # not vectorized on a CPU.
        bits = jax.lax.bitcast_convert_type(whole + 2.0**23, jnp.uint32)
        index = index + (bits & np.uint32(2**23 - 1)) * step
    return index


def sample(
    grid: Grid,
    rays: Rays,
    slices: Float[Array, "..."],
    steps: Sequence[Stride],
    index: UInt32[Array, "..."],
) -> tuple[Float[Array, "..."], Float[Array, "..."], Float[Array, "..."]]:
    """The bilinear value of each sample, and its slopes along x and y."""
    _, right, down = steps
    offsets, reach = [down, right, right + down], right + down
    if not isinstance(reach, int):
        offsets, reach = [jnp.minimum(step, grid.reach) for step in offsets], grid.reach
    # These bounds let the compiler drop the four that the gathers would each make.
    index = jnp.minimum(index, np.uint32(grid.voxels.size - reach - 1))
    numbers = jax.lax.GatherDimensionNumbers((), (0,), (0,))
    v00, v01, v10, v11 = (
        jax.lax.gather(
            grid.voxels, (index + step)[..., None], numbers, (1,), mode="promise_in_bounds"
        )
        for step in (0, *offsets)
    )
    x, y = rays.x + slices * rays.dx, rays.y + slices * rays.dy
    x, y = x - jnp.floor(x), y - jnp.floor(y)
    near, far = v01 - v00, v11 - v10
    edge = v00 + y * near
    along_x = v10 + y * far - edge
    return edge + x * along_x, along_x, near + x * (far - near)


def share(rays: Rays, slices: Float[Array, "..."]) -> Float[Array, "..."]:
    """How much each slice counts, from 0 to 1."""
    return jnp.maximum(
        jnp.minimum(slices + 0.5, rays.high) - jnp.maximum(slices - 0.5, rays.low), 0
    )
