"""The ray marcher, which sums the samples along each ray, and its derivatives.

One pass sums five numbers per ray: the samples, and for x and y the slope and the slope times the
slice. Those give the derivative for every pose and camera, in either mode, with nothing stored per
sample.
"""

from typing import Any

import equinox as eqx
import jax
import jax.numpy as jnp
from jaxtyping import Array, Float

from .folds import values_at, weighted_sums
from .grid import Grid
from .samples import Rays
from .sweep import sweep


def march(grid: Grid, rays: Rays) -> Float[Array, " rays"]:
    """The sum of each ray's samples, differentiable in the rays and the voxels."""
    return _march(grid, rays)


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
                jnp.where(rays.high > rays.low, sign * values_at(grid, rays, jnp.round(end)), 0)
                * moved
            )

    if (changed := grid_change.voxels) is not None:
        if grid.convert is not None:
            changed = jax.jvp(grid.convert, (grid.voxels,), (changed,))[1]
        terms.append(weighted_sums(grid, rays, changed))
    return total, sum(terms, jnp.zeros_like(total))
