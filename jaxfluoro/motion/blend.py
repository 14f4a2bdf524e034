"""For each voxel of a warped volume, the place in the CT that it shows.

Each bone's rigid motion gives one such place. These are averaged on a coarse grid of nodes,
weighted by the inverse distance to the bones at their new poses. A voxel that lies in a bone then
takes that bone's place exactly.
"""

from collections.abc import Callable
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Float, Integer, Shaped

from ..geometry.linalg import length
from .distances import Bone, distance_to

# The most cells between nodes along an axis.
_CELLS = 160
# A bone has no weight where the nearest one is under this share of its distance.
_CUTOFF = 0.1
# Weights fall with this power of the distance. A higher one is more local, and folds sooner.
_POWER = 1.3
# Tissue follows a bone up to this many mm from it, plus three times the distance that it moved.
_YIELD = 50.0

# For a plane of voxels: the CT's three indices, and the label.
type _Shown = tuple[list[Array], Array]


class Posture(NamedTuple):
    """The bones, and where they lie on the warped volume's grid.

    Attributes:
        labels: The CT's label map, on its own grid.
        spacing: The mm between voxels, in both grids.
        keys: Each bone's label value.
        bones: Each bone's distance map.
        ct_from_grid: For each bone, from the warped volume's indices to the CT's.
        corner: The CT's indices of the warped volume's first voxel, where nothing moves.
    """

    labels: Integer[Array, "i j k"]
    spacing: Float[Array, "3"]
    keys: Integer[Array, " bones"]
    bones: Bone
    ct_from_grid: Float[Array, "bones 3 4"]
    corner: Float[Array, "3"]


def map_planes(
    function: Callable[[Array, list[Array], Array], Any],
    posture: Posture,
    shape: tuple[int, ...],
    step: int = 1,
) -> Any:
    """Stack `function(i, sources, labels)` over the planes of a grid, holding one plane at a time.

    `sources` are the CT's three indices [j, k] for every `step`-th voxel of plane `i`.
    """
    strides = [-(-size // _CELLS) for size in shape]
    nodes = [
        np.arange(0, size + stride, stride, dtype=np.float32)
        for size, stride in zip(shape, strides, strict=True)
    ]
    at_nodes = jax.checkpoint(lambda i: _blend(posture, [i, *np.ix_(*nodes[1:])]))
    offsets, nearest, clearance = jax.lax.map(at_nodes, nodes[0])
    j, k = (np.arange(0, size, step, dtype=np.int32) for size in shape[1:])
    cell = length(posture.spacing * np.array(strides, np.float32))
    margin = cell + length(posture.bones.stride * posture.spacing).max()

    @jax.checkpoint
    def plane(i: Integer[Array, ""]) -> Any:
        voxels = [i, j[:, None], k[None]]
        offset = offsets
        for axis, (index, stride) in enumerate(zip((i, j, k), strides, strict=True)):
            offset = _between(offset, index, stride, axis)
        blended = [voxels[axis] + posture.corner[axis] + offset[axis] for axis in range(3)]
        node = [(index + s // 2) // s for index, s in zip((i, j, k), strides, strict=True)]

        tissue = blended, _nearest_voxel(posture.labels, blended)

        def with_bones() -> _Shown:
            second, first = nearest[node[0]][:, node[1]][:, :, node[2]]
            return _with_bone(posture, first, voxels, _with_bone(posture, second, voxels, tissue))

        return function(i, *jax.lax.cond(clearance[node[0]] < margin, with_bones, lambda: tissue))

    return jax.lax.map(plane, np.arange(0, shape[0], step, dtype=np.int32))


def _nearest_voxel(values: Shaped[Array, "i j k"], voxels: list[Array]) -> Array:
    """The value of the voxel in which each point lies, and 0 outside the grid."""
    index = tuple(jnp.floor(index + 0.5).astype(np.int32) for index in voxels)
    return values.at[index].get(mode="fill", fill_value=0, wrap_negative_indices=False)


def _blend(posture: Posture, voxels: list[Any]) -> tuple[Array, Array, Array]:
    """Blend the bones' motions on one plane of nodes.

    Returns the offsets, each node's second nearest and nearest bone, and the least mm to any bone.
    """
    still = [index + corner for index, corner in zip(voxels, posture.corner, strict=True)]

    def propose(bone: Bone, matrix: Array) -> tuple[Array, Array, Array]:
        source = _mapped(matrix, voxels)
        offset = jnp.stack([moved - index for moved, index in zip(source, still, strict=True)])
        # How far the nearest point of the bone's box has moved.
        inset = [jnp.clip(source[n], bone.low[n], bone.high[n]) - source[n] for n in range(3)]
        linear = jnp.linalg.inv(matrix[:, :3]) - np.eye(3, dtype=np.float32)
        travel = jnp.stack(_mapped(jnp.pad(linear, ((0, 0), (0, 1))), inset)) - offset
        travel = length(jnp.moveaxis(travel, 0, -1) * posture.spacing)
        return offset, distance_to(bone, source, posture.spacing), travel

    offsets, distances, travels = jax.vmap(propose)(posture.bones, posture.ct_from_grid)
    first = distances.argmin(0)
    numbers = np.arange(len(distances))[:, None, None]
    second = jnp.where(numbers == first, np.inf, distances).argmin(0)
    clearance = distances.min()
    # The rest is one more body, which proposes no offset.
    to_rest = jnp.maximum((_YIELD + 3 * travels - distances).max(0), 1e-4)
    distances = jnp.concatenate([distances, to_rest[None]])
    nearness = distances.min(0) / distances - _CUTOFF
    weights = jnp.where(nearness > 0, jnp.maximum(nearness, 1e-9) ** _POWER, 0)
    offset = (weights[: len(offsets), None] * offsets).sum(0) / weights.sum(0)
    return offset, jnp.stack([second, first]).astype(np.int16), clearance


def _with_bone(posture: Posture, bone: Array, voxels: list[Any], shown: _Shown) -> _Shown:
    """The CT's indices and label value for each voxel, exact for those that lie in `bone`.

    A voxel outside the bone whose blended place falls in it gets the label value 0.
    """
    matrix = [[column[bone] for column in row.T] for row in posture.ct_from_grid.swapaxes(0, 1)]
    source, key, (others, labels) = _mapped(matrix, voxels), posture.keys[bone], shown
    found = _nearest_voxel(posture.labels, source)
    sources = [jnp.where(found == key, *pair) for pair in zip(source, others, strict=True)]
    return sources, jnp.where(found == key, found, jnp.where(labels == key, 0, labels))


def _mapped(matrix: Any, voxels: list[Any]) -> list[Array]:
    """An affine map [3, 4] of points that are given as their three indices."""
    return [row[0] * voxels[0] + row[1] * voxels[1] + row[2] * voxels[2] + row[3] for row in matrix]


def _between(values: Array, index: Any, stride: int, axis: int) -> Array:
    """Linear interpolation along an axis, between nodes that are `stride` voxels apart."""
    before, after = (jnp.take(values, index // stride + n, axis, mode="clip") for n in (0, 1))
    share = (index % stride).astype(np.float32) / stride
    return before + (share[:, None] if axis == 1 else share) * (after - before)
