"""One DRR for each label of a CT's label map."""

import math

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Float, Integer

from ..geometry.camera import Camera
from ..geometry.pose import Pose
from ..geometry.volume import LabelChoice, Volume, attenuation
from .beam import cast
from .binning import binned_sums, fastest
from .folds import channel_sums
from .grid import Chunk, attenuation_at, corner_at, read, weight_at
from .prepared import Prepared
from .render import checked_view, grid_in_place, render, volume_of

# Derivatives, and accelerators, take up to this many labels one by one, as whole DRRs.
_MOST_PASSES = 6


def render_labels(
    volume: Volume | Prepared, camera: Camera, pose: Pose | None = None, *, labels: LabelChoice
) -> Float[Array, "rows columns labels"]:
    """One DRR for each of `labels`, along the last axis. Over all labels they sum to `render`.

    `labels` are values of the volume's label map. The other arguments are those of `render`.
    """
    chosen = jnp.ravel(jnp.asarray(labels, jnp.int32))
    # Outside jit, a label map on the volume's own grid is used without a copy.
    label_map = volume.label_at_voxels() if isinstance(volume, Volume) else None
    return _render_labels(volume, camera, checked_view(camera, pose), chosen, label_map)


@jax.jit
def _render_labels(
    volume: Volume | Prepared,
    camera: Camera,
    pose: Pose,
    chosen: Integer[Array, " labels"],
    label_map: Integer[Array, "i j k"] | None,
) -> Float[Array, "rows columns labels"]:
    volume = volume_of(volume)
    label_map = volume.label_at_voxels() if label_map is None else label_map
    arguments = volume, camera, pose, chosen, label_map
    if min(volume.shape) < 2:
        return _one_by_one(*arguments)
    is_many = _MOST_PASSES < len(chosen) < 2**31 // math.prod(camera.shape) - 1
    return fastest(_binned, _scattered if is_many else _one_by_one, *arguments)


def _binned(
    volume: Volume,
    camera: Camera,
    pose: Pose,
    chosen: Integer[Array, " labels"],
    label_map: Integer[Array, "i j k"],
) -> Float[Array, "rows columns labels"]:
    grid, flat = grid_in_place(volume), label_map.ravel()

    def terms(chunk: Chunk) -> list[tuple[Array, Array]]:
        places = [corner_at(grid, chunk, corner) for corner in range(4)]
        return [
            (read(flat, at), attenuation_at(grid, at) * weight_at(grid, chunk, corner))
            for corner, at in enumerate(places)
        ]

    def weigh(label: Array, value: Array) -> Array:
        return jnp.where(label == chosen[:, None], value, 0)

    beam = cast(grid, camera, pose.matrix)
    sums = binned_sums(grid, beam.rays(), len(chosen), terms, weigh, per_sample=4)
    return beam.image(sums * beam.mm_per_slice[:, None])


def _one_by_one(
    volume: Volume,
    camera: Camera,
    pose: Pose,
    chosen: Integer[Array, " labels"],
    label_map: Integer[Array, "i j k"],
) -> Float[Array, "rows columns labels"]:
    def drr(label: Integer[Array, ""]) -> Float[Array, "rows columns"]:
        values = jnp.where(label_map == label, attenuation(volume).values, 0)
        return render(Volume(values, volume.world_from_voxel, "attenuation"), camera, pose)

    return jnp.moveaxis(jax.lax.map(drr, chosen), 0, -1)


def _scattered(
    volume: Volume,
    camera: Camera,
    pose: Pose,
    chosen: Integer[Array, " labels"],
    label_map: Integer[Array, "i j k"],
) -> Float[Array, "rows columns labels"]:
    count = len(chosen)
    channels = jnp.full(label_map.shape, count, np.min_scalar_type(count))
    for number, label in enumerate(chosen):
        channels = jnp.where(label_map == label, number, channels)
    beam = cast(grid_in_place(volume), camera, pose.matrix)
    sums = channel_sums(beam.grid, beam.rays(), channels.ravel(), count)
    # A label that is asked for twice has its voxels in the later channel.
    later = count - 1 - jnp.argmax(chosen[:, None] == chosen[::-1], axis=1)
    return beam.image(sums[:, later] * beam.mm_per_slice[:, None])
