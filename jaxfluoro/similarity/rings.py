"""Matching circular templates to an image at every position and every in-plane rotation.

On each ring about its center, a template is a Fourier series in the polar angle. An in-plane
rotation (a roll) changes only the phases of that series (circular harmonics; Hsu and Arsenault
1982). The correlation at all rolls therefore takes only three small matrix products.
"""

import functools

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Bool, Float, Integer

from ..geometry.linalg import product

#: The radius of a template, and the side of the square that holds it, in pixels.
RADIUS = 13
SIDE = 2 * RADIUS + 1
#: The rolls that are tried, in radians from the column axis toward the row axis.
ROLLS = np.linspace(-np.pi, np.pi, 48, endpoint=False, dtype=np.float32)
#: The size (rows, columns) of a block of positions that are tried together.
BLOCK = (8, 16)
_HARMONICS = 16
# Correlations are multiplied by this and rounded down, which frees the fractional part to hold the
# index of a position.
_STEPS = 256.0


def harmonics(patches: Float[Array, "n side side"]) -> Float[Array, "harmonics parts n"]:
    """The circular harmonics of patches: for each, all rings' real parts, then imaginary parts."""
    flat = product(_basis(), patches.reshape(len(patches), -1).T)
    return flat.reshape(_HARMONICS, 2 * RADIUS, -1)


def block_at(image: Float[Array, "r c"], corner: Integer[Array, "2"]) -> Float[Array, "m places p"]:
    """The harmonics of the patches whose first pixels fill a `BLOCK` at `corner` (row, column).

    Each patch is listed twice. Multiplying the two copies by a template's harmonics gives the real
    and the imaginary part of the complex product.
    """
    window = jax.lax.dynamic_slice(image, corner, np.add(BLOCK, SIDE - 1).tolist())
    rows, columns = np.indices(BLOCK).reshape(2, -1, 1, 1) + np.indices((SIDE, SIDE))[:, None]
    found = harmonics(window[rows.astype(np.int32), columns.astype(np.int32)]).mT
    turned = jnp.concatenate([found[..., RADIUS:], -found[..., :RADIUS]], -1)
    return jnp.concatenate([found, turned], 1)


def best_places(
    block: Float[Array, "m twice p"],
    templates: Float[Array, "m p n"],
    is_allowed: Bool[Array, " places"],
) -> tuple[Float[Array, "rolls n"], Integer[Array, "rolls n"]]:
    """For each roll and template, the best correlation in a block and its position's flat index."""
    angles, count = ROLLS[:, None] * np.arange(_HARMONICS, dtype=np.float32), len(is_allowed)
    waves = np.stack([np.cos(angles), -np.sin(angles)], -1).reshape(len(ROLLS), -1)
    scores = product(_STEPS * waves, product(block, templates).reshape(2 * _HARMONICS, -1))
    # The index is stored in the fractional part, so one maximum finds both the score and the index.
    places = jnp.where(is_allowed, np.arange(count, dtype=np.float32) / count, -(2.0**15))
    best = (jnp.floor(scores).reshape(len(ROLLS), count, -1) + places[:, None]).max(1)
    return jnp.floor(best) / _STEPS, ((best - jnp.floor(best)) * count).astype(jnp.int32)


@functools.cache
def _basis() -> Float[np.ndarray, "coefficients pixels"]:
    """The matrix from a patch's pixels to its harmonics.

    It is scaled so that the dot product of two patches' harmonics approximates that of their
    pixels.
    """
    down, across = np.indices((SIDE, SIDE)).reshape(2, -1) - RADIUS
    rings, orders = np.arange(RADIUS)[:, None] + 0.75, np.arange(_HARMONICS)[:, None, None]
    weights = np.maximum(1 - np.abs(np.hypot(down, across) - rings), 0) / np.sqrt(np.pi * rings)
    # A small ring has too few pixels for a high harmonic.
    weights = weights * (orders <= 2 * rings) / np.where(orders == 0, 2**0.5, 1)
    waves = weights * np.exp(-1j * orders * np.arctan2(down, across))
    return np.concatenate([waves.real, waves.imag], 1).reshape(-1, SIDE**2).astype(np.float32)
