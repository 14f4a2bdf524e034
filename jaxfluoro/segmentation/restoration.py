"""From an X-ray as it was displayed back to the values of a DRR.

A scanner or a C-arm bends the gray scale, and amplifies or damps each band of spatial frequencies.
The first is undone roughly by histogram matching, which is enough to locate the image in the atlas.
Then the atlas says what the DRR should look like, and both are undone by a least-squares fit to it.
"""

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Bool, Float

from ..geometry.linalg import product
from ..similarity.mapping import match_smoothly
from .alignment import smooth
from .atlas import AIR, MOSTLY_IN, Atlas, Located, Maps
from .bins import PixelBins

# The bins of the two histograms: of an X-ray, and of the training views.
_OBSERVED, _LEARNED = 2048, 256
# The blurs in pixels that bound the bands of the fit.
_SIGMAS = np.array([1.0, 3.0, 9.0, 27.0], np.float32)
# The rounds of reweighting, which keep instruments and gas out of the fit.
_ROUNDS = 4


def map_histogram(
    image: Float[Array, "r c"],
    mask: Bool[Array, "r c"],
    seen: Float[Array, "rows columns"],
    atlas: Atlas,
) -> Float[Array, "r c"]:
    """An X-ray with the histogram of the training views, on their scale of 0 to 1.

    Only the part of the views that the X-ray has `seen` counts, and none past the CT's ends.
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
    """The blend of an X-ray's powers and blurs that is nearest to the DRR of the atlas.

    It has 13 coefficients for the whole image, so it cannot paint in what the X-ray lacks.
    `mapped` is the X-ray after `map_histogram`, and the result is on its scale of 0 to 1.
    """
    curves = jnp.stack([(2 * mapped - 1) ** power for power in (0, 2, 3)])
    terms = jnp.concatenate([curves, sharp, bands_of(sharp, mask)])
    # The fit is of the change, so that `mapped` stands where the atlas says nothing.
    change = robust_fit(terms, located.maps.value - mapped, trust_in(located, mask))[0]
    return jnp.clip(mapped + change, 0, 1)


def bands_of(images: Float[Array, "n r c"], mask: Float[Array, "r c"]) -> Float[Array, "m r c"]:
    """Each image less each of four blurs of it."""
    blurred = jax.lax.map(lambda sigma: smooth(images, mask, sigma), _SIGMAS)
    return jax.lax.collapse(images - blurred, 0, 2)


def trust_in(located: Located, mask: Float[Array, "r c"]) -> Float[Array, "r c"]:
    """From 0 to 1, how far an X-ray's pixels should agree with the atlas."""
    trust = mask * located.cover * jnp.maximum(1 - located.maps.past / MOSTLY_IN, 0)
    # Where the CT has only air, an X-ray may well show something.
    return jnp.where(located.maps.value > AIR, trust, 0.05 * trust) + 1e-6


def robust_fit(
    terms: Float[Array, "n r c"], wanted: Float[Array, "r c"], trust: Float[Array, "r c"]
) -> tuple[Float[Array, "r c"], Float[Array, "r c"]]:
    """The sum of multiples of `terms` nearest to `wanted`, and the pixels' final Cauchy weights."""
    flat = terms.reshape(len(terms), -1)

    def refit(_: Array, state: tuple[Array, Array]) -> tuple[Array, Array]:
        weighted = flat * state[1].ravel()
        normal = product(weighted, flat.T)
        normal += jnp.diag(1e-4 * jnp.diag(normal) + 1e-2)
        factors = jax.scipy.linalg.solve(normal, product(weighted, wanted.ravel()), assume_a="pos")
        fitted = product(factors, flat).reshape(wanted.shape)
        wrong = jnp.abs(fitted - wanted)
        usual = jnp.sum(trust * wrong) / trust.sum() + 1e-6
        return fitted, trust / (1 + (wrong / (1.5 * usual)) ** 2)

    return jax.lax.fori_loop(0, _ROUNDS, refit, (jnp.zeros_like(wanted), trust))
