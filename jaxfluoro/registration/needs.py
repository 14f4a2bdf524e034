"""What an objective asks of the pyramid and the solver."""

from collections.abc import Iterable
from typing import NamedTuple


class Needs(NamedTuple):
    """An objective's `needs`.

    Attributes:
        finest: The most pixels along a side at the finest pyramid level, unless `register` is
            given a `resolution`.
        smooth: Whether the loss has a gradient.
        shapes: The shape of each X-ray, if the objective holds something for each.
        tolerance: In pixels, if the default solver must go on to shorter steps than usual.
    """

    finest: int | None = None
    smooth: bool = True
    shapes: tuple[tuple[int, ...], ...] | None = None
    tolerance: float | None = None


def together(needs: Iterable[Needs]) -> Needs:
    """The needs of a sum of objectives."""
    finest, smooth, shapes, tolerance = zip(*needs, strict=True)
    if len(set(shapes) - {None}) > 1:
        raise ValueError("the objectives hold segmentations of different X-rays")
    return Needs(
        min(filter(None, finest), default=None),
        all(smooth),
        next(filter(None, shapes), None),
        min(filter(None, tolerance), default=None),
    )
