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
        pixel: The size of the finest pyramid level's pixels, in pixels of the X-rays. At a coarser
            pyramid level the term is weakened, so that it is as stiff against the longer steps
            there.
    """

    pixel: Float[Array, "*batch"]

    def errors(
        self, unknowns: RoughCameras, values: Placements, level: Level
    ) -> Float[Array, " n"]:
        shares = unknowns.leeway.split(values, unknowns.center)[1]
        return 3**0.5 * shares.ravel() * self.pixel / level.views.step.mean()
