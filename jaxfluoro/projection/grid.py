"""The layout in memory of the voxels that the marcher reads."""

import math
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Float, Integer

from ..geometry.eager import AnyArray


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
