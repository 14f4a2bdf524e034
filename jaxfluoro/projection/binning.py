"""Sums along each ray that sort its samples into bins, such as labels or ranges of HU, on a CPU.

Every sample is compared with every bin. That is vectorized, which a scatter into bins is not.
"""

import itertools
from collections.abc import Callable
from functools import partial
from typing import Any

import equinox as eqx
import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Float

from ..devices import in_turn
from .grid import Chunk, Grid, Rays
from .tiles import Walk, over_tiles

#: The terms of a chunk's samples: pairs of a key, which picks the bins, and a weight.
type Terms = Callable[[Chunk], list[tuple[Array, Array]]]
#: What a term adds to each bin: from its key and weight [..., 1, rays] to [..., bins, rays].
type Weigh = Callable[[Array, Array], Array]

# The terms that one pass over the bins adds, and how many of them one segment of a ray gives.
_TERMS, _SEGMENT_TERMS = 16, 8
# The rays whose terms stay in cache during a pass. A power of two would crowd a few cache sets.
_WIDTH = 208


def binned_sums(
    grid: Grid, rays: Rays, bins: int, terms: Terms, weigh: Weigh, per_sample: int = 1
) -> Float[Array, "rays bins"]:
    """The sum of `weigh` over each ray's terms, of which a sample has `per_sample`."""

    def start(zeros: Float[Array, "groups segments rays"]) -> Float[Array, "groups bins rays"]:
        return jnp.broadcast_to(zeros[:, :1], (len(zeros), bins, zeros.shape[-1]))

    def add(sums: Array, chunk: Chunk) -> tuple[Array, Float[Array, ""]]:
        pairs, taken = _by_slice(terms(chunk), chunk)
        for (keys, weights), n in itertools.product(pairs, range(segments)):
            sums += weigh(keys[:, n, None], weights[:, n, None])
        return sums, taken

    slices = min(4, _SEGMENT_TERMS // per_sample)
    segments = _TERMS // (per_sample * slices)
    walk = Walk(slices, start, add, lambda sums: [sums], (segments, _WIDTH))
    return over_tiles(grid, rays, walk)[0]


def _by_slice(pairs: list[tuple[Array, Array]], chunk: Chunk) -> tuple[Any, Float[Array, ""]]:
    """The pairs of each slice in turn, and the number of slices.

    They are written as sums that keep one slice each, since on a CPU only a reduction can give
    several results from one kernel.
    """
    numbers = jax.lax.broadcasted_iota(jnp.int32, chunk.index.shape, 2)
    kept = [
        tuple(jnp.where(numbers == n, part, 0) for part in pair)
        for n in range(numbers.shape[2])
        for pair in pairs
    ]
    operands = kept, jnp.ones_like(chunk.shares)
    zeros = jax.tree.map(lambda part: np.zeros((), part.dtype), operands)
    kept, taken = jax.lax.reduce(operands, zeros, partial(jax.tree.map, jnp.add), (2,))
    return kept, taken[0, 0, 0]


def fastest(on_cpu: Callable[..., Array], general: Callable[..., Array], *arguments: Any) -> Array:
    """Either of two functions with the same values. Only the general one has derivatives."""

    @eqx.filter_custom_jvp
    def either(arguments: Any) -> Array:
        arrays, rest = eqx.partition(arguments, eqx.is_array)
        return jax.lax.platform_dependent(
            arrays,
            cpu=in_turn(lambda arrays: on_cpu(*eqx.combine(arrays, rest))),
            default=lambda arrays: general(*eqx.combine(arrays, rest)),
        )

    @either.def_jvp
    def _(primals: Any, tangents: Any) -> tuple[Array, Array]:
        return eqx.filter_jvp(lambda arguments: general(*arguments), primals, tangents)

    return either(arguments)
