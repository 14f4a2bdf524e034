"""The monotonic intensity mapping of Liao et al. (2006), Eq. 8.

Two histograms' shares are compared by cross-multiplying their counts, in 64 bits held as two
words, so that ties are exact whether or not x64 is on.
"""

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Bool, Float, Int32, Shaped, UInt32

from ..geometry.checks import Numbers, is_traced
from .histograms import histogram, shares

#: The high and the low word of 64-bit numbers.
type Wide = tuple[UInt32[Array, "..."], UInt32[Array, "..."]]

_MOST = np.uint32(2**32 - 1)


def match_histogram(observed: Numbers, training: Numbers) -> Int32[Array, " levels"]:
    """The training level that each observed level maps to (Liao et al., Eq. 8).

    Let t1 and t2 be the first training levels whose CDF reaches the observed CDF at i - 1 and at i.
    Level i maps to the level from t1 to t2 whose probability is nearest its own, and to the lowest
    of those that tie. The result never decreases, and has no gradient.

    Args:
        observed: The count of each level, under 2^31 in all. Whole counts are compared exactly;
            other weights, such as probabilities, to 24 bits.
        training: The same for the histogram to match. It may have another number of levels.
    """
    return _match(_checked("observed", observed), _checked("training", training))


def match_smoothly(observed: Numbers, training: Numbers) -> Float[Array, " levels"]:
    """The differentiable counterpart of `match_histogram`: a fractional level for each level.

    Level i maps to where the training CDF, rising evenly through each level, reaches the middle of
    the observed CDF's rise at i. That is within half a level of Eq. 8's range from t1 to t2.
    """
    seen, learned = (
        _checked(name, counts).astype(jnp.float32)
        for name, counts in (("observed", observed), ("training", training))
    )
    middles = (jnp.cumsum(seen) - seen / 2) / jnp.maximum(seen.sum(), 1e-30)
    learned /= jnp.maximum(learned.sum(), 1e-30)
    # The share of each training level that lies below each middle. Empty levels become steps.
    below = (middles[:, None] - (jnp.cumsum(learned) - learned)) / jnp.maximum(learned, 1e-7)
    # A middle that lands on such a step would get a slope of ten million.
    below = jnp.where(learned > 0, below, jax.lax.stop_gradient(below))
    return jnp.clip(jnp.clip(below, 0, 1).sum(1) - 0.5, 0, learned.size - 1)


def map_image(
    image: Float[Array, "*s"],
    training: Shaped[Array, " levels"],
    *,
    mask: Shaped[Array, "*s"] | None = None,
    smooth: bool = False,
) -> Float[Array, "*s"]:
    """An image of values from 0 to 1, mapped so that its `histogram` is like `training`.

    By Eq. 8, or if `smooth` by `match_smoothly` on a Parzen histogram.
    """
    observed = histogram(image, training.size, mask=mask, parzen=smooth)
    table = (match_smoothly if smooth else match_histogram)(observed, training)
    table = table.astype(jnp.float32) / (training.size - 1)
    parts = [share * table[index] for index, share in shares(image, training.size, smooth)]
    return sum(parts[1:], parts[0])


def _checked(name: str, counts: Numbers) -> Shaped[Array, " levels"]:
    array = jnp.asarray(counts) if is_traced(counts) else np.asarray(counts)
    if array.ndim != 1 or array.size == 0:
        raise ValueError(f"{name} must be a histogram of one dimension, not of shape {array.shape}")
    if isinstance(array, np.ndarray):
        if not ((array >= 0).all() and 0 < array.sum(dtype=np.float64) < 2**31):
            raise ValueError(f"{name} must hold counts: none negative, and from 1 to 2^31 in all")
        if (array == np.round(array)).all():
            array = array.astype(np.int32)
    return jnp.asarray(array)


@jax.jit
def _match(observed: Shaped[Array, " n"], training: Shaped[Array, " m"]) -> Int32[Array, " n"]:
    observed, training = _whole(observed), _whole(training)
    seen, learned = jnp.cumsum(observed), jnp.cumsum(training)
    wanted = _product(seen, learned[-1])

    def narrow(step: Array, short: Int32[Array, " n"]) -> Int32[Array, " n"]:
        further = short + (1 << (bits - 1 - step)).astype(jnp.int32)
        reached = _product(learned[jnp.minimum(further, training.size) - 1], seen[-1])
        return jnp.where(_less(reached, wanted), further, short)

    bits = training.size.bit_length()
    last = jax.lax.fori_loop(0, bits, narrow, jnp.zeros_like(observed, jnp.int32))
    first = jnp.concatenate([jnp.zeros(1, jnp.int32), last[:-1]])

    # The ranges share only their ends: each level has its t1, and each training level one owner.
    levels = jnp.arange(training.size, dtype=jnp.int32)
    owner = jnp.concatenate([jnp.arange(observed.size), jnp.searchsorted(last, levels)])
    candidate = jnp.concatenate([first, levels])
    gap = _gap(_product(observed[owner], learned[-1]), _product(training[candidate], seen[-1]))
    best = owner < observed.size
    for word in gap:
        word = jnp.where(best, word, _MOST)
        best &= word == jax.ops.segment_min(word, owner, observed.size)[owner]
    return jax.ops.segment_min(jnp.where(best, candidate, training.size), owner, observed.size)


def _whole(counts: Shaped[Array, " levels"]) -> UInt32[Array, " levels"]:
    if jnp.issubdtype(counts.dtype, jnp.floating):
        whole = (counts == jnp.round(counts)).all()
        counts = jnp.where(whole, counts, jnp.round(counts / counts.sum() * 2**24))
    return counts.astype(jnp.uint32)


def _product(a: UInt32[Array, "..."], b: UInt32[Array, "..."]) -> Wide:
    """The exact product of numbers under 2^31."""
    a_high, a_low, b_high, b_low = a >> 16, a & 0xFFFF, b >> 16, b & 0xFFFF
    middle = a_high * b_low + a_low * b_high + (a_low * b_low >> 16)
    return a_high * b_high + (middle >> 16), a * b


def _less(a: Wide, b: Wide) -> Bool[Array, "..."]:
    return (a[0] < b[0]) | ((a[0] == b[0]) & (a[1] < b[1]))


def _gap(a: Wide, b: Wide) -> Wide:
    """|a - b|."""

    def minus(a: Wide, b: Wide) -> Wide:
        return a[0] - b[0] - (a[1] < b[1]).astype(jnp.uint32), a[1] - b[1]

    swap, ahead, behind = _less(a, b), minus(a, b), minus(b, a)
    return jnp.where(swap, behind[0], ahead[0]), jnp.where(swap, behind[1], ahead[1])
