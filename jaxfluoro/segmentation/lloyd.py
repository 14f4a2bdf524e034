"""Clustering one group of points: Lloyd's algorithm, and the paper's two criteria for k.

Array shapes must be static, so every array has one slot for each possible cluster. The number of
clusters k is traced, and says how many slots are in use.
"""

from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
from jaxtyping import Array, Bool, Float, Int32, Integer

from ..geometry.linalg import product
from .distance import Metric, distances

#: Two clusters are merged unless their `isolation` is above this.
ISOLATED = 0.75
#: The number of nearest neighbors of each point that `isolation` counts.
NEIGHBORS = 10

# The bisection steps of a median: when it only has to rank clusterings, on the way to the exact
# result, and in the last iteration.
_ROUGH, _CLOSE, _FINE = 7, 9, 14
# The number of points that `isolation` is averaged over.
_QUERIES = 128


class Group(NamedTuple):
    """The points of one group, in random order. Those that are not `valid` are only padding."""

    points: Float[Array, "*batch n d"]
    valid: Bool[Array, "*batch n"]


class Fit(NamedTuple):
    """A clustering of one group.

    Attributes:
        centers: The center of each cluster.
        labels: The slot of each point's nearest center.
        gaps: The distance from each point to that center.
        sizes: The number of points in each cluster.
    """

    centers: Float[Array, "*batch slots d"]
    labels: Int32[Array, "*batch n"]
    gaps: Float[Array, "*batch n"]
    sizes: Float[Array, "*batch slots"]


def medians(
    points: Float[Array, "n d"],
    members: Float[Array, "slots n"],
    halvings: int | Integer[Array, ""],
    exact: Bool[Array, ""] | None = None,
) -> Float[Array, "slots d"]:
    """The median of each coordinate in each cluster. A row of `members` marks a cluster with ones.

    Sorting is slow, so the median is found by bisection: each of the `halvings` counts the members
    below the middle of an interval. If `exact`, the result then moves to the middle member's value,
    or to the mean of the middle two.
    """
    labels, half = members.argmax(0), members.sum(1, keepdims=True) / 2

    def count(limit: Float[Array, "slots d"]) -> Float[Array, "slots d"]:
        below = points <= limit.at[labels].get(mode="promise_in_bounds")
        return product(members, below.astype(half.dtype))

    def halve(_: Any, bracket: tuple[Array, Array]) -> tuple[Array, Array]:
        low, high = bracket
        middle = (low + high) / 2
        enough = count(middle) >= half
        return jnp.where(enough, low, middle), jnp.where(enough, middle, high)

    ends = [jnp.tile(end, (len(members), 1)) for end in (points.min(0), points.max(0))]
    low, high = jax.lax.fori_loop(0, halvings, halve, tuple(ends))

    def middle_value() -> Float[Array, "slots d"]:
        inside = members[:, :, None] > 0
        lower = jnp.where(inside & (points <= high[:, None]), points, ends[0][:, None]).max(1)
        upper = jnp.where(inside & (points > high[:, None]), points, ends[1][:, None]).min(1)
        return jnp.where(count(high) > half, lower, (lower + upper) / 2)

    rough = (low + high) / 2
    return rough if exact is None else jax.lax.cond(exact, middle_value, lambda: rough)


def lloyd(
    group: Group,
    centers: Float[Array, "slots d"],
    used: Bool[Array, " slots"],
    metric: Metric,
    iterations: int,
    exact: bool = False,
) -> Fit:
    """Lloyd's algorithm: alternately assign points to centers and move the centers.

    It stops when no label changes, or after `iterations`. With `exact`, the last iteration takes
    exact medians.
    """
    points, valid = group
    columns, slots = points.T, jnp.arange(len(centers), dtype=jnp.int32)

    def members_of(labels: Int32[Array, " n"]) -> Float[Array, "slots n"]:
        return ((labels == slots[:, None]) & valid).astype(jnp.float32)

    def move(fit: Fit, is_last: Bool[Array, ""]) -> Float[Array, "slots d"]:
        members = members_of(fit.labels)
        if metric == "l1" and exact:
            moved = medians(points, members, jnp.where(is_last, _FINE, _CLOSE), is_last)
        elif metric == "l1":
            moved = medians(points, members, _ROUGH)
        else:
            total = product(members, points)
            moved = total / jnp.maximum(fit.sizes, 1)[:, None]
        # An empty cluster restarts at the point that is farthest from its center.
        return jnp.where(fit.sizes[:, None] > 0, moved, points[fit.gaps.argmax()])

    def step(state: tuple[Array, Fit]) -> tuple[Array, Fit]:
        # `left` counts the remaining iterations. The first pass only assigns the points.
        left, fit = state
        centers = jax.lax.cond(left > iterations, lambda: fit.centers, lambda: move(fit, left == 1))
        # The branch keeps XLA from fusing the distances into the argmin, where it would not
        # vectorize them.
        apart = jax.lax.cond(
            used.any(),
            lambda: distances(centers, columns, metric),
            lambda: jnp.zeros_like(points, shape=(len(centers), len(points))),
        )
        apart = jnp.where(used[:, None], apart, jnp.inf)
        labels = jax.lax.argmin(apart, 0, jnp.int32)
        new = Fit(centers, labels, jnp.where(valid, apart.min(0), 0), members_of(labels).sum(1))
        # Once no label changes, only the iteration with exact medians is still needed, if any.
        return jnp.minimum(left - 1, jnp.where((labels != fit.labels).any(), left, int(exact))), new

    none = jnp.zeros_like(points[:, 0])
    start = Fit(centers, none.astype(jnp.int32) - 1, none, jnp.zeros_like(centers[:, 0]))
    return jax.lax.while_loop(lambda state: state[0] > 0, step, (jnp.int32(iterations + 1), start))[
        1
    ]


def validity(fit: Fit, k: Integer[Array, ""], metric: Metric) -> Float[Array, ""]:
    """The validity measure (Eq. 4), which is low for compact, well separated clusters.

    It is the mean squared distance from a point to its center, divided by the smallest squared
    distance between two centers.
    """
    slots = jnp.arange(len(fit.centers))
    apart = jnp.linalg.norm(
        fit.centers[:, None] - fit.centers, ord=1 if metric == "l1" else 2, axis=-1
    )
    separation = jnp.where((slots[:, None] < slots) & (slots < k), apart, jnp.inf).min()
    is_complete = ((fit.sizes > 0).sum() == k) & (separation > 0)
    return jnp.where(is_complete, jnp.sum((fit.gaps / separation) ** 2) / fit.sizes.sum(), jnp.inf)


def isolation(group: Group, labels: Int32[Array, " n"], metric: Metric) -> Float[Array, ""]:
    """Eq. 5: the mean fraction of a point's nearest neighbors that are in its own cluster."""
    count = min(_QUERIES, len(labels))
    apart = distances(group.points[:count], group.points.T, metric)
    others = group.valid & ~jnp.eye(count, len(labels), dtype=bool)
    nearest = jax.lax.top_k(jnp.where(others, -apart, -jnp.inf), min(NEIGHBORS, len(labels)))[1]
    counted = jnp.take_along_axis(others, nearest, 1) & group.valid[:count, None]
    same = counted & (labels[nearest] == labels[:count, None])
    return (same.sum() / jnp.maximum(counted.sum(), 1)).astype(jnp.float32)
