"""A cheap test of whether a pose is worth refining at the finest pyramid level.

A step there costs as much as twenty at the coarse level, and a search that finds nothing would
spend most of its time on such steps. One DRR at half the resolution, with no derivatives, has
detail that the coarse level did not fit. So only a pose near the right one matches it beyond
chance.
"""

from typing import Any

import jax
import numpy as np
from jaxtyping import Array, Float

from ...control import repeat, take
from ...geometry.eager import library
from ...geometry.pose import Pose
from ...projection.pyramid import VolumePyramid
from ...stages import stage
from ..assess.match import match_of
from ..pyramid import COARSE, coarser
from ..region import Region, pivot
from ..terms.base import Fit
from ..unknowns import Projector
from ..views import View
from .ranking import Scored

# A pose may match if, in some view, the `Match`'s significance times its agreement is this high.
# In simulated X-rays, most wrong poses stay under 3, and right ones reach about 10 or more.
_LEAST_EVIDENCE = 3.5
_MOST_POSES = 3


def any_may_match(volume: VolumePyramid, views: View, region: Region, ranked: Scored) -> Any:
    """Whether any of the few best poses may match the X-rays. Those with no loss are not tried."""
    xp, poses = library(volume, views, ranked), ranked.poses
    losses = xp.asarray(ranked.losses)
    order = xp.argsort(losses)[:_MOST_POSES].astype(np.int32)

    def try_next(number: Any) -> tuple[Any, Any, Any]:
        halved, drrs = _halved(volume, views, region, poses, order[number])
        unused: Any = np.zeros(len(drrs), np.float32)
        match: Any = match_of(halved, Fit(unused, unused, unused, drrs))
        passes = xp.any((match.significance * match.agreement > _LEAST_EVIDENCE) | match.is_blank)
        return number + 1, passes, (number + 1 < (losses[order] < 0).sum()) & ~passes

    return repeat(try_next, np.int32(0), traced=xp is not np)[1]


@stage
def _halved(
    volume: VolumePyramid, views: View, region: Region, poses: Pose, index: Any
) -> tuple[View, Float[Array, "views side side"]]:
    """The stacked views at half their resolution, and the DRRs of one of the poses in them."""
    pose = take(poses, index)
    center = pivot(volume.outline, views.camera, pose, region)
    level = coarser(views, center, region.radius, max(views.image.shape[-1] // 2, COARSE))
    cameras = level.views.camera, level.pixel_sizes
    return level.views, jax.lax.map(lambda each: Projector.of(volume, *each)(pose), cameras)
