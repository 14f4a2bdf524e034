"""The `neighbors` method: the paper's Eq. 7, precomputed as a table.

Eq. 7 favors a cluster if the paths that typically surround its members could give the gray levels
that surround the pixel. It looks at several resolutions. A coarser DRR is every n-th ray of a finer
one, so it has the same signatures, and a pixel's neighbor in it is the pixel n away.

A term of Eq. 7 is a distance d, not a probability. It is modeled as exponentially distributed, with
the mean s that it has among the cluster's own members. Its cost (negative log-likelihood) is then d
/ s + log s.
"""

from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Bool, Float, Int32, PRNGKeyArray

from ..geometry.linalg import product
from ..projection.paths import PathBins
from .clusters import draw_members
from .distance import distances, embed
from .lloyd import medians

#: The distance in pixels to the neighbors at each resolution.
RESOLUTIONS = (4, 16, 48)
#: The (row, column) offset of each neighbor: up, down, left and right, at each resolution.
OFFSETS = np.array(
    [
        (distance * r, distance * c)
        for distance in RESOLUTIONS
        for r, c in ((-1, 0), (1, 0), (0, -1), (0, 1))
    ],
    np.int32,
)

# The number of a cluster's members that its median neighbors and its spread are estimated from.
_MEMBERS = 64
_HALVINGS = 9
# This many HU are added to each mean s, which could be 0 for a cluster of a few paths.
_FLOOR = 1.0
# The EMD that is assigned to a gray level with no signature.
_FAR = float(np.finfo(np.float16).max)


def describe_clusters(
    points: Float[Array, "views r c inner"],
    clusters: Int32[Array, " n"],
    centers: Float[Array, "levels slots inner"],
    used: Bool[Array, "levels slots"],
    key: PRNGKeyArray,
) -> tuple[Array, Array, Array]:
    """For each cluster: its median neighbors, the means s of the terms of Eq. 7, and its spread.

    `clusters` holds the cluster of each path, as gray level * slots + slot. The median neighbors
    are embedded paths [levels, slots, neighbors, inner]. The means are in HU [levels, slots,
    neighbors]. The spread is the mean EMD from the cluster's members to each clustroid of their
    gray level [levels, slots, slots].
    """
    (levels, slots, inner), (rows, columns) = centers.shape, points.shape[1:3]
    flat = points.reshape(-1, inner)
    index, valid = draw_members(clusters, levels * slots, _MEMBERS, key)

    def describe(index: Array, valid: Array, own: Array) -> tuple[Array, Array, Array]:
        view, row, column = jnp.unravel_index(index[:, None], points.shape[:3])
        row = jnp.clip(row + OFFSETS[:, 0], 0, rows - 1)
        column = jnp.clip(column + OFFSETS[:, 1], 0, columns - 1)
        around = points[view, row, column].astype(jnp.float32).reshape(_MEMBERS, -1)
        members = valid.astype(jnp.float32)[None]
        middle = medians(around, members, _HALVINGS).reshape(-1, inner)
        neighbor_levels = clusters.reshape(points.shape[:3])[view, row, column] // slots
        apart = jnp.abs(centers[neighbor_levels] - middle[:, None]).sum(-1)
        least = jnp.where(used[neighbor_levels], apart, _FAR).min(-1)
        scale = product(members, least)[0] / members.sum() + _FLOOR
        spread = product(members, jnp.abs(flat[index][:, None] - own).sum(-1)) / members.sum()
        return middle.astype(jnp.float16), scale, spread[0]

    def skip(*arguments: Any) -> Any:
        return jax.tree.map(jnp.zeros_like, jax.eval_shape(describe, *arguments))

    middles, scales, spreads = jax.lax.map(
        lambda one: jax.lax.cond(one[1][0], describe, skip, *one),
        (index, valid, jnp.repeat(centers, slots, 0)),
    )
    return (
        middles.reshape(levels, slots, -1, inner),
        scales.reshape(levels, slots, -1),
        spreads.reshape(levels, slots, slots),
    )


def _nearest_distances(
    neighbors: Float[Array, "levels slots neighbors inner"],
    centers: Float[Array, "levels slots inner"],
    used: Bool[Array, "levels slots"],
) -> Float[Array, "levels slots neighbors levels"]:
    """The EMD from each cluster's median neighbors to the nearest clustroid of each gray level."""
    levels, slots, count, inner = neighbors.shape
    others = centers.transpose(2, 1, 0).reshape(inner, -1)

    def least(middles: Array) -> Array:
        apart = distances(middles.astype(jnp.float32), others).reshape(count, slots, levels)
        return jnp.where(used.T, apart, _FAR).min(1)

    def skip(_: Array) -> Array:
        return jnp.zeros((count, levels), jnp.float32)

    clusters = used.ravel(), neighbors.reshape(-1, count, inner)
    found = jax.lax.map(lambda one: jax.lax.cond(one[0], least, skip, one[1]), clusters)
    return found.reshape(levels, slots, count, levels)


@jax.jit
def cost_table(
    neighbors: Float[Array, "levels slots neighbors inner"],
    scales: Float[Array, "levels slots neighbors"],
    clustroids: Float[Array, "levels slots bins"],
    bins: PathBins,
) -> Float[Array, "neighbors levels levels slots"]:
    """The costs of Eq. 7, indexed by neighbor, gray level, the neighbor's gray level, and slot."""
    least = _nearest_distances(neighbors, embed(clustroids, bins), clustroids.any(-1))
    scales = jnp.maximum(scales, _FLOOR)[..., None]
    return (least / scales + jnp.log(scales)).astype(jnp.float16).transpose(2, 0, 3, 1)


def scales_of_costs(
    costs: Float[Array, "neighbors levels levels slots"],
    neighbors: Float[Array, "levels slots neighbors inner"],
    clustroids: Float[Array, "levels slots bins"],
    bins: PathBins,
) -> Float[Array, "levels slots neighbors"]:
    """Recover the means s that `cost_table` was given, from the slope 1 / s of cost against EMD."""
    used = clustroids.any(-1)
    least, learned = _nearest_distances(neighbors, embed(clustroids, bins), used), used.any(1)
    least = jnp.where(learned, least - least.mean(-1, where=learned, keepdims=True), 0)
    rise = jnp.sum(least * jnp.where(learned, costs.transpose(1, 3, 0, 2), 0), -1)
    return jnp.sum(least**2, -1) / jnp.maximum(rise, 1e-12)


def neighbor_costs(
    table: Float[Array, "neighbors levels levels slots"],
    levels: Int32[Array, "r c"],
    known: Bool[Array, "r c"],
    offsets: Int32[Array, "neighbors 2"],
) -> Float[Array, "r c slots"]:
    """The total cost of Eq. 7 for each pixel and cluster. Only `known` neighbors contribute."""
    rows, columns = (np.arange(size, dtype=np.int32) for size in levels.shape)
    masked_levels, (count, _, side, slots) = jnp.where(known, levels, -1), table.shape
    neighbor_levels = jax.lax.map(
        lambda offset: masked_levels[jnp.clip(rows + offset[0], 0, rows[-1])][
            :, jnp.clip(columns + offset[1], 0, columns[-1])
        ],
        offsets,
    )

    def row(index: Array) -> Float[Array, "c slots"]:
        near = neighbor_levels[:, index]
        entries = (np.arange(count, dtype=np.int32)[:, None] * side + levels[index]) * side + near
        terms = table.reshape(-1, slots).at[entries].get(mode="clip", wrap_negative_indices=False)
        return jnp.sum(jnp.where(near[..., None] >= 0, terms.astype(jnp.float32), 0), 0)

    return jax.lax.map(row, rows)
