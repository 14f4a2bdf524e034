"""The distance to each bone, from a small map about it."""

from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Bool, Float, Integer

from ..geometry.linalg import length

# Every map has this many nodes a side, so that a bone takes 1 MB whatever the size of the CT.
_SIDE = 64


class Bone(NamedTuple):
    """A bone's distance map. Places are voxel indices of the CT.

    Attributes:
        distance: The mm from each node to the nearest one in the bone.
        origin: The first node.
        stride: The voxels from one node to the next.
        low: The first corner of the bone's bounding box.
        high: The last corner. It lies before `low` if no voxel has the bone's label value.
    """

    distance: Float[Array, "*bones n n n"]
    origin: Float[Array, "*bones 3"]
    stride: Float[Array, "*bones 3"]
    low: Float[Array, "*bones 3"]
    high: Float[Array, "*bones 3"]


def map_bone(labels: Integer[Array, "i j k"], label: Array, spacing: Float[Array, "3"]) -> Bone:
    """The distance map of the voxels where the label map `labels` has the value `label`."""

    def shadows(plane: Integer[Array, "j k"]) -> tuple[Array, Array]:
        return (plane == label).any(1), (plane == label).any(0)

    along_j, along_k = jax.lax.map(shadows, labels)
    ends = [_ends(seen) for seen in (along_j.any(1), along_j.any(0), along_k.any(0))]
    low, high = jnp.stack(ends, axis=1)
    side = min(_SIDE, max(labels.shape) + 4)
    stride = jnp.maximum(-((low - high) // (side - 4)), 1)
    origin = (low + high - stride * (side - 1)) // 2
    for axis in range(3):
        nodes = origin[axis] + stride[axis] * np.arange(side, dtype=np.int32)
        nodes = jnp.where(nodes < 0, labels.shape[axis], nodes)
        labels = jnp.take(labels, nodes, axis, mode="fill", fill_value=0)
    distance = _distance_transform(labels == label, stride * spacing)
    return Bone(distance, *jnp.stack([origin, stride, low, high]).astype(np.float32))


def distance_to(bone: Bone, voxels: list[Array], spacing: Float[Array, "3"]) -> Array:
    """The mm from points, given as their three indices, to one bone.

    Beyond the map this is a lower bound, which meets the map's values at its faces.
    """
    last, nodes, beyond = len(bone.distance) - 1, [], jnp.zeros((), np.float32)
    for axis, index in enumerate(voxels):
        origin, stride = bone.origin[axis], bone.stride[axis]
        nodes.append(jnp.clip((index - origin) / stride, 0, last))
        face = origin + stride * nodes[-1]
        to_box = jnp.abs(face - jnp.clip(face, bone.low[axis], bone.high[axis]))
        past = jnp.abs(index - face)
        beyond += past * (past + 2 * to_box) * spacing[axis] ** 2
    within = jax.scipy.ndimage.map_coordinates(bone.distance, nodes, order=1, mode="nearest")
    return jnp.sqrt(within**2 + beyond + 1e-8)


def reach_along(bone: Bone, rows: Float[Array, "n 4"]) -> Float[Array, "2 n"]:
    """The least and the greatest of each affine function of the indices, over one bone."""
    nodes = jnp.indices(bone.distance.shape, np.float32, sparse=True)

    def extremes(row: Float[Array, "4"]) -> Float[Array, "2"]:
        values = row[3] + sum(
            row[axis] * (bone.origin[axis] + bone.stride[axis] * nodes[axis]) for axis in range(3)
        )
        inside, between = bone.distance == 0, length(row[:3] * bone.stride)
        least = jnp.min(values, where=inside, initial=np.inf) - between
        return jnp.stack([least, jnp.max(values, where=inside, initial=-np.inf) + between])

    return jax.lax.map(extremes, rows).T


def _ends(seen: Bool[Array, " n"]) -> Integer[Array, "2"]:
    index = np.arange(len(seen), dtype=np.int32)
    return jnp.stack([jnp.where(seen, index, len(seen)).min(), jnp.where(seen, index, -1).max()])


def _distance_transform(inside: Bool[Array, "n n n"], mm: Float[Array, "3"]) -> Array:
    """The Euclidean distance transform, one axis at a time. With nothing inside, all is far."""
    index = jnp.arange(len(inside), dtype=np.float32)

    def along_first(squared: Array, step: Array) -> tuple[Array, None]:
        def nearer(best: Array, source: tuple[Array, Array]) -> tuple[Array, None]:
            plane, place = source
            return jnp.minimum(best, plane + (step * (index - place))[:, None, None] ** 2), None

        return jnp.moveaxis(jax.lax.scan(nearer, squared, (squared, index))[0], 0, 2), None

    return jnp.sqrt(jax.lax.scan(along_first, jnp.where(inside, 0, np.float32(1e12)), mm)[0])
