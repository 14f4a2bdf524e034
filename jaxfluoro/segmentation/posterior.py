"""Turning costs into probabilities of clustroids, and calibrating them by temperature scaling."""

import functools

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Bool, Float, Int32

from ..geometry.linalg import product

_TEMPERATURES = np.geomspace(1e-3, 1e3, 61, dtype=np.float32)


def log_prior(weights: Int32[Array, "*n slots"], flat: bool) -> Float[Array, "*n slots"]:
    """The log of the clusters' weights. If `flat`, all clusters in use get the same weight."""
    return jnp.log((jnp.sign(weights) if flat else weights).astype(jnp.float32))


def posterior(
    prior: Float[Array, "n slots"], costs: Float[Array, "n slots"] | float
) -> Float[Array, "n slots"]:
    """The softmax of (prior - costs) over the slots, where `prior` is a `log_prior`."""
    logits = prior - costs
    # The maximum is taken slot by slot, because XLA is slow to reduce a short last axis.
    odds = jnp.exp(logits - functools.reduce(jnp.maximum, logits.T)[:, None])
    return odds / product(odds, jnp.ones_like(odds[0]))[:, None]


def fit_temperature(
    prior: Float[Array, "n slots"],
    costs: Float[Array, "n slots"],
    truth: Int32[Array, " n"],
    counted: Bool[Array, " n"],
) -> Float[Array, ""]:
    """The temperature (the divisor of the costs) that gives the best Brier score.

    The Brier score is the squared error of the probabilities. Unlike the log-likelihood it is
    bounded, so outliers cannot dominate it.
    """
    target = jax.nn.one_hot(truth, prior.shape[1], dtype=jnp.float32)

    def score(temperature: Float[Array, ""]) -> Float[Array, ""]:
        errors = posterior(prior, costs / temperature) - target
        return jnp.sum(counted[:, None] * errors**2)

    return jnp.asarray(_TEMPERATURES)[jax.lax.map(score, _TEMPERATURES).argmin()]
