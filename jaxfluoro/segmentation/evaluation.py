"""Scoring a segmentation against the true paths, as in the paper's Table 1."""

from typing import NamedTuple

import jax
import jax.numpy as jnp
from jaxtyping import Array, Float

from ..geometry.linalg import product
from .clusters import center_distances
from .distance import embed
from .result import Segmentation

# The number of probability bins for the calibration error.
_CONFIDENCE_BINS = 10


class Scores(NamedTuple):
    """The accuracy of a segmentation, as means over the pixels in its `field`.

    A pixel that is not `known` counts as wrong in `top1` and `top2`, and is left out of the other
    means. EMD is the earth mover's distance.

    Attributes:
        top1: How often the most probable clustroid is the one nearest to the true path.
        top2: How often the nearest clustroid is among the two most probable.
        top1_emd: The EMD in HU from the most probable clustroid to the true path.
        best_emd: The EMD in HU from the nearest clustroid to the true path.
        calibration: The expected calibration error: the mean gap between the highest probability
            and how often that clustroid is right, over ten bins of probability.
        k: The number of clustroids that a pixel has to choose from.
    """

    top1: Float[Array, "*batch"]
    top2: Float[Array, "*batch"]
    top1_emd: Float[Array, "*batch"]
    best_emd: Float[Array, "*batch"]
    calibration: Float[Array, "*batch"]
    k: Float[Array, "*batch"]


@jax.jit
def evaluate(fuzzy: Segmentation, paths: Float[Array, "rows columns bins"]) -> Scores:
    """Score a segmentation against the paths that `render_paths` gives for the same view."""
    levels, known = fuzzy.levels.ravel(), fuzzy.known.ravel()
    points = embed(paths.reshape(levels.size, -1), fuzzy.bins)
    used = fuzzy.table.any(-1)[levels]
    apart = jnp.where(
        used, center_distances(points, levels, embed(fuzzy.table, fuzzy.bins)), jnp.inf
    )
    confidence, ranked = jax.lax.top_k(fuzzy.probabilities.reshape(apart.shape), 2)
    hits = (ranked == apart.argmin(1)[:, None]) & known[:, None]
    confidence_bin = jnp.minimum(confidence[:, 0] * _CONFIDENCE_BINS, _CONFIDENCE_BINS - 1).astype(
        jnp.int32
    )
    gaps = product(
        confidence[:, 0] - hits[:, 0],
        jax.nn.one_hot(confidence_bin, _CONFIDENCE_BINS, dtype=jnp.float32),
    )

    def mean(values: Array) -> Float[Array, ""]:
        return jnp.mean(values, where=known, dtype=jnp.float32)

    return Scores(
        top1=(hits[:, 0].sum() / fuzzy.field.sum()).astype(jnp.float32),
        top2=(hits.sum() / fuzzy.field.sum()).astype(jnp.float32),
        top1_emd=mean(jnp.take_along_axis(apart, ranked[:, :1], 1)[:, 0]),
        best_emd=mean(apart.min(1)),
        calibration=jnp.abs(gaps).sum() / known.sum(),
        k=mean(used.sum(1)),
    )
