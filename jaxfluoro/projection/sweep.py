"""The marcher's inner loop, shaped for each kind of device.

On a GPU each iteration of a loop is a kernel launch, so many slices go into one fused reduction.
Elsewhere, the rays are taken in tiles.
"""

from collections.abc import Callable, Sequence
from functools import partial
from typing import Any

import equinox as eqx
import jax
import jax.numpy as jnp
import numpy as np
from jax.custom_batching import custom_vmap
from jaxtyping import Array, Float

from ..derivatives import not_differentiable
from .grid import Grid
from .samples import Chunk, Rays, chunk_at, chunk_of, first_slice, sample, split_ends
from .tiles import Sums, Walk, over_tiles

# The slices in a segment of a ray. LLVM vectorizes across rays only if it can unroll these, and a
# sample of a grid that is read in place takes more code.
_CHUNK, _IN_PLACE_CHUNK, _IN_PLACE_SLOPES_CHUNK = 4, 3, 2
# The slices in each fused reduction, where the grid's shape is not known while tracing.
_FUSED_CHUNK = 64
# The most samples in one. An operand that XLA does not fuse then takes half a GiB.
_FUSED_SAMPLES = 2**27
_FIRST_ONLY = (
    "second derivatives of a DRR, as in jax.hessian, are not supported. For curvature, use "
    "Gauss-Newton's product of Jacobians, or finite differences of the gradient"
)


def sweep(grid: Grid, rays: Rays, slopes: bool) -> Sums:
    """Sums along each ray: the samples, then with `slopes` those for x, dx, y and dy."""
    arrays, constants = eqx.partition((grid, rays), eqx.is_array)
    # `march` has its own first derivatives, so only a second one would go through here.
    arrays = not_differentiable(arrays, _FIRST_ONLY)

    def fused(arrays: Any) -> Sums:
        return _fused(*eqx.combine(arrays, constants), slopes=slopes)

    looped = _looped(constants, slopes, is_batch=False)
    return jax.lax.platform_dependent(arrays, cuda=fused, rocm=fused, default=looped)


def _looped(constants: Any, slopes: bool, is_batch: bool) -> Callable[[Any], Sums]:
    """`_tiled` as a function of its arrays, with a rule of its own for `vmap`."""

    @custom_vmap
    def looped(arrays: Any) -> Sums:
        return _tiled(*eqx.combine(arrays, constants), slopes=slopes, is_batch=is_batch)

    @looped.def_vmap
    def _(size: int, batched: Any, arrays: Any) -> tuple[Sums, list[bool]]:
        # A batched loop would run every example for as long as the slowest, along all three axes.
        if any(jax.tree.leaves(batched[0][0])):
            varying, shared = eqx.partition(arrays, batched[0])
            sums = jax.lax.map(lambda one: looped(eqx.combine(one, shared)), varying)
        else:
            joined = jax.tree.map(
                lambda part: jnp.broadcast_to(part, (size, part.shape[-1])).ravel(), arrays[1]
            )
            sums = _looped(constants, slopes, is_batch or size > 1)((arrays[0], joined))
            sums = [part.reshape(size, -1) for part in sums]
        return sums, [True] * len(sums)

    return looped


def _joined(grid: Grid, some: Sequence[Array], more: Sequence[Array]) -> Sums:
    """The sums of two parts of a ray, or the terms of whichever has the higher peak."""
    pairs = zip(some, more, strict=True)
    return [jnp.where(more[0] > some[0], b, a) if grid.takes_peak else a + b for a, b in pairs]


def _reduce(grid: Grid, terms: Sums, *counted: Array) -> Sums:
    """The terms joined over their slices, and then the ordinary sums of `counted`."""

    def join(some: Sequence[Array], more: Sequence[Array]) -> Sums:
        count = len(terms)
        sums = [a + b for a, b in zip(some[count:], more[count:], strict=True)]
        return _joined(grid, some[:count], more[:count]) + sums

    zeros = [np.float32(0)] * (len(terms) + len(counted))
    return list(jax.lax.reduce([*terms, *counted], zeros, join, (terms[0].ndim - 2,)))


def _terms(grid: Grid, chunk: Chunk, slopes: bool) -> Sums:
    slices, (value, along_x, along_y) = chunk.slices, sample(grid, chunk)
    return [value, along_x, along_x * slices, along_y, along_y * slices] if slopes else [value]


def _weighted(grid: Grid, rays: Rays, slices: Float[Array, "..."], slopes: bool) -> Sums:
    """The terms at any slices, each times its share."""
    chunk = chunk_at(grid, rays, slices)
    return [chunk.shares * term for term in _terms(grid, chunk, slopes)]


def _fused(grid: Grid, rays: Rays, slopes: bool) -> Sums:
    def sums_from(done: Any, count: int) -> Sums:
        slices = chunk_of(first_slice(rays) + done, count)
        return _reduce(grid, _weighted(grid, rays, slices, slopes))

    most = grid.most_slices
    count = min(most or _FUSED_CHUNK, max(1, _FUSED_SAMPLES // rays.x.size))
    if count == most:
        return sums_from(0, count)

    def add(number: Any, sums: Sums) -> Sums:
        return _joined(grid, sums, sums_from(number.astype(jnp.float32) * count, count))

    longest = most or jnp.nan_to_num(jnp.max(rays.high - first_slice(rays) + 0.5))
    chunks = jnp.ceil(longest / count).astype(jnp.int32)
    return jax.lax.fori_loop(jnp.int32(0), chunks, add, [jnp.zeros_like(rays.x)] * (1 + 4 * slopes))


def _tiled(grid: Grid, rays: Rays, slopes: bool, is_batch: bool) -> Sums:
    def add(sums: Sums, chunk: Chunk) -> tuple[Sums, Float[Array, ""]]:
        terms = _terms(grid, chunk, slopes)
        if grid.convert is not None:
            terms = [jnp.where(chunk.shares > 0, term, 0) for term in terms]
        # XLA fuses gathers only into a reduction with several operands, so it counts the slices.
        *more, taken = _reduce(grid, terms, jnp.ones_like(terms[0]))
        return _joined(grid, sums, more), taken[0, 0, 0]

    in_place = _IN_PLACE_SLOPES_CHUNK if slopes else _IN_PLACE_CHUNK
    slices = _CHUNK if grid.convert is None else in_place
    walk = Walk(slices, lambda zeros: [zeros] * (5 if slopes else 1), add, partial(_reduce, grid))
    # Small images of a fine volume wait for memory, so a tile takes many of them and no segments.
    if is_batch and grid.most_slices is not None:
        walk = walk._replace(segments=1)
    if rays.is_whole:
        return over_tiles(grid, rays, walk)

    # Only a ray's two end slices can count in part, which keeps shares out of the loop.
    inner, ends, is_cut = split_ends(rays)
    sums = over_tiles(grid, inner, walk)

    def with_ends() -> Sums:
        return _joined(grid, sums, _reduce(grid, _weighted(grid, rays, ends, slopes), ends)[:-1])

    return jax.lax.cond(is_cut, with_ends, lambda: sums)
