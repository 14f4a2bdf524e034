"""What an objective requires of the image pyramid and of the solver."""

from collections.abc import Iterable
from typing import NamedTuple


class Needs(NamedTuple):
    """The requirements that an objective states in its `needs` property.

    Attributes:
        finest: The most pixels along a side at the finest pyramid level, unless `register` is
            given a `resolution`.
        smooth: Whether the loss has a gradient.
        shapes: The shape that each X-ray must have, if the objective holds data for each one, such
            as a segmentation.
        tolerance: The step length in pixels at which the default solver stops, if that must be
            shorter than usual.
    """

    finest: int | None = None
    smooth: bool = True
    shapes: tuple[tuple[int, ...], ...] | None = None
    tolerance: float | None = None


def together(needs: Iterable[Needs]) -> Needs:
    """The needs of a sum of objectives: the strictest of each kind."""
    finest, smooth, shapes, tolerance = zip(*needs, strict=True)
    if len(set(shapes) - {None}) > 1:
        raise ValueError("the objectives hold segmentations of different X-rays")
    return Needs(
        min(filter(None, finest), default=None),
        all(smooth),
        next(filter(None, shapes), None),
        min(filter(None, tolerance), default=None),
    )
