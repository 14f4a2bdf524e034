"""Initial centers for k-medians, by the refinement of Bradley and Fayyad.

Lloyd's iteration ends in a local minimum that depends on where it starts. So several small
subsamples are clustered first. Their centers are pooled, and the pool is clustered once from each
subsample's solution. The solution that fits the pool best becomes the start.
"""

import functools

import jax
import jax.numpy as jnp
from jaxtyping import Array, Bool, Float, PRNGKeyArray

from ..geometry.linalg import product
from .distance import Metric, norms
from .draws import uniform
from .lloyd import Group

# The number of subsamples. Each also has this many points for each slot, so that the pool of their
# centers has the same size as one of them, and one compiled loop serves both stages.
_SUBSAMPLES = 4
# The iterations of each stage.
_ITERATIONS = 2


def refined_starts(
    group: Group, used: Bool[Array, "ks slots"], metric: Metric, key: PRNGKeyArray
) -> Float[Array, "ks slots d"]:
    """The initial centers for several values of k, each given by a row of `used`.

    These problems are tiny, so all of them are solved as one batch.
    """
    count, slots = used.shape
    index = jnp.arange(_SUBSAMPLES**2 * slots).reshape(_SUBSAMPLES, -1)
    points = group.points[index % jnp.maximum(group.valid.sum(), 1)]

    def stage(state: tuple[Group, Array], _: None) -> tuple[tuple[Group, Array], Array]:
        solve = jax.vmap(jax.vmap(functools.partial(_cluster, metric=metric), (0, 0, None)))
        centers, costs = solve(*state, used)
        pool = Group(
            centers.reshape(count, 1, *points.shape[1:]), jnp.tile(used, _SUBSAMPLES)[:, None]
        )
        return (jax.tree.map(lambda part: jnp.repeat(part, _SUBSAMPLES, 1), pool), centers), costs

    first = Group(points, jnp.ones(index.shape, bool)), _scattered(points, slots, metric, key)
    first = jax.tree.map(lambda part: jnp.broadcast_to(part, (count, *part.shape)), first)
    (_, centers), costs = jax.lax.scan(stage, first, length=2)
    return centers[jnp.arange(count), costs[1].argmin(1)]


def _scattered(
    points: Float[Array, "subsamples n d"], slots: int, metric: Metric, key: PRNGKeyArray
) -> Float[Array, "subsamples slots d"]:
    """Points of each subsample that lie far apart. The first k of them start k clusters."""

    def pick(gaps: Array, factors: Array) -> tuple[Array, Array]:
        # The farthest point from those so far, up to a random factor that varies the subsamples.
        chosen = points[jnp.arange(_SUBSAMPLES), (gaps * factors).argmax(1)]
        return jnp.minimum(gaps, norms(points - chosen[:, None], metric)), chosen

    factors = 1 + uniform(key, 1, (slots, *points.shape[:2]))
    gaps = jnp.full(points.shape[:2], 1e30, jnp.float32)
    return jax.lax.scan(pick, gaps, factors)[1].swapaxes(0, 1)


def _cluster(
    group: Group, centers: Float[Array, "slots d"], used: Bool[Array, " slots"], metric: Metric
) -> tuple[Float[Array, "slots d"], Float[Array, ""]]:
    """The centers after a few iterations, and the sum of the points' distances to them.

    Centers move to means, which cost far less than medians and serve as well for a start.
    """
    points, valid = group

    def step(centers: Array, _: None) -> tuple[Array, tuple[Array, Array]]:
        apart = jnp.where(used[:, None], norms(centers[:, None] - points, metric), jnp.inf)
        gaps = jnp.where(valid, apart.min(0), 0)
        members = jax.nn.one_hot(apart.argmin(0), len(centers), dtype=jnp.float32, axis=0) * valid
        sizes = members.sum(1, keepdims=True)
        means = product(members, points) / jnp.maximum(sizes, 1)
        return jnp.where(sizes > 0, means, points[gaps.argmax()]), (centers, gaps.sum())

    found, costs = jax.lax.scan(step, centers, length=_ITERATIONS + 1)[1]
    return found[-1], costs[-1]
