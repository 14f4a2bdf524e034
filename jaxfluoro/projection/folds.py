"""Passes over the rays' samples that hold a chunk of slices at a time.

They are slower than `march`, but any step can be taken with the samples, under plain autodiff.
"""

from collections.abc import Callable

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Float, UInt32

from .grid import Grid, Rays, chunk_of, corner_index, corners, first_slice, read, sample, share

# The samples that are held at once.
_SAMPLES = 2**19


def fold[Carry](
    grid: Grid,
    rays: Rays,
    step: Callable[[Carry, Float[Array, "chunk rays"], Float[Array, "chunk rays"]], Carry],
    carry: Carry,
) -> Carry:
    """Feed the samples, a chunk of slices at a time, to `step(carry, values, shares)`.

    A share is how much of its slice a sample counts for, and is zero past the end of a ray.
    """

    def trip(carry: Carry, slices: Float[Array, "chunk rays"]) -> Carry:
        return step(carry, values_at(grid, rays, slices), share(rays, slices))

    return _scan(grid, rays, trip, carry)


def values_at(grid: Grid, rays: Rays, slices: Float[Array, "..."]) -> Float[Array, "..."]:
    """Each ray's samples in these slices."""
    values = corners(grid, grid.strides(rays.axis), corner_index(grid, rays, slices))
    return sample(grid, rays, slices, values)[0]


def weighted_sums(grid: Grid, rays: Rays, values: Float[Array, " size"]) -> Float[Array, " rays"]:
    """What `march` gives for other values in the grid's layout. Its transpose is one scatter."""

    def trip(sums: Array, slices: Array) -> Array:
        index, weights = _stencil(grid, rays, slices)
        return sums + (read(values, index) * weights).sum((0, 1))

    return _scan(grid, rays, trip, jnp.zeros_like(rays.x))


def channel_sums(grid: Grid, rays: Rays, channels: Array, count: int) -> Float[Array, "rays count"]:
    """What `march` gives for the voxels of each channel. Those of channel `count` are left out."""
    first = np.arange(rays.x.size, dtype=np.int32) * (count + 1)

    def trip(sums: Array, slices: Array) -> Array:
        index, weights = _stencil(grid, rays, slices)
        values = (grid.convert or jnp.asarray)(read(grid.voxels, index)) * weights
        places = sums.at[first + read(channels, index)]
        return places.add(values, mode="promise_in_bounds", wrap_negative_indices=False)

    zeros = jnp.zeros_like(rays.x, shape=(rays.x.size * (count + 1),))
    return _scan(grid, rays, trip, zeros).reshape(-1, count + 1)[:, :count]


def _scan[Carry](
    grid: Grid, rays: Rays, step: Callable[[Carry, Array], Carry], carry: Carry
) -> Carry:
    if grid.most_slices is None:
        raise NotImplementedError("a registration's DRRs have no derivative by the voxels")
    chunk, first = min(grid.most_slices, max(1, _SAMPLES // rays.x.size)), first_slice(rays)

    @jax.checkpoint  # pyright: ignore[reportPrivateImportUsage]
    def trip(carry: Carry, done: Float[Array, ""]) -> tuple[Carry, None]:
        return step(carry, chunk_of(first + done, chunk)), None

    return jax.lax.scan(trip, carry, np.arange(0, grid.most_slices, chunk, dtype=np.float32))[0]


def _stencil(
    grid: Grid, rays: Rays, slices: Float[Array, "chunk #rays"]
) -> tuple[UInt32[Array, "4 chunk rays"], Float[Array, "4 chunk rays"]]:
    """The places of each sample's four voxels, and their weights in the ray's sum."""

    def both() -> tuple[Array, Array]:
        _, right, down = grid.strides(rays.axis)
        corner = np.arange(4, dtype=np.uint32)[:, None, None]
        index = corner_index(grid, rays, slices) + corner // 2 * right + corner % 2 * down
        linear = grid._replace(convert=grid.convert and jnp.asarray)
        weights = sample(linear, rays, slices, list(jnp.eye(4, dtype=jnp.float32)[..., None, None]))
        return jnp.minimum(index, grid.voxels.size - 1), weights[0] * share(rays, slices)

    # A branch that is always taken gives these kernels of their own, which are vectorized.
    zeros = jnp.zeros_like(slices, shape=(4, len(slices), rays.x.size))
    return jax.lax.cond(slices[0, 0] > -jnp.inf, both, lambda: (zeros.astype(jnp.uint32), zeros))
