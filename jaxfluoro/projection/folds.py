"""Passes over the rays' samples that hold a chunk of slices at a time.

They are slower than `march`, but any step can be taken with the samples, under plain autodiff.
"""

import itertools
from collections.abc import Callable
from functools import partial
from typing import Any

import equinox as eqx
import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Float, UInt32

from .binning import Weigh
from .grid import (
    Chunk,
    Grid,
    Rays,
    attenuation_at,
    chunk_at,
    chunk_of,
    corner_at,
    read,
    sample,
    share,
    weight_at,
)

# The samples that are held at once. On an accelerator each chunk costs several kernel launches.
_CPU_SAMPLES, _ACCELERATOR_SAMPLES = 2**19, 2**24
# The rays whose bins stay in cache together, and the samples that each adds in one pass over them.
_TILE, _UNROLL = 16384, 18
_CORNERS = np.arange(4, dtype=np.uint32)[:, None, None]


def folded_sums(grid: Grid, rays: Rays, bins: int, weigh: Weigh) -> Float[Array, "rays bins"]:
    """The sums of `weigh(values, shares)` over each ray's samples."""

    def add(sums: Array, samples: tuple[Array, Array]) -> tuple[Array, None]:
        return sum(itertools.starmap(weigh, zip(*samples, strict=True)), sums), None

    def tile(part: Rays) -> Float[Array, "rays bins"]:
        part = eqx.combine(part, constants)

        def step(sums: Array, slices: Array) -> Array:
            spare = ((0, -len(slices) % _UNROLL), (0, 0))
            values, shares = (
                jnp.pad(each, spare).reshape(-1, _UNROLL, part.x.size)
                for each in (values_at(grid, part, slices), share(part, slices))
            )
            return jax.lax.scan(jax.checkpoint(add), sums, (values, shares))[0]  # pyright: ignore[reportPrivateImportUsage]

        zeros = jnp.zeros_like(part.x, shape=(bins, part.x.size))
        return _scan(grid, part, step, zeros, _CPU_SAMPLES).T

    arrays, constants = eqx.partition(rays, eqx.is_array)
    total, tiles = rays.x.size, -(-rays.x.size // _TILE)
    tiled = jax.tree.map(lambda a: jnp.pad(a, (0, -total % tiles)).reshape(tiles, -1), arrays)
    return jax.lax.map(tile, tiled).reshape(-1, bins)[:total]


def values_at(grid: Grid, rays: Rays, slices: Float[Array, "..."]) -> Float[Array, "..."]:
    """Each ray's samples in these slices."""
    return sample(grid, chunk_at(grid, rays, slices))[0]


def weighted_sums(grid: Grid, rays: Rays, values: Float[Array, " size"]) -> Float[Array, " rays"]:
    """What `march` gives for other values in the grid's layout. Its transpose back-projects."""

    def step(sums: Array, slices: Array) -> Array:
        chunk = chunk_at(grid, rays, slices)

        def blend(voxels: Float[Array, "4 slices rays"]) -> Float[Array, " rays"]:
            return jnp.sum(voxels * weight_at(grid, chunk, _CORNERS), (0, 1))

        return sums + _apart(blend, read(values, _places(grid, chunk)), chunk)

    return _scan(grid, rays, step, jnp.zeros_like(rays.x), _CPU_SAMPLES // 4)


def channel_sums(grid: Grid, rays: Rays, channels: Array, count: int) -> Float[Array, "rays count"]:
    """What `march` gives for the voxels of each channel. Those of channel `count` are left out."""
    first = np.arange(rays.x.size, dtype=np.int32) * (count + 1)

    def step(sums: Array, slices: Array) -> Array:
        chunk = chunk_at(grid, rays, slices)
        at = _places(grid, chunk)
        values = attenuation_at(grid, at) * _apart(partial(weight_at, grid, chunk), _CORNERS, chunk)
        places = sums.at[first + read(channels, at)]
        return places.add(values, mode="promise_in_bounds", wrap_negative_indices=False)

    zeros = jnp.zeros_like(rays.x, shape=(rays.x.size * (count + 1),))
    return _scan(grid, rays, step, zeros, _CPU_SAMPLES // 4).reshape(-1, count + 1)[:, :count]


def _places(grid: Grid, chunk: Chunk) -> UInt32[Array, "4 slices rays"]:
    return _apart(partial(corner_at, grid, chunk), _CORNERS, chunk)


def _apart(function: Callable[[Any], Array], argument: Any, chunk: Chunk) -> Array:
    """`function(argument)` in a branch that is always taken, which keeps its kernel apart.

    Fused with a gather or a scatter, it would not be vectorized.
    """
    result = jax.eval_shape(function, argument)
    zeros = partial(jnp.zeros_like, chunk.index, result.dtype, result.shape)
    return jax.lax.cond(chunk.slices[0, 0] > 0, function, lambda _: zeros(), argument)


def _scan(
    grid: Grid, rays: Rays, step: Callable[[Array, Array], Array], sums: Array, cpu_samples: int
) -> Array:
    """`sums = step(sums, slices)` for all slices, in chunks of at least one slice."""
    if (most := grid.most_slices) is None:
        raise NotImplementedError("a registration's DRRs have no derivative by the voxels")

    def in_chunks(samples: int, sums: Array) -> Array:
        count = min(most, max(1, samples // rays.x.size))

        @jax.checkpoint  # pyright: ignore[reportPrivateImportUsage]
        def add(sums: Array, first: Float[Array, ""]) -> tuple[Array, None]:
            return step(sums, chunk_of(first, count)), None

        return jax.lax.scan(add, sums, 1 + np.arange(0, most, count, dtype=np.float32))[0]

    on_cpu, elsewhere = partial(in_chunks, cpu_samples), partial(in_chunks, _ACCELERATOR_SAMPLES)
    return jax.lax.platform_dependent(sums, cpu=on_cpu, default=elsewhere)
