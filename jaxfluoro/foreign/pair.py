"""An X-ray and its DRR on one scale, and how far the two may differ where nothing is foreign."""

from typing import NamedTuple

import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Bool, Float

from .filters import TINY, differences, dilate, has_differences, local_mean, shrink, typical_size
from .tone import match_tone

#: Objects are outlined on at most this many pixels a side, each about 1 mm of the patient.
SIDE = 256
# How far the DRR may be misaligned, as a share of the image's longer side.
_REACH = 3 / SIDE
# A ray with less than this share of the DRR's peak misses the anatomy that the CT holds.
_AIR = np.float32(0.15)
# Detail in the DRR explains this much more in the X-ray, beyond the X-ray's usual sharpness.
_MARGIN = np.float32(1.5)


class Pair(NamedTuple):
    """An X-ray and its DRR, ready to compare.

    Attributes:
        images: The X-ray, and the DRR through its tone curve, both in the DRR's units.
        mask: The pixels where both show the patient.
        sharpness: How many times as steep the X-ray's edges are, which edge enhancement raises.
    """

    images: Float[Array, "2 r c"]
    mask: Bool[Array, "r c"]
    sharpness: Float[Array, ""]

    def shrunk(self, side: int) -> "Pair":
        """The pair with at most `side` pixels along each side."""
        return Pair(*shrink(self.images, self.mask, side), self.sharpness)

    def gradients(self) -> Float[Array, "images 2 r c"]:
        """The `differences` of each image after a slight blur, and 0 outside the mask."""
        steps = differences(local_mean(self.images, self.mask, 0.8)).swapaxes(0, 1)
        return steps * has_differences(self.mask)

    def explained(self, detail: Float[Array, "*n r c"]) -> Float[Array, "*n r c"]:
        """The most that the X-ray may show of some detail, given what the DRR has of it nearby."""
        reach = max(1, round(_REACH * max(self.mask.shape)))
        return _MARGIN * self.sharpness * jnp.maximum(dilate(detail, reach), 0)


def paired(image: Float[Array, "r c"], drr: Float[Array, "r c"], mask: Bool[Array, "r c"]) -> Pair:
    """The pair of an X-ray's image and a DRR, within the X-ray's mask."""
    mask &= drr > _AIR * jnp.where(mask, drr, 0).max()
    pair = Pair(jnp.stack(match_tone(image, drr, mask)), mask, jnp.ones((), jnp.float32))
    small = pair.shrunk(SIDE)
    seen, known = small.gradients()
    # Near the DRR's edges, the X-ray's gradient is more than noise.
    weight = small.mask * dilate(jnp.abs(known), 2)
    ratio = typical_size(seen, weight) / (typical_size(known, weight) + TINY)
    return pair._replace(sharpness=jnp.maximum(ratio, 1))
