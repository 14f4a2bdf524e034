"""Random numbers that are quick to compile.

On a CPU, each call to `jax.random` in a program adds several kernels to compile, and learning
would make about ten of them. Sampling pixels and exposures needs no more than a good integer
hash of the key and a counter, which compiles to one small kernel.
"""

import math

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Float, Integer, PRNGKeyArray, UInt32

type Stream = int | Integer[Array, ""]


def random_bits(key: PRNGKeyArray, stream: Stream, shape: tuple[int, ...]) -> UInt32[Array, "..."]:
    """Random 32-bit words. With one key, each `stream` number gives an unrelated sequence."""
    seed = jnp.asarray(stream).astype(jnp.uint32) + np.uint32(0x9E3779B9)
    for word in jax.random.key_data(key):
        seed = _hash(seed) ^ word
    # The counter is hashed before the seed is added, so that no stream is a shift of another.
    counter = jnp.arange(math.prod(shape), dtype=jnp.uint32).reshape(shape)
    return _hash(_hash(counter) + _hash(seed))


def uniform(key: PRNGKeyArray, stream: Stream, shape: tuple[int, ...]) -> Float[Array, "..."]:
    """Random numbers from 0 up to, but not including, 1."""
    return (random_bits(key, stream, shape) >> 8).astype(jnp.float32) / 2**24


def _hash(x: UInt32[Array, "*n"]) -> UInt32[Array, "*n"]:
    """The finalizer of MurmurHash3: flipping any input bit flips about half of the output bits."""
    x = (x ^ (x >> 16)) * np.uint32(0x85EBCA6B)
    x = (x ^ (x >> 13)) * np.uint32(0xC2B2AE35)
    return x ^ (x >> 16)
