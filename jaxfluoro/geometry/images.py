"""Blurring and resampling of images of a few hundred pixels a side.

Both are one small matrix on each side of the image, which XLA runs faster than a convolution.
"""

import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, ArrayLike, Float

from .linalg import product


def blur(
    images: Float[Array, "*n r c"], sigma: float | Float[ArrayLike, ""]
) -> Float[Array, "*n r c"]:
    """A Gaussian blur of `sigma` pixels. At the borders it averages the pixels that exist."""

    xp = np if isinstance(sigma, int | float) else jnp

    def weights(size: int) -> Float[Array, "size size"]:
        index = np.arange(size, dtype=np.float32)
        squared = ((index[:, None] - index) / sigma) ** 2
        # Cutting the tails at four sigma also keeps slow denormal numbers out of the product.
        kernel = (squared < 16) * xp.exp(-xp.minimum(squared, 16) / 2)
        return jnp.asarray(kernel / kernel.sum(1, keepdims=True), images.dtype)

    return _separable(weights(images.shape[-2]), images, weights(images.shape[-1]))


def resample(
    images: Float[Array, "*n r c"],
    corner: Float[ArrayLike, "2"],
    step: Float[ArrayLike, "2"],
    shape: tuple[int, int],
) -> Float[Array, "*n rows columns"]:
    """The images as `Camera.window(corner, step, shape)` sees them, and zero outside.

    Each new pixel averages the area that it covers; where it is smaller than an old one, this is
    linear interpolation.
    """
    corner, step = jnp.asarray(corner, jnp.float32), jnp.asarray(step, jnp.float32)

    def weights(axis: int) -> Float[Array, "new old"]:
        centers = corner[axis] + step[axis] * jnp.arange(shape[axis], dtype=jnp.float32)
        distance = jnp.abs(centers[:, None] - jnp.arange(images.shape[axis - 2], dtype=jnp.float32))
        width = jnp.maximum(step[axis], 1)
        return jnp.clip((width + 1) / 2 - distance, 0, 1) / width

    return _separable(weights(0), images, weights(1))


def _separable(
    left: Float[Array, "a r"], images: Float[Array, "*n r c"], right: Float[Array, "b c"]
) -> Float[Array, "*n a b"]:
    return product(left, product(images, right.T))
