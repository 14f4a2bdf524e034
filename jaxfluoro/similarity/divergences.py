"""Entropy, divergences and mutual information, in bits.

Each function takes counts or probabilities, and normalizes the whole array to sum to 1. Use `vmap`
for a stack of histograms.
"""

import math

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Float

from ..geometry.checks import Numbers, checked, is_traced


def entropy(p: Numbers) -> Float[Array, ""]:
    """The Shannon entropy, H(p) = -sum p log2 p."""
    return _entropy(_checked("p", p))


def kld(p: Numbers, q: Numbers) -> Float[Array, ""]:
    """The Kullback-Leibler divergence (KLD), sum p log2(p / q).

    It is infinite if q is 0 in a bin where p is not.
    """
    return _kld(*_pair(p, q))


def jsd(p: Numbers, q: Numbers) -> Float[Array, ""]:
    """The Jensen-Shannon divergence (JSD), which is symmetric and lies between 0 and 1.

    It is (kld(p, m) + kld(q, m)) / 2, where m = (p + q) / 2.
    """
    return _jsd(*_pair(p, q))


def mutual_information(joint: Numbers) -> Float[Array, ""]:
    """The mutual information (MI) of a joint histogram: H(rows) + H(columns) - H(joint).

    H(rows) and H(columns) are the entropies of the two marginal histograms.
    """
    marginal, joint_entropy = _entropies(_checked("the joint histogram", joint, (None, None)))
    return jnp.maximum(marginal - joint_entropy, 0)


def normalized_mutual_information(joint: Numbers) -> Float[Array, ""]:
    """The normalized mutual information (NMI): (H(rows) + H(columns)) / H(joint).

    It is 1 for independent or blank images, and at most 2.
    """
    marginal, joint_entropy = _entropies(_checked("the joint histogram", joint, (None, None)))
    return jnp.where(
        joint_entropy > 0, marginal / jnp.where(joint_entropy > 0, joint_entropy, 1), 1
    )


def unshared_information(joint: Float[Array, "n m"]) -> Float[Array, ""]:
    """A loss from 0 to 1 that falls as the normalized mutual information (NMI) rises.

    It is 2 / NMI - 1, which equals 1 - 2 MI / (H(rows) + H(columns)).
    """
    return 2 / normalized_mutual_information(joint) - 1


def _checked(name: str, counts: Numbers, shape: tuple[int | None, ...] | None = None) -> Array:
    array = checked(name, counts, shape)
    if not is_traced(array) and not (np.min(np.asarray(array)) >= 0 and np.asarray(array).any()):
        raise ValueError(f"{name} must hold counts or probabilities: none negative, and not all 0")
    return array


def _pair(p: Numbers, q: Numbers) -> tuple[Array, Array]:
    first = _checked("p", p)
    return first, _checked("q", q, first.shape)


def _normalized(counts: Array) -> Array:
    total = counts.sum()
    return counts / jnp.where(total > 0, total, 1)


def _log2(p: Array) -> Array:
    """log2(p), but 0 where p is 0, which keeps 0 log 0 and its gradient finite."""
    return jnp.log(jnp.where(p > 0, p, 1)) / math.log(2)


@jax.jit
def _entropy(p: Array) -> Array:
    p = _normalized(p)
    return 0.0 - jnp.sum(p * _log2(p))


@jax.jit
def _entropies(joint: Array) -> tuple[Array, Array]:
    """The sum of the two marginal entropies, and the joint entropy."""
    return _entropy(joint.sum(1)) + _entropy(joint.sum(0)), _entropy(joint)


@jax.jit
def _kld(p: Array, q: Array) -> Array:
    p, q = _normalized(p), _normalized(q)
    finite = jnp.maximum(jnp.sum(p * (_log2(p) - _log2(q))), 0)
    return jnp.where(((p > 0) & (q == 0)).any(), jnp.inf, finite)


@jax.jit
def _jsd(p: Array, q: Array) -> Array:
    p, q = _normalized(p), _normalized(q)
    # The terms are added in order of size, so that jsd(p, q) equals jsd(q, p) to the last bit.
    low, high = jnp.minimum(p, q), jnp.maximum(p, q)
    terms = [part * (_log2(2 * part) - _log2(low + high)) for part in (low, high)]
    return jnp.clip(jnp.sum(terms[0] + terms[1]) / 2, 0, 1)
