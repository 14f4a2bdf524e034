"""The term that holds rough cameras near where they were said to be."""

from typing import final

from jaxtyping import Array, Float

from ..pyramid import Level
from ..rough import Placements, RoughCameras
from .base import AbstractMeasurements


@final
class LimitsTerm(AbstractMeasurements):
    """Each camera's errors are taken to be spread evenly between its limits.

    Attributes:
        pixel: The finest pyramid level's, in those of the X-rays. At a coarser level the term is
            weaker, so that it stays as stiff against that level's longer steps.
    """

    pixel: Float[Array, "*batch"]

    def errors(
        self, unknowns: RoughCameras, values: Placements, level: Level
    ) -> Float[Array, " n"]:
        shares = unknowns.leeway.split(values, unknowns.center)[1]
        return 3**0.5 * shares.ravel() * self.pixel / level.views.step.mean()
