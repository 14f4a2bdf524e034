"""The monotonic intensity mapping (histogram matching) of Liao et al. (2006), Eq. 8.

The mapping compares probabilities from two histograms, and a rounding error could break a tie the
wrong way. So the counts are cross-multiplied as 64-bit integers. Each is held in two 32-bit words,
which works whether or not JAX's 64-bit mode is on.
"""

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Bool, Float, Int32, Shaped, UInt32

from ..geometry.checks import Numbers, is_traced
from .histograms import histogram, shares

#: The high and the low word of 64-bit numbers.
type Wide = tuple[UInt32[Array, "..."], UInt32[Array, "..."]]

_UINT32_MAX = np.uint32(2**32 - 1)


def match_histogram(observed: Numbers, training: Numbers) -> Int32[Array, " levels"]:
    """The training gray level that each observed gray level maps to (Liao et al., Eq. 8).

    Let t1 and t2 be the first training gray levels whose cumulative distribution function (CDF)
    reaches the observed CDF at i - 1 and at i. Gray level i maps to the gray level from t1 to t2
    whose probability is nearest its own. A tie goes to the lowest one. The mapping never decreases,
    and has no gradient.

    Args:
        observed: The count of each gray level. The total must be under 2^31. Integer counts are
            compared exactly; other weights, such as probabilities, are compared to 24 bits.
        training: The histogram to match, in the same form. Its number of gray levels may differ.
    """
    return _match(_checked("observed", observed), _checked("training", training))


def match_smoothly(observed: Numbers, training: Numbers) -> Float[Array, " levels"]:
    """The differentiable counterpart of `match_histogram`, which returns fractional gray levels.

    Gray level i maps to the point where the linearly interpolated training CDF equals the mean of
    the observed CDF at i - 1 and at i. That point is within half a gray level of the range from t1
    to t2 of Eq. 8.
    """
    seen, learned = (
        _checked(name, counts).astype(jnp.float32)
        for name, counts in (("observed", observed), ("training", training))
    )
    midpoints = (jnp.cumsum(seen) - seen / 2) / jnp.maximum(seen.sum(), 1e-30)
    learned /= jnp.maximum(learned.sum(), 1e-30)
    # The fraction of each training bin that lies below each midpoint. For an empty bin this is a
    # step function.
    below = (midpoints[:, None] - (jnp.cumsum(learned) - learned)) / jnp.maximum(learned, 1e-7)
    # A midpoint that lands on such a step would get a derivative of ten million.
    below = jnp.where(learned > 0, below, jax.lax.stop_gradient(below))
    return jnp.clip(jnp.clip(below, 0, 1).sum(1) - 0.5, 0, learned.size - 1)


def map_image(
    image: Float[Array, "*s"],
    training: Shaped[Array, " levels"],
    *,
    mask: Shaped[Array, "*s"] | None = None,
    smooth: bool = False,
) -> Float[Array, "*s"]:
    """Map the values of an image, from 0 to 1, so that its `histogram` resembles `training`.

    This uses `match_histogram`, or with `smooth=True` it uses `match_smoothly` on a Parzen
    histogram. Only the pixels in `mask` are counted, but all are mapped.
    """
    observed = histogram(image, training.size, mask=mask, parzen=smooth)
    table = (match_smoothly if smooth else match_histogram)(observed, training)
    table = table.astype(jnp.float32) / (training.size - 1)
    parts = [share * table[index] for index, share in shares(image, training.size, smooth)]
    return sum(parts[1:], parts[0])


def _checked(name: str, counts: Numbers) -> Shaped[Array, " levels"]:
    array = jnp.asarray(counts) if is_traced(counts) else np.asarray(counts)
    if array.ndim != 1 or array.size == 0:
        raise ValueError(f"{name} must be a 1D histogram, not an array of shape {array.shape}")
    if isinstance(array, np.ndarray):
        if not ((array >= 0).all() and 0 < array.sum(dtype=np.float64) < 2**31):
            raise ValueError(f"{name} must hold counts: none negative, with a total from 1 to 2^31")
        if (array == np.round(array)).all():
            array = array.astype(np.int32)
    return jnp.asarray(array)


@jax.jit
def _match(observed: Shaped[Array, " n"], training: Shaped[Array, " m"]) -> Int32[Array, " n"]:
    observed, training = _as_integers(observed), _as_integers(training)
    seen, learned = jnp.cumsum(observed), jnp.cumsum(training)
    wanted = _product(seen, learned[-1])

    # A binary search for t2, for all observed gray levels at once.
    def bisect(step: Array, skipped: Int32[Array, " n"]) -> Int32[Array, " n"]:
        further = skipped + (1 << (bits - 1 - step)).astype(jnp.int32)
        reached = _product(learned[jnp.minimum(further, training.size) - 1], seen[-1])
        return jnp.where(_less(reached, wanted), further, skipped)

    bits = training.size.bit_length()
    last = jax.lax.fori_loop(0, bits, bisect, jnp.zeros_like(observed, jnp.int32))
    first = jnp.concatenate([jnp.zeros(1, jnp.int32), last[:-1]])

    # The ranges from t1 to t2 overlap only at their ends. So the candidates of an observed gray
    # level are its t1 and the training gray levels that it alone owns.
    levels = jnp.arange(training.size, dtype=jnp.int32)
    owner = jnp.concatenate([jnp.arange(observed.size), jnp.searchsorted(last, levels)])
    candidate = jnp.concatenate([first, levels])
    gap = _gap(_product(observed[owner], learned[-1]), _product(training[candidate], seen[-1]))
    best = owner < observed.size
    for word in gap:
        word = jnp.where(best, word, _UINT32_MAX)
        best &= word == jax.ops.segment_min(word, owner, observed.size)[owner]
    return jax.ops.segment_min(jnp.where(best, candidate, training.size), owner, observed.size)


def _as_integers(counts: Shaped[Array, " levels"]) -> UInt32[Array, " levels"]:
    """The counts as integers. Fractional weights are first scaled to a total of 2^24."""
    if jnp.issubdtype(counts.dtype, jnp.floating):
        is_integer = (counts == jnp.round(counts)).all()
        counts = jnp.where(is_integer, counts, jnp.round(counts / counts.sum() * 2**24))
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
