"""Histograms of images whose values lie from 0 to 1: discrete, or with a Parzen window.

Bin k is centered on k / (bins - 1). A discrete histogram counts each value in the nearest bin, so
it has no useful gradient. The Parzen window is a triangle that splits each value between the two
nearest bins, which makes the counts differentiable.
"""

import functools
import itertools

import jax
import jax.numpy as jnp
from jaxtyping import Array, Float, Int32, Shaped

from ..geometry.checks import Numbers, checked
from ..geometry.linalg import product

#: The number of gray levels of an 8-bit image. The intensity mapping and the pattern intensity of
#: Liao et al. (2006) assume this many.
LEVELS = 256
#: The maximum number of bins along one axis of a histogram.
MAX_BINS = 4096
# The number of entries of a [pixels, bins] matrix that are held in memory at once.
_BLOCK = 2**24

#: The (bin index, weight) pairs of an image's pixels.
type Shares = list[tuple[Int32[Array, "..."], Float[Array, "..."]]]


def extent(
    image: Float[Array, "*s"], mask: Shaped[Array, "*s"] | None = None
) -> tuple[Float[Array, ""], Float[Array, ""]]:
    """The minimum and the range (maximum - minimum) of the pixels in the mask."""
    inside = jnp.ones(image.shape, bool) if mask is None else mask > 0
    low = jnp.where(inside, image, image.max()).min()
    return low, jnp.where(inside, image, low).max() - low


@jax.jit
def unit_range(image: Float[Array, "*s"], mask: Shaped[Array, "*s"] | None = None) -> Array:
    """Rescale an image so that the pixels in the mask span 0 to 1. Other pixels are clipped."""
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
        a: An image with values from 0 to 1, as from `unit_range`. Values outside that range are
            counted in the first or the last bin.
        b: A second such image of the same shape.
        bins: The number of bins along each axis.
        mask: Which pixels to count, or a weight for each pixel.
        parzen: Split each pixel among its nearest bins, which makes the counts differentiable.
    """
    a = checked("a", a)
    return _count([a, checked("b", b, a.shape)], bins, mask, parzen)


def shares(values: Float[Array, "*s"], bins: int, parzen: bool) -> Shares:
    """The bins that each value falls in, as (bin index, weight) pairs.

    There is one pair for a discrete histogram, and there are two with a Parzen window.
    """
    position = jnp.clip(values, 0, 1) * (bins - 1)
    if not parzen:
        return [(jnp.round(position).astype(jnp.int32), jnp.ones_like(position))]
    below = jnp.minimum(jnp.floor(position), bins - 2)
    index = below.astype(jnp.int32)
    return [(index, 1 - (position - below)), (index + 1, position - below)]


def memberships(values: Float[Array, "*s"], bins: int, parzen: bool = True) -> Array:
    """The weight of each value in every bin: `shares` as a dense array [..., bins]."""
    position = jnp.clip(values, 0, 1)[..., None] * (bins - 1)
    position = position if parzen else jnp.round(position)
    return jnp.maximum(1 - jnp.abs(position - jnp.arange(bins, dtype=jnp.float32)), 0)


def check_bins(bins: int) -> None:
    """Raise a ValueError unless the number of bins is from 2 to `MAX_BINS`."""
    if not 2 <= bins <= MAX_BINS:
        raise ValueError(f"bins must be from 2 to {MAX_BINS}, not {bins}")


def _count(images: list[Array], bins: int, mask: Numbers | None, parzen: bool) -> Array:
    check_bins(bins)
    weight = None if mask is None else checked("the mask", mask, images[0].shape)
    return _histogram(images, weight, bins, parzen)


@functools.partial(jax.jit, static_argnums=(2, 3))
def _histogram(images: list[Array], mask: Array | None, bins: int, parzen: bool) -> Array:
    weight = jnp.ones(images[0].size, jnp.float32) if mask is None else mask.ravel()
    # A GPU adds scattered floats in no fixed order, so their sum would differ from run to run. A
    # CPU adds them in order, and faster than it multiplies the matrices.
    return jax.lax.platform_dependent(
        [shares(image.ravel(), bins, parzen) for image in images],
        weight,
        cpu=functools.partial(_by_scatter, bins=bins),
        default=functools.partial(_by_product, bins=bins),
    )


def _by_scatter(images: list[Shares], weight: Float[Array, " pixels"], bins: int) -> Array:
    """The histogram of one or two images, by adding each pixel's weight to its bins."""
    counts = jnp.zeros(bins ** len(images), jnp.float32)
    for corner in itertools.product(*images):
        index, share = corner[0]
        for other_index, other_share in corner[1:]:
            index, share = index * bins + other_index, share * other_share
        counts = counts.at[index].add(weight * share, wrap_negative_indices=False)
    return counts.reshape((bins,) * len(images))


def _by_product(images: list[Shares], weight: Float[Array, " pixels"], bins: int) -> Array:
    """The same histogram as a product of [pixels, bins] matrices, a block of pixels at a time."""

    @jax.checkpoint  # pyright: ignore[reportPrivateImportUsage]
    def add(counts: Array, block: tuple[list[Shares], Array]) -> tuple[Array, None]:
        images, weight = block
        first, *second = (
            sum(share[:, None] * (index[:, None] == jnp.arange(bins)) for index, share in image)
            for image in images
        )
        found = (
            product(weight * jnp.transpose(first), *second) if second else product(weight, first)
        )
        return counts + found, None

    count = -(-weight.size * bins // _BLOCK)
    blocks = jax.tree.map(
        lambda part: jnp.pad(part, (0, -weight.size % count)).reshape(count, -1), (images, weight)
    )
    return jax.lax.scan(add, jnp.zeros((bins,) * len(images), jnp.float32), blocks)[0]
