"""k-medians clustering of many groups of points at once."""

from typing import Any, final

import equinox as eqx
import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Bool, Float, Int32, Integer, PRNGKeyArray

from ..geometry.checks import Numbers, checked, is_traced
from .distance import Metric, norms
from .draws import random_bits
from .lloyd import ISOLATED, Fit, Group, isolation, lloyd, validity
from .starts import refined_starts

#: The maximum number of clusters in a group.
MAX_CLUSTERS = 64

# A value of k is considered only if its clusters would average at least this many points.
_MIN_POINTS = 8
# The search for k and for the initial centers uses 1 in this many points of the sample.
_SEARCH_DIVISOR = 4
# The most iterations of Lloyd's algorithm: in that search, and in the final fit to the sample.
_SEARCH_ITERATIONS, _FINAL_ITERATIONS = 5, 6
# The number of points whose distances are computed at once.
_BLOCK = 256


@final
class Clusters(eqx.Module):
    """The result of `kmedians`.

    Each group has one slot for each possible cluster. Its clusters fill the first slots, roughly in
    order of decreasing size.

    Attributes:
        centers: The center of each cluster, and zero in unused slots.
        weights: The number of points in each cluster.
        labels: The cluster label of each point, which is the slot of its nearest center.
        distances: The distance from each point to that center.
    """

    centers: Float[Array, "*batch groups slots d"]
    weights: Int32[Array, "*batch groups slots"]
    labels: Int32[Array, "*batch n"]
    distances: Float[Array, "*batch n"]

    @property
    def k(self) -> Integer[Array, "*batch groups"]:
        """The number of clusters in each group."""
        return (self.weights > 0).sum(-1)


def kmedians(
    points: Numbers,
    groups: Numbers,
    k: int | tuple[int, int] = (2, 8),
    *,
    key: PRNGKeyArray,
    group_count: int | None = None,
    metric: str = "l1",
    sample: int = 1024,
) -> Clusters:
    """Cluster the points of each group separately, all in one compiled program.

    The initial centers come from the refinement of Bradley and Fayyad. For speed, the centers of a
    large group are fitted on a random `sample` of it, and k and the initial centers are chosen on a
    quarter of that sample. The labels and the weights count every point.

    Args:
        points: Vectors [n, d]. To cluster paths by their earth mover's distance, pass
            `segmentation.embed(paths, bins)`.
        groups: The group of each point [n], as integers from 0.
        k: The number of clusters in each group; a group with fewer distinct points gets fewer.
            Given a pair (minimum, maximum), k is chosen by the validity measure of Russakoff et al.
            (Eq. 4), and two clusters that are not isolated from each other (Eq. 5) are merged. A
            group with fewer than 8 * minimum points then becomes one cluster.
        key: A JAX random key.
        group_count: The number of groups, by default max(groups) + 1. It is required if `groups` is
            traced.
        metric: "l1" for k-medians, or "l2" for k-means.
        sample: The most points of a group that its centers are fitted on.
    """
    if not (isinstance(points, jax.Array) and points.dtype == jnp.float16 and points.ndim == 2):
        points = checked("points", points, (None, None))
    groups = jnp.asarray(groups) if is_traced(groups) else np.asarray(groups)
    if groups.shape != points.shape[:1] or groups.dtype.kind not in "iu":
        raise ValueError(f"groups must be {len(points)} whole numbers, one for each point")
    if isinstance(groups, np.ndarray):
        group_count = int(groups.max()) + 1 if group_count is None else group_count
        if groups.min() < 0 or groups.max() >= group_count:
            raise ValueError(f"groups must be from 0 to {group_count - 1}")
    elif group_count is None:
        raise ValueError("under jit or vmap, give group_count: it decides the result's shape")
    choices = tuple(range(k[0], k[1] + 1)) if isinstance(k, tuple) else (k,)
    if not choices or choices[0] < 1 + isinstance(k, tuple) or choices[-1] > MAX_CLUSTERS:
        raise ValueError(
            f"k must be from 1 to {MAX_CLUSTERS}, "
            f"or a pair (minimum, maximum) with a minimum of at least 2, not {k}"
        )
    if metric not in ("l1", "l2"):
        raise ValueError(f"metric must be 'l1' or 'l2', not {metric!r}")
    if sample < _SEARCH_DIVISOR * choices[-1]:
        raise ValueError(f"sample must be at least {_SEARCH_DIVISOR * choices[-1]} for this k")
    groups, choose = jnp.asarray(groups, jnp.int32), isinstance(k, tuple)
    return _kmedians(points, groups, key, group_count, choices, choose, metric, sample)


def draw_members(
    groups: Int32[Array, " n"], group_count: int, size: int, key: PRNGKeyArray
) -> tuple[Int32[Array, "groups size"], Bool[Array, "groups size"]]:
    """The indices of `size` random points of each group, and which of them are valid.

    A smaller group is filled up with repeats, which are not valid. Points whose group equals
    `group_count` are never drawn.
    """
    # One sort both groups and shuffles: its keys hold the group in the high bits, and random low
    # bits.
    spare = 32 - group_count.bit_length()
    shuffle = random_bits(key, 0, groups.shape) >> (32 - spare)
    order = jax.lax.sort(
        ((groups.astype(jnp.uint32) << spare) | shuffle, jnp.arange(len(groups), dtype=jnp.int32)),
        is_stable=False,
    )[1]
    counts = jnp.zeros(group_count, jnp.int32).at[groups].add(1)[:, None]
    position = jnp.arange(size, dtype=jnp.int32)
    index = jnp.cumsum(counts, 0) - counts + position % jnp.maximum(counts, 1)
    return order.at[index].get(mode="clip"), position < counts


@eqx.filter_jit
def _kmedians(
    points: Float[Array, "n d"],
    groups: Int32[Array, " n"],
    key: PRNGKeyArray,
    group_count: int,
    choices: tuple[int, ...],
    choose: bool,
    metric: Metric,
    sample: int,
) -> Clusters:
    slots = choices[-1]
    members = draw_members(groups, group_count, min(sample, len(points)), key)

    def fit(index: Array, valid: Array) -> tuple[Array, Array]:
        group = Group(points[index].astype(jnp.float32), valid)
        small = Group(*(part[: sample // _SEARCH_DIVISOR] for part in group))
        centers, k = _search(small, choices, choose, metric, key)
        fit = lloyd(group, centers, jnp.arange(slots) < k, metric, _FINAL_ITERATIONS, exact=True)
        order = jnp.argsort(-fit.sizes)
        return fit.centers[order], fit.sizes[order] > 0

    def skip(*_: Any) -> tuple[Array, Array]:
        return jnp.zeros((slots, points.shape[1]), jnp.float32), jnp.zeros(slots, bool)

    centers, used = jax.lax.map(lambda one: jax.lax.cond(one[1][0], fit, skip, *one), members)
    labels, gaps = nearest(points, groups, centers, used, metric)
    weights = jnp.zeros((group_count, slots), jnp.int32).at[groups, labels].add(1)
    return Clusters(jnp.where(weights[..., None] > 0, centers, 0), weights, labels, gaps)


def _search(
    group: Group, choices: tuple[int, ...], choose: bool, metric: Metric, key: PRNGKeyArray
) -> tuple[Float[Array, "slots d"], Integer[Array, ""]]:
    """Choose k, and return rough centers for it together with k."""
    ks = jnp.array(choices, jnp.int32)
    used = jnp.arange(choices[-1]) < ks[:, None]

    def attempt(centers: Array, used: Array, k: Integer[Array, ""]) -> tuple[Fit, Array]:
        fit = lloyd(group, centers, used, metric, _SEARCH_ITERATIONS)
        return fit, validity(fit, k, metric)

    starts = refined_starts(group, used, metric, key)
    fits, scores = jax.lax.map(lambda one: attempt(*one), (starts, used, ks))
    if not choose:
        return fits.centers[0], ks[0]
    scores = jnp.where(ks * _MIN_POINTS <= group.valid.sum(), scores, jnp.inf)
    best = scores.argmin()
    merge = jax.lax.cond(
        ks[best] == 2, lambda: isolation(group, fits.labels[0], metric) <= ISOLATED, lambda: False
    )
    return fits.centers[best], jnp.where(merge | jnp.isinf(scores[best]), 1, ks[best])


def center_distances(
    points: Float[Array, "n d"],
    groups: Int32[Array, " n"],
    centers: Float[Array, "groups slots d"],
    metric: Metric = "l1",
) -> Float[Array, "n slots"]:
    """The distance from each point to every center of its group."""
    size = min(_BLOCK, len(points))

    def block(number: Array, found: Array) -> Array:
        # The last block overlaps the one before, so the points need no padded copy.
        start = jnp.minimum(number * size, len(points) - size)
        some, own = (jax.lax.dynamic_slice_in_dim(part, start, size) for part in (points, groups))
        apart = norms(centers[own] - some[:, None].astype(jnp.float32), metric)
        return jax.lax.dynamic_update_slice_in_dim(found, apart, start, 0)

    empty = jnp.zeros((len(points), centers.shape[1]), jnp.float32)
    return jax.lax.fori_loop(0, -(-len(points) // size), block, empty)


def nearest(
    points: Float[Array, "n d"],
    groups: Int32[Array, " n"],
    centers: Float[Array, "groups slots d"],
    used: Bool[Array, "groups slots"],
    metric: Metric,
) -> tuple[Int32[Array, " n"], Float[Array, " n"]]:
    """Each point's nearest center among those that its group uses, and the distance to it."""
    apart = jnp.where(used[groups], center_distances(points, groups, centers, metric), jnp.inf)
    return jax.lax.argmin(apart, 1, jnp.int32), apart.min(1)
