"""The objectives of Liao et al. (2006) that need no prior.

They are mutual information and pattern intensity. Equation numbers are the paper's.
"""

import math
from typing import Any, final

import equinox as eqx
from jaxtyping import Array, ArrayLike, Float

from ...similarity.divergences import mutual_information, unshared_information
from ...similarity.histograms import LEVELS, check_bins, histogram, joint_histogram, unit_range
from ...similarity.mapping import map_image
from ...similarity.pattern import SIGMA, check_settings, pattern_intensity
from ..needs import Needs
from ..views import View
from .objective import AbstractObjective

#: The pixels along a side at the finest pyramid level, which hill climbing renders about 100 times.
FINEST = 128
# The number of bins in the mapping that puts a DRR on its X-ray's gray scale.
_KNOTS = 64


@final
class MutualInformation(AbstractObjective):
    """1 - the images' mutual information, scaled to lie from 0 to 1.

    Mutual information (Liao et al., 2006, Eq. 6) measures how well one image's gray levels predict
    the other's, whatever the relation between them.

    Attributes:
        bins: The number of bins along each side of the joint histogram. They span each image's
            range.
        normalized: Whether to divide by the mean of the images' entropies, which ranks poses as
            normalized mutual information does. If not, the divisor is the largest possible value,
            log2(bins).
        parzen: Whether each pixel is spread over neighboring bins (a Parzen histogram). If not, the
            loss has no gradient.
    """

    bins: int = eqx.field(static=True, default=32)
    normalized: bool = eqx.field(static=True, default=True)
    parzen: bool = eqx.field(static=True, default=True)

    def __check_init__(self) -> None:
        check_bins(self.bins)

    @property
    def needs(self) -> Needs:
        return Needs(FINEST, smooth=self.parzen)

    def prepare(self, view: View) -> tuple[Float[Array, "r c"], Float[Array, "r c"]]:
        return unit_range(view.image, view.weight), view.weight

    def loss(self, drr: Float[Array, "r c"], fixed: Any) -> Float[Array, ""]:
        xray, mask = fixed
        joint = joint_histogram(
            xray, unit_range(drr, mask), self.bins, mask=mask, parzen=self.parzen
        )
        if self.normalized:
            return unshared_information(joint)
        return 1 - mutual_information(joint) / math.log2(self.bins)


@final
class PatternIntensity(AbstractObjective):
    """1 - the images' pattern intensity (Liao et al., 2006, Eq. 7), which lies from 0 to 1.

    Pattern intensity is high where the difference of the two images is smooth. Display gamma and
    saturation would leave edges in that difference, so the DRR's histogram is first mapped smoothly
    to the X-ray's. The X-ray's range counts as 256 gray levels.

    Attributes:
        sigma: The step in the difference image that counts half, in gray levels.
        radius: Pixels are paired if they are less than this far apart, at each pyramid level.
    """

    sigma: float | int | Float[ArrayLike, ""] = SIGMA
    radius: float | int = eqx.field(static=True, default=3)

    def __check_init__(self) -> None:
        check_settings(self.sigma, self.radius)

    @property
    def needs(self) -> Needs:
        return Needs(FINEST)

    def prepare(self, view: View) -> Any:
        xray = unit_range(view.image, view.weight)
        return xray, view.weight, histogram(xray, _KNOTS, mask=view.weight, parzen=True)

    def loss(self, drr: Float[Array, "r c"], fixed: Any) -> Float[Array, ""]:
        xray, mask, counts = fixed
        drr = map_image(unit_range(drr, mask), counts, mask=mask, smooth=True)
        sigma = self.sigma / (LEVELS - 1)
        return 1 - pattern_intensity(xray, drr, sigma=sigma, radius=self.radius, mask=mask)
