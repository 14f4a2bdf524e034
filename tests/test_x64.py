"""A program that switches on `jax_enable_x64` still gets the right values, in float32."""

import jax
import numpy as np
import pytest
from analytic import affine, assert_same, carm, cone_rays, gaussian, gaussian_integral, volume
from scenes import TRUTH, camera, mrpd, off, xray

import jaxfluoro as jf


@pytest.fixture(autouse=True)
def x64():
    with jax.enable_x64(True):
        assert jax.numpy.zeros(()).dtype == np.float64
        yield


def test_a_drr_and_its_gradient_match_the_closed_form():
    view, shift = carm(60, 20), np.array([1.0, -2, 1.5])
    blob, rays = volume(gaussian(affine())), cone_rays(view)
    weights = np.indices(view.shape).sum(0) - (sum(view.shape) - 2) / 2

    def weighted_sum(shift):
        drr = jf.render(blob, view, jf.Pose.from_euler((0, 0, 0), shift))
        return (weights * drr).sum(), drr

    slope, drr = jax.jit(jax.grad(weighted_sum, has_aux=True))(shift)
    assert drr.dtype == np.float32
    # Linear interpolation lowers this blob's peak by about 1%.
    assert_same(drr, gaussian_integral(*rays, shift), 0.015)
    ahead, behind = (
        np.array([(weights * gaussian_integral(*rays, shift + step)).sum() for step in steps])
        for steps in (1e-4 * np.eye(3), -1e-4 * np.eye(3))
    )
    assert_same(slope, (ahead - behind) / 2e-4, 0.015)


def test_register_finds_the_pose(unoptimized):
    ct = jf.prepare(jf.phantoms.lumbar(spacing=2.5))
    start = off((4, -3, 4), (7, -9, 6))
    result = jf.register(ct, xray(camera(), TRUTH, ct), start, search=None)
    assert result.ok and mrpd(result.pose) < 0.15 < 5 < mrpd(start)
    assert result.pose.matrix.dtype == result.covariance.dtype == np.float32
