"""The objectives that correlate a DRR with an X-ray."""

from typing import Any, NamedTuple, final

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Float

from ...geometry.checks import is_traced
from ...geometry.images import blur
from ...similarity.correlation import gradients, high_pass, local_variance, standardize
from ..views import View
from .objective import AbstractLeastSquares


@final
class NCC(AbstractLeastSquares):
    """1 - NCC, the normalized cross-correlation of the whole images."""

    def residuals(self, drr: Float[Array, "r c"], fixed: View) -> Float[Array, "r c"]:
        return standardize(drr, fixed.weight) - standardize(fixed.image, fixed.weight)


@final
class GradientNCC(AbstractLeastSquares):
    """1 - the mean NCC of the images' horizontal and vertical Sobel derivatives."""

    def prepare(self, view: View) -> tuple[Float[Array, "2 r c"], Float[Array, "2 r c"]]:
        inner = jax.lax.reduce_window(
            view.weight, np.float32(1), jax.lax.min, (3, 3), (1, 1), "VALID"
        )
        weight = jnp.stack([inner, inner])
        return standardize(gradients(view.image), weight), weight

    def residuals(self, drr: Float[Array, "r c"], fixed: Any) -> Float[Array, "2 r-2 c-2"]:
        xray, weight = fixed
        return (standardize(gradients(drr), weight) - xray) / 2**0.5


class _Detail(NamedTuple):
    detail: Float[Array, "*batch r c"]
    gain: Float[Array, "*batch r c"]
    weight: Float[Array, "*batch r c"]


@final
class LocalNCC(AbstractLeastSquares):
    """The default objective: the correlation of fine detail, in a window about each pixel.

    A real X-ray differs from its DRR by scatter, exposure and display gamma, which all vary slowly.
    Subtracting the local mean removes the first, and normalizing each window removes the others.
    The loss is the mean of `log(1 - emphasis * correlation) / emphasis`, so windows that match well
    weigh most, and those under an instrument least.

    Attributes:
        detail: The sigma of the Gaussian that gives the local mean, in pixels of each pyramid
            level.
        window: The sigma of the Gaussian window, in the same pixels.
        emphasis: How much more the windows that match well weigh: from near 0, where all weigh
            alike, to just under 1.
    """

    detail: float | Float[Array, ""] = 2.0
    window: float | Float[Array, ""] = 3.0
    emphasis: float | Float[Array, ""] = 0.9

    def __check_init__(self) -> None:
        if is_traced(self):
            return
        if not (self.detail > 0 and self.window > 0 and 0 < self.emphasis < 1):
            raise ValueError("LocalNCC needs detail > 0, window > 0 and 0 < emphasis < 1")

    def prepare(self, view: View) -> _Detail:
        detail = high_pass(view.image, view.weight, self.detail)
        return _Detail(detail, jax.lax.rsqrt(local_variance(detail, self.window)), view.weight)

    def correlation(self, drr: Float[Array, "r c"], fixed: _Detail) -> Float[Array, "r c"]:
        """The correlation in the window about each pixel."""
        return self._compare(drr, fixed)[2]

    def loss(self, drr: Float[Array, "r c"], fixed: _Detail) -> Float[Array, ""]:
        terms = jnp.log1p(-self.emphasis * self.correlation(drr, fixed)) / self.emphasis
        return jnp.sum(_share(fixed) * terms)

    def residuals(self, drr: Float[Array, "r c"], fixed: _Detail) -> Float[Array, "r c"]:
        detail, *frozen = self._compare(drr, fixed)
        gain, correlation = jax.lax.stop_gradient(frozen)
        # A window's correlation curves in proportion to its height. The floor bounds the steps
        # where nothing correlates yet.
        curvature = jnp.maximum(correlation, 0.2) / (1 - self.emphasis * correlation)
        difference = detail * gain - fixed.detail * fixed.gain
        return jnp.sqrt(_share(fixed) * curvature) * difference

    def _compare(self, drr: Float[Array, "r c"], fixed: _Detail) -> list[Float[Array, "r c"]]:
        """The DRR's detail, 1 / its local standard deviation, and the local correlation."""
        # Registration ignores the scale of attenuation, and squares of tiny values would underflow.
        drr *= jax.lax.stop_gradient(1 / jnp.maximum(jnp.abs(drr).max(), 1e-30))
        detail = high_pass(drr, fixed.weight, self.detail)
        gain = jax.lax.rsqrt(local_variance(detail, self.window))
        covariance = blur(detail * fixed.detail, self.window)
        return [detail, gain, covariance * gain * fixed.gain]


def _share(fixed: _Detail) -> Float[Array, "r c"]:
    return fixed.weight / jnp.maximum(fixed.weight.sum(), 1)
