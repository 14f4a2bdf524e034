"""The two plain objectives of Liao et al. (2006): mutual information and pattern intensity."""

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

#: The pixels along a side at the finest level, which hill climbing renders about 100 times.
FINEST = 128
# The levels of the mapping that puts a DRR on its X-ray's scale.
_KNOTS = 64


@final
class MutualInformation(AbstractObjective):
    """1 - the images' mutual information (Eq. 6), scaled to lie from 0 to 1.

    Attributes:
        bins: Along each side of the joint histogram, spanning each image's range.
        normalized: Scale by the mean of the images' entropies, which ranks poses as NMI does.
            Otherwise by the most that any pair can have, log2(bins).
        parzen: Use a Parzen histogram. A discrete one has no gradient.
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
    """1 - the images' pattern intensity (Eq. 7), which lies from 0 to 1.

    The X-ray's range counts as 256 gray levels, and the DRR's histogram is mapped smoothly to the
    X-ray's. A gain alone would leave display gamma and saturation in the difference image.

    Attributes:
        sigma: The step in the difference image that counts half, in gray levels.
        radius: Pixels are paired if they are less than this far apart, at each level.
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
