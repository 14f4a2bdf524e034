"""The marcher's inner loop, shaped for each kind of device.

On a GPU each trip of a loop is a kernel launch, so all slices go into one fused reduction.
Elsewhere, tiles of rays take a few slices at a time, and stop when the tile's longest ray ends.
"""

from collections.abc import Sequence
from typing import Any

import equinox as eqx
import jax
import jax.numpy as jnp
import numpy as np
from jax.custom_batching import custom_vmap
from jaxtyping import Array, Float, UInt32

from ..derivatives import not_differentiable
from .grid import Grid, Rays, Stride, chunk_of, corner_index, corners, first_slice, sample, share

type Sums = list[Float[Array, "..."]]

# Slices per trip. LLVM vectorizes across rays only if it can unroll these, and a sample of a grid
# that is read in place takes more code.
_CHUNK, _IN_PLACE_CHUNK = 4, 2
# Rays marched together: their state stays in cache, and there is enough work to share among cores.
_TILE = 32768
# XLA shares a kernel among cores by its first axis. With groups of rays there, each core reads back
# the indices that it wrote.
_GROUPS = 8
# The time of a loop with each ray's own strides, in loops with constant ones.
_OWN_STRIDES = 1.5
# The slices in each fused reduction, where the grid's shape is not known while tracing.
_FUSED_CHUNK = 64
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

    @custom_vmap
    def looped(arrays: Any) -> Sums:
        return _tiled(*eqx.combine(arrays, constants), slopes=slopes)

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
            sums = [part.reshape(size, -1) for part in looped((arrays[0], joined))]
        return sums, [True] * len(sums)

    return jax.lax.platform_dependent(arrays, cuda=fused, rocm=fused, default=looped)


def _joined(grid: Grid, some: Sequence[Array], more: Sequence[Array]) -> Sums:
    """The sums of two parts of a ray, or the terms of whichever has the higher peak."""
    pairs = zip(some, more, strict=True)
    return [jnp.where(more[0] > some[0], b, a) if grid.takes_peak else a + b for a, b in pairs]


def _reduce(grid: Grid, terms: Sums, *counted: Array) -> Sums:
    """The terms joined over their slices, and then the plain sums of `counted`."""

    def join(some: Sequence[Array], more: Sequence[Array]) -> Sums:
        count = len(terms)
        sums = [a + b for a, b in zip(some[count:], more[count:], strict=True)]
        return _joined(grid, some[:count], more[:count]) + sums

    zeros = [np.float32(0)] * (len(terms) + len(counted))
    return list(jax.lax.reduce([*terms, *counted], zeros, join, (terms[0].ndim - 2,)))


def _terms(
    grid: Grid,
    rays: Rays,
    slices: Float[Array, "..."],
    steps: Sequence[Stride],
    index: UInt32[Array, "..."],
    slopes: bool,
) -> Sums:
    value, along_x, along_y = sample(grid, rays, slices, corners(grid, steps, index))
    return [value, along_x, along_x * slices, along_y, along_y * slices] if slopes else [value]


def _weighted(grid: Grid, rays: Rays, slices: Float[Array, "..."], slopes: bool) -> Sums:
    """The terms at any slices, each times its share."""
    steps, weight = grid.strides(rays.axis), share(rays, slices)
    index = corner_index(grid, rays, slices)
    return [weight * term for term in _terms(grid, rays, slices, steps, index, slopes)]


def _fused(grid: Grid, rays: Rays, slopes: bool) -> Sums:
    def sums_from(done: Any, count: int) -> Sums:
        slices = chunk_of(first_slice(rays) + done, count)
        return _reduce(grid, _weighted(grid, rays, slices, slopes))

    if grid.most_slices is not None:
        return sums_from(0, grid.most_slices)

    def add(number: Any, sums: Sums) -> Sums:
        more = sums_from(number.astype(jnp.float32) * _FUSED_CHUNK, _FUSED_CHUNK)
        return _joined(grid, sums, more)

    longest = jnp.nan_to_num(jnp.max(rays.high - first_slice(rays) + 0.5))
    chunks = jnp.ceil(longest / _FUSED_CHUNK).astype(jnp.int32)
    return jax.lax.fori_loop(jnp.int32(0), chunks, add, [jnp.zeros_like(rays.x)] * (1 + 4 * slopes))


def _tiled(grid: Grid, rays: Rays, slopes: bool) -> Sums:
    total = rays.x.size
    tiles = max(1, round(total / _TILE))
    spare, shape = -total % (tiles * _GROUPS), (tiles, _GROUPS, 1, -1)
    arrays, constants = eqx.partition(rays, eqx.is_array)
    arrays = jax.tree.map(lambda part: jnp.pad(part, (0, spare)).reshape(shape), arrays)
    sums = jax.lax.map(lambda tile: _tile(grid, eqx.combine(tile, constants), slopes), arrays)
    return [part.ravel()[:total] for part in sums]


def _tile(grid: Grid, rays: Rays, slopes: bool) -> Sums:
    first, last = first_slice(rays), jnp.ceil(rays.high - 0.5)
    sums = [jnp.zeros_like(rays.x[:, 0] + grid.voxels[0])] * (5 if slopes else 1)
    if rays.is_whole:
        return _loop(grid, rays, first, last - first + 1, sums)

    # Only a ray's two end slices can count in part, which keeps shares out of the loop.
    def ends() -> Sums:
        slices = jnp.concatenate([first, jnp.maximum(last, first + 1)], 1)
        return _reduce(grid, _weighted(grid, rays, slices, slopes), slices)[:-1]

    is_cut = ((first - 0.5 != rays.low) | (last + 0.5 != rays.high)).any()
    sums = jax.lax.cond(is_cut, ends, lambda: sums)
    first, count = first + is_cut, last - first + 1 - 2 * is_cut
    if not isinstance(grid.shape, tuple):
        return _loop(grid, rays, first, count, sums)
    # Constant strides are faster than each ray's own. So each axis gets a loop, which makes no trip
    # unless some ray of the tile runs along it; but a tile that needs several takes the slower one.
    counts = [jnp.where(rays.axis == axis, count, 0) for axis in range(3)]
    longest = jnp.stack([jnp.maximum(part.max(), 0) for part in counts])
    is_mixed = longest.sum() > _OWN_STRIDES * longest.max()
    for axis, own in enumerate(counts):
        sums = _loop(grid, rays._replace(axis=axis), first, jnp.where(is_mixed, 0, own), sums)
    return _loop(grid, rays, first, jnp.where(is_mixed, count, 0), sums)


def _loop(
    grid: Grid, rays: Rays, first: Float[Array, "..."], count: Float[Array, "..."], sums: Sums
) -> Sums:
    """Add `count` whole slices of each ray to `sums`."""
    steps, chunk = grid.strides(rays.axis), _CHUNK if grid.convert is None else _IN_PLACE_CHUNK

    def index_from(done: Float[Array, ""]) -> UInt32[Array, "..."]:
        index = corner_index(grid, rays, chunk_of(first + done, chunk))
        # A ray that has ended reads the start of the buffer, where a stored border has zeros.
        return jnp.where(
            chunk_of(done, chunk) < count, index, jnp.asarray(grid.offset).astype(jnp.uint32)
        )

    # The indices are carried from trip to trip: fused with the gathers, they would be computed one
    # ray at a time.
    def trip(state: Any) -> Any:
        done, index, sums = state
        slices = chunk_of(first + done, chunk)
        # Adding zero keeps the strides' bounds in this kernel, where the compiler can use them.
        own = [step if isinstance(step, int) else step + (done < 0) for step in steps]
        terms = _terms(grid, rays, slices, own, index, slopes=len(sums) > 1)
        if grid.convert is not None:
            terms = [jnp.where(chunk_of(done, chunk) < count, term, 0) for term in terms]
        # Counting the slices in the reduction does two things on a CPU. XLA fuses gathers only into
        # a reduction with several operands, and new indices that wait for it need no copy.
        *more, taken = _reduce(grid, terms, jnp.ones_like(terms[0]))
        done += taken[0, 0]
        return done, index_from(done), _joined(grid, sums, more)

    longest = count.max()
    start = jnp.zeros_like(sums[0][0, 0])
    return jax.lax.while_loop(
        lambda state: state[0] < longest, trip, (start, index_from(start), sums)
    )[2]
