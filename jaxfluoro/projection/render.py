"""Digitally reconstructed radiographs."""

import math

import jax
import jax.numpy as jnp
from jaxtyping import Array, Float

from ..geometry.camera import Camera
from ..geometry.checks import check_single
from ..geometry.pose import Pose
from ..geometry.volume import LabelChoice, Volume, attenuation, from_hu
from .beam import cast
from .grid import Grid, bordered, in_place
from .prepared import Prepared
from .slabs import Slabs

# Copying a voxel into a bordered grid takes as long as this many samples save there.
_SAMPLES_PER_COPY = 10


def render(
    volume: Volume | Prepared | Slabs,
    camera: Camera,
    pose: Pose | None = None,
    *,
    labels: LabelChoice | None = None,
) -> Float[Array, "rows columns"]:
    """The DRR: the integral of attenuation along each pixel's ray. Dense is bright, and air is 0.

    It works under jit and vmap, and is differentiable in the pose, the camera and the volume.

    Args:
        volume: In either unit, prepared, or as slabs. HU become attenuation first.
        camera: The view.
        pose: Where the volume sits in the camera's world. By default, where its own affine puts it.
        labels: Render only the voxels with this label, or with one of these.
    """
    if labels is not None:
        volume = volume_of(volume).select(labels)
    return _render(volume, camera, checked_view(camera, pose))


def project(
    grid: Grid, camera: Camera, pose: Pose, *, whole_slices: bool = False
) -> Float[Array, "rows columns"]:
    """The DRR of a grid. `Beam` explains `whole_slices`."""
    beam = cast(grid, camera, pose.matrix, whole_slices=whole_slices)
    return beam.image(beam.integral() * beam.mm_per_depth)


def checked_view(camera: Camera, pose: Pose | None) -> Pose:
    """The pose, or the identity, after checking that it and the camera are one of each."""
    if not isinstance(camera, Camera):
        raise TypeError(f"the camera must be a Camera, not {type(camera).__name__}")
    if pose is None:
        pose = Pose.identity()
    if not isinstance(pose, Pose):
        raise TypeError("the pose must be a Pose; wrap a matrix in Pose.from_matrix")
    check_single("camera", camera.matrix)
    check_single("pose", pose.matrix)
    return pose


def volume_of(volume: Volume | Prepared | Slabs) -> Volume:
    """The volume itself, or the attenuation that was prepared from it."""
    if isinstance(volume, Slabs):
        raise ValueError("slabs keep no labels; build them from prepare(volume, labels)")
    return volume.volume if isinstance(volume, Prepared) else volume


@jax.jit
def _render(volume: Volume | Prepared | Slabs, camera: Camera, pose: Pose) -> Float[Array, "r c"]:
    if isinstance(volume, Slabs):
        return volume.project(camera, pose)
    if isinstance(volume, Prepared):
        return project(volume.grid, camera, pose)
    return project(_grid_for(volume, camera), camera, pose)


def _grid_for(volume: Volume, camera: Camera) -> Grid:
    """The volume as it is, unless so many samples are taken that a bordered copy pays."""
    samples = math.prod(camera.shape) * max(volume.shape)
    if min(volume.shape) < 2 or samples > _SAMPLES_PER_COPY * volume.values.size:
        return bordered(attenuation(volume).values, volume.world_from_voxel)
    return grid_in_place(volume)


def grid_in_place(volume: Volume) -> Grid:
    """The grid that reads the volume's own buffer."""
    convert = from_hu if volume.unit == "hu" else jnp.asarray
    return in_place(volume.values, volume.world_from_voxel, convert)
