"""What a problem asks of each of its terms."""

import abc
from typing import Any, NamedTuple

import equinox as eqx
from jaxtyping import Array, Float

from ..pyramid import Level
from ..unknowns import AbstractUnknowns
from ..views import View

#: A view's gradient is also kept in this many tiles along each side, for the covariance.
TILES = 6


class Fit(NamedTuple):
    """How each view matches: its loss, its part of the gradient by tile, and its DRR."""

    losses: Float[Array, "*batch views"]
    tile_gradients: Float[Array, "*batch views tiles size"]
    drrs: Float[Array, "*batch views rows columns"]


class Linearization(NamedTuple):
    """A loss with its gradient and Gauss-Newton Hessian for a step, and the fit of its DRRs."""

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
