"""The ends of a CT: the planes at which the scan cuts off the patient.

An X-ray also shows the anatomy beyond them, so there it cannot be expected to match a DRR.
"""

from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Bool, Float

from ..geometry.camera import Camera
from ..geometry.linalg import apply, dot, invert_affine, length, transform, unit
from ..geometry.pose import Pose
from ..geometry.volume import WATER, Volume

# Both are fractions of the largest area of tissue in any slice. A slice with less than the first is
# empty. The body counts as cut off if the second-to-last nonempty slice has more than the second.
_EMPTY, _CUT = 0.03, 0.2
# A cut makes an edge in the image only if the sine of its angle to the rays is less than this.
_GRAZING = 0.5


class Ends(NamedTuple):
    """The six voxel planes that bound a CT's tissue, in the CT's own world frame (before any pose).

    Attributes:
        planes: The dot product of a row with (x, y, z, 1) is the distance in mm beyond that plane.
        is_cut: Whether the body is cut off at each plane.
        radii: The radius in mm of a disk with the area of each cut.
        center: The centroid of the tissue.
    """

    planes: Float[Array, "6 4"]
    is_cut: Bool[Array, "6"]
    radii: Float[Array, "6"]
    center: Float[Array, "3"]


def find_ends(volume: Volume) -> Ends:
    """Find the ends of the tissue in a volume of attenuation values.

    They need not be the ends of the voxel grid, which may have been padded with air.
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
    """Estimate the fraction of each ray's course through the patient that is beyond the CT."""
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
