"""Detecting foreign objects in an X-ray when only the atlas, not the CT, is available.

The network detects rods and wires, and `compare_with_drr` detects objects of any width. Both would
also mark the rim of a skull in an edge-enhanced image. So a third test requires the pixel to be
brighter than the anatomy would appear on this device, by more than a small misalignment could
explain.
"""

import jax
import jax.numpy as jnp
from jaxtyping import Array, Bool, Float

from ..foreign import compare_with_drr
from ..geometry.images import blur
from ..geometry.xray import Xray
from .alignment import smooth
from .atlas import MAX_PAST, Located
from .bins import PixelBins
from .features import Picture
from .restoration import agreement_weights, bands_of, robust_fit, standardized

# A pixel is a candidate if the network's logit, or the comparison's probability, is above these.
_LOGIT, _PROBABILITY = 0.5, 0.5
# Its excess brightness must be this many times the typical residual, plus the change in the anatomy
# over this many pixels.
_RESIDUALS, _MISALIGNMENT = 2.0, 3.0
# Two sigmas in pixels: one smooths that change, and residuals smoother than the other are shading.
_GRADIENT_SIGMA, _SHADING_SIGMA = 2.0, 12.0


@jax.jit
def foreign_margins(
    pixel_bins: PixelBins, picture: Picture, located: Located, logit: Float[Array, "r c"]
) -> Float[Array, "r c 3"]:
    """The margin by which each pixel passes each of the three tests.

    Unlike a decision, margins can be interpolated to the image's resolution before `is_foreign`.
    """
    drr = pixel_bins.low + (pixel_bins.high - pixel_bins.low) * located.maps.value
    compared = (picture.seen > 0) & (located.cover > 0.5) & (located.maps.past < MAX_PAST)
    probability = compare_with_drr(Xray(picture.unmapped, None, compared), drr).probability
    return jnp.stack([logit - _LOGIT, probability - _PROBABILITY, _excess(picture, located)], -1)


def is_foreign(margins: Float[Array, "r c 3"]) -> Bool[Array, "r c"]:
    """Whether each pixel is foreign, given its `foreign_margins`."""
    by_network, by_comparison, is_brighter = jnp.unstack(margins > 0, axis=-1)
    return (by_network | by_comparison) & is_brighter


def _excess(picture: Picture, located: Located) -> Float[Array, "r c"]:
    """The X-ray, minus the atlas's DRR as this device would show it, minus the tolerance."""
    image, value = standardized(picture.unmapped, picture.seen), located.maps.value
    inside = (located.maps.past < MAX_PAST).astype(jnp.float32)
    curves = jnp.stack([(2 * value - 1) ** power for power in range(4)])
    terms = jnp.concatenate([curves, 10 * bands_of(value[None], inside)])
    anatomy, weights = robust_fit(terms, image, agreement_weights(located, picture.seen))
    residual = image - anatomy
    residual -= smooth(residual, weights, _SHADING_SIGMA)
    typical = jnp.sum(weights * jnp.abs(residual)) / weights.sum()
    down, across = jnp.gradient(anatomy)
    return (
        residual
        - _RESIDUALS * typical
        - _MISALIGNMENT * blur(jnp.hypot(down, across), _GRADIENT_SIGMA)
    )
