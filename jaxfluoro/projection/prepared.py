"""A volume laid out for the marcher, with its pyramid."""

import dataclasses
import itertools
import math
from typing import Any, final

import equinox as eqx
import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Float, Integer

from ..geometry.eager import AnyArray
from ..geometry.summary import opaque, sides, single
from ..geometry.volume import LabelChoice, Labels, Volume, attenuation
from ..stages import stage
from .grid import Grid, bordered, bordered_shape, reach_of, unbordered
from .pyramid import COARSEST, Outline, VolumePyramid, buffer_length
from .solids import band_of, depths_of

# The tables of a pyramid have this many rows. Spare rows repeat the coarsest one.
_MOST_LEVELS = 16


@final
class Prepared(eqx.Module):
    """What `prepare` returns: a volume's attenuation at every scale, in one buffer.

    Attributes:
        voxels: Each pyramid level with its border, flat, finest first, and then zeros up to one of
            a few lengths, so that patients share compiled programs.
        grid_frames: `world_from_voxel` of each pyramid level, border included.
        corners: The corners of the box that holds all but air, in the volume's frame (mm).
        labels: The volume's label map.
        shapes: The shape of each pyramid level.
        overview: The coarsest pyramid level, filled up with air to a cube.
        depths: For a mesh, the depth below its surface, laid out like `voxels`.
    """

    voxels: Float[Array, "*batch size"]
    grid_frames: Float[Array, "*batch levels 4 4"]
    corners: Float[Array, "*batch 8 3"]
    labels: Labels | None
    shapes: tuple[tuple[int, ...], ...] = eqx.field(static=True)
    overview: Float[Array, "*batch side side side"]
    depths: Float[Array, "*batch size"] | None = None

    @property
    def grid(self) -> Grid:
        """The finest pyramid level."""
        shape = bordered_shape(self.shapes[0])
        return Grid(self.voxels, shape, self.grid_frames[0], max(self.shapes[0]), reach_of(shape))

    @property
    def volume(self) -> Volume:
        """The attenuation as a `Volume`."""
        values, frame = unbordered(self.voxels, self.grid_frames[0], self.shapes[0])
        if self.depths is None:
            return Volume(values, frame, "attenuation", self.labels)
        distances = unbordered(self.depths, frame, self.shapes[0])[0] - band_of(frame)
        return Volume(values, frame, "attenuation", self.labels, distances)

    @property
    def length(self) -> int:
        """How much of `voxels` the pyramid levels fill."""
        return sum(math.prod(bordered_shape(shape)) for shape in self.shapes)

    @property
    def pyramid(self) -> VolumePyramid:
        """The same voxels with their shapes as data, so that no program depends on them."""
        return VolumePyramid(self.voxels, jnp.asarray(self.layout), self.outline, self.depths)

    @property
    def outline(self) -> Outline:
        """Where its matter lies."""
        return Outline(self.corners, self.overview, self.grid_frames)

    @property
    def layout(self) -> Integer[np.ndarray, "levels 4"]:
        """Each pyramid level's shape, border included, and its offset in `voxels`."""
        shapes = np.array([bordered_shape(shape) for shape in self.shapes], np.int32)
        offsets = np.cumsum(shapes.prod(1)) - shapes.prod(1)
        rows = np.minimum(np.arange(self.grid_frames.shape[-3]), len(shapes) - 1)
        return np.column_stack([shapes, offsets])[rows].astype(np.int32)

    @property
    def voxel_sizes(self) -> Float[Array, " levels"]:
        """The side in mm of a cube as large as each pyramid level's voxel."""
        return self.outline.voxel_sizes[: len(self.shapes)]

    def grid_for(self, pixel_size: Float[Array, ""]) -> Grid:
        """The coarsest pyramid level that pixels of this size (mm) hardly resolve."""
        return self.pyramid.grid_for(pixel_size)

    def coarsest(self) -> tuple[Float[Array, " n"], Float[Array, "n 3"]]:
        """The attenuation of each voxel of `overview`, and its place in the volume's frame (mm)."""
        return self.overview.ravel(), self.outline.masses()[1]

    def __repr__(self) -> str:
        if single(self.grid_frames, 3) is None:
            return opaque("Prepared", self.grid_frames, 3)
        labeled = "" if self.labels is None else ", labeled"
        return f"Prepared({sides(self.shapes[0])} voxels, {len(self.shapes)} levels{labeled})"


def prepare(volume: Volume | Prepared, labels: LabelChoice | None = None) -> Prepared:
    """Convert a volume to attenuation, lay it out for the marcher and build its pyramid.

    Do this once per patient. With `labels`, one or more values of the volume's label map, all
    other voxels become air.
    """
    if isinstance(volume, Prepared):
        if labels is None:
            return volume
        volume = volume.volume
    return _prepare(volume if labels is None else volume.select(labels))


def levels_of(
    values: Float[AnyArray, "i j k"], frame: Float[AnyArray, "4 4"], beyond: str = "constant"
) -> list[Any]:
    """The values and `world_from_voxel` of each pyramid level, finest first.

    An odd side is padded in the mode `beyond`.
    """
    levels = [(values, frame)]
    while max(levels[-1][0].shape) > COARSEST:
        levels.append(_halve(*levels[-1], beyond))
    return levels


def laid_out(
    values: Float[AnyArray, "i j k"],
    frame: Float[AnyArray, "4 4"],
    distances: Float[AnyArray, "i j k"] | None = None,
) -> Prepared:
    """The pyramid of some attenuation, with no zeros after it. NumPy arrays compile nothing."""
    xp, levels = values.__array_namespace__(), levels_of(values, frame)
    grids = [bordered(*level) for level in levels]
    frames = xp.stack([grid.world_from_voxel for grid in grids])
    coarsest, depths = levels[-1][0], None
    if distances is not None:
        layers = [
            bordered(depths_of(*level), level[1]) for level in levels_of(distances, frame, "edge")
        ]
        depths = jnp.asarray(xp.concatenate([layer.voxels for layer in layers]))
    rows = np.minimum(np.arange(max(_MOST_LEVELS, len(grids))), len(grids) - 1)
    return Prepared(
        jnp.asarray(xp.concatenate([grid.voxels for grid in grids])),
        jnp.asarray(frames[rows]),
        jnp.asarray(_corners(*levels[min(1, len(levels) - 1)])),
        None,
        tuple(values.shape for values, _ in levels),
        jnp.asarray(xp.pad(coarsest, [(0, COARSEST - size) for size in coarsest.shape])),
        depths,
    )


@stage
def halved(volume: Volume) -> Volume:
    """The attenuation at the second pyramid level."""
    level = _halve(attenuation(volume).values, volume.world_from_voxel, "constant")
    return Volume(*level, "attenuation")


@stage
def _prepare(volume: Volume) -> Prepared:
    ready = laid_out(attenuation(volume).values, volume.world_from_voxel, volume.distances)
    spare = buffer_length(ready.length, ready.grid.reach) - ready.length
    voxels, depths = jax.tree.map(lambda a: jnp.pad(a, (0, spare)), (ready.voxels, ready.depths))
    return dataclasses.replace(ready, voxels=voxels, depths=depths, labels=volume.labels)


def _halve(
    values: Float[AnyArray, "i j k"], frame: Float[AnyArray, "4 4"], beyond: str
) -> tuple[Any, Any]:
    """Average pairs along the long axes. A short axis, such as that of thick slices, waits."""
    factors = [2 if 2 * size > max(values.shape) else 1 for size in values.shape]
    spare = [(0, size % factor) for size, factor in zip(values.shape, factors, strict=True)]
    values = values.__array_namespace__().pad(values, spare, beyond)
    parts = [
        values[i :: factors[0], j :: factors[1], k :: factors[2]]
        for i, j, k in itertools.product(*map(range, factors))
    ]
    fine_from_coarse = np.diag([*factors, 1]).astype(np.float32)
    fine_from_coarse[:3, 3] = np.subtract(factors, 1) / 2
    return sum(parts[1:], parts[0]) / len(parts), (frame[..., None] * fine_from_coarse).sum(1)


def _corners(values: Float[AnyArray, "i j k"], frame: Float[AnyArray, "4 4"]) -> Any:
    xp, is_matter, ends = values.__array_namespace__(), values != 0, []
    for others in ((1, 2), (0, 2), (0, 1)):
        filled = is_matter.any(others)
        ends.append((filled.argmax() - 0.5, filled.size - 0.5 - filled[::-1].argmax()))
    indices = xp.asarray(list(itertools.product(*ends)), dtype=np.float32)
    return (frame[:3, :3] * indices[:, None]).sum(-1) + frame[:3, 3]
