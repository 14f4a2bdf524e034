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
from .clusters import draw_members
from .distance import distances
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


def describe_clusters(
    points: Float[Array, "views r c inner"],
    clusters: Int32[Array, " n"],
    centers: Float[Array, "levels slots inner"],
    used: Bool[Array, "levels slots"],
    key: PRNGKeyArray,
) -> tuple[Array, Array, Array]:
    """For each cluster: its median neighbors, Eq. 7's costs, and its spread.

    `clusters` numbers each path's cluster through all levels. The results are embedded paths
    [levels, slots, neighbors, inner]; the cost of the least EMD from each to each level
    [neighbors, levels, their levels, slots]; and the mean EMD from the members to each clustroid of
    their own level [levels, slots, slots].
    """
    (levels, slots, inner), (rows, columns) = centers.shape, points.shape[1:3]
    flat, others = points.reshape(-1, inner), centers.transpose(2, 1, 0).reshape(inner, -1)
    index, valid = draw_members(clusters, levels * slots, _MEMBERS, key)

    def describe(index: Array, valid: Array, own: Array) -> tuple[Array, Array, Array]:
        view, row, column = jnp.unravel_index(index[:, None], points.shape[:3])
        row = jnp.clip(row + OFFSETS[:, 0], 0, rows - 1)
        column = jnp.clip(column + OFFSETS[:, 1], 0, columns - 1)
        around = points[view, row, column].astype(jnp.float32).reshape(_MEMBERS, -1)
        members = valid.astype(jnp.float32)[None]
        middle = medians(around, members, _HALVINGS, exact=False).reshape(-1, inner)
        apart = distances(middle, others).reshape(-1, slots, levels)
        least = jnp.where(used.T, apart, np.finfo(np.float16).max).min(1)
        theirs = clusters.reshape(points.shape[:3])[view, row, column] // slots
        usual = product(jnp.take_along_axis(least, theirs.T, 1), members.T) / members.sum() + _FLOOR
        costs = (least / usual + jnp.log(usual)).astype(jnp.float16)
        spread = product(members, jnp.abs(flat[index][:, None] - own).sum(-1)) / members.sum()
        return middle, costs, spread[0]

    def skip(*arguments: Any) -> Any:
        return jax.tree.map(jnp.zeros_like, jax.eval_shape(describe, *arguments))

    middles, costs, spreads = jax.lax.map(
        lambda one: jax.lax.cond(one[1][0], describe, skip, *one),
        (index, valid, jnp.repeat(centers, slots, 0)),
    )
    return (
        middles.reshape(levels, slots, -1, inner),
        costs.reshape(levels, slots, -1, levels).transpose(2, 0, 3, 1),
        spreads.reshape(levels, slots, slots),
    )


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
