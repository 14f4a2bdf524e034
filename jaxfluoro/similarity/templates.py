"""Finding many templates in an image twice as wide, at every shift at once.

The correlation is a Fourier transform along the rows and a direct sum down the columns. That makes
it three matrix products, which take a third of the time of a 2D FFT.
"""

import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Bool, Float, Integer

from ..geometry.linalg import product


def template_spectra(templates: Float[Array, "n side side"]) -> Float[Array, "side+1 2*side n"]:
    """The transforms of the templates' rows."""
    count, side = templates.shape[:2]
    spectra = jnp.einsum("kpx,nyx->kypn", _waves(side)[..., :side], templates, precision="highest")
    return spectra.reshape(side + 1, 2 * side, count)


def shifted_spectra(image: Float[Array, "wide wide"]) -> Float[Array, "waves wide wide"]:
    """The transforms of the image's rows, at each shift down the columns."""
    side = len(image) // 2
    waves = _waves(side)
    # A complex product as a real one: the second row gives the imaginary part.
    forward = np.stack([waves, waves[:, ::-1] * np.array([[1], [-1]], np.float32)], 1)
    rows = jnp.einsum("kqpx,yx->kqyp", forward, image, precision="highest")
    # Read in slightly longer lines, a repeated array moves on by one row in each line.
    repeated = jnp.tile(rows.reshape(side + 1, 2, -1), side + 1)[..., : side * (4 * side + 2)]
    return repeated.reshape(side + 1, 2 * side, -1)[..., : 2 * side]


def best_shifts(
    templates: Float[Array, "waves wide n"],
    image: Float[Array, "waves wide wide"],
    is_allowed: Bool[Array, " shifts"],
) -> tuple[Float[Array, " n"], Integer[Array, " n"]]:
    """From their spectra: each template's best correlation with the image, and its shift's index.

    Shifts are counted column by column.
    """
    side = len(image) - 1
    weights = np.array([1, *[2] * (side - 1), 1], np.float32) / (2 * side)
    back = (_waves(side)[..., :side] * weights[:, None, None]).reshape(-1, side).T
    products = product(image, templates).reshape(2 * side + 2, -1)
    scores = jnp.where(is_allowed[:, None], product(back, products).reshape(side**2, -1), -1)
    # On a CPU, two maxima are ten times as fast as one argmax.
    best, places = scores.max(0), np.arange(side**2, dtype=np.float32)[:, None]
    return best, jnp.where(scores == best, places, 0).max(0).astype(jnp.int32)


def _waves(side: int) -> Float[np.ndarray, "waves 2 wide"]:
    """The cosine and sine of each frequency along a row of the image."""
    angles = np.pi / side * np.arange(side + 1)[:, None] * np.arange(2 * side)
    return np.stack([np.cos(angles), np.sin(angles)], 1).astype(np.float32)
