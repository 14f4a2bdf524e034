"""A result's status and score."""

from dataclasses import replace

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Bool, Float, Integer

from ...geometry.images import blur
from ...geometry.linalg import length
from ..candidates import Candidates
from ..result import Status
from ..terms.base import Fit
from ..terms.correlation import LocalNCC
from ..views import View

# On the simulated cases at 256 pixels a side, right poses score above 0.23 and false optima below
# 0.13. Both rise in smaller images, by about this power of the side.
_LEAST_SCORE, _SIDE, _SMALLER = 0.16, 256, 0.6
# A score this many times the least is beyond any false optimum, so a search may stop at it.
_CONFIDENT = 1.5
# A distinct pose with this share of the best one's score makes the result ambiguous.
_RIVAL = 0.85
# A pose has not converged if another Gauss-Newton step would move the image by this many pixels.
_MOST_STEP = 0.7
# Blurring by two pixels leaves 2% of the variance of white noise, and most of that of anatomy.
_LEAST_STRUCTURE = 0.05


def status_of(
    views: View, fit: Fit, next_step: Float[Array, " size"], candidates: Candidates
) -> tuple[Integer[Array, ""], Float[Array, ""], Float[Array, " rivals"], Bool[Array, ""]]:
    """The status, the score, the candidates' scores, and whether more searching is of no use."""
    # A small body matches in fewer windows, but also by chance in fewer.
    sides, coverage = jax.vmap(_side_and_coverage)(views, fit.drrs)
    size = jnp.sqrt(jnp.maximum(coverage, 0.01))
    score, rivals = score_of(fit.losses / size).min(), score_of(candidates.losses / size.mean())
    mirrored = score_of(candidates.mirrored_loss / size.mean())
    least = _LEAST_SCORE * (_SIDE / sides.max()) ** _SMALLER
    is_poor = ~(score > least) | jax.vmap(_is_inverted)(views, fit.drrs).any()
    is_mirrored = mirrored > jnp.maximum(rivals[0], least)
    # A search may have dragged the volume into view, to no avail.
    is_lost = ~(coverage > 0).all() | (is_poor & ~is_mirrored & ~candidates.began_in_view)
    faults = {
        Status.BLANK: jax.vmap(_is_blank)(views.image, views.weight).any(),
        Status.OUT_OF_VIEW: is_lost,
        Status.MIRRORED: is_mirrored,
        Status.POOR_MATCH: is_poor,
        Status.AMBIGUOUS: rivals[1] > _RIVAL * rivals[0],
        Status.NOT_CONVERGED: ~(length(next_step) < _MOST_STEP),
    }
    status = jnp.int32(Status.OK)
    for fault in reversed(faults):
        status = jnp.where(faults[fault], np.int32(fault), status)
    is_confident = (status == int(Status.OK)) & (score > _CONFIDENT * least)
    return status, score, rivals, is_confident | faults[Status.BLANK]


def _side_and_coverage(
    view: View, drr: Float[Array, "r c"]
) -> tuple[Float[Array, ""], Float[Array, ""]]:
    """The side of the view's field, and the share of that field which the DRR covers."""
    low, high = view.field()
    rows, columns = (
        (index > low[axis]) & (index < high[axis])
        for axis, index in enumerate(jnp.indices(drr.shape, jnp.float32, sparse=True))
    )
    return view.side, jnp.where(rows & columns & (drr != 0), 1 / view.side**2, 0).sum()


def score_of(loss: Float[Array, "*n"]) -> Float[Array, "*n"]:
    """The correlation that, in every window alike, would give the default objective this loss."""
    emphasis = LocalNCC().emphasis
    return jnp.clip(-jnp.expm1(emphasis * loss) / emphasis, 0, 1)


def _is_inverted(view: View, drr: Float[Array, "r c"]) -> Bool[Array, ""]:
    """Whether the negative of the DRR, shifted a little, matches better than the DRR does.

    Fine detail correlates with its own negative a few pixels away, so an inverted X-ray has optima.
    """
    images = jnp.stack([view.image, drr / jnp.maximum(jnp.abs(drr).max(), 1e-30)])
    both = jax.vmap(lambda image: LocalNCC().prepare(replace(view, image=image)))(images)
    first, second = jnp.fft.rfft2(both.detail * both.gain)
    products = jnp.fft.irfft2(first * second.conj(), drr.shape)
    return -products.min() > products[0, 0]


def _is_blank(image: Float[Array, "r c"], weight: Float[Array, "r c"]) -> Bool[Array, ""]:
    centered = weight * (image - jnp.sum(weight * image) / weight.sum())
    variance = jnp.mean(centered**2)
    # The image's peak is one, so a smaller variance than this is rounding.
    return ~(
        (jnp.mean(blur(centered, 2.0) ** 2) > _LEAST_STRUCTURE * variance) & (variance > 1e-10)
    )
