"""Probabilities over a signature from costs, and the temperatures that calibrate them."""

import functools

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Bool, Float, Int32

from ..geometry.linalg import product

_TEMPERATURES = np.geomspace(1e-3, 1e3, 61, dtype=np.float32)


def log_prior(weights: Int32[Array, "*n slots"], flat: bool) -> Float[Array, "*n slots"]:
    """The log of the clusters' weights. If `flat`, all clusters that exist weigh the same."""
    return jnp.log((jnp.sign(weights) if flat else weights).astype(jnp.float32))


def posterior(
    prior: Float[Array, "n slots"], costs: Float[Array, "n slots"] | float
) -> Float[Array, "n slots"]:
    """exp(prior - cost), normalized."""
    logits = prior - costs
    # Slot by slot, because XLA reduces a short last axis slowly.
    odds = jnp.exp(logits - functools.reduce(jnp.maximum, logits.T)[:, None])
    return odds / product(odds, jnp.ones_like(odds[0]))[:, None]


def fit_temperature(
    prior: Float[Array, "n slots"],
    costs: Float[Array, "n slots"],
    truth: Int32[Array, " n"],
    counted: Bool[Array, " n"],
) -> Float[Array, ""]:
    """For a log prior, the temperature with the best Brier score, which outliers cannot sway."""
    wanted = jax.nn.one_hot(truth, prior.shape[1], dtype=jnp.float32)

    def score(temperature: Float[Array, ""]) -> Float[Array, ""]:
        wrong = posterior(prior, costs / temperature) - wanted
        return jnp.sum(counted[:, None] * wrong**2)

    return jnp.asarray(_TEMPERATURES)[jax.lax.map(score, _TEMPERATURES).argmin()]
