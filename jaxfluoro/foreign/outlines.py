"""Detecting objects of any size, from the edges of an X-ray that its DRR does not explain.

As in Land's retinex method, gentle gradients are treated as shading and dropped, and steep ones are
integrated to recover the objects. Structures that only the DRR shows, such as the CT's last slice
or gas that has since moved, make no edge in the X-ray and so are not detected.
"""

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Float

from ..geometry.linalg import product
from .filters import background, differences, dilate, has_differences, local_magnitude
from .pair import Pair

# A gradient is an edge if it exceeds this line integral per pixel, plus this multiple of the noise
# in the gradient.
_MIN_GRADIENT, _NOISE_FACTOR = np.float32(0.06), np.float32(1.3)
# A region whose line integral is within this much of its surroundings is background.
_BACKGROUND_RANGE = np.float32(0.2)
_ITERATIONS = 4


def object_attenuation(pair: Pair) -> Float[Array, "r c"]:
    """The line integral enclosed by unexplained edges: positive for metal, negative for gas."""
    valid, edges = has_differences(pair.mask), _unexplained_edges(pair)

    def integrate(_: Array, layer: Float[Array, "r c"]) -> Float[Array, "r c"]:
        # The gradients outside the mask are unconstrained, so an object may extend beyond the
        # field.
        return _integrate(jnp.where(valid, edges, differences(layer)))

    def fit_baseline(_: Array, base: Float[Array, "r c"]) -> Float[Array, "r c"]:
        # Gaps in the outlines make the integral drift. Its baseline is estimated from the pixels
        # where no object stands out.
        weight = pair.mask * (np.float32(1e-4) + (layer < base + _BACKGROUND_RANGE))
        return background(jnp.maximum(layer, base - _BACKGROUND_RANGE), weight, 24.0)

    layer = jax.lax.fori_loop(0, _ITERATIONS, integrate, jnp.zeros_like(edges[0]))
    mean = (layer * pair.mask).sum() / jnp.maximum(pair.mask.sum(), 1)
    base = jax.lax.fori_loop(0, _ITERATIONS, fit_baseline, jnp.full_like(layer, mean))
    return pair.mask * (layer - base)


def _unexplained_edges(pair: Pair) -> Float[Array, "2 r c"]:
    """The gradient of (X-ray - DRR) at the edges that only the X-ray has, and 0 elsewhere."""
    of_xray, of_drr = pair.gradients()
    most, least = (pair.explained(sign * of_drr) for sign in (1, -1))
    excess = jnp.hypot(*(of_xray - jnp.clip(of_xray, -least, most)))
    threshold = _MIN_GRADIENT + _NOISE_FACTOR * local_magnitude(
        jnp.hypot(*(of_xray - of_drr)), pair.mask
    )
    is_edge = dilate(jnp.clip(2 * excess / threshold - 1.5, 0, 1), 1)
    # Subtracting an edge that only the DRR has must not create an edge.
    return is_edge * jnp.clip(
        of_xray - of_drr, jnp.minimum(2 * of_xray, 0), jnp.maximum(2 * of_xray, 0)
    )


def _integrate(steps: Float[Array, "2 r c"]) -> Float[Array, "r c"]:
    """The zero-mean image whose `differences` best match `steps`, in the least-squares sense.

    This is Poisson's equation, which the discrete cosine transform solves.
    """
    (left, down), (right, across) = (_cosines(size) for size in steps.shape[1:])
    rows = jnp.diff(steps[0].at[-1].set(0), axis=0, prepend=0)
    divergence = rows + jnp.diff(steps[1].at[:, -1].set(0), axis=1, prepend=0)
    eigenvalues = (jnp.asarray(down)[:, None] + across).at[0, 0].set(np.inf)
    spectrum = product(left, product(divergence, right.T)) / eigenvalues
    return product(left.T, product(spectrum, right))


def _cosines(size: int) -> tuple[Float[np.ndarray, "n n"], Float[np.ndarray, " n"]]:
    """The eigenvectors (rows) and eigenvalues of the second difference with free ends."""
    frequency = np.pi * np.arange(size) / size
    vectors = np.cos(frequency[:, None] * (np.arange(size) + 0.5))
    vectors /= np.linalg.norm(vectors, axis=1, keepdims=True)
    return vectors.astype(np.float32), (2 * np.cos(frequency) - 2).astype(np.float32)
