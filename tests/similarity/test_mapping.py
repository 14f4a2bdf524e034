from fractions import Fraction
from itertools import accumulate

import jax
import numpy as np
import pytest

import jaxfluoro as jf


def literal(observed, training):
    p, q = ([Fraction(int(n), int(sum(h))) for n in h] for h in (observed, training))
    seen, learned = [0, *accumulate(p)], list(accumulate(q))
    mapped = []
    for i, share in enumerate(p):
        t1, t2 = (next(t for t, c in enumerate(learned) if c >= seen[j]) for j in (i, i + 1))
        mapped.append(min(range(t1, t2 + 1), key=lambda k, share=share: abs(share - q[k])))
    return mapped


@pytest.mark.parametrize(("n", "m"), [(16, 16), (7, 33), (20, 1)])
def test_it_is_equation_8_with_exact_ties(n, m):
    rng = np.random.default_rng(0)
    for most in [2, 4, 1000, 2**31 // 34] * 25:
        observed, training = (rng.integers(0, most, s) * (rng.random(s) < 0.7) for s in (n, m))
        observed[rng.integers(n)] += 1
        training[rng.integers(m)] += 1
        mapped = np.asarray(jf.match_histogram(observed, training))
        assert mapped.tolist() == literal(observed, training)
        assert (np.diff(mapped) >= 0).all()


def test_counts_that_float32_cannot_tell_apart():
    observed, training = [2**29 + 1, 2**29], [2**29, 2**29 + 1]
    assert jf.match_histogram(observed, training).tolist() == literal(observed, training) == [1, 1]


def test_a_shifted_histogram_maps_back_under_jit_and_vmap_and_as_probabilities():
    training = np.array([1, 5, 9, 3, 2, 0, 0])
    observed = np.stack([3 * training, np.roll(training, 2)])
    mapped = jax.jit(jax.vmap(jf.match_histogram, (0, None)))(observed.astype(np.float32), training)
    assert mapped[0, :5].tolist() == mapped[1, 2:].tolist() == [0, 1, 2, 3, 4]
    assert jf.match_histogram(observed[1] / 20, training / 20)[2:].tolist() == [0, 1, 2, 3, 4]


@pytest.mark.parametrize("bad", [[0, 0], [3, -1], [[1, 2]], [np.nan, 1], [2**31, 1]])
def test_what_is_no_histogram_is_refused(bad):
    with pytest.raises(ValueError, match="observed must"):
        jf.match_histogram(bad, [1, 2])
