"""Matching many templates to an image of twice their width and height, at every shift.

The correlation is computed by a Fourier transform along each row and a direct sum down the columns.
That amounts to three matrix products, which take a third of the time of a 2D FFT.
"""

import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Bool, Float, Integer

from ..geometry.linalg import product


def template_spectra(templates: Float[Array, "n side side"]) -> Float[Array, "side+1 2*side n"]:
    """The Fourier transforms of the templates' rows."""
    count, side = templates.shape[:2]
    spectra = jnp.einsum("kpx,nyx->kypn", _waves(side)[..., :side], templates, precision="highest")
    return spectra.reshape(side + 1, 2 * side, count)


def shifted_spectra(image: Float[Array, "wide wide"]) -> Float[Array, "waves wide wide"]:
    """The Fourier transforms of the image's rows, for each vertical shift of a template."""
    side = len(image) // 2
    waves = _waves(side)
    # This writes a complex product as a real one. The second row gives the imaginary part.
    forward = np.stack([waves, waves[:, ::-1] * np.array([[1], [-1]], np.float32)], 1)
    rows = jnp.einsum("kqpx,yx->kqyp", forward, image, precision="highest")
    # Tiling the array and reshaping it into slightly longer lines shifts each line by one more
    # image row, without a gather.
    repeated = jnp.tile(rows.reshape(side + 1, 2, -1), side + 1)[..., : side * (4 * side + 2)]
    return repeated.reshape(side + 1, 2 * side, -1)[..., : 2 * side]


def best_shifts(
    templates: Float[Array, "waves wide n"],
    image: Float[Array, "waves wide wide"],
    is_allowed: Bool[Array, " shifts"],
) -> tuple[Float[Array, " n"], Integer[Array, " n"]]:
    """Each template's best correlation with the image, and the index of the shift that gives it.

    The arguments come from `template_spectra` and `shifted_spectra`. Shifts are numbered column by
    column.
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
