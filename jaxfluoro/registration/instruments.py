"""Leaving out the pixels under instruments and implants that the CT lacks."""

from collections.abc import Sequence
from typing import Any

import equinox as eqx
import jax
import numpy as np
from jaxtyping import Array, Float

from ..foreign import compare_with_drr
from ..foreign.filters import dilate
from ..geometry.images import resample
from ..geometry.pose import Pose
from ..geometry.xray import Xray
from ..projection.pyramid import VolumePyramid
from ..stages import stage
from .pyramid import canvas_for, windows
from .region import Region
from .unknowns import drr_of
from .views import View


def without_instruments(
    xrays: Sequence[Xray], ct: VolumePyramid, region: Region, pose: Pose
) -> list[Xray]:
    """The X-rays, masked where they show something dense that the CT at this pose does not."""
    views = windows(xrays, pose, region.center, region.radius, canvas_for(xrays))
    found = _foreign(views, ct, pose.apply(region.center), pose)
    return [_masked(xray, views, found, np.int32(index)) for index, xray in enumerate(xrays)]


@stage
def _foreign(
    views: View, ct: VolumePyramid, point: Float[Array, "3"], pose: Pose
) -> Float[Array, "views r c"]:
    def one(view: View) -> Float[Array, "r c"]:
        drr = drr_of(ct, view.camera, pose, point)
        found = compare_with_drr(Xray(view.image, None, view.weight > 0), drr)
        # An object's blurred edge reaches past its outline.
        return dilate(found.probability, 1)

    return jax.lax.map(one, views)


@stage
def _masked(xray: Xray, views: View, found: Float[Array, "views r c"], index: Any) -> Xray:
    corner, step = views.corner[index], views.step[index]
    shape = xray.require_camera().shape
    is_foreign = resample(found[index], -corner / step, 1 / step, shape) > 0.5
    return eqx.tree_at(lambda xray: xray.mask, xray, xray.mask & ~is_foreign)
