"""Weighted sums of objectives."""

import abc
from collections.abc import Sequence
from typing import Any, TypeAlias, final

import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, ArrayLike, Float

from ..geometry.checks import is_traced
from ..geometry.pose import Pose
from .hill_climbing import AbstractClimbed
from .needs import Needs, together
from .objectives import AbstractObjective, Projector
from .views import View

Weight: TypeAlias = float | int | Float[ArrayLike, ""]


class AbstractSum(AbstractClimbed):
    """A weighted sum of objectives, which share one DRR. Subclasses define `parts`."""

    @abc.abstractmethod
    def parts(self) -> Sequence[tuple[Weight, AbstractObjective]]:
        """Each weight with its objective."""

    @property
    def needs(self) -> Needs:
        return together(objective.needs for _, objective in self.parts())

    def prepare(self, view: View) -> list[Any]:
        return [objective.prepare(view) for _, objective in self.parts()]

    def render(self, projector: Projector, pose: Pose, fixed: Any) -> list[Any]:
        drr = projector(pose)
        return [
            drr
            if type(one).render is AbstractObjective.render
            else one.render(projector, pose, own)
            for (_, one), own in zip(self.parts(), fixed, strict=True)
        ]

    def loss(self, drr: Any, fixed: Any) -> Float[Array, ""]:
        """The sum, from `render`'s list, or from one DRR for all."""
        rendered = drr if isinstance(drr, list) else [drr] * len(fixed)
        parts = zip(self.parts(), rendered, fixed, strict=True)
        return jnp.asarray(sum(weight * one.loss(*pair) for (weight, one), *pair in parts))


@final
class WeightedSum(AbstractSum):
    """A sum such as `WeightedSum((1.0, LocalNCC()), (0.5, MutualInformation()))`.

    Its finest level is the coarsest of its terms' finest levels.
    """

    terms: tuple[tuple[Weight, AbstractObjective], ...]

    def __init__(self, *terms: Any) -> None:
        if not terms or not all(
            isinstance(term, tuple | list)
            and len(term) == 2
            and isinstance(term[1], AbstractObjective)
            for term in terms
        ):
            raise TypeError("WeightedSum takes one or more pairs of a weight and an objective")
        weights = [weight for weight, _ in terms]
        if not is_traced(weights) and not (np.min(weights) >= 0 and 0 < np.sum(weights) < np.inf):
            raise ValueError("the weights must be finite, none negative, and not all 0")
        self.terms = tuple(map(tuple, terms))

    def parts(self) -> Sequence[tuple[Weight, AbstractObjective]]:
        return self.terms
