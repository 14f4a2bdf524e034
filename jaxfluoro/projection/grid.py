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
from jaxtyping import Array, Bool, Float, Integer, Shaped, UInt32

from ..geometry.eager import AnyArray

#: One of the four voxels around a sample: 0 is the first, and then the next in y, in x and in both.
type Corner = int | UInt32[AnyArray, "..."]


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


class Chunk(NamedTuple):
    """The samples that rays take from some slices.

    Attributes:
        rays: The rays, in a shape that broadcasts with the rest.
        strides: Their steps through the flat voxels, from `Grid.strides`.
        slices: Each sample's slice.
        index: The flat index of the first of the four voxels around each sample.
        shares: How much of its slice each sample counts for.
    """

    rays: Rays
    strides: list[Any]
    slices: Float[Array, "..."]
    index: UInt32[Array, "..."]
    shares: Float[Array, "..."]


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


def split_ends(rays: Rays) -> tuple[Rays, Float[Array, "2 rays"], Bool[Array, ""]]:
    """The rays over whole slices, their two end slices, and whether those are left out of them.

    They are left out if any ray ends within a slice, as it does at a source inside the volume.
    """
    first, last = first_slice(rays), jnp.ceil(rays.high - 0.5)
    is_hit = rays.high > rays.low
    is_cut = (is_hit & ((first - 0.5 != rays.low) | (last + 0.5 != rays.high))).any()
    low, high = first - 0.5 + is_cut, jnp.where(is_hit, last + 0.5 - is_cut, 0)
    ends = jnp.stack([first, jnp.maximum(last, first + 1)])
    return rays._replace(low=low, high=high, is_whole=True), ends, is_cut


def chunk_of(first: Float[Array, "..."], count: int) -> Float[Array, "... count _"]:
    """`count` slices for each ray, from `first` on."""
    return first + jnp.arange(count, dtype=jnp.float32)[:, None]


def chunk_at(grid: Grid, rays: Rays, slices: Float[Array, "..."]) -> Chunk:
    """The rays' samples in these slices."""
    index = corner_index(grid, rays, slices)
    return Chunk(rays, grid.strides(rays.axis), slices, index, share(rays, slices))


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


def corner_at(grid: Grid, chunk: Chunk, corner: Corner) -> UInt32[Array, "..."]:
    """The flat index of one of each sample's four voxels."""
    _, right, down = chunk.strides
    offset, reach = corner // 2 * right + corner % 2 * down, right + down
    if not isinstance(reach, int):
        reach = grid.reach
        offset = jnp.minimum(offset, reach) if reach else offset
    # These bounds let the compiler drop the one that each gather would make.
    return jnp.minimum(chunk.index, np.uint32(grid.voxels.size - reach - 1)) + offset


def read(values: Shaped[Array, " size"], index: UInt32[Array, "*n"]) -> Shaped[Array, "*n"]:
    """`values[index]`, for indices in bounds."""
    numbers = jax.lax.GatherDimensionNumbers((), (0,), (0,))
    return jax.lax.gather(values, index[..., None], numbers, (1,), mode="promise_in_bounds")


def attenuation_at(grid: Grid, index: UInt32[Array, "*n"]) -> Float[Array, "*n"]:
    """The attenuation of the voxels at these places."""
    values = read(grid.voxels, index)
    return values if grid.convert is None else grid.convert(values)


def sample(
    grid: Grid, chunk: Chunk
) -> tuple[Float[Array, "..."], Float[Array, "..."], Float[Array, "..."]]:
    """The bilinear value of each sample, and its slopes along x and y."""
    values = [attenuation_at(grid, corner_at(grid, chunk, corner)) for corner in range(4)]
    x, y = fractions(grid, chunk)
    if grid.convert is None:
        v00, v01, v10, v11 = values
        near, far = v01 - v00, v11 - v10
        edge = v00 + y * near
        along_x = v10 + y * far - edge
        return edge + x * along_x, along_x, near + x * (far - near)

    def blend(across: Callable[..., Array], down: Callable[..., Array]) -> Array:
        rows = [
            down(y) * first + down(y - 1) * second for first, second in (values[:2], values[2:])
        ]
        return across(x) * rows[0] + across(x - 1) * rows[1]

    return blend(tent, tent), blend(_tent_slope, tent), blend(tent, _tent_slope)


def fractions(grid: Grid, chunk: Chunk) -> list[Float[Array, "..."]]:
    """How far each sample lies past its first voxel, along x and y.

    That is from 0 to 1, except in a border that is not stored, where the first voxel is one inward.
    """
    rays, slices = chunk.rays, chunk.slices
    position = [rays.x + slices * rays.dx, rays.y + slices * rays.dy]
    if grid.convert is None:
        return [part - jnp.floor(part) for part in position]
    ends = zip(position, grid.last(rays.axis)[1:], strict=True)
    return [part - jnp.clip(jnp.floor(part), 1, last - 2) for part, last in ends]


@jax.custom_jvp
def tent(distance: Float[Array, "..."]) -> Float[Array, "..."]:
    """The weight of a voxel in linear interpolation, at this signed distance past it."""
    weight = 1 - jnp.abs(distance)
    return jnp.where(weight > 0, weight, 0)


def _tent_slope(distance: Float[Array, "..."]) -> Float[Array, "..."]:
    """A sample that lies on a voxel takes the slope beyond it."""
    rising = jnp.where(distance < -1, 0, np.float32(1))
    return jnp.where(distance < 0, rising, jnp.where(distance < 1, np.float32(-1), 0))


tent.defjvps(lambda change, _, distance: change * _tent_slope(distance))


def weight_at(grid: Grid, chunk: Chunk, corner: Corner) -> Float[Array, "..."]:
    """The weight of the voxel that `corner_at` finds, in its ray's sum."""
    x, y = fractions(grid, chunk)
    in_x, in_y = (jnp.asarray(step, jnp.float32) for step in (corner // 2, corner % 2))
    return tent(x - in_x) * tent(y - in_y) * chunk.shares


def share(rays: Rays, slices: Float[Array, "..."]) -> Float[Array, "..."]:
    """How much each slice counts, from 0 to 1."""
    return jnp.maximum(
        jnp.minimum(slices + 0.5, rays.high) - jnp.maximum(slices - 0.5, rays.low), 0
    )
