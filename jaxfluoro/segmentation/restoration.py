"""Mapping an X-ray, as it was displayed, back to the values of a DRR.

A scanner or a C-arm distorts the gray scale, and amplifies or damps each band of spatial
frequencies. Histogram matching roughly undoes the first effect, which is enough to align the atlas
with the image. The atlas then predicts the DRR, and a least-squares fit to that prediction undoes
both effects.
"""

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Bool, Float

from ..geometry.linalg import product
from ..similarity.mapping import match_smoothly
from .alignment import smooth
from .atlas import AIR, MAX_PAST, Atlas, Located, Maps
from .bins import PixelBins

# The number of bins in the histogram of an X-ray, and in that of the training views.
_OBSERVED, _LEARNED = 2048, 256
# The sigmas in pixels of the blurs that separate the frequency bands of the fit.
_SIGMAS = np.array([1.0, 3.0, 9.0, 27.0], np.float32)
# The iterations of reweighted least squares, which keep instruments and gas out of the fit.
_ITERATIONS = 4


def map_histogram(
    image: Float[Array, "r c"],
    mask: Bool[Array, "r c"],
    seen: Float[Array, "rows columns"],
    atlas: Atlas,
) -> Float[Array, "r c"]:
    """Match an X-ray's histogram to that of the training views, on their scale of 0 to 1.

    The views' histogram counts only the part of them that the X-ray covers (`seen`), and leaves out
    what is beyond the ends of the CT.
    """
    ends = jnp.where(mask, image, jnp.inf).min(), jnp.where(mask, image, -jnp.inf).max()
    levels = PixelBins(*ends, _OBSERVED)(image)
    observed = jnp.zeros(_OBSERVED, jnp.int32).at[levels].add(mask)
    views = Maps.from_stacked(atlas.maps[:, 1::3, 1::3])
    weights = seen[1::3, 1::3] * (1 - views.past.astype(jnp.float32)) + 1e-4
    bins = PixelBins(jnp.float32(0), jnp.float32(1), _LEARNED)(views.value.astype(jnp.float32))
    # Integer sums do not depend on their order, which varies from run to run on a GPU.
    weights = jnp.ceil(weights * (2**30 // weights.size)).astype(jnp.int32)
    learned = jnp.zeros(_LEARNED, jnp.int32).at[bins].add(weights)
    return ((match_smoothly(observed, learned) + 0.5) / _LEARNED)[levels]


def standardized(
    images: Float[Array, "*n r c"], mask: Float[Array, "r c"]
) -> Float[Array, "*n r c"]:
    """Each image scaled to a mean of 0 and a mean magnitude of 1 in the mask, and 0 outside it."""
    count = jnp.maximum(mask.sum(), 1)
    images = mask * (images - jnp.sum(mask * images, (-2, -1), keepdims=True) / count)
    return images / jnp.maximum(jnp.abs(images).sum((-2, -1), keepdims=True) / count, 1e-30)


def restore(
    mapped: Float[Array, "r c"],
    sharp: Float[Array, "2 r c"],
    mask: Float[Array, "r c"],
    located: Located,
) -> Float[Array, "r c"]:
    """The linear combination of an X-ray's powers and blurs that best fits the atlas's DRR.

    There are only 13 coefficients for the whole image, so the fit cannot add anatomy that the X-ray
    does not show. `mapped` is the X-ray after `map_histogram`, and the result is on its scale of 0
    to 1. `sharp` holds the mapped and the unmapped X-ray, both `standardized`.
    """
    curves = jnp.stack([(2 * mapped - 1) ** power for power in (0, 2, 3)])
    terms = jnp.concatenate([curves, sharp, bands_of(sharp, mask)])
    # Only the change is fitted, so the result stays at `mapped` if the atlas gives no information.
    change = robust_fit(terms, located.maps.value - mapped, agreement_weights(located, mask))[0]
    return jnp.clip(mapped + change, 0, 1)


def bands_of(images: Float[Array, "n r c"], mask: Float[Array, "r c"]) -> Float[Array, "m r c"]:
    """Each image minus each of four blurred copies of it."""
    blurred = jax.lax.map(lambda sigma: smooth(images, mask, sigma), _SIGMAS)
    return jax.lax.collapse(images - blurred, 0, 2)


def agreement_weights(located: Located, mask: Float[Array, "r c"]) -> Float[Array, "r c"]:
    """A weight from 0 to 1 for how well each pixel of an X-ray should agree with the atlas."""
    confidence = mask * located.cover * jnp.maximum(1 - located.maps.past / MAX_PAST, 0)
    # Where the CT has only air, an X-ray may still show something, such as a headrest.
    return jnp.where(located.maps.value > AIR, confidence, 0.05 * confidence) + 1e-6


def robust_fit(
    terms: Float[Array, "n r c"], target: Float[Array, "r c"], confidence: Float[Array, "r c"]
) -> tuple[Float[Array, "r c"], Float[Array, "r c"]]:
    """The linear combination of `terms` that best fits `target`, and the final Cauchy weights."""
    flat = terms.reshape(len(terms), -1)

    def refit(_: Array, state: tuple[Array, Array]) -> tuple[Array, Array]:
        weighted = flat * state[1].ravel()
        normal = product(weighted, flat.T)
        normal += jnp.diag(1e-4 * jnp.diag(normal) + 1e-2)
        factors = jax.scipy.linalg.solve(normal, product(weighted, target.ravel()), assume_a="pos")
        fitted = product(factors, flat).reshape(target.shape)
        errors = jnp.abs(fitted - target)
        typical = jnp.sum(confidence * errors) / confidence.sum() + 1e-6
        return fitted, confidence / (1 + (errors / (1.5 * typical)) ** 2)

    return jax.lax.fori_loop(0, _ITERATIONS, refit, (jnp.zeros_like(target), confidence))
