"""Registration with a learned prior (Liao et al., 2006, Eq. 9)."""

from collections.abc import Sequence
from typing import Any, final

import equinox as eqx
from jaxtyping import Array, Float

from ...geometry.checks import is_traced
from ...similarity.divergences import jsd
from ...similarity.histograms import check_bins, joint_histogram
from ...similarity.prior import Prior, check_mapping
from ..needs import Needs
from ..views import View
from .information import FINEST
from .objective import AbstractObjective
from .sums import AbstractSum, Weight


@final
class PriorDivergence(AbstractObjective):
    """The prior alone: the JSD in bits from its joint histogram to that of the mapped images.

    Attributes:
        prior: From `learn_prior`. It serves every view.
        bins: Along each side of the joint histograms.
        mapping: "exact" is Eq. 8 on discrete histograms, and has no gradient. "smooth" is its
            counterpart on Parzen histograms. "none" only scales each image to its range.
    """

    prior: Prior
    bins: int = eqx.field(static=True, default=32)
    mapping: str = eqx.field(static=True, default="smooth")

    def __check_init__(self) -> None:
        if not isinstance(self.prior, Prior):
            raise TypeError(
                f"the prior must come from learn_prior, not be a {type(self.prior).__name__}"
            )
        check_bins(self.bins)
        check_mapping(self.mapping)

    @property
    def needs(self) -> Needs:
        return Needs(FINEST, smooth=self.mapping != "exact")

    def prepare(self, view: View) -> tuple[Array, Array, Array]:
        xray = self.prior.mapped(view.image, 0, view.weight, self.mapping)
        return xray, view.weight, self.prior.joint(self.bins, parzen=self.needs.smooth)

    def loss(self, drr: Float[Array, "r c"], fixed: Any) -> Float[Array, ""]:
        xray, mask, learned = fixed
        drr = self.prior.mapped(drr, 1, mask, self.mapping)
        return jsd(
            learned, joint_histogram(xray, drr, self.bins, mask=mask, parzen=self.needs.smooth)
        )


@final
class WithPrior(AbstractSum):
    """1 - Eq. 9: alpha JSD + (1 - alpha) times the loss of any other objective.

    Attributes:
        prior: From `learn_prior`.
        objective: The other term. It sees the images as they are, not mapped to the prior's.
        alpha: The prior's weight, from 0 to 1.
        bins: As for `PriorDivergence`.
        mapping: As for `PriorDivergence`.
    """

    prior: Prior
    objective: AbstractObjective
    alpha: Weight = 0.5
    bins: int = eqx.field(static=True, default=32)
    mapping: str = eqx.field(static=True, default="smooth")

    def __check_init__(self) -> None:
        if not isinstance(self.objective, AbstractObjective):
            raise TypeError(
                "WithPrior takes a prior and then an objective, such as PatternIntensity()"
            )
        if not is_traced(self.alpha) and not 0 <= float(self.alpha) <= 1:  # pyright: ignore[reportArgumentType]
            raise ValueError(f"alpha must be from 0 to 1, not {self.alpha}")
        self.parts()

    def parts(self) -> Sequence[tuple[Weight, AbstractObjective]]:
        divergence = PriorDivergence(self.prior, self.bins, self.mapping)
        return (self.alpha, divergence), (1 - self.alpha, self.objective)
