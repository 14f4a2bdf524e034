"""Small image filters that run in NumPy or under a trace."""

import functools
from collections.abc import Callable
from typing import Any

import numpy as np
from jaxtyping import Float, Shaped

from .eager import AnyArray, library


def binned(
    image: Shaped[AnyArray, "r c"], cell: int, combine: Callable[..., Any]
) -> Shaped[AnyArray, "a b"]:
    """The pixels of each square of `cell` pixels a side, combined by such as `np.minimum`."""
    image = library(image).pad(image, [(0, -side % cell) for side in image.shape], "edge")
    image = functools.reduce(combine, (image[n::cell] for n in range(cell)))
    return functools.reduce(combine, (image[:, n::cell] for n in range(cell)))


def filtered(
    image: Shaped[AnyArray, "a b"], size: int, combine: Callable[..., Any]
) -> Shaped[AnyArray, "a b"]:
    """The square of an odd `size` around each pixel, combined."""
    height, width = image.shape
    image = library(image).pad(image, size // 2, "edge")
    image = functools.reduce(combine, (image[n : n + height] for n in range(size)))
    return functools.reduce(combine, (image[:, n : n + width] for n in range(size)))


def opened(image: Float[AnyArray, "a b"], size: int) -> Float[AnyArray, "a b"]:
    """Without bright specks and lettering: the least value nearby, then the greatest of those."""
    xp = library(image)
    return filtered(filtered(image, size, xp.minimum), size, xp.maximum)


def smoothed(image: Float[AnyArray, "a b"], size: int = 3) -> Float[AnyArray, "a b"]:
    """The mean of the square around each pixel."""
    return filtered(image, size, library(image).add) / size**2


def sampled(images: Float[AnyArray, "*n a b"], rows: Any, columns: Any) -> Any:
    """Linear interpolation. Past an image's edge, its last row or column is repeated."""
    xp, (*batch, height, width) = library(images, rows, columns), images.shape
    rows, columns = xp.clip(rows, 0, height - 1), xp.clip(columns, 0, width - 1)
    top, left = xp.minimum(xp.floor(rows), height - 2), xp.minimum(xp.floor(columns), width - 2)
    index = (top * width + left).astype(np.int32)
    steps = np.array([0, 1, width, width + 1], np.int32).reshape(4, *[1] * index.ndim)
    values = xp.take(images.reshape(*batch, -1), index + steps, -1, mode="clip")
    a, b, c, d = xp.moveaxis(values, len(batch), 0)
    upper, lower = a + (columns - left) * (b - a), c + (columns - left) * (d - c)
    return upper + (rows - top) * (lower - upper)
