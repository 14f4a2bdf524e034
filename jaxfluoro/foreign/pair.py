"""An X-ray and its DRR on one intensity scale, and how much they may differ with no object."""

from typing import NamedTuple

import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Bool, Float

from .filters import (
    TINY,
    differences,
    dilate,
    downsample,
    has_differences,
    local_mean,
    robust_magnitude,
)
from .tone import match_tone

#: Objects are outlined in an image of at most this many pixels a side, where a pixel covers about 1
#: mm of the patient.
SIDE = 256
# The misalignment of the DRR that is tolerated, as a fraction of the image's longer side.
_MISALIGNMENT = 3 / SIDE
# A ray with less than this fraction of the DRR's maximum misses the CT's anatomy.
_AIR = np.float32(0.15)
# Detail in the DRR explains X-ray detail up to this many times as strong, after allowing for
# `Pair.sharpness`.
_MARGIN = np.float32(1.5)


class Pair(NamedTuple):
    """An X-ray and its DRR, ready to compare.

    Attributes:
        images: The X-ray, and the DRR mapped through the X-ray's tone curve, in the DRR's units.
        mask: The pixels where both images show the patient.
        sharpness: The ratio of the X-ray's edge gradients to the DRR's. Edge enhancement raises it.
    """

    images: Float[Array, "2 r c"]
    mask: Bool[Array, "r c"]
    sharpness: Float[Array, ""]

    def downsampled(self, side: int) -> "Pair":
        """The pair with at most `side` pixels along each side."""
        return Pair(*downsample(self.images, self.mask, side), self.sharpness)

    def gradients(self) -> Float[Array, "images 2 r c"]:
        """The `differences` of each image after a slight blur, and 0 outside the mask."""
        steps = differences(local_mean(self.images, self.mask, 0.8)).swapaxes(0, 1)
        return steps * has_differences(self.mask)

    def explained(self, detail: Float[Array, "*n r c"]) -> Float[Array, "*n r c"]:
        """The strongest X-ray detail that the DRR's nearby `detail` can explain at each pixel."""
        radius = max(1, round(_MISALIGNMENT * max(self.mask.shape)))
        return _MARGIN * self.sharpness * jnp.maximum(dilate(detail, radius), 0)


def make_pair(
    image: Float[Array, "r c"], drr: Float[Array, "r c"], mask: Bool[Array, "r c"]
) -> Pair:
    """Bring an X-ray's image and a DRR to one intensity scale, within the X-ray's mask."""
    mask &= drr > _AIR * jnp.where(mask, drr, 0).max()
    pair = Pair(jnp.stack(match_tone(image, drr, mask)), mask, jnp.ones((), jnp.float32))
    small = pair.downsampled(SIDE)
    of_xray, of_drr = small.gradients()
    # The gradients are compared near the DRR's edges, where the X-ray's is more than noise.
    weight = small.mask * dilate(jnp.abs(of_drr), 2)
    ratio = robust_magnitude(of_xray, weight) / (robust_magnitude(of_drr, weight) + TINY)
    return pair._replace(sharpness=jnp.maximum(ratio, 1))
