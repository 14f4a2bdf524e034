"""Which pixels of an X-ray show an object that the CT lacks, when only the atlas stands for the CT.

The network finds rods and wires, and `compare_with_drr` objects of any width. Both would also mark
the rim of a skull that has been edge-enhanced. So a pixel must also be brighter than the anatomy
would be in this device's image, by more than a small misalignment could explain.
"""

import jax
import jax.numpy as jnp
from jaxtyping import Array, Bool, Float

from ..foreign import compare_with_drr
from ..geometry.images import blur
from ..geometry.xray import Xray
from .alignment import smooth
from .atlas import MOSTLY_IN, Located
from .bins import PixelBins
from .features import Picture
from .restoration import bands_of, robust_fit, standardized, trust_in

# The network's logit, and the comparison's probability, above which a pixel is suspect.
_LOGIT, _PROBABILITY = 0.5, 0.5
# The excess must be this many times the usual residual, plus the anatomy's change over so many
# pixels.
_RESIDUALS, _MISALIGNMENT = 2.0, 3.0
# In pixels: the blur of that change, and the blur beyond which a residual is put down to shading.
_NEAR, _SHADING = 2.0, 12.0


@jax.jit
def foreign_margins(
    pixel_bins: PixelBins, picture: Picture, located: Located, logit: Float[Array, "r c"]
) -> Float[Array, "r c 3"]:
    """By how much each pixel passes the three tests. They may be interpolated for `is_foreign`."""
    drr = pixel_bins.low + (pixel_bins.high - pixel_bins.low) * located.maps.value
    compared = (picture.seen > 0) & (located.cover > 0.5) & (located.maps.past < MOSTLY_IN)
    probability = compare_with_drr(Xray(picture.unmapped, None, compared), drr).probability
    return jnp.stack([logit - _LOGIT, probability - _PROBABILITY, _excess(picture, located)], -1)


def is_foreign(margins: Float[Array, "r c 3"]) -> Bool[Array, "r c"]:
    """The decision, from `foreign_margins`."""
    by_network, by_comparison, is_brighter = jnp.unstack(margins > 0, axis=-1)
    return (by_network | by_comparison) & is_brighter


def _excess(picture: Picture, located: Located) -> Float[Array, "r c"]:
    """The X-ray, less the atlas's DRR as the device would show it, less the allowance."""
    image, value = standardized(picture.unmapped, picture.seen), located.maps.value
    inside = (located.maps.past < MOSTLY_IN).astype(jnp.float32)
    curves = jnp.stack([(2 * value - 1) ** power for power in range(4)])
    terms = jnp.concatenate([curves, 10 * bands_of(value[None], inside)])
    anatomy, weights = robust_fit(terms, image, trust_in(located, picture.seen))
    residual = image - anatomy
    residual -= smooth(residual, weights, _SHADING)
    usual = jnp.sum(weights * jnp.abs(residual)) / weights.sum()
    down, across = jnp.gradient(anatomy)
    return residual - _RESIDUALS * usual - _MISALIGNMENT * blur(jnp.hypot(down, across), _NEAR)
