"""Pattern intensity (Liao et al., Eq. 7)."""

import math

import jax.numpy as jnp
from jaxtyping import Array, ArrayLike, Float

from ..geometry.checks import Numbers, checked
from .histograms import LEVELS, extent

#: The largest radius in pixels. Both the run time and the size of the compiled program grow with
#: its square.
MAX_RADIUS = 10
#: The paper's sigma, in the gray levels of an 8-bit image.
SIGMA = 10.0


def pattern_intensity(
    a: Numbers,
    b: Numbers,
    *,
    sigma: float | int | Float[ArrayLike, ""] | None = None,
    radius: float | int = 3,
    mask: Numbers | None = None,
) -> Float[Array, ""]:
    """The pattern intensity of two images, which is high if their difference has little structure.

    With d = a - b, it is the mean of sigma^2 / (sigma^2 + (d(x) - d(y))^2) over pairs of nearby
    pixels x and y. It is 1 if the images differ by a constant, and 0 if the mask leaves no pair.

    Args:
        a: An image [rows, columns].
        b: A second image, on the same intensity scale.
        sigma: The size of d(x) - d(y) at which a pair contributes 1/2. The default is 10/255 of
            the larger of the two images' ranges within the mask, which corresponds to the paper's
            10 gray levels at any scale.
        radius: Two distinct pixels form a pair if they are less than this many pixels apart.
        mask: Both pixels of a pair must be in this mask.
    """
    check_settings(sigma, radius)
    a = checked("a", a, (None, None))
    b = checked("b", b, a.shape)
    weight = jnp.ones_like(a) if mask is None else checked("the mask", mask, a.shape)
    if sigma is None:
        span = jnp.maximum(extent(a, weight)[1], extent(b, weight)[1])
        sigma = SIGMA / (LEVELS - 1) * jnp.where(span > 0, span, 1)
    difference = (a - b) / sigma
    reach, (rows, columns) = math.ceil(radius) - 1, a.shape
    padded = [jnp.pad(image, ((0, reach), (reach, reach))) for image in (difference, weight)]
    total = pairs = jnp.zeros_like(a)
    for down in range(reach + 1):
        for across in range(-reach, reach + 1):
            if (down, across) > (0, 0) and down**2 + across**2 < radius**2:
                box = slice(down, down + rows), slice(reach + across, reach + across + columns)
                other, counts = (image[box] for image in padded)
                total += counts / (1 + (difference - other) ** 2)
                pairs += counts
    return jnp.sum(weight * total) / jnp.maximum(jnp.sum(weight * pairs), 1e-6)


def check_settings(sigma: float | int | Float[ArrayLike, ""] | None, radius: float | int) -> None:
    """Raise a ValueError unless sigma is positive and the radius is in (1, `MAX_RADIUS`]."""
    if isinstance(sigma, int | float) and not sigma > 0:
        raise ValueError(f"sigma must be positive, not {sigma}")
    if not 1 < radius <= MAX_RADIUS:
        raise ValueError(f"the radius must be over 1 and at most {MAX_RADIUS} pixels, not {radius}")
