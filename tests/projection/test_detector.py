import jax
import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal

from jaxfluoro import Detector

AIR = np.zeros((48, 65), np.float32)


def simulate(drr, key=None, **options):
    """The options go in as arrays, so that all share one compile."""
    return np.asarray(jax.tree.map(np.float32, Detector(**options))(drr, key=key))


def test_air_gives_one_and_the_beam_hardens():
    assert_allclose(simulate(AIR), 1, atol=1e-5)
    mm = np.array([10, 100, 300])
    soft, hard = (
        -np.log([simulate(AIR + 0.02 * float(t), kvp=kvp, scatter=0)[0, 0] for t in mm]) / mm
        for kvp in (60, 120)
    )
    assert (np.diff(soft) < 0).all() and (np.diff(hard) < 0).all() and (hard < soft).all()
    # No photon is attenuated less than the most energetic: water at 60 keV takes 0.0206 per mm.
    assert (soft > 0.0206).all() and (soft < 0.04).all()


def test_scatter_has_its_ratio_behind_a_thick_body_and_fills_in_shadows():
    ratio = simulate(AIR + 5, scatter=0.8) / simulate(AIR + 5, scatter=0) - 1
    assert_allclose(ratio, 0.8, rtol=0.01)
    shadow = AIR + 3
    shadow[20:28, 28:36] = 30
    assert simulate(shadow)[24, 32] > 0.3 * simulate(shadow, scatter=0)[0, 0]


@pytest.mark.parametrize("sigma", [0.5, 2.0])
def test_blur_keeps_a_pinholes_place_and_light_and_has_its_width(sigma):
    drr = AIR + 100
    drr[20, 30] = 0
    spot = simulate(drr, scatter=0, blur=sigma)
    offsets = np.indices(AIR.shape) - np.array([20, 30])[:, None, None]
    assert spot.sum() == pytest.approx(1, abs=1e-3)
    assert_allclose((offsets * spot).sum((1, 2)), 0, atol=1e-3)
    assert_allclose((offsets**2 * spot).sum((1, 2)), sigma**2, rtol=0.02)


def test_noise_is_poisson_and_follows_the_key():
    counts = [400 * simulate(AIR, jax.random.key(seed), photons=400) for seed in (0, 0, 1)]
    assert counts[0].mean() == pytest.approx(400, rel=0.005)
    assert counts[0].var() == pytest.approx(400, rel=0.1)
    assert_array_equal(counts[0], counts[1])
    assert (counts[0] != counts[2]).mean() > 0.9


def test_the_noiseless_image_is_differentiable():
    slope = jax.jit(jax.grad(lambda level: Detector()(AIR + level, key=None).mean()))(2.0)
    assert slope == pytest.approx((simulate(AIR + 2.01) - simulate(AIR + 1.99)).mean() / 0.02, 1e-2)


@pytest.mark.parametrize("name", ["kvp", "photons", "scatter", "blur"])
@pytest.mark.parametrize("value", [-1.0, np.float32(-1), np.nan])
def test_impossible_settings_are_refused(name, value):
    with pytest.raises(ValueError, match=name):
        Detector(**{name: value})
