"""Where a CT cuts the patient off. An X-ray also shows the anatomy past there."""

from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Bool, Float

from ..geometry.camera import Camera
from ..geometry.linalg import apply, dot, invert_affine, length, transform, unit
from ..geometry.pose import Pose
from ..geometry.volume import WATER, Volume

# As shares of the largest slice's area of tissue: a slice with less than the first is empty, and
# the body is cut off if the slice next to the last that is not empty has more than the second.
_EMPTY, _CUT = 0.03, 0.2
# A cut leaves an edge in the image only if the sine of its angle to the rays is under this.
_GRAZING = 0.5


class Ends(NamedTuple):
    """The six planes of voxels that bound a CT's tissue.

    Attributes:
        planes: Each takes (x, y, z, 1) to the mm beyond it.
        is_cut: Whether the body is cut off there.
        radii: In mm, of a disk with the area of that cut.
        center: Of the tissue.
    """

    planes: Float[Array, "6 4"]
    is_cut: Bool[Array, "6"]
    radii: Float[Array, "6"]
    center: Float[Array, "3"]


def find_ends(volume: Volume) -> Ends:
    """The ends of the tissue, and not of the grid, which may have been filled up with air.

    The volume must hold attenuation.
    """

    def count(plane: Array) -> tuple[Array, Array]:
        tissue = plane > WATER / 2
        return tissue.sum(1, jnp.float32), tissue.sum(0, jnp.float32)

    rows, columns = jax.lax.map(count, volume.values)
    profiles, side = (rows.sum(1), rows.sum(0), columns.sum(0)), max(volume.shape)
    areas = jnp.stack([jnp.pad(profile, (0, side - len(profile))) for profile in profiles])
    filled, index = areas > _EMPTY * areas.max(1, keepdims=True), np.arange(side, dtype=np.int32)
    last = jnp.stack([jnp.where(filled, index, side).min(1), jnp.where(filled, index, 0).max(1)], 1)
    outward = np.array([-1, 1], np.int32)
    cuts = jnp.take_along_axis(areas, jnp.clip(last - outward, 0, side - 1), 1)

    voxel_from_world = invert_affine(volume.world_from_voxel)[:3]
    per_mm = length(voxel_from_world[:, :3])[:, None]
    planes = (
        jnp.stack([voxel_from_world] * 2, 1).at[..., 3].add(-last - outward.astype(np.float32) / 2)
    )
    edges = volume.world_from_voxel[:3, :3].T
    faces = length(jnp.cross(jnp.roll(edges, 1, 0), jnp.roll(edges, 2, 0)))[:, None]
    middle = (areas * index).sum(1) / jnp.maximum(areas.sum(1), 1)
    return Ends(
        (planes * (outward / per_mm)[..., None]).reshape(6, 4),
        (cuts > _CUT * areas.max(1, keepdims=True)).ravel(),
        jnp.sqrt(cuts * faces / np.pi).ravel(),
        transform(volume.world_from_voxel, middle),
    )


def share_past(ends: Ends, camera: Camera, pose: Pose) -> Float[Array, "rows columns"]:
    """About what share of each ray's way through the patient lies past the CT's ends."""
    pixels = np.indices(camera.shape, np.float32)[::-1].transpose(1, 2, 0)
    origins, directions = camera.rays(pixels)
    volume_from_world = invert_affine(pose.matrix)
    origins = transform(volume_from_world, origins)
    directions = unit(apply(volume_from_world[:3, :3], directions))
    middles = origins + dot(ends.center - origins, directions)[..., None] * directions
    beyond = apply(ends.planes[:, :3], middles) + ends.planes[:, 3]
    sines = jnp.abs(apply(ends.planes[:, :3], directions))
    shares = jnp.clip(0.5 + beyond / (2 * ends.radii * sines + 1), 0, 1)
    return jnp.where(ends.is_cut & (sines < _GRAZING), shares, 0).max(-1)
