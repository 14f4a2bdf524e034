import jax
import jax.numpy as jnp
import numpy as np
import pytest

import jaxfluoro as jf
from jaxfluoro.segmentation.lloyd import Fit, Group, isolation, validity

KEY = jax.random.key(0)


def test_planted_clusters_give_their_k_their_medians_and_every_point():
    rng = np.random.default_rng(0)
    sizes = [[40, 61], [50, 20, 35], [30] * 5, [25] * 8, [3], [], [3000, 1000]]
    spots = [(g, c) for g, group in enumerate(sizes) for c, n in enumerate(group) for _ in range(n)]
    groups, truth = rng.permutation(spots).T
    points = (30 * np.eye(8)[truth] + rng.normal(size=(len(truth), 8))).astype(np.float32)
    # The last group is one value, repeated.
    points, groups = np.vstack([points, np.ones((50, 8), np.float32)]), np.r_[groups, [7] * 50]
    found = jax.jit(lambda p, g: jf.kmedians(p, g, key=KEY, group_count=8))(points, groups)
    centers, weights, labels = map(np.asarray, (found.centers, found.weights, found.labels))
    for group, planted in enumerate([*sizes, [50]]):
        assert sorted(weights[group][weights[group] > 0]) == sorted(planted)
        for slot in range(len(planted)):
            median = np.median(points[(groups == group) & (labels == slot)], 0)
            np.testing.assert_allclose(
                centers[group, slot], median, atol=0.25 if group == 6 else 5e-3
            )
    gaps = np.abs(points - centers[groups, labels]).sum(1)
    np.testing.assert_allclose(found.distances, gaps, atol=1e-4)


def test_l2_takes_means():
    points = np.array([[0.0], [1], [5], [100], [101], [108]])
    found = jf.kmedians(points, np.zeros(6, int), 2, key=KEY, metric="l2")
    np.testing.assert_allclose(np.sort(found.centers.ravel()), [2, 103], rtol=1e-6)


def test_equations_4_and_5():
    fit = Fit(
        jnp.array([[0.0], [10], [11]]),
        jnp.zeros(2, int),
        jnp.array([1.0, 3]),
        jnp.array([1.0, 1, 0]),
    )
    assert jax.jit(validity, static_argnums=2)(fit, 2, "l1") == pytest.approx((1 + 9) / 2 / 100)
    # Each point's ten neighbors are the rest of its own run of eleven.
    group = Group(jnp.array(np.r_[0:11, 100:111], jnp.float32)[:, None], jnp.ones(22, bool))
    isolated = jax.jit(isolation, static_argnums=2)
    assert isolated(group, np.repeat(np.int32([0, 1]), 11), "l1") == 1
    assert isolated(group, np.int32([0, 1] * 11), "l1") == pytest.approx((6 * 5 + 5 * 4) / 110)


@pytest.mark.parametrize(
    ("groups", "k", "message"),
    [([0, -1], 2, "from 0"), ([0.5, 1], 2, "whole"), ([0], 2, "each point"), ([0, 0], 0, "k must")],
)
def test_bad_arguments_are_refused(groups, k, message):
    with pytest.raises(ValueError, match=message):
        jf.kmedians([[0.0], [1.0]], groups, k, key=KEY)
