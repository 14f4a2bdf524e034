"""The earth mover's distance (EMD) between path histograms.

The EMD is the least work, mass times distance, that turns one histogram into another. In one
dimension it equals the L1 distance between the cumulative histograms, with each term weighted by
the gap between two bin centers. `embed` computes these weighted cumulative histograms.
"""

from typing import Literal

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Float

from ..geometry.checks import Numbers, checked
from ..geometry.linalg import product
from ..projection.paths import PathBins, from_tails

type Metric = Literal["l1", "l2"]

# Vectors of up to this many coordinates are summed unrolled, which is four times as fast on a CPU.
_UNROLL = 64
# The number of distances that `emd_matrix` computes at once.
_BLOCK = 2**18


def emd(a: Numbers, b: Numbers, bins: PathBins) -> Float[Array, "..."]:
    """The earth mover's distance in HU between paths [..., bins], each scaled to unit mass.

    The leading axes broadcast. A path with no mass counts as air.
    """
    return _emd(_checked("a", a, bins), _checked("b", b, bins), bins)


def emd_matrix(a: Numbers, b: Numbers, bins: PathBins) -> Float[Array, "n m"]:
    """The `emd` from each of the paths `a` [n, bins] to each of `b` [m, bins]."""
    a, b = _checked("a", a, bins), _checked("b", b, bins)
    if a.ndim != 2 or b.ndim != 2:
        raise ValueError(f"emd_matrix takes two lists of paths, not shapes {a.shape} and {b.shape}")
    return _emd_matrix(a, b, bins)


def embed(paths: Float[Array, "*n bins"], bins: PathBins) -> Float[Array, "*n inner"]:
    """Turn paths into vectors whose L1 distance is their earth mover's distance.

    There is one coordinate for each inner edge of the bins. It is the fraction of the path above
    that edge, times the gap in HU between the centers of the two bins that meet there.
    """
    count = paths.shape[-1]
    tails = product(paths, np.tri(count, dtype=np.float32))
    return (
        tails[..., 1:] / jnp.where(tails[..., :1] > 0, tails[..., :1], 1) * jnp.diff(bins.centers)
    )


def unembed(points: Float[Array, "*n inner"], bins: PathBins) -> Float[Array, "*n bins"]:
    """The inverse of `embed`. A vector that no path has gives a valid path near it."""
    shares = jnp.clip(points / jnp.diff(bins.centers), 0, 1)
    return from_tails(jax.lax.cummin(shares, points.ndim - 1) * bins.length, bins)


def distances(
    points: Float[Array, "n d"], columns: Float[Array, "d m"], metric: Metric = "l1"
) -> Float[Array, "n m"]:
    """The distance from each row of `points` to each column of `columns`.

    It is fastest if `columns` is the longer of the two lists.
    """
    term = jnp.abs if metric == "l1" else jnp.square
    if len(columns) > _UNROLL:
        total = term(points[:, None] - columns.T).sum(-1)
    else:
        terms = [term(points[:, i, None] - columns[i]) for i in range(len(columns))]
        total = sum(terms[1:], terms[0])
    return total if metric == "l1" else jnp.sqrt(total)


def norms(offsets: Float[Array, "*n d"], metric: Metric) -> Float[Array, "*n"]:
    """The L1 or L2 length of each vector."""
    terms = (jnp.abs(offsets) if metric == "l1" else offsets**2).reshape(-1, offsets.shape[-1])
    # On a CPU, a product with ones is twice as fast as a sum.
    total = product(terms, jnp.ones_like(terms[0])).reshape(offsets.shape[:-1])
    return total if metric == "l1" else jnp.sqrt(total)


def _checked(name: str, paths: Numbers, bins: PathBins) -> Float[Array, "*n bins"]:
    paths, count = checked(name, paths), bins.edges.size - 1
    if paths.shape[-1:] != (count,):
        raise ValueError(
            f"{name} must have shape (..., {count}), with one entry for each bin, not {paths.shape}"
        )
    return paths


@jax.jit
def _emd(a: Float[Array, "..."], b: Float[Array, "..."], bins: PathBins) -> Float[Array, "..."]:
    return jnp.abs(embed(a, bins) - embed(b, bins)).sum(-1)


@jax.jit
def _emd_matrix(a: Float[Array, "n d"], b: Float[Array, "m d"], bins: PathBins) -> Array:
    rows = min(len(a), max(1, _BLOCK // len(b)))
    blocks = jnp.pad(embed(a, bins), ((0, -len(a) % rows), (0, 0))).reshape(
        -1, rows, a.shape[1] - 1
    )
    columns = embed(b, bins).T
    return jax.lax.map(lambda block: distances(block, columns), blocks).reshape(-1, len(b))[
        : len(a)
    ]
