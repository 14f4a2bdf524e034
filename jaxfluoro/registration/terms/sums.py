"""Weighted sums of objectives."""

import abc
from collections.abc import Sequence
from typing import Any, final

import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, ArrayLike, Float

from ...geometry.camera import Camera
from ...geometry.checks import is_traced
from ...geometry.pose import Pose
from ...projection.prepared import Prepared
from ..needs import Needs, together
from ..unknowns import Projector
from ..views import View
from .objective import AbstractObjective

type Weight = float | int | Float[ArrayLike, ""]


class AbstractSum(AbstractObjective):
    """A weighted sum of objectives, which share one DRR. Subclasses define `parts`."""

    @abc.abstractmethod
    def parts(self) -> Sequence[tuple[Weight, AbstractObjective]]:
        """Each weight with its objective."""

    @property
    def needs(self) -> Needs:
        return together(objective.needs for _, objective in self.parts())

    @property
    def has_hessian(self) -> bool:
        return all(objective.has_hessian for _, objective in self.parts())

    def check(self, volume: Prepared) -> None:
        for _, objective in self.parts():
            objective.check(volume)

    def check_cameras(self, cameras: Sequence[Camera]) -> None:
        for _, objective in self.parts():
            objective.check_cameras(cameras)

    def prepare(self, view: View) -> list[Any]:
        return [objective.prepare(view) for _, objective in self.parts()]

    def prepare_all(self, views: View) -> list[Any]:
        return [objective.prepare_all(views) for _, objective in self.parts()]

    def render(self, projector: Projector, pose: Pose, fixed: Any) -> list[Any]:
        shared, parts = projector.remembering(pose), zip(self.parts(), fixed, strict=True)
        return [one.render(shared, pose, own) for (_, one), own in parts]

    def loss(self, drr: Any, fixed: Any) -> Float[Array, ""]:
        """The sum, from `render`'s list, or from one DRR for all."""
        rendered = drr if isinstance(drr, list) else [drr] * len(fixed)
        parts = zip(self.parts(), rendered, fixed, strict=True)
        return jnp.asarray(sum(weight * one.loss(*pair) for (weight, one), *pair in parts))

    def hessian(self, drr: Any, changes: Any, fixed: Any) -> Float[Array, "size size"]:
        parts = zip(self.parts(), drr, changes, fixed, strict=True)
        return jnp.asarray(sum(weight * one.hessian(*rest) for (weight, one), *rest in parts))


@final
class WeightedSum(AbstractSum):
    """A sum such as `WeightedSum((1.0, LocalNCC()), (0.5, MutualInformation()))`.

    `GaussNewton` minimizes it if every term has residuals. Its finest pyramid level is the coarsest
    of those that its terms ask for.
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
