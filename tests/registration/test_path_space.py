"""Path-space objectives, on segmentations that are made from the true paths."""

import dataclasses

import equinox as eqx
import jax
import jax.numpy as jnp
import numpy as np
import pytest

import jaxfluoro as jf
from jaxfluoro import phantoms
from jaxfluoro.registration.unknowns import Projector
from jaxfluoro.registration.views import View
from jaxfluoro.segmentation import path_bins

CT = jf.prepare(phantoms.lumbar(6.0))
BINS = path_bins(CT, 16)
LAYERS = jf.prepare_layers(CT, BINS)
CAMERAS = [
    jf.Camera.carm(sdd=1100, sod=750, primary=angle, shape=(40, 40), spacing=7.5)
    for angle in (0, 90)
]
PATHS = [jf.render_paths(CT, camera, None, BINS) for camera in CAMERAS]


def certain(paths):
    """Each pixel has a gray level of its own, whose one clustroid is its path."""
    ones, known = jnp.ones((40, 40)), jnp.ones((40, 40), bool)
    levels, table = jnp.arange(1600, dtype=jnp.int32).reshape(40, 40), paths.reshape(1600, 1, -1)
    maps = ones[..., None], ones, ones, ones, ones, known, known, levels
    return jf.Segmentation(*maps, jnp.ones(()), BINS, table, None, jnp.eye(2))


FUZZY = [certain(paths) for paths in PATHS]


def test_layers_give_a_lower_bound_of_the_emd_that_is_exact_with_one_for_each_bin():
    whole = jf.prepare_layers(CT, BINS, BINS.centers[:-1].tolist())
    exact, brief = (abs(one.of_paths(PATHS[0] - PATHS[1])).sum(-1) for one in (whole, LAYERS))
    np.testing.assert_allclose(exact, jf.emd(*PATHS, BINS), atol=0.01)
    assert (brief <= exact + 0.01).all()


def test_layers_and_bone_render_what_the_paths_hold():
    found = eqx.filter_jit(LAYERS.project)(CT.grid, CAMERAS[0], jf.Pose.identity())
    bone = jf.render(jf.bone_volume(CT), CAMERAS[0]) / 0.02
    expected = [*jnp.moveaxis(LAYERS.of_paths(PATHS[0]), -1, 0), BINS.tissues(PATHS[0])[..., 2]]
    for image, truth in zip([*found, bone], expected, strict=True):
        assert np.corrcoef(image.ravel(), truth.ravel())[0, 1] > 0.9
    assert found[0].mean() == pytest.approx(float(expected[0].mean()), rel=0.05)


def test_the_loss_is_the_expected_distance():
    objective = jf.PathEMD(LAYERS, FUZZY[0])
    belief = eqx.filter_jit(objective.prepare)(view_of(0))
    belief = belief._replace(spread=2 + 0 * belief.spread)
    draws = 3 * np.abs(1.5 + 2 * np.random.default_rng(0).normal(size=10**6)).mean()
    found = objective.loss(belief.mean.reshape(-1, 40) + 1.5, belief)
    assert found == pytest.approx(draws, rel=0.01)


def view_of(index):
    image = jf.render(CT, CAMERAS[index])
    return View(image, 1 + 0 * image, CAMERAS[index], jnp.zeros(2), jnp.ones(2), jnp.int32(index))


def test_the_gradient_of_a_sum_leads_to_the_truth():
    objective = jf.WeightedSum((1, jf.PathInformation(LAYERS, FUZZY)), (0.1, jf.NCC()))

    @jax.jit
    @jax.value_and_grad
    def along(mm, view):
        pose = jf.Pose.identity().perturb(jnp.zeros(6).at[5].set(mm))
        fixed = objective.prepare(view)
        return objective.loss(
            objective.render(Projector(CT.grid, view.camera, None), pose, fixed), fixed
        )

    before, at, after = (along(mm, view_of(1)) for mm in (-4.0, 0.0, 4.0))
    assert at[0] < min(before[0], after[0]) and before[1] < 0 < after[1]


def test_path_emd_registers_two_views():
    xrays = [jf.Xray(jf.render(CT, camera), camera) for camera in CAMERAS]
    start, objective = jf.Pose.from_euler((3, -2, 3), (6, -5, 7)), jf.PathEMD(CT, FUZZY)
    result = jf.register(CT, xrays, start, objective=objective, search=None)
    targets = np.random.default_rng(0).uniform(-45, 45, (50, 3))
    assert jf.mtre(result.pose, jf.Pose.identity(), targets) < 2
    with pytest.raises(ValueError, match="a segmentation for each X-ray"):
        jf.register(CT, xrays, start, objective=jf.PathEMD(LAYERS, FUZZY[0]), search=None)


def test_mismatched_parts_are_refused():
    other = dataclasses.replace(FUZZY[0], bins=jf.PathBins(BINS.edges, 2 * BINS.length))
    with pytest.raises(ValueError, match="same path bins"):
        jf.PathEMD(LAYERS, other)
    with pytest.raises(ValueError, match="another volume"):
        other = jf.Volume(CT.volume.values[:, :, 2:], np.eye(4), "attenuation")
        xray = jf.Xray(jf.render(CT, CAMERAS[0]), CAMERAS[0])
        jf.register(other, xray, objective=jf.WeightedSum((1, jf.PathEMD(LAYERS, FUZZY[0]))))
