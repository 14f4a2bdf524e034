"""A problem as a solver sees it: a loss, and the steps that change its unknowns."""

import functools
from collections.abc import Callable, Sequence
from typing import Any, final

import equinox as eqx
import jax
import jax.numpy as jnp
from jaxtyping import Array, Bool, Float

from .pyramid import Level
from .terms.base import TILES, AbstractTerm, Fit, Linearization
from .unknowns import AbstractUnknowns, with_tangents


@final
class Problem(eqx.Module):
    """The loss as a function of the unknowns' values, and the steps that change them.

    In `register` the values are a `Pose` and a step is six numbers, unless the solver
    `refines_cameras`. So that a solver need not weigh degrees against mm, steps are scaled: any
    step of length one moves the images by about one pixel of the present pyramid level.

    Attributes:
        unknowns: What is solved for.
        terms: The terms whose sum is the loss.
        finest: The finest pyramid level, `prepared` for the terms.
        coarse: A coarse pyramid level, if there is one.
        is_coarse: Whether `coarse` is the present pyramid level. It is an array, so that one
            compiled program serves both.
    """

    unknowns: AbstractUnknowns
    terms: tuple[AbstractTerm, ...]
    finest: Level
    coarse: Level | None = None
    is_coarse: Bool[Array, ""] | bool = False

    @property
    def size(self) -> int:
        """The length of a step."""
        return self.unknowns.size

    def move(self, pose: Any, step: Float[Array, " size"]) -> Any:
        """The values after a step."""
        pixel = self.finest.views.step.mean()
        if self.coarse is not None:
            pixel = jnp.where(self.is_coarse, self.coarse.views.step.mean(), pixel)
        return self.unknowns.move(pose, step * pixel)

    def loss(self, pose: Any) -> Float[Array, ""]:
        """The sum of the terms at these values."""

        def at(level: Level) -> Float[Array, ""]:
            pairs = zip(self.terms, level.fixed, strict=True)
            losses = (term.loss(self.unknowns, pose, level, fixed) for term, fixed in pairs)
            return jnp.asarray(sum(losses), jnp.float32)

        return self._at_present_level(at)

    def linearize(self, pose: Any) -> Linearization:
        """The loss, and its gradient and Hessian with respect to a step from these values.

        Each term must have a Hessian.
        """
        axes = jnp.eye(self.size, dtype=jnp.float32)
        move = functools.partial(self.move, pose)
        tangents = with_tangents(move, jnp.zeros(self.size, jnp.float32), axes)[1]

        def at(level: Level) -> Linearization:
            *parts, fits = zip(
                *(
                    term.linearize(self.unknowns, pose, tangents, level, fixed)
                    for term, fixed in zip(self.terms, level.fixed, strict=True)
                ),
                strict=True,
            )
            # Only the finest pyramid level is ever assessed, by the first term that has DRRs.
            fit = next(filter(None, fits), None) if level is self.finest else None
            loss, gradient, hessian = (jnp.asarray(sum(part), jnp.float32) for part in parts)
            return Linearization(loss, gradient, hessian, fit or self.no_linearization().fit)

        return self._at_present_level(at)

    def no_linearization(self) -> Linearization:
        """Zeros in the shape of `linearize`'s result."""
        views, axes, size = len(self.finest.pixel_sizes), self.unknowns.view_size, self.size
        zeros = functools.partial(jnp.zeros, dtype=jnp.float32)
        shapes = views, (views, TILES**2, axes), (views, axes, axes), self.finest.views.image.shape
        fit = Fit(*map(zeros, shapes))
        return Linearization(zeros(()), zeros(size), zeros((size, size)), fit)

    def _at_present_level(self, function: Callable[[Level], Any]) -> Any:
        if (coarse := self.coarse) is None:
            return function(self.finest)
        return jax.lax.cond(self.is_coarse, lambda: function(coarse), lambda: function(self.finest))


def prepared(terms: Sequence[AbstractTerm], level: Level) -> Level:
    """The pyramid level, with whatever each term precomputes from its views."""
    return level._replace(fixed=tuple(term.prepare(level.views) for term in terms))
