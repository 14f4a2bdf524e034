"""The CT in a new posture, and the displacement field that takes it there."""

import functools
import math
from collections.abc import Mapping
from typing import final

import equinox as eqx
import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Float, Integer

from ..geometry.checks import check_single, is_traced
from ..geometry.linalg import affine, invert_affine, matmul, transform
from ..geometry.pose import Pose
from ..geometry.volume import Labels, Volume, check_size
from ..projection.prepared import Prepared
from ..registration.result import Result
from .blend import Posture, map_planes
from .distances import map_bone, reach_along

_MARGIN = 1 / 16


@final
class DisplacementField(eqx.Module):
    """For each point of the cameras' world, the offset to the point of the CT that it shows.

    It points from the warped volume back to the CT, because that is the direction that resampling
    needs, in ITK too.

    Attributes:
        values: In mm. At a voxel's center `y` in the cameras' world, the warped volume shows the
            point `y + values` of the CT's frame.
        world_from_voxel: The field's grid, in the cameras' world.
        base: The rigid pose that moved the CT's grid there: the `rest` of `warp`.
    """

    values: Float[Array, "*batch i j k 3"]
    world_from_voxel: Float[Array, "*batch 4 4"]
    base: Pose


def warp(
    volume: Volume | Prepared,
    poses: Mapping[int, Pose | Result],
    *,
    rest: Pose | Result | None = None,
    margin: float = _MARGIN,
) -> Volume:
    """Deform a CT so that each bone is at its own pose, and the tissue between them follows.

    The result is already in the cameras' world, so render it with no pose. It keeps the CT's unit,
    and its label map is warped too. This works under jit and vmap, and is differentiable in the
    poses.

    Args:
        volume: A CT with a label map.
        poses: A pose or a result for each label value that is to stay rigid, as `register_bodies`
            returns them. A result's status is not looked at. Bones that are not listed bend with
            the tissue.
        rest: The pose of tissue that is far from the listed bones. By default it is the one that
            `register_bodies` found, if its results are given, and else the bones' mean pose.
        margin: The room for bones that move, as a fraction of the volume's size. The new grid is
            the volume's own, moved by `rest`, and longer at each end by this much. It slides to
            keep the bones inside. If that is not enough it grows, but not under jit, where shapes
            are fixed.
    """
    volume = volume.volume if isinstance(volume, Prepared) else volume
    posture, grid, _, shape = _placed(volume, poses, rest, margin)
    air = -1000.0 if volume.unit == "hu" else 0.0
    values, labels = _resample(volume.values, air, posture, shape)
    # The constructors would read every voxel again, to check it.
    return eqx.tree_at(
        lambda old: (old.values, old.world_from_voxel, old.labels),
        volume,
        (values, grid, Labels(labels, grid)),
    )


def displacement_field(
    volume: Volume | Prepared,
    poses: Mapping[int, Pose | Result],
    *,
    rest: Pose | Result | None = None,
    margin: float = _MARGIN,
    step: int = 1,
) -> DisplacementField:
    """The field by which `warp` resamples the volume, at every `step`-th voxel of its grid.

    The other arguments are those of `warp`. The field takes 12 bytes a voxel. With a `step` above
    1, joints are blurred over that many voxels.
    """
    if step < 1:
        raise ValueError(f"step must be a whole number of voxels, at least 1, not {step}")
    volume = volume.volume if isinstance(volume, Prepared) else volume
    posture, grid, base, shape = _placed(volume, poses, rest, margin)
    values = _displacements(volume.world_from_voxel, grid, posture, shape, step)
    return DisplacementField(values, grid * np.array([step, step, step, 1], np.float32), base)


def _placed(
    volume: Volume, poses: Mapping[int, Pose | Result], rest: Pose | Result | None, margin: float
) -> tuple[Posture, Float[Array, "4 4"], Pose, tuple[int, ...]]:
    """The posture, and the warped volume's grid: its affine, its base pose and its shape."""
    if not poses or not all(isinstance(key, int | np.integer) and key for key in poses):
        raise ValueError("give a pose for one or more labels other than 0, as in {27: pose}")
    if not 0 <= margin <= 2:
        raise ValueError(f"margin is a share of the volume's sides, from 0 to 2, not {margin}")
    keys = np.array(sorted(poses), np.int32)
    matrices = jnp.stack([_matrix(poses[key]) for key in sorted(poses)])
    rest = rest or next((one.rest for one in poses.values() if isinstance(one, Result)), None)
    held = matrices[0] if rest is None else _matrix(rest)
    posture, base, ends = _posture(volume, keys, matrices, held, rest is not None)
    size = np.array(volume.shape)
    pads = np.array([math.ceil(margin * side) for side in volume.shape])
    if not is_traced(ends):
        if len(missing := keys[np.asarray(posture.bones.high)[:, 0] < 0]):
            raise ValueError(f"no voxel of the volume has the labels {missing.tolist()}")
        low, high = np.asarray(ends, float)
        needed = (np.maximum(high, size - 1) - np.minimum(low, 0) + 1 - size) / 2
        notch = np.ceil(_MARGIN * size)  # Few shapes, so few programs.
        pads = np.where(needed > pads, notch * np.ceil(needed / notch), pads).astype(int)
    shape = tuple((size + 2 * pads).tolist())
    check_size("the grid that holds the bones at these poses", shape)
    posture, grid = _slid(posture, volume.world_from_voxel, base, ends, pads.astype(np.float32))
    return posture, grid, base, shape


def _matrix(pose: Pose | Result) -> Float[Array, "4 4"]:
    pose = pose.pose if isinstance(pose, Result) else pose
    if not isinstance(pose, Pose):
        raise TypeError("each pose must be a Pose or a Result; wrap a matrix in Pose.from_matrix")
    check_single("pose for each body", pose.matrix)
    if not is_traced(pose) and not np.isfinite(np.asarray(pose.matrix)).all():
        raise ValueError("a pose holds NaN or infinite values")
    return pose.matrix


@jax.jit
def _posture(
    volume: Volume,
    keys: Integer[Array, " n"],
    matrices: Float[Array, "n 4 4"],
    rest: Array,
    is_given: Array,
) -> tuple[Posture, Pose, Float[Array, "2 3"]]:
    """The posture on the CT's own grid, the base pose, and the indices that the bones span."""
    grid, spacing = jax.lax.stop_gradient((volume.world_from_voxel, volume.spacing))
    labels = volume.label_at_voxels()
    bones = jax.lax.map(lambda key: map_bone(labels, key, spacing), keys)
    centers = transform(grid, (bones.low + bones.high) / 2)
    base = Pose(jnp.where(is_given, rest, _mean(Pose(matrices), centers).matrix))

    def forward(matrix: Float[Array, "4 4"]) -> Float[Array, "4 4"]:
        own = volume.world_from_voxel
        return matmul(invert_affine(own), matmul(matmul(base.inverse().matrix, matrix), own))

    moves = jax.vmap(forward)(matrices)
    ends = jax.lax.map(lambda one: reach_along(*one), (bones, jax.lax.stop_gradient(moves[:, :3])))
    backward = jax.vmap(invert_affine)(moves)[:, :3]
    posture = Posture(labels, spacing, keys, bones, backward, jnp.zeros(3, np.float32))
    return posture, base, jnp.stack([ends[:, 0].min(0), ends[:, 1].max(0)])


def _mean(poses: Pose, centers: Float[Array, "n 3"]) -> Pose:
    """The mean rotation, placed so that the bodies' centers move by nothing on average."""
    quaternions = jax.vmap(Pose.quaternion)(poses)
    signs = jnp.where((quaternions * quaternions[0]).sum(1, keepdims=True) < 0, -1, 1)
    turn = Pose.from_quaternion((signs * quaternions).sum(0))
    shift = jax.vmap(Pose.apply)(poses, centers).mean(0) - turn.apply(centers.mean(0))
    return Pose(affine(turn.rotation, shift))


@jax.jit
def _slid(
    posture: Posture, grid: Array, base: Pose, ends: Float[Array, "2 3"], pads: Float[Array, "3"]
) -> tuple[Posture, Float[Array, "4 4"]]:
    """The posture on the padded grid, which slides by whole voxels to hold the bones."""
    last = np.array(posture.labels.shape, np.float32) + 2 * pads - 1
    corner = jnp.minimum(jnp.maximum(-pads, jnp.ceil(ends[1]) - last), jnp.floor(ends[0]))
    slide = affine(jnp.eye(3, dtype=np.float32), corner)
    posture = posture._replace(ct_from_grid=matmul(posture.ct_from_grid, slide), corner=corner)
    return posture, matmul(base.matrix, matmul(grid, slide))


@functools.partial(jax.jit, static_argnums=(1, 3))
def _resample(
    values: Array, air: float, posture: Posture, shape: tuple[int, ...]
) -> tuple[Array, Array]:
    def plane(_: Array, sources: list[Array], labels: Array) -> tuple[Array, Array]:
        return jax.scipy.ndimage.map_coordinates(values, sources, order=1, cval=air), labels

    return map_planes(plane, posture, shape)


@functools.partial(jax.jit, static_argnums=(3, 4))
def _displacements(
    ct: Array, grid: Array, posture: Posture, shape: tuple[int, ...], step: int
) -> Array:
    def plane(i: Array, sources: list[Array], _: Array) -> Array:
        j, k = step * jnp.indices(sources[0].shape, np.float32)
        voxels = jnp.stack([jnp.full_like(j, i), j, k], -1)
        return transform(ct, jnp.stack(sources, -1)) - transform(grid, voxels)

    return map_planes(plane, posture, shape, step=step)
