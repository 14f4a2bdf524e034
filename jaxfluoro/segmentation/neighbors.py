"""The `neighbors` method: Eq. 7, tabulated.

A DRR at a coarser resolution is every n-th ray of a finer one, so its paths have the same
signatures. A pixel's neighbor at that resolution is the pixel n away.

A term of Eq. 7 is a distance d, not a probability. It is read as exponential, with the mean s that
it has in the cluster's own members, so its cost is d / s + log s.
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

#: The pixels from one ray to the next at each resolution.
RESOLUTIONS = (4, 16, 48)
#: The (rows, columns) to each neighbor: up, down, left and right, at each resolution.
OFFSETS = np.array(
    [(far * r, far * c) for far in RESOLUTIONS for r, c in ((-1, 0), (1, 0), (0, -1), (0, 1))],
    np.int32,
)

# The members of a cluster that its median neighbors and its spread are measured on.
_MEMBERS = 64
_HALVINGS = 9
# Added to each mean, in HU, since a cluster of a few paths can fit itself exactly.
_FLOOR = 1.0
# The EMD to a level that has no signature.
_FAR = float(np.finfo(np.float16).max)


def describe_clusters(
    points: Float[Array, "views r c inner"],
    clusters: Int32[Array, " n"],
    centers: Float[Array, "levels slots inner"],
    used: Bool[Array, "levels slots"],
    key: PRNGKeyArray,
) -> tuple[Array, Array, Array]:
    """For each cluster: its median neighbors, the means s of Eq. 7's terms, and its spread.

    `clusters` numbers each path's cluster through all levels. The results are embedded paths
    [levels, slots, neighbors, inner]; HU [levels, slots, neighbors]; and the mean EMD from the
    members to each clustroid of their own level [levels, slots, slots].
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
        theirs = clusters.reshape(points.shape[:3])[view, row, column] // slots
        apart = jnp.abs(centers[theirs] - middle[:, None]).sum(-1)
        least = jnp.where(used[theirs], apart, _FAR).min(-1)
        usual = product(members, least)[0] / members.sum() + _FLOOR
        spread = product(members, jnp.abs(flat[index][:, None] - own).sum(-1)) / members.sum()
        return middle.astype(jnp.float16), usual, spread[0]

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


def _least_distances(
    neighbors: Float[Array, "levels slots neighbors inner"],
    centers: Float[Array, "levels slots inner"],
    used: Bool[Array, "levels slots"],
) -> Float[Array, "levels slots neighbors levels"]:
    """The EMD from each cluster's median neighbors to the nearest clustroid of each level."""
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
    """The terms of Eq. 7, by neighbor, level, the neighbor's level and slot."""
    least = _least_distances(neighbors, embed(clustroids, bins), clustroids.any(-1))
    scales = jnp.maximum(scales, _FLOOR)[..., None]
    return (least / scales + jnp.log(scales)).astype(jnp.float16).transpose(2, 0, 3, 1)


def scales_of_costs(
    costs: Float[Array, "neighbors levels levels slots"],
    neighbors: Float[Array, "levels slots neighbors inner"],
    clustroids: Float[Array, "levels slots bins"],
    bins: PathBins,
) -> Float[Array, "levels slots neighbors"]:
    """The scales that `cost_table` was given: a cost rises by 1 / s for each HU of distance."""
    used = clustroids.any(-1)
    least, learned = _least_distances(neighbors, embed(clustroids, bins), used), used.any(1)
    least = jnp.where(learned, least - least.mean(-1, where=learned, keepdims=True), 0)
    rise = jnp.sum(least * jnp.where(learned, costs.transpose(1, 3, 0, 2), 0), -1)
    return jnp.sum(least**2, -1) / jnp.maximum(rise, 1e-12)


def neighbor_costs(
    table: Float[Array, "neighbors levels levels slots"],
    levels: Int32[Array, "r c"],
    known: Bool[Array, "r c"],
    offsets: Int32[Array, "neighbors 2"],
) -> Float[Array, "r c slots"]:
    """Eq. 7 for each pixel and cluster. A neighbor that is not `known` adds nothing."""
    rows, columns = (np.arange(size, dtype=np.int32) for size in levels.shape)
    marked, (count, _, side, slots) = jnp.where(known, levels, -1), table.shape
    theirs = jax.lax.map(
        lambda offset: marked[jnp.clip(rows + offset[0], 0, rows[-1])][
            :, jnp.clip(columns + offset[1], 0, columns[-1])
        ],
        offsets,
    )

    def row(index: Array) -> Float[Array, "c slots"]:
        near = theirs[:, index]
        entries = (np.arange(count, dtype=np.int32)[:, None] * side + levels[index]) * side + near
        terms = table.reshape(-1, slots).at[entries].get(mode="clip", wrap_negative_indices=False)
        return jnp.sum(jnp.where(near[..., None] >= 0, terms.astype(jnp.float32), 0), 0)

    return jax.lax.map(row, rows)
