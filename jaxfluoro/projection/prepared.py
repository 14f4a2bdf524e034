"""A volume laid out for the marcher, with its pyramid."""

import itertools
import math
from typing import final

import equinox as eqx
import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Float

from ..geometry.linalg import matmul, transform
from ..geometry.summary import opaque, sides, single
from ..geometry.volume import LabelChoice, Labels, Volume, attenuation
from .grid import Grid, bordered, bordered_shape, reach_of

# The pyramid ends when no side is longer than this.
_COARSEST = 24
# A level serves pixels down to this fraction of its voxel's size.
_FINEST_PIXEL = 0.8


@final
class Prepared(eqx.Module):
    """What `prepare` returns: a volume's attenuation at every scale, in one buffer.

    Attributes:
        voxels: Each level with its border, flat, finest first, and then zeros.
        grid_frames: `world_from_voxel` of each level, border included.
        corners: The corners, in mm, of the box of voxels that holds all but air.
        labels: The volume's label map.
        shapes: The shape of each level.
    """

    voxels: Float[Array, "*batch size"]
    grid_frames: Float[Array, "*batch levels 4 4"]
    corners: Float[Array, "*batch 8 3"]
    labels: Labels | None
    shapes: tuple[tuple[int, ...], ...] = eqx.field(static=True)

    @property
    def grid(self) -> Grid:
        """The finest level."""
        shape = bordered_shape(self.shapes[0])
        voxels, reach = self.voxels, reach_of(shape)
        if voxels.size == sum(math.prod(bordered_shape(level)) for level in self.shapes):
            voxels = jnp.pad(voxels, (0, reach))  # Version 0.1.0 saved no zeros after the levels.
        return Grid(voxels, shape, self.grid_frames[0], max(self.shapes[0]), reach)

    @property
    def volume(self) -> Volume:
        """The attenuation as a plain volume."""
        grid, shape = self.grid, self.shapes[0]
        values = grid.voxels[: math.prod(grid.shape)].reshape(grid.shape)
        frame = grid.world_from_voxel
        frame = frame.at[:, 3].add(frame[:, :3].sum(1))
        return Volume(
            values[tuple(slice(1, size + 1) for size in shape)], frame, "attenuation", self.labels
        )

    @property
    def voxel_sizes(self) -> Float[Array, " levels"]:
        """The side in mm of a cube as large as each level's voxel."""
        axes = self.grid_frames[:, :3, :3]
        return jnp.cbrt(jnp.abs(jnp.sum(jnp.cross(axes[:, 0], axes[:, 1]) * axes[:, 2], axis=-1)))

    def grid_for(self, pixel_size: Float[Array, ""]) -> Grid:
        """The coarsest level that pixels of this size (mm) hardly resolve."""
        level = jnp.maximum(jnp.sum(_FINEST_PIXEL * self.voxel_sizes <= pixel_size) - 1, 0)
        shapes = np.array([bordered_shape(shape) for shape in self.shapes], np.int32)
        offsets = np.cumsum(shapes.prod(1), dtype=np.int32) - shapes.prod(1, dtype=np.int32)
        shape, offset = jnp.asarray(shapes)[level], jnp.asarray(offsets)[level]
        return self.grid._replace(
            shape=shape, world_from_voxel=self.grid_frames[level], offset=offset
        )

    def coarsest(self) -> tuple[Float[Array, " n"], Float[Array, "n 3"]]:
        """The attenuation and the place in mm of each voxel of the coarsest level."""
        indices = np.indices(bordered_shape(self.shapes[-1]), np.float32).reshape(3, -1).T
        grid = self.grid
        values = grid.voxels[-len(indices) - grid.reach : -grid.reach]
        return values, transform(self.grid_frames[-1], jnp.asarray(indices))

    def __repr__(self) -> str:
        if single(self.grid_frames, 3) is None:
            return opaque("Prepared", self.grid_frames, 3)
        labeled = "" if self.labels is None else ", labeled"
        return f"Prepared({sides(self.shapes[0])} voxels, {len(self.shapes)} levels{labeled})"


def prepare(volume: Volume | Prepared, labels: LabelChoice | None = None) -> Prepared:
    """Convert a volume to attenuation, lay it out for the marcher and build its pyramid.

    Do this once per patient. With `labels`, all other voxels become air.
    """
    if isinstance(volume, Prepared):
        if labels is None:
            return volume
        volume = volume.volume
    return _prepare(volume if labels is None else volume.select(labels))


@jax.jit
def _prepare(volume: Volume) -> Prepared:
    levels = [(attenuation(volume).values, volume.world_from_voxel)]
    while max(levels[-1][0].shape) > _COARSEST:
        levels.append(_halve(*levels[-1]))
    grids = [bordered(*level) for level in levels]
    return Prepared(
        jnp.concatenate([*(grid.voxels for grid in grids), jnp.zeros(grids[0].reach, jnp.float32)]),
        jnp.stack([grid.world_from_voxel for grid in grids]),
        _corners(*levels[min(1, len(levels) - 1)]),
        volume.labels,
        tuple(values.shape for values, _ in levels),
    )


def _halve(
    values: Float[Array, "i j k"], world_from_voxel: Float[Array, "4 4"]
) -> tuple[Float[Array, "a b c"], Float[Array, "4 4"]]:
    """Average pairs along the long axes. A short axis, such as that of thick slices, waits."""
    factors = [2 if 2 * size > max(values.shape) else 1 for size in values.shape]
    values = jnp.pad(
        values, [(0, size % factor) for size, factor in zip(values.shape, factors, strict=True)]
    )
    parts = [
        jax.lax.slice(values, start, values.shape, factors)
        for start in itertools.product(*map(range, factors))
    ]
    fine_from_coarse = np.diag([*factors, 1]).astype(np.float32)
    fine_from_coarse[:3, 3] = np.subtract(factors, 1) / 2
    return sum(parts[1:], parts[0]) / len(parts), matmul(
        world_from_voxel, jnp.asarray(fine_from_coarse)
    )


def _corners(
    values: Float[Array, "i j k"], world_from_voxel: Float[Array, "4 4"]
) -> Float[Array, "8 3"]:
    values = jnp.abs(jax.lax.stop_gradient(values))
    ends = []
    for others in ((1, 2), (0, 2), (0, 1)):
        filled = values.max(others) > 0
        ends.append((jnp.argmax(filled) - 0.5, filled.size - 0.5 - jnp.argmax(filled[::-1])))
    return transform(world_from_voxel, jnp.array(list(itertools.product(*ends)), jnp.float32))
