"""Registration with a learned prior (Liao et al., 2006, Eq. 9)."""

from collections.abc import Sequence
from typing import Any, NamedTuple, final

import equinox as eqx
import jax
import jax.numpy as jnp
from jaxtyping import Array, Bool, Float

from ...geometry.camera import Camera
from ...geometry.checks import is_traced
from ...similarity.histograms import check_bins
from ...similarity.prior import SAME_VIEW, Prior, check_mapping, degrees_between
from ..needs import Needs
from ..views import View
from .information import FINEST
from .objective import AbstractObjective
from .sums import AbstractSum, Weight


class _Fixed(NamedTuple):
    """One X-ray's prior, the X-ray mapped to it, its mask, and whether the prior counts there."""

    prior: Prior
    xray: Float[Array, "*batch r c"]
    mask: Float[Array, "*batch r c"]
    applies: Bool[Array, "*batch"]


@final
class PriorDivergence(AbstractObjective):
    """How far the images' joint histogram is from a learned one, the prior.

    The distance is the Jensen-Shannon divergence (JSD) in bits, after both images' gray levels are
    mapped to the prior's.

    Each X-ray is compared with the learned view whose beam is nearest its own. Another view's
    histogram would bias the pose. So among several X-rays, one with no learned view within 20
    degrees gets no prior term. If that holds for all of them, each uses the nearest view anyway,
    but `register` refuses them if they are themselves 20 degrees or more apart.

    Attributes:
        prior: From `learn_prior`. Or a list of one for each X-ray, in their order, which then
            applies whatever the beam's direction.
        bins: The number of bins along each side of the joint histograms.
        mapping: How gray levels are mapped. "exact" matches discrete histograms (Liao et al., 2006,
            Eq. 8), and has no gradient. "smooth" does the same with Parzen histograms, and has one.
            "none" only scales each image to its range.
    """

    prior: Prior | Sequence[Prior]
    bins: int = eqx.field(static=True, default=32)
    mapping: str = eqx.field(static=True, default="smooth")

    def __check_init__(self) -> None:
        is_list = isinstance(self.prior, list | tuple) and len(self.prior) > 0
        for prior in self.prior if is_list else [self.prior]:  # pyright: ignore[reportGeneralTypeIssues]
            if not isinstance(prior, Prior):
                raise TypeError(
                    f"the prior must come from learn_prior, not be a {type(prior).__name__}"
                )
        check_bins(self.bins)
        check_mapping(self.mapping)

    @property
    def needs(self) -> Needs:
        return Needs(FINEST, smooth=self.mapping != "exact")

    def check_cameras(self, cameras: Sequence[Camera]) -> None:
        if not isinstance(self.prior, Prior):
            if len(self.prior) != len(cameras):
                raise ValueError(
                    f"give one prior for each X-ray: not {len(self.prior)} for {len(cameras)}"
                )
        elif len(cameras) > 1:
            _check_views(self.prior, jnp.stack([camera.direction for camera in cameras]))

    def prepare(self, view: View) -> _Fixed:
        if isinstance(self.prior, Prior):
            prior = self.prior.nearest(view.camera.direction)[0]
        else:
            each = [one.nearest(view.camera.direction)[0].counts for one in self.prior]
            prior = Prior(jnp.stack(each)[view.index])
        xray = prior.mapped(view.image, 0, view.weight, self.mapping)
        return _Fixed(Prior(prior.counts), xray, view.weight, jnp.ones((), bool))

    def prepare_all(self, views: View) -> _Fixed:
        fixed = super().prepare_all(views)
        if not isinstance(self.prior, Prior):
            return fixed
        off = _degrees_off(self.prior, jax.vmap(lambda camera: camera.direction)(views.camera))
        # If no X-ray has its own view, they share the nearest, as in the paper's third experiment.
        return fixed._replace(applies=(off < SAME_VIEW) | (off.min() >= SAME_VIEW))

    def loss(self, drr: Float[Array, "r c"], fixed: Any) -> Float[Array, ""]:
        prior, xray, mask, applies = fixed
        return applies * prior.divergence_of_mapped(xray, drr, mask, self.bins, self.mapping)


def _degrees_off(prior: Prior, directions: Float[Array, "views 3"]) -> Float[Array, " views"]:
    return jax.vmap(lambda direction: prior.nearest(direction)[1])(directions)


def _check_views(prior: Prior, directions: Float[Array, "views 3"]) -> None:
    """Refuse X-rays from different directions unless the prior is known to suit one."""
    apart = degrees_between(directions[:, None], directions).max()
    off = _degrees_off(prior, directions).min()
    if is_traced((apart, off)) or apart < SAME_VIEW:
        return
    if prior.directions is None:
        cause = "does not know its view"
    elif off >= SAME_VIEW:
        cause = f"was learned {off:.0f} degrees from the nearest"
    else:
        return
    raise ValueError(
        f"the X-rays are {apart:.0f} degrees apart, and the prior {cause}, so it would bias the "
        "pose; learn it from the same views, or give one prior for each X-ray"
    )


@final
class WithPrior(AbstractSum):
    """Any objective with a prior: `alpha * PriorDivergence + (1 - alpha) * objective`.

    This is 1 - the similarity of Liao et al. (2006, Eq. 9).

    Attributes:
        prior: As for `PriorDivergence`.
        objective: The other term. It sees the images as they are, not mapped to the prior's.
        alpha: The prior's weight, from 0 to 1.
        bins: As for `PriorDivergence`.
        mapping: As for `PriorDivergence`.
    """

    prior: Prior | Sequence[Prior]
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
