"""Histograms of images whose values lie from 0 to 1: discrete, or with a Parzen window.

Bin k is centered on k / (bins - 1). A discrete histogram counts a value in the nearest bin. The
Parzen window is a triangle that shares it between the nearest two, and so has a gradient.
"""

import functools
import itertools
import math

import jax
import jax.numpy as jnp
from jaxtyping import Array, Float, Int32, Shaped

from ..geometry.checks import Numbers, checked

#: The gray levels of an 8-bit image, which the paper's mapping and pattern intensity assume.
LEVELS = 256
#: The most bins along one side of a histogram.
MAX_BINS = 4096


def extent(
    image: Float[Array, "*s"], mask: Shaped[Array, "*s"] | None = None
) -> tuple[Float[Array, ""], Float[Array, ""]]:
    """The least pixel in the mask, and how far the greatest lies above it."""
    inside = jnp.ones(image.shape, bool) if mask is None else mask > 0
    low = jnp.where(inside, image, image.max()).min()
    return low, jnp.where(inside, image, low).max() - low


@jax.jit
def unit_range(image: Float[Array, "*s"], mask: Shaped[Array, "*s"] | None = None) -> Array:
    """The image scaled so that its pixels in the mask span 0 to 1. The rest are clipped."""
    low, span = extent(image, mask)
    return jnp.clip((image - low) / jnp.where(span > 0, span, 1), 0, 1)


def histogram(
    image: Numbers, bins: int = LEVELS, *, mask: Numbers | None = None, parzen: bool = False
) -> Float[Array, " bins"]:
    """The count of pixels in each bin. The arguments are as for `joint_histogram`."""
    return _count([checked("the image", image)], bins, mask, parzen)


def joint_histogram(
    a: Numbers, b: Numbers, bins: int = 32, *, mask: Numbers | None = None, parzen: bool = False
) -> Float[Array, "bins bins"]:
    """The count of pixels for each bin of `a` (rows) and of `b` (columns).

    Args:
        a: Values from 0 to 1, as from `unit_range`. The outer bins take all beyond them.
        b: The same, in the same shape.
        bins: The number along each side.
        mask: Which pixels count, or how much each does.
        parzen: Share each pixel among its nearest bins, which makes the counts differentiable.
    """
    a = checked("a", a)
    return _count([a, checked("b", b, a.shape)], bins, mask, parzen)


def shares(
    values: Float[Array, "*s"], bins: int, parzen: bool
) -> list[tuple[Int32[Array, "*s"], Float[Array, "*s"]]]:
    """The bins that each value falls in, each with its share of that value."""
    place = jnp.clip(values, 0, 1) * (bins - 1)
    if not parzen:
        return [(jnp.round(place).astype(jnp.int32), jnp.ones_like(place))]
    below = jnp.minimum(jnp.floor(place), bins - 2)
    index = below.astype(jnp.int32)
    return [(index, 1 - (place - below)), (index + 1, place - below)]


def memberships(values: Float[Array, "*s"], bins: int, parzen: bool = True) -> Array:
    """`shares` as a dense array [..., bins]."""
    place = jnp.clip(values, 0, 1)[..., None] * (bins - 1)
    place = place if parzen else jnp.round(place)
    return jnp.maximum(1 - jnp.abs(place - jnp.arange(bins, dtype=jnp.float32)), 0)


def check_bins(bins: int) -> None:
    """Refuse a number of bins that no histogram can have."""
    if not 2 <= bins <= MAX_BINS:
        raise ValueError(f"bins must be from 2 to {MAX_BINS}, not {bins}")


def _count(images: list[Array], bins: int, mask: Numbers | None, parzen: bool) -> Array:
    check_bins(bins)
    weight = None if mask is None else checked("the mask", mask, images[0].shape)
    return _scatter(images, weight, bins, parzen)


@functools.partial(jax.jit, static_argnums=(2, 3))
def _scatter(images: list[Array], mask: Array | None, bins: int, parzen: bool) -> Array:
    shape, weight = (bins,) * len(images), 1.0 if mask is None else mask.ravel()
    counts = jnp.zeros(math.prod(shape), jnp.float32)
    for corner in itertools.product(*(shares(image.ravel(), bins, parzen) for image in images)):
        index, share = corner[0]
        for more, part in corner[1:]:
            index, share = index * bins + more, share * part
        counts = counts.at[index].add(weight * share, wrap_negative_indices=False)
    return counts.reshape(shape)
