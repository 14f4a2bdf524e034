"""Objects of any size, from the edges of an X-ray that its DRR does not explain.

As in Land's retinex, gentle gradients are put down to shading and steep ones are integrated. What
only the DRR has, such as the CT's last slice or gas that has moved on, leaves no edge in the X-ray.
"""

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Float

from ..geometry.linalg import product
from .filters import background, differences, dilate, has_differences, local_size
from .pair import Pair

# An edge counts from this line integral per pixel, plus so many times the noise in the gradient.
_STEEP, _NOISES = np.float32(0.06), np.float32(1.3)
# A line integral within this much of its surroundings is no object.
_LEVEL = np.float32(0.2)
_ITERATIONS = 4


def outlined(pair: Pair) -> Float[Array, "r c"]:
    """The line integral that unexplained edges enclose: positive for metal, negative for gas."""
    valid, edges = has_differences(pair.mask), _unexplained_edges(pair)

    def integrate(_: Array, layer: Float[Array, "r c"]) -> Float[Array, "r c"]:
        # Outside the mask the gradients are free, so an object may run off the field.
        return _integrate(jnp.where(valid, edges, differences(layer)))

    def lower(_: Array, base: Float[Array, "r c"]) -> Float[Array, "r c"]:
        # Broken outlines make the integral drift. Its zero is where no object stands out.
        weight = pair.mask * (np.float32(1e-4) + (layer < base + _LEVEL))
        return background(jnp.maximum(layer, base - _LEVEL), weight, 24.0)

    layer = jax.lax.fori_loop(0, _ITERATIONS, integrate, jnp.zeros_like(edges[0]))
    mean = (layer * pair.mask).sum() / jnp.maximum(pair.mask.sum(), 1)
    base = jax.lax.fori_loop(0, _ITERATIONS, lower, jnp.full_like(layer, mean))
    return pair.mask * (layer - base)


def _unexplained_edges(pair: Pair) -> Float[Array, "2 r c"]:
    """The gradient of the X-ray less the DRR at the edges that only the X-ray has, and else 0."""
    seen, known = pair.gradients()
    most, least = (pair.explained(sign * known) for sign in (1, -1))
    excess = jnp.hypot(*(seen - jnp.clip(seen, -least, most)))
    steep = _STEEP + _NOISES * local_size(jnp.hypot(*(seen - known)), pair.mask)
    is_edge = dilate(jnp.clip(2 * excess / steep - 1.5, 0, 1), 1)
    # Where the DRR alone has an edge, subtracting it must not make one.
    return is_edge * jnp.clip(seen - known, jnp.minimum(2 * seen, 0), jnp.maximum(2 * seen, 0))


def _integrate(steps: Float[Array, "2 r c"]) -> Float[Array, "r c"]:
    """The image of mean 0 whose `differences` are nearest these: Poisson's equation, by the DCT."""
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
