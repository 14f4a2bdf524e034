"""Small image filters for the detection of foreign objects."""

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Bool, Float, Shaped

from ..geometry.images import blur, resample

TINY = np.float32(1e-12)


def resize(images: Float[Array, "*n r c"], shape: tuple[int, ...]) -> Float[Array, "*n a b"]:
    """Resample images to another shape that covers the same field of view."""
    if images.shape[-2:] == shape:
        return images
    step = np.divide(images.shape[-2:], shape).astype(np.float32)
    window = (step - 1) / 2, step, (shape[0], shape[1])
    return resample(images, *window) / resample(jnp.ones(images.shape[-2:], jnp.float32), *window)


def downsample(
    images: Float[Array, "n r c"], mask: Bool[Array, "r c"], side: int
) -> tuple[Float[Array, "n a b"], Bool[Array, "a b"]]:
    """Downsample images to at most `side` pixels along each axis.

    The new mask holds the pixels that lie entirely inside the old one.
    """
    scale = min(side / max(mask.shape), 1)
    shape = tuple(max(round(scale * size), 2) for size in mask.shape)
    return resize(images, shape), resize(mask.astype(jnp.float32), shape) > 0.99


def local_mean(
    images: Float[Array, "*n r c"], weight: Shaped[Array, "r c"], sigma: float
) -> Float[Array, "*n r c"]:
    """The weighted mean in a Gaussian window of `sigma` pixels."""
    weight = weight.astype(jnp.float32)
    return blur(images * weight, sigma) / (blur(weight, sigma) + TINY)


def dilate(images: Float[Array, "*n r c"], radius: int) -> Float[Array, "*n r c"]:
    """The maximum within `radius` pixels along each axis."""
    ones = (1,) * images.ndim
    for window in ((*ones[2:], 2 * radius + 1, 1), (*ones[1:], 2 * radius + 1)):
        images = jax.lax.reduce_window(images, -np.inf, jax.lax.max, window, ones, "SAME")
    return images


def differences(images: Float[Array, "*n r c"]) -> Float[Array, "2 *n r c"]:
    """The forward differences to the next row and to the next column, and 0 for the last one."""
    return jnp.stack(
        [
            jnp.diff(images, axis=-2, append=images[..., -1:, :]),
            jnp.diff(images, axis=-1, append=images[..., -1:]),
        ]
    )


def has_differences(mask: Bool[Array, "r c"]) -> Bool[Array, "2 r c"]:
    """Whether both pixels of each of the `differences` are in the mask."""
    padded = jnp.pad(mask, ((0, 1), (0, 1)))
    return mask & jnp.stack([padded[1:, :-1], padded[:-1, 1:]])


def robust_magnitude(values: Float[Array, "*s"], weight: Shaped[Array, "*s"]) -> Float[Array, ""]:
    """The weighted mean magnitude, with outliers clipped. Unlike a median, it needs no sort."""
    size, total = jnp.abs(values), weight.sum() + TINY
    mean = (weight * size).sum() / total
    for _ in range(2):
        mean = (weight * jnp.minimum(size, 2 * mean)).sum() / total
    return mean


def local_magnitude(values: Float[Array, "r c"], mask: Bool[Array, "r c"]) -> Float[Array, "r c"]:
    """`robust_magnitude` in a Gaussian window with a sigma of about 8 pixels."""
    halved = tuple(-(-size // 2) for size in mask.shape)
    total, weight = resize(jnp.stack([jnp.abs(values) * mask, mask]), halved)
    size = total / (weight + TINY)
    mean = local_mean(size, weight, 4.0)
    for _ in range(2):
        mean = local_mean(jnp.minimum(size, 1.5 * mean), weight, 4.0)
    return resize(mean, mask.shape)


def background(
    image: Float[Array, "r c"], weight: Shaped[Array, "r c"], sigma: float
) -> Float[Array, "r c"]:
    """`local_mean`, except that large holes in the weights are filled from a much wider window."""
    total, share = blur(jnp.stack([image * weight, weight]), sigma)
    return (total + 0.01 * local_mean(image, weight, max(image.shape) / 4)) / (share + 0.01)
