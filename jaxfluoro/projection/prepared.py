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
from ..stages import stage
from .grid import Grid, bordered, bordered_shape, reach_of, unbordered
from .pyramid import COARSEST, Outline, VolumePyramid, buffer_length

# The tables of a pyramid have this many rows. The coarsest level fills those that are left.
_MOST_LEVELS = 16


@final
class Prepared(eqx.Module):
    """What `prepare` returns: a volume's attenuation at every scale, in one buffer.

    Attributes:
        voxels: Each pyramid level with its border, flat, finest first, and then zeros up to one of
            a few lengths, so that patients share compiled programs.
        grid_frames: `world_from_voxel` of each pyramid level, border included.
        corners: The corners, in mm, of the box of voxels that holds all but air.
        labels: The volume's label map.
        shapes: The shape of each pyramid level.
        overview: The coarsest level, filled up with air to a cube.
    """

    voxels: Float[Array, "*batch size"]
    grid_frames: Float[Array, "*batch levels 4 4"]
    corners: Float[Array, "*batch 8 3"]
    labels: Labels | None
    shapes: tuple[tuple[int, ...], ...] = eqx.field(static=True)
    overview: Float[Array, "*batch side side side"]

    @property
    def grid(self) -> Grid:
        """The finest level."""
        shape = bordered_shape(self.shapes[0])
        return Grid(self.voxels, shape, self.grid_frames[0], max(self.shapes[0]), reach_of(shape))

    @property
    def volume(self) -> Volume:
        """The attenuation as a plain volume."""
        values, frame = unbordered(self.voxels, self.grid_frames[0], self.shapes[0])
        return Volume(values, frame, "attenuation", self.labels)

    @property
    def length(self) -> int:
        """How much of `voxels` the pyramid levels fill."""
        return sum(math.prod(bordered_shape(shape)) for shape in self.shapes)

    @property
    def pyramid(self) -> VolumePyramid:
        """The same voxels with their shapes as data, so that no program depends on them."""
        shapes = np.array([bordered_shape(shape) for shape in self.shapes], np.int32)
        offsets = np.cumsum(shapes.prod(1)) - shapes.prod(1)
        rows = np.minimum(np.arange(self.grid_frames.shape[-3]), len(shapes) - 1)
        layout = jnp.asarray(np.column_stack([shapes, offsets])[rows].astype(np.int32))
        outline = Outline(self.corners, self.overview, self.grid_frames)
        return VolumePyramid(self.voxels, layout, outline)

    @property
    def voxel_sizes(self) -> Float[Array, " levels"]:
        """The side in mm of a cube as large as each pyramid level's voxel."""
        return self.pyramid.outline.voxel_sizes[: len(self.shapes)]

    def grid_for(self, pixel_size: Float[Array, ""]) -> Grid:
        """The coarsest level that pixels of this size (mm) hardly resolve."""
        return self.pyramid.grid_for(pixel_size)

    def coarsest(self) -> tuple[Float[Array, " n"], Float[Array, "n 3"]]:
        """The attenuation and the place in mm of each voxel of the coarsest level."""
        return self.overview.ravel(), self.pyramid.outline.masses()[1]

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


def levels_of(volume: Volume) -> list[tuple[Float[Array, "..."], Float[Array, "4 4"]]]:
    """The attenuation and `world_from_voxel` of each pyramid level, finest first."""
    levels = [(attenuation(volume).values, volume.world_from_voxel)]
    while max(levels[-1][0].shape) > COARSEST:
        levels.append(_halve(*levels[-1]))
    return levels


@stage
def _prepare(volume: Volume) -> Prepared:
    levels = levels_of(volume)
    grids = [bordered(*level) for level in levels]
    used = sum(grid.voxels.size for grid in grids)
    zeros = jnp.zeros(buffer_length(used, grids[0].reach) - used, jnp.float32)
    frames = jnp.stack([grid.world_from_voxel for grid in grids])
    coarsest = levels[-1][0]
    return Prepared(
        jnp.concatenate([*(grid.voxels for grid in grids), zeros]),
        frames[np.minimum(np.arange(max(_MOST_LEVELS, len(grids))), len(grids) - 1)],
        _corners(*levels[min(1, len(levels) - 1)]),
        volume.labels,
        tuple(values.shape for values, _ in levels),
        jnp.pad(coarsest, [(0, COARSEST - size) for size in coarsest.shape]),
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
