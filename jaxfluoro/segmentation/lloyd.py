"""Clustering one group of points: Lloyd's iteration, its starts, and the paper's two criteria.

Every array has room for the most clusters. `k` is traced, and says how many slots are in use.
"""

from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
from jaxtyping import Array, Bool, Float, Int32, Integer, PRNGKeyArray

from ..geometry.linalg import product
from .distance import Metric, distances

#: Two clusters stay apart only if their isolation is above this.
ISOLATED = 0.75
#: The neighbors of each point that isolation looks at.
NEIGHBORS = 10

# Bradley and Fayyad's subsamples, and the points in each for every slot.
_SUBSAMPLES = 4
_PER_SLOT = 4
# Halvings of a coordinate's range, for a median that only has to rank clusterings.
_ROUGH = 7
# The points whose neighbors are counted for isolation.
_QUERIES = 128


class Group(NamedTuple):
    """Points in random order. Those that are not `valid` come last, and repeat valid ones."""

    points: Float[Array, "*batch n d"]
    valid: Bool[Array, "*batch n"]


class Fit(NamedTuple):
    """Centers, each point's nearest and its distance to that, and the size of each cluster."""

    centers: Float[Array, "*batch slots d"]
    labels: Int32[Array, "*batch n"]
    gaps: Float[Array, "*batch n"]
    sizes: Float[Array, "*batch slots"]


def medians(
    points: Float[Array, "n d"], members: Float[Array, "slots n"], halvings: int, exact: bool
) -> Float[Array, "slots d"]:
    """The median of each coordinate over each cluster's members, which are rows of zeros and ones.

    It halves each coordinate's range by counting, which needs no sort. With `exact` it then moves
    to the middle value, or to the mean of the middle two.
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
    if not exact:
        return (low + high) / 2
    inside = members[:, :, None] > 0
    lower = jnp.where(inside & (points <= high[:, None]), points, ends[0][:, None]).max(1)
    upper = jnp.where(inside & (points > high[:, None]), points, ends[1][:, None]).min(1)
    return jnp.where(count(high) > half, lower, (lower + upper) / 2)


def lloyd(
    group: Group,
    centers: Float[Array, "slots d"],
    used: Bool[Array, " slots"],
    metric: Metric,
    iterations: int,
    halvings: int = _ROUGH,
) -> Fit:
    """Assign points and move centers in turn, until nothing changes or `iterations` are done."""
    points, valid = group
    columns, slots = points.T, jnp.arange(len(centers), dtype=jnp.int32)

    def members_of(labels: Int32[Array, " n"]) -> Float[Array, "slots n"]:
        return ((labels == slots[:, None]) & valid).astype(jnp.float32)

    def move(fit: Fit) -> Float[Array, "slots d"]:
        members = members_of(fit.labels)
        if metric == "l1":
            moved = medians(points, members, halvings, exact=halvings > _ROUGH)
        else:
            total = product(members, points)
            moved = total / jnp.maximum(fit.sizes, 1)[:, None]
        # An empty cluster starts again at the point that is served worst.
        return jnp.where(fit.sizes[:, None] > 0, moved, points[fit.gaps.argmax()])

    def step(state: tuple[Array, Fit, Array]) -> tuple[Array, Fit, Array]:
        done, fit, _ = state
        centers = jax.lax.cond(done < 0, lambda fit: fit.centers, move, fit)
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
        return done + 1, new, (labels != fit.labels).any()

    none = jnp.zeros_like(points[:, 0])
    start = Fit(centers, none.astype(jnp.int32) - 1, none, jnp.zeros_like(centers[:, 0]))
    state = (jnp.int32(-1), start, jnp.bool_(True))
    return jax.lax.while_loop(lambda state: (state[0] < iterations) & state[2], step, state)[1]


def subsamples(group: Group, slots: int, metric: Metric, key: PRNGKeyArray) -> tuple[Group, Array]:
    """Small subsamples, and in each a list of scattered points: the first k start k clusters."""
    size = _PER_SLOT * slots
    index = jnp.arange(_SUBSAMPLES * size).reshape(_SUBSAMPLES, size)
    points = group.points[index % jnp.maximum(group.valid.sum(), 1)]

    def pick(gaps: Array, luck: Array) -> tuple[Array, Array]:
        # The farthest point, give or take a random factor, so that the subsamples disagree.
        chosen = points[jnp.arange(_SUBSAMPLES), (gaps * luck).argmax(1)]
        apart = jnp.linalg.norm(points - chosen[:, None], ord=1 if metric == "l1" else 2, axis=-1)
        return jnp.minimum(gaps, apart), chosen

    luck = jax.random.uniform(key, (slots, *index.shape), jnp.float32, 0.5, 1)
    seeds = jax.lax.scan(pick, jnp.full(index.shape, 1e30, jnp.float32), luck)[1]
    return Group(points, jnp.ones(index.shape, bool)), seeds.swapaxes(0, 1)


def refined_start(
    parts: Group, seeds: Float[Array, "parts slots d"], used: Bool[Array, " slots"], metric: Metric
) -> Float[Array, "slots d"]:
    """Bradley and Fayyad's start: cluster each subsample, then their pooled centers from each."""

    def stage(state: tuple[Group, Array], _: None) -> tuple[tuple[Group, Array], Fit]:
        fits = jax.lax.map(lambda one: lloyd(one[0], one[1], used, metric, 2), state)
        centers = jnp.where(used[:, None], fits.centers, fits.centers[:, :1])
        pool = Group(centers.reshape(-1, seeds.shape[-1]), jnp.tile(used, _SUBSAMPLES))
        pools = jax.tree.map(lambda part: jnp.stack([part] * _SUBSAMPLES), pool)
        return (pools, fits.centers), fits

    # A pool is as large as a subsample, so one compiled stage serves both.
    fits = jax.lax.scan(stage, (parts, seeds), length=2)[1]
    return fits.centers[1, fits.gaps[1].sum(1).argmin()]


def validity(fit: Fit, k: Integer[Array, ""], metric: Metric) -> Float[Array, ""]:
    """Eq. 4: the mean squared distance to the own center, over the least between two centers."""
    slots = jnp.arange(len(fit.centers))
    apart = jnp.linalg.norm(
        fit.centers[:, None] - fit.centers, ord=1 if metric == "l1" else 2, axis=-1
    )
    least = jnp.where((slots[:, None] < slots) & (slots < k), apart, jnp.inf).min()
    whole = ((fit.sizes > 0).sum() == k) & (least > 0)
    return jnp.where(whole, jnp.sum((fit.gaps / least) ** 2) / fit.sizes.sum(), jnp.inf)


def isolation(group: Group, labels: Int32[Array, " n"], metric: Metric) -> Float[Array, ""]:
    """Eq. 5: the mean fraction of a point's nearest neighbors that are in its own cluster."""
    count = min(_QUERIES, len(labels))
    apart = distances(group.points[:count], group.points.T, metric)
    others = group.valid & ~jnp.eye(count, len(labels), dtype=bool)
    nearest = jax.lax.top_k(jnp.where(others, -apart, -jnp.inf), min(NEIGHBORS, len(labels)))[1]
    counted = jnp.take_along_axis(others, nearest, 1) & group.valid[:count, None]
    same = counted & (labels[nearest] == labels[:count, None])
    return (same.sum() / jnp.maximum(counted.sum(), 1)).astype(jnp.float32)
