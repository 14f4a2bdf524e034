"""Finding many templates in an image, at every shift at once."""

from collections.abc import Callable

import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Bool, Float, Integer

from ..geometry.linalg import product


def matcher(
    templates: Float[Array, "n side side"],
) -> Callable[[Array, Array], tuple[Array, Array]]:
    """A function that gives each template's best correlation with an image twice as wide.

    It takes the image and which shifts, column by column, are allowed, and also gives each best
    shift's index. The correlation is a Fourier transform along the rows and a direct sum down the
    columns. That makes it three matrix products, which take a third of the time of a 2D FFT.
    """
    count, side = templates.shape[:2]
    angles = np.pi / side * np.arange(side + 1)[:, None] * np.arange(2 * side)
    waves = np.stack([np.cos(angles), np.sin(angles)], 1).astype(np.float32)
    # A complex product as a real one: the second row gives the imaginary part.
    forward = np.stack([waves, waves[:, ::-1] * np.array([[1], [-1]], np.float32)], 1)
    weights = np.array([1, *[2] * (side - 1), 1], np.float32) / (2 * side)
    back = (waves[..., :side] * weights[:, None, None]).reshape(-1, side).T
    spectra = jnp.einsum("kpx,nyx->kypn", waves[..., :side], templates, precision="highest")
    spectra = spectra.reshape(side + 1, 2 * side, count)

    def best_shifts(
        image: Float[Array, "wide wide"], allowed: Bool[Array, " shifts"]
    ) -> tuple[Float[Array, " n"], Integer[Array, " n"]]:
        rows = jnp.einsum("kqpx,yx->kqyp", forward, image, precision="highest")
        # Read in slightly longer lines, a repeated array moves on by one row in each line.
        repeated = jnp.tile(rows.reshape(side + 1, 2, -1), side + 1)[..., : side * (4 * side + 2)]
        shifted = repeated.reshape(side + 1, 2 * side, -1)[..., : 2 * side]
        products = product(shifted, spectra).reshape(2 * side + 2, -1)
        scores = product(back, products).reshape(side**2, count)
        scores = jnp.where(allowed[:, None], scores, -1)
        # On a CPU, two maxima are ten times as fast as one argmax.
        best, places = scores.max(0), np.arange(side**2, dtype=np.float32)[:, None]
        return best, jnp.where(scores == best, places, 0).max(0).astype(jnp.int32)

    return best_shifts
