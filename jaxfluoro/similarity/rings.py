"""Finding round templates in an image, at every place and every roll at once.

On each ring about its center, a template is a Fourier series in the angle, and a roll only turns
the phases (circular harmonics; Hsu and Arsenault 1982). So the correlation is three small matrix
products.
"""

import functools

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Bool, Float, Integer

from ..geometry.linalg import product

#: A template's radius and its side, in pixels.
RADIUS = 13
SIDE = 2 * RADIUS + 1
#: The rolls that are tried: radians from growing columns towards growing rows.
ROLLS = np.linspace(-np.pi, np.pi, 48, endpoint=False, dtype=np.float32)
#: The rows and columns of the places that are tried together.
BLOCK = (8, 16)
_HARMONICS = 16
# Correlations are rounded to this many steps for each unit, which leaves room for a place's number.
_STEPS = 256.0


def harmonics(patches: Float[Array, "n side side"]) -> Float[Array, "harmonics parts n"]:
    """For each harmonic, the real parts on all the rings and then the imaginary ones."""
    flat = product(_basis(), patches.reshape(len(patches), -1).T)
    return flat.reshape(_HARMONICS, 2 * RADIUS, -1)


def block_at(image: Float[Array, "r c"], corner: Integer[Array, "2"]) -> Float[Array, "m places p"]:
    """The harmonics of the patches that begin in a `BLOCK` from this (row, column) on.

    They are listed twice, as the factors for a product's real part and for its imaginary part.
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
    """Each template's best correlation in a block at each roll, and the number of that place."""
    angles, count = ROLLS[:, None] * np.arange(_HARMONICS, dtype=np.float32), len(is_allowed)
    waves = np.stack([np.cos(angles), -np.sin(angles)], -1).reshape(len(ROLLS), -1)
    scores = product(_STEPS * waves, product(block, templates).reshape(2 * _HARMONICS, -1))
    # One maximum finds both: the place rides in the fraction.
    places = jnp.where(is_allowed, np.arange(count, dtype=np.float32) / count, -(2.0**15))
    best = (jnp.floor(scores).reshape(len(ROLLS), count, -1) + places[:, None]).max(1)
    return jnp.floor(best) / _STEPS, ((best - jnp.floor(best)) * count).astype(jnp.int32)


@functools.cache
def _basis() -> Float[np.ndarray, "coefficients pixels"]:
    """Scaled so that the product of two patches' coefficients is about that of their pixels."""
    down, across = np.indices((SIDE, SIDE)).reshape(2, -1) - RADIUS
    rings, orders = np.arange(RADIUS)[:, None] + 0.75, np.arange(_HARMONICS)[:, None, None]
    weights = np.maximum(1 - np.abs(np.hypot(down, across) - rings), 0) / np.sqrt(np.pi * rings)
    # A small ring has too few pixels for a high harmonic.
    weights = weights * (orders <= 2 * rings) / np.where(orders == 0, 2**0.5, 1)
    waves = weights * np.exp(-1j * orders * np.arctan2(down, across))
    return np.concatenate([waves.real, waves.imag], 1).reshape(-1, SIDE**2).astype(np.float32)
