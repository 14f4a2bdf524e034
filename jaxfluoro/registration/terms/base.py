"""What a problem asks of each of its terms."""

import abc
from typing import Any, NamedTuple

import equinox as eqx
import jax
import jax.numpy as jnp
from jaxtyping import Array, Float

from ...geometry.linalg import product
from ..pyramid import Level
from ..unknowns import AbstractUnknowns, with_tangents
from ..views import View

#: A view's gradient is also kept in this many tiles along each side, for the covariance.
TILES = 6
#: The weight of other terms against the images: the loss for a measurement that is off by one
#: standard deviation. It takes the images to be good to about a tenth of a pixel.
PER_VARIANCE = 2.5e-3
# A measurement that is this many standard deviations off counts half, and a far one not at all.
_OUTLIER = 3.0


class Fit(NamedTuple):
    """How each view matches: its loss, its gradient by tile and its Hessian, and its DRR.

    The derivatives are along the view's own `Axes`.
    """

    losses: Float[Array, "*batch views"]
    tile_gradients: Float[Array, "*batch views tiles axes"]
    hessians: Float[Array, "*batch views axes axes"]
    drrs: Float[Array, "*batch views rows columns"]


class Linearization(NamedTuple):
    """A loss, its gradient and Gauss-Newton Hessian with respect to a step, and its DRRs' fit."""

    loss: Float[Array, "*batch"]
    gradient: Float[Array, "*batch size"]
    hessian: Float[Array, "*batch size size"]
    fit: Fit | None = None


class AbstractTerm(eqx.Module):
    """One summand of a problem's loss, as a function of the unknowns' values."""

    def prepare(self, views: View) -> Any:
        """Whatever the term needs of stacked views. It runs once for each pyramid level."""
        return None

    @abc.abstractmethod
    def loss(
        self, unknowns: AbstractUnknowns, values: Any, level: Level, fixed: Any
    ) -> Float[Array, ""]:
        """The term at these values. `fixed` is what `prepare` returned."""

    @abc.abstractmethod
    def linearize(
        self, unknowns: AbstractUnknowns, values: Any, tangents: Any, level: Level, fixed: Any
    ) -> Linearization:
        """The same with its derivatives. `tangents` stacks the values' change along each axis."""


class AbstractMeasurements(AbstractTerm):
    """A term that is a sum of squared errors, each in units of its standard deviation."""

    @abc.abstractmethod
    def errors(self, unknowns: Any, values: Any, level: Level) -> Float[Array, " n"]:
        """The errors at these values."""

    def loss(
        self, unknowns: AbstractUnknowns, values: Any, level: Level, fixed: Any
    ) -> Float[Array, ""]:
        return PER_VARIANCE * jnp.sum(self.errors(unknowns, values, level) ** 2)

    def linearize(
        self, unknowns: AbstractUnknowns, values: Any, tangents: Any, level: Level, fixed: Any
    ) -> Linearization:
        errors, slopes = with_tangents(
            lambda at: self.errors(unknowns, at, level), values, tangents
        )
        parts = jnp.sum(errors**2), 2 * product(slopes, errors), 2 * product(slopes, slopes.T)
        return Linearization(*(PER_VARIANCE * part for part in parts))  # pyright: ignore


def robust(errors: Float[Array, "n m"]) -> Float[Array, "n m"]:
    """Errors whose squares give Geman and McClure's loss for each row."""
    return errors * jax.lax.rsqrt(1 + (errors**2).sum(-1, keepdims=True) / _OUTLIER**2)
