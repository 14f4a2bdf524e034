"""Small copies of a picture, for judging it as a whole. Their pixels are called cells."""

import numpy as np
from jaxtyping import Bool, Float

from ..geometry.cells import binned, opened

_SIDE = 256


def cell_of(shape: tuple[int, ...], side: int = _SIDE) -> int:
    """The pixels along a cell's side, if the picture is to have at most `side` cells a side."""
    return -(-max(shape) // side)


def overview(values: Float[np.ndarray, "r c"]) -> Float[np.ndarray, "a b"]:
    """The mean of each cell, scaled so that all but specks lie between 0 and 1."""
    cells = np.asarray(binned(values, cell_of(values.shape), np.add))
    low, high = -float(opened(-cells, 3).max()), float(opened(cells, 3).max())
    return (cells - min(low, high)) / (abs(high - low) or 1)


def reduced(mask: Bool[np.ndarray, "r c"]) -> Bool[np.ndarray, "a b"]:
    """The cells of the overview that lie wholly within a mask."""
    return np.asarray(binned(mask, cell_of(mask.shape), np.logical_and))
