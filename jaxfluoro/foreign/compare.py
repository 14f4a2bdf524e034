"""Comparing an X-ray with the DRR of its CT, to find foreign objects and their attenuation."""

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
from .filters import background, dilate, local_mean, resize, robust_magnitude
from .outlines import object_attenuation
from .pair import SIDE, make_pair
from .wires import wire_evidence

# The smallest line integral that counts as an object: that of 14 mm of water, or 1 mm of titanium.
_MIN_ATTENUATION = np.float32(0.27)
# If the DRR fits the anatomy badly, an object must also add this many times the typical residual.
_RESIDUAL_FACTOR = np.float32(5.0)
# The outline of an object is drawn at this fraction of its peak line integral.
_OUTLINE_FRACTION = np.float32(0.4)
# Differences smoother than a Gaussian of this sigma, in pixels of the downsampled images, are
# treated as shading (slow changes of brightness, as from scatter).
_SHADING_SIGMA = 12.0
# The odds that a pixel is foreign are its evidence (contrast / threshold) raised to this power.
_STEEPNESS = 6


class Foreign(NamedTuple):
    """The result of `compare_with_drr`. Both images are 0 outside `compared`.

    Attributes:
        probability: The probability that each pixel shows a foreign object, as from `find_foreign`.
        leftover: The line integral that the DRR does not explain, as from `subtract_anatomy`.
        compared: The pixels in the X-ray's mask where the DRR is above 15% of its maximum.
    """

    probability: Float[Array, "rows columns"]
    leftover: Float[Array, "rows columns"]
    compared: Bool[Array, "rows columns"]


def find_foreign(
    ct: Volume | Prepared, xray: Xray, pose: Pose | None = None
) -> Float[Array, "rows columns"]:
    """The probability that each pixel shows something dense that is not in the CT.

    Examples are a screw, a rod, a retractor, a wire, cement and contrast agent. Only pixels that
    show the CT's anatomy are tested. A headrest beside the patient, or anatomy beyond the scanned
    range, therefore gets 0. Gas also gets 0, because it is not dense.

    Args:
        ct: The CT in HU, or as attenuation in 1/mm. It should hold all the anatomy, not one bone.
        xray: The X-ray, which must have a camera.
        pose: The pose of the CT in the camera's world. It must align the DRR with the X-ray to
            within about 1% of the image's width.
    """
    return compare_with_drr(xray, render(ct, xray.require_camera(), pose)).probability


def subtract_anatomy(
    ct: Volume | Prepared, xray: Xray, pose: Pose | None = None
) -> Float[Array, "rows columns"]:
    """Subtract the CT's anatomy from an X-ray, as in subtraction angiography with no mask frame.

    The result is a line integral on the DRR's scale, and is negative for gas that the CT lacks. It
    is too low for dense objects, because scatter hides part of their attenuation. Smooth shading is
    removed as well. The arguments are as for `find_foreign`.
    """
    return compare_with_drr(xray, render(ct, xray.require_camera(), pose)).leftover


def compare_with_drr(xray: Xray, drr: Numbers) -> Foreign:
    """Compute `find_foreign` and `subtract_anatomy` at once, from a DRR of the X-ray's shape.

    The DRR may be a sum over several bodies, and the X-ray needs no camera. The result is meant for
    masking, so its gradient is 0.
    """
    if xray.image.ndim != 2:
        raise ValueError("compare_with_drr takes one X-ray; use jax.vmap for a stack of them")
    return _compare(xray.image, checked("the DRR", drr, xray.image.shape), xray.mask)


@stage
def _compare(
    image: Float[Array, "r c"], drr: Float[Array, "r c"], mask: Bool[Array, "r c"]
) -> Foreign:
    pair = make_pair(*jax.lax.stop_gradient((image, drr)), mask)
    small = pair.downsampled(SIDE)
    layer = object_attenuation(small)
    peak, residual = dilate(layer, 1), small.images[0] - small.images[1]
    is_anatomy = small.mask & (peak < _MIN_ATTENUATION)
    shading = background(residual, is_anatomy, _SHADING_SIGMA)
    excess = local_mean(residual - shading, small.mask, 0.8)
    threshold = jnp.maximum(
        _MIN_ATTENUATION, _RESIDUAL_FACTOR * robust_magnitude(excess, is_anatomy)
    )
    # An outline with a gap leaks into its surroundings when it is integrated, so the direct
    # difference between the images must confirm the object.
    solid = resize(
        jnp.minimum(layer, excess) / jnp.maximum(threshold, _OUTLINE_FRACTION * peak), mask.shape
    )
    odds = jnp.clip(jnp.maximum(solid, wire_evidence(pair)), 0, 100) ** _STEEPNESS
    leftover = pair.images[0] - pair.images[1] - resize(shading, mask.shape)
    return Foreign(pair.mask * odds / (1 + odds), pair.mask * leftover, pair.mask)
