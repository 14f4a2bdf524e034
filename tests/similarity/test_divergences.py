"""Histograms, divergences, pattern intensity and the smooth mapping, against simple references."""

import itertools

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from scipy import stats
from scipy.spatial.distance import jensenshannon

import jaxfluoro as jf
from jaxfluoro.similarity import histograms


def sparse_counts(seed, shape=(6, 5)):
    random = np.random.default_rng(seed)
    return [random.integers(1, 50, shape) * (random.random(shape) < fill) for fill in (0.6, 0.9)]


@pytest.mark.parametrize("seed", range(25))
def test_divergences_match_scipy(seed):
    p, q = sparse_counts(seed)
    rows, columns, both = (stats.entropy(x, base=2) for x in (p.sum(1), p.sum(0), p.ravel()))
    assert jf.entropy(p) == pytest.approx(both, abs=1e-5)
    assert jf.mutual_information(p) == pytest.approx(rows + columns - both, abs=1e-5)
    assert jf.normalized_mutual_information(p) == pytest.approx((rows + columns) / both, abs=1e-5)
    for other in (q, q + 1):
        assert jf.kld(p, other) == pytest.approx(
            stats.entropy(p.ravel(), other.ravel(), 2), abs=1e-5
        )
    assert jf.jsd(p, q) == pytest.approx(jensenshannon(p.ravel(), q.ravel(), 2) ** 2, abs=1e-6)
    assert jf.jsd(p, q) == jf.jsd(q, p) and 0 <= jf.jsd(p, q) <= 1


def test_the_extremes():
    assert jf.jsd([1, 0], [0, 3]) == pytest.approx(1) and jf.jsd([1, 0], [2, 0]) == 0
    assert jf.kld([1, 1], [1, 0]) == np.inf and jf.kld([1, 0], [1, 1]) == pytest.approx(1)
    assert jf.normalized_mutual_information([[4, 0], [0, 0]]) == 1
    assert np.isfinite(jax.grad(jf.jsd)(jnp.array([1.0, 0, 0]), jnp.array([1.0, 1, 0]))).all()


@pytest.mark.parametrize("p", [[1, -1], [0, 0], [1, np.nan], [1, 2, 3]])
def test_what_is_no_histogram_is_refused(p):
    with pytest.raises(ValueError):
        jf.jsd(p, [1, 1])


def test_joint_histograms():
    a, b, draw = np.random.default_rng(0).random((3, 30, 20), np.float32)
    mask, edges = draw < 0.7, (np.arange(9) - 0.5) / 7
    expected = np.histogram2d(a[mask], b[mask], [edges, edges])[0]
    np.testing.assert_array_equal(jf.joint_histogram(a, b, 8, mask=mask), expected)
    on_centers = (np.round(image * 7) / 7 for image in (a, b))
    smooth = jf.joint_histogram(*on_centers, 8, mask=mask, parzen=True)
    np.testing.assert_allclose(smooth, expected, atol=1e-3)
    # A Parzen histogram keeps the means.
    smooth, centers = jf.joint_histogram(a, b, 8, mask=mask, parzen=True), np.linspace(0, 1, 8)
    assert centers @ smooth @ centers == pytest.approx((a * b)[mask].sum(), rel=1e-5)


def test_pattern_intensity_matches_a_loop():
    a, b, draw = 60 * np.random.default_rng(0).random((3, 7, 9))
    d, pixels = a - b, list(map(tuple, np.argwhere(draw > 10)))
    terms = [
        100 / (100 + (d[x] - d[y]) ** 2)
        for x, y in itertools.permutations(pixels, 2)
        if np.hypot(*np.subtract(x, y)) < 3
    ]
    found = jf.pattern_intensity(a, b, sigma=10, mask=draw > 10)
    assert found == pytest.approx(np.mean(terms), rel=1e-5)
    assert jf.pattern_intensity(a, a + 5) == pytest.approx(1)


def test_the_default_sigma_is_10_gray_levels_at_any_scale():
    a, b = 200 * np.random.default_rng(0).random((2, 7, 9))
    a[0, :2] = 0, 255
    wanted = float(jf.pattern_intensity(a, b, sigma=10))
    for scale in (1, 1 / 50, 257):
        assert jf.pattern_intensity(scale * a, scale * b) == pytest.approx(wanted, rel=1e-5)
    assert jf.pattern_intensity(0 * a, 0 * b) == 1


@pytest.mark.parametrize("seed", range(25))
def test_the_smooth_mapping_stays_in_the_range_of_eq_8(seed):
    observed, training = sparse_counts(seed, 40)
    found, exact = jf.match_smoothly(observed, training), jf.match_histogram(observed, training)
    last = np.searchsorted(training.cumsum() * observed.sum(), observed.cumsum() * training.sum())
    first, used = np.append(0, last[:-1]), observed > 0
    assert (np.diff(found) >= -1e-4).all()
    for levels in (found, exact):
        assert ((first - 0.501 <= levels) & (levels <= last + 0.501))[used].all()


@pytest.mark.parametrize(("count", "parzen"), [(1, False), (2, True)])
def test_the_histogram_of_accelerators_equals_that_of_the_cpu(count, parzen, monkeypatch):
    monkeypatch.setattr(histograms, "_BLOCK", 150)  # Four blocks, of which the last is padded.
    *images, weight = jnp.asarray(np.random.default_rng(0).random((count + 1, 101), np.float32))

    def both(images, weight):
        shares = [histograms.shares(image, 5, parzen) for image in images]
        return [way(shares, weight, 5) for way in (histograms._by_scatter, histograms._by_product)]

    scattered, multiplied = jax.jit(both)(images, weight)
    np.testing.assert_allclose(multiplied, scattered, rtol=1e-5)
