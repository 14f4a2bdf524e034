"""Normalized cross-correlation: of whole images, of their gradients, and in local windows."""

import jax.numpy as jnp
from jaxtyping import Array, ArrayLike, Float

from ..geometry.images import blur

# Added to denominators, so that a blank image causes no division by zero. The variance of any real
# image is far larger.
_TINY = 1e-18
# The floor of the local variance, as a fraction of the whole image's mean variance.
_VARIANCE_FLOOR = 0.003


def standardize(
    image: Float[Array, "*n r c"], weight: Float[Array, "*n r c"]
) -> Float[Array, "*n r c"]:
    """Subtract the weighted mean and scale to unit length.

    The sum of the product of two standardized images is their normalized cross-correlation (NCC).
    """
    axes = (-2, -1)
    mean = (weight * image).sum(axes, keepdims=True) / (weight.sum(axes, keepdims=True) + _TINY)
    centered = (image - mean) * jnp.sqrt(weight)
    return centered / jnp.sqrt((centered**2).sum(axes, keepdims=True) + _TINY)


def gradients(image: Float[Array, "r c"]) -> Float[Array, "2 r-2 c-2"]:
    """The Sobel derivatives along the row and column axes, without the border pixels."""
    down, across = image[2:] - image[:-2], image[:, 2:] - image[:, :-2]
    down = down[:, :-2] + 2 * down[:, 1:-1] + down[:, 2:]
    return jnp.stack([down, across[:-2] + 2 * across[1:-1] + across[2:]]) / 8


def high_pass(
    image: Float[Array, "r c"], weight: Float[Array, "r c"], sigma: float | Float[ArrayLike, ""]
) -> Float[Array, "r c"]:
    """Subtract the weighted local mean twice. The result is 0 where the weight is 0.

    A single subtraction would leave the curvature of the body's outline, and any intensity ramp at
    the edge of a mask.
    """
    scale = 1 / (blur(weight, sigma) + 1e-6)
    for _ in range(2):
        image = weight * (image - blur(weight * image, sigma) * scale)
    return image


def local_variance(
    detail: Float[Array, "r c"], sigma: float | Float[ArrayLike, ""]
) -> Float[Array, "r c"]:
    """The local mean square of a high-pass filtered image.

    A floor is added, so that dividing by the result does not amplify noise in flat regions.
    """
    squared = detail**2
    return blur(squared, sigma) + _VARIANCE_FLOOR * squared.mean() + _TINY
