"""The layout that the marcher reads, and the samples that rays take from it.

This is Joseph's method. A ray steps through the slices across its own dominant axis, in voxel
space, and takes one bilinear sample from each.
"""

import math
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Float, Integer, Shaped, UInt32

from ..geometry.eager import AnyArray

#: A stride through the flat voxels: a constant, or one for each ray.
type Stride = int | UInt32[Array, "..."]


class Grid(NamedTuple):
    """A volume with a border of zeros, at `offset` in a flat buffer.

    With a tuple for `shape` the marcher's strides are constants, which is fastest. With an array,
    one program serves grids of any shape. No ray crosses more than `most_slices`, which only the
    former knows. A sample's four voxels lie within `reach` of its first, which the buffer must
    have room for.

    A grid with `convert` is a volume's own buffer, which saves a copy and costs more for each
    sample. Its border counts in `shape` but is not stored, and `convert` makes values attenuation.

    Through a grid that `takes_peak`, a ray keeps its largest sample instead of their sum.
    """

    voxels: Float[Array, " size"]
    shape: tuple[int, ...] | Integer[Array, "3"]
    world_from_voxel: Float[Array, "4 4"]
    most_slices: int | None
    reach: int
    offset: int | Integer[Array, ""] = 0
    convert: Callable[[Array], Array] | None = None
    takes_peak: bool = False

    def strides(self, axis: int | Integer[Array, "..."]) -> list[Any]:
        """The steps through the flat voxels to the next slice, the next x and the next y."""
        _, rows, columns = (size - 2 * (self.convert is not None) for size in self.shape)
        steps = [rows * columns, columns, 1]
        if isinstance(self.shape, tuple) and isinstance(axis, int):
            return cyclic(steps, axis)
        return cyclic([jnp.asarray(step).astype(jnp.uint32) for step in steps], axis)

    def last(self, axis: int | Integer[Array, "..."]) -> list[Any]:
        """The far border's slice, x and y."""
        return cyclic([jnp.asarray(size, jnp.float32) - 1 for size in self.shape], axis)


class Rays(NamedTuple):
    """Rays among the slices across their own `axis`.

    In slice k a ray is at `(x + k * dx, y + k * dy)`, along the next two axes in cyclic order.
    Slice k stands for k - 1/2 to k + 1/2, and counts for as much of that as lies from `low` to
    `high`. With `is_whole`, those two lie between slices, so that none counts in part. Rays that
    all cross the same slices give `low`, `high` and `axis` as constants.
    """

    x: Float[Array, "..."]
    dx: Float[Array, "..."]
    y: Float[Array, "..."]
    dy: Float[Array, "..."]
    low: float | Float[Array, "..."]
    high: float | Float[Array, "..."]
    axis: int | Integer[Array, "..."]
    is_whole: bool = False


def bordered(values: Float[AnyArray, "i j k"], world_from_voxel: Float[AnyArray, "4 4"]) -> Grid:
    """The grid of a volume. A NumPy array stays one."""
    shape = bordered_shape(values.shape)
    widths = [(1, new - old - 1) for new, old in zip(shape, values.shape, strict=True)]
    voxels = values.__array_namespace__().pad(values, widths).ravel()
    frame = _from_border(world_from_voxel)
    return Grid(voxels, shape, frame, max(values.shape), reach_of(shape))


def unbordered(
    voxels: Float[Array, " size"], frame: Float[Array, "4 4"], shape: Sequence[int]
) -> tuple[Float[Array, "i j k"], Float[Array, "4 4"]]:
    """The inverse of `bordered`, for a volume of this shape at the start of `voxels`."""
    stored = bordered_shape(shape)
    values = voxels[: math.prod(stored)].reshape(stored)
    inner = tuple(slice(1, size + 1) for size in shape)
    return values[inner], frame.at[:, 3].add(frame[:, :3].sum(1))


def in_place(
    values: Float[Array, "i j k"],
    world_from_voxel: Float[Array, "4 4"],
    convert: Callable[[Array], Array],
) -> Grid:
    """The grid of a volume with at least two voxels along each axis, without a copy."""
    shape, frame = tuple(size + 2 for size in values.shape), _from_border(world_from_voxel)
    # Any sample may read the last voxel, so the only bound that holds is the buffer's end.
    return Grid(values.ravel(), shape, frame, max(values.shape), 0, 0, convert)


def _from_border(world_from_voxel: Float[AnyArray, "4 4"]) -> Any:
    return (
        world_from_voxel - world_from_voxel[:, :3].sum(1, keepdims=True) * np.eye(4, dtype="f4")[3]
    )


def bordered_shape(shape: Sequence[int]) -> tuple[int, ...]:
    """Room for a border, made odd so that no stride maps whole rows onto the same cache lines."""
    return tuple((size + 2) | 1 for size in shape)


def reach_of(shape: tuple[int, ...]) -> int:
    """The furthest that a sample's voxels lie apart in the buffer, for a bordered shape."""
    return (shape[1] + 1) * shape[2]


def cyclic(parts: Sequence[Any], axis: int | Integer[Array, "..."]) -> list[Any]:
    """Three values, one for each axis, reordered to start at `axis`."""
    if isinstance(axis, int):
        return [*parts[axis:], *parts[:axis]]
    orders = [cyclic(parts, first) for first in range(3)]
    return [
        jnp.where(axis == 0, a, jnp.where(axis == 1, b, c)) for a, b, c in zip(*orders, strict=True)
    ]


def first_slice(rays: Rays) -> Float[Array, "..."]:
    """The first slice that counts."""
    return jnp.floor(rays.low + 0.5)


def chunk_of(first: Float[Array, "..."], count: int) -> Float[Array, "... count _"]:
    """`count` slices for each ray, from `first` on."""
    return first + jnp.arange(count, dtype=jnp.float32)[:, None]


def corner_index(grid: Grid, rays: Rays, slices: Float[Array, "..."]) -> UInt32[Array, "..."]:
    """The flat index of the first of the four voxels around each sample."""
    position = [slices, jnp.floor(rays.x + slices * rays.dx), jnp.floor(rays.y + slices * rays.dy)]
    if grid.convert is not None:
        ends = zip(position, grid.last(rays.axis), (2, 3, 3), strict=True)
        position = [jnp.clip(whole - 1, 0, last - less) for whole, last, less in ends]
    index, steps = jnp.asarray(grid.offset).astype(jnp.uint32), grid.strides(rays.axis)
    for whole, step in zip(position, steps, strict=True):
        # Adding 2^23 leaves a whole number in the low bits. XLA's own conversion saturates, and is
        # not vectorized on a CPU.
        bits = jax.lax.bitcast_convert_type(whole + 2.0**23, jnp.uint32)
        index = index + (bits & np.uint32(2**23 - 1)) * step
    return index


def corners(grid: Grid, steps: Sequence[Stride], index: UInt32[Array, "..."]) -> list[Array]:
    """The four voxels around each sample: the first, the next in y, in x, and in both."""
    _, right, down = steps
    offsets, reach = [down, right, right + down], right + down
    if not isinstance(reach, int):
        reach = grid.reach
        offsets = [jnp.minimum(step, reach) for step in offsets] if reach else offsets
    # These bounds let the compiler drop the four that the gathers would each make.
    index = jnp.minimum(index, np.uint32(grid.voxels.size - reach - 1))
    return [read(grid.voxels, index + step) for step in (0, *offsets)]


def read(values: Shaped[Array, " size"], index: UInt32[Array, "*n"]) -> Shaped[Array, "*n"]:
    """`values[index]`, for indices in bounds."""
    numbers = jax.lax.GatherDimensionNumbers((), (0,), (0,))
    return jax.lax.gather(values, index[..., None], numbers, (1,), mode="promise_in_bounds")


def sample(
    grid: Grid, rays: Rays, slices: Float[Array, "..."], values: Sequence[Array]
) -> tuple[Float[Array, "..."], Float[Array, "..."], Float[Array, "..."]]:
    """The bilinear value of each sample from its `corners`, and its slopes along x and y."""
    v00, v01, v10, v11 = values if grid.convert is None else map(grid.convert, values)
    x, y = rays.x + slices * rays.dx, rays.y + slices * rays.dy
    left, top = jnp.floor(x), jnp.floor(y)
    if grid.convert is not None:
        _, right, bottom = (last - 1 for last in grid.last(rays.axis))
        left, top = jnp.clip(left, 0, right), jnp.clip(top, 0, bottom)
        v00, v01, v10, v11 = *_edged(v00, v01, top, bottom), *_edged(v10, v11, top, bottom)
        v00, v10, v01, v11 = *_edged(v00, v10, left, right), *_edged(v01, v11, left, right)
    x, y = x - left, y - top
    near, far = v01 - v00, v11 - v10
    edge = v00 + y * near
    along_x = v10 + y * far - edge
    return edge + x * along_x, along_x, near + x * (far - near)


def _edged(a: Array, b: Array, first: Array, last: Array) -> tuple[Array, Array]:
    """A pair of voxels that was read one step inward, if one of them lies in the border."""
    return (
        jnp.where(first == 0, 0, jnp.where(first == last, b, a)),
        jnp.where(first == last, 0, jnp.where(first == 0, a, b)),
    )


def share(rays: Rays, slices: Float[Array, "..."]) -> Float[Array, "..."]:
    """How much each slice counts, from 0 to 1."""
    return jnp.maximum(
        jnp.minimum(slices + 0.5, rays.high) - jnp.maximum(slices - 0.5, rays.low), 0
    )
