"""The ray marcher, and its derivatives.

One pass sums five numbers per ray: the samples, and for x and y the slope and the slope times the
slice. Those give the derivative for every pose and camera, in either mode, with nothing stored per
sample.
"""

from collections.abc import Callable
from typing import Any, TypeVar

import equinox as eqx
import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Float

from .grid import Grid, Rays, chunk_of, corner_index, first_slice, sample, share, strides
from .sweep import sweep

Carry = TypeVar("Carry")

# The samples that `fold` holds at once.
_FOLD_SAMPLES = 2**19


def march(grid: Grid, rays: Rays) -> Float[Array, " rays"]:
    """The sum of each ray's samples, differentiable in the rays and the voxels."""
    return _march(grid, rays)


def fold(
    grid: Grid,
    rays: Rays,
    step: Callable[[Carry, Float[Array, "chunk rays"], Float[Array, "chunk rays"]], Carry],
    carry: Carry,
) -> Carry:
    """Feed the samples, a chunk of slices at a time, to `step(carry, values, shares)`.

    A share is how much of its slice a sample counts for, and is zero past the end of a ray. Plain
    autodiff works through this.
    """
    chunk = min(grid.most_slices, max(1, _FOLD_SAMPLES // rays.x.size))
    first = first_slice(rays)

    @jax.checkpoint  # pyright: ignore[reportPrivateImportUsage]
    def trip(carry: Carry, done: Float[Array, ""]) -> tuple[Carry, None]:
        slices = chunk_of(first + done, chunk)
        return step(carry, _values(grid, rays, slices), share(rays, slices)), None

    return jax.lax.scan(trip, carry, np.arange(0, grid.most_slices, chunk, dtype=np.float32))[0]


def _values(grid: Grid, rays: Rays, slices: Float[Array, "..."]) -> Float[Array, "..."]:
    steps = strides(grid.shape, rays.axis)
    return sample(grid, rays, slices, steps, corner_index(rays, slices, steps, grid.offset))[0]


@eqx.filter_custom_jvp
def _march(grid: Grid, rays: Rays) -> Float[Array, " rays"]:
    return sweep(grid, rays, slopes=False)[0]


@_march.def_jvp
def _march_jvp(primals: Any, tangents: Any) -> tuple[Float[Array, " rays"], Float[Array, " rays"]]:
    (grid, rays), (grid_change, change) = primals, tangents
    changes = [change.x, change.dx, change.y, change.dy]
    total, *slopes = sweep(grid, rays, slopes=any(part is not None for part in changes))
    terms = [slope * part for slope, part in zip(slopes, changes, strict=False) if part is not None]

    # An end that moves, such as a source inside the volume, uncovers more of its slice.
    for sign, end, moved in ((-1, rays.low, change.low), (1, rays.high, change.high)):
        if moved is not None:
            terms.append(
                jnp.where(rays.high > rays.low, sign * _values(grid, rays, jnp.round(end)), 0)
                * moved
            )

    if grid_change.voxels is not None:
        changed = grid._replace(voxels=grid_change.voxels)
        zero = jnp.zeros_like(total)
        terms.append(fold(changed, rays, lambda so_far, v, w: so_far + (v * w).sum(0), zero))
    return total, sum(terms, jnp.zeros_like(total))
