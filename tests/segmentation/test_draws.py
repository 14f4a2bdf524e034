import jax
import numpy as np
from scipy import stats

from jaxfluoro.segmentation.draws import uniform


def test_draws_are_uniform_and_independent_across_keys_streams_and_positions():
    draw = jax.jit(uniform, static_argnums=2)
    keys = jax.random.key(0), jax.random.key(1)
    rows = np.array([draw(key, stream, (20_000,)) for key in keys for stream in range(3)])
    assert rows.min() >= 0 and rows.max() < 1
    assert stats.kstest(rows.ravel(), "uniform").pvalue > 0.01
    # Each correlation has a standard deviation of 0.007.
    correlations = np.corrcoef(np.vstack([rows[:, 1:], rows[:, :-1]]))
    np.testing.assert_allclose(correlations, np.eye(12), atol=0.03)
