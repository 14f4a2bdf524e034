"""An X-ray against its CT: where it shows something more, and how much."""

from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Bool, Float

from ..geometry.checks import Numbers, checked
from ..geometry.pose import Pose
from ..geometry.volume import Volume
from ..geometry.xray import Xray
from ..projection.prepared import Prepared
from ..projection.render import render
from ..stages import stage
from .filters import background, dilate, local_mean, resize, typical_size
from .outlines import outlined
from .pair import SIDE, paired
from .wires import wire_evidence

# The least line integral that an object adds: that of 14 mm of water, or 1 mm of titanium.
_DENSE = np.float32(0.27)
# Where the DRR fits the anatomy badly, an object must add this many times the usual difference.
_MISFITS = np.float32(5.0)
# An object's outline is drawn at this share of its height.
_FLANK = np.float32(0.4)
# The sigma, in pixels of the shrunk pair, beyond which a difference is put down to shading.
_SHADING = 12.0
# The odds of a foreign pixel are this power of its evidence.
_STEEPNESS = 6


class Foreign(NamedTuple):
    """What an X-ray shows and its DRR lacks. Both images are 0 where the two were not compared.

    Attributes:
        probability: As from `find_foreign`.
        leftover: As from `subtract_anatomy`.
        compared: The pixels in the X-ray's mask where the DRR is above 15% of its peak.
    """

    probability: Float[Array, "rows columns"]
    leftover: Float[Array, "rows columns"]
    compared: Bool[Array, "rows columns"]


def find_foreign(
    ct: Volume | Prepared, xray: Xray, pose: Pose | None = None
) -> Float[Array, "rows columns"]:
    """The probability that each pixel shows something dense that the CT lacks.

    That is a screw, a rod, a retractor, a wire, cement or contrast agent. Only pixels over the CT's
    anatomy are judged, so a headrest beside it, or anatomy past its ends, gets 0. So does gas.

    Args:
        ct: In HU, or attenuation in 1/mm. It should hold all the anatomy, not a single bone.
        xray: With its camera.
        pose: Where the CT sits, to within about 1% of the image's width.
    """
    return compare_with_drr(xray, render(ct, xray.require_camera(), pose)).probability


def subtract_anatomy(
    ct: Volume | Prepared, xray: Xray, pose: Pose | None = None
) -> Float[Array, "rows columns"]:
    """The attenuation that the CT leaves unexplained: a subtraction image with no mask frame.

    It is a line integral on the DRR's scale, and negative for new gas. Scatter hides some of what
    dense objects stop, so for them it is too low. Smooth shading is taken off too. The arguments
    are as for `find_foreign`.
    """
    return compare_with_drr(xray, render(ct, xray.require_camera(), pose)).leftover


def compare_with_drr(xray: Xray, drr: Numbers) -> Foreign:
    """`find_foreign` and `subtract_anatomy` at once, for any DRR on the X-ray's pixels.

    The DRR may be a sum over several bodies, and the X-ray needs no camera. The result is a
    decision, and its gradient is 0.
    """
    if xray.image.ndim != 2:
        raise ValueError("this takes one X-ray; use jax.vmap for a stack of them")
    return _compare(xray.image, checked("the DRR", drr, xray.image.shape), xray.mask)


@stage
def _compare(
    image: Float[Array, "r c"], drr: Float[Array, "r c"], mask: Bool[Array, "r c"]
) -> Foreign:
    pair = paired(*jax.lax.stop_gradient((image, drr)), mask)
    small = pair.shrunk(SIDE)
    layer = outlined(small)
    peak, residual = dilate(layer, 1), small.images[0] - small.images[1]
    is_anatomy = small.mask & (peak < _DENSE)
    shading = background(residual, is_anatomy, _SHADING)
    excess = local_mean(residual - shading, small.mask, 0.8)
    least = jnp.maximum(_DENSE, _MISFITS * typical_size(excess, is_anatomy))
    # A broken outline leaks into its surroundings, so the plain difference must bear it out.
    solid = resize(jnp.minimum(layer, excess) / jnp.maximum(least, _FLANK * peak), mask.shape)
    odds = jnp.clip(jnp.maximum(solid, wire_evidence(pair)), 0, 100) ** _STEEPNESS
    leftover = pair.images[0] - pair.images[1] - resize(shading, mask.shape)
    return Foreign(pair.mask * odds / (1 + odds), pair.mask * leftover, pair.mask)
