from functools import partial

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from scipy.stats import wasserstein_distance

import jaxfluoro as jf
from jaxfluoro.segmentation import ViewRange, embed, path_bins, sample_views, unembed
from jaxfluoro.segmentation.ends import find_ends, share_past

BINS = jf.PathBins([-1000, -800, -500, -100, 0, 200, 700, 1500, 3500], 120.0)
CAMERA = jf.Camera.parallel(
    direction=(0, 1, 0),
    detector=(9, 0, 9),
    column_step=(2, 0, 0),
    row_step=(0, 0, 2),
    shape=(6, 14),
)


def layers():
    """20 mm of water, and behind it 6 mm of bone where x is low, in scanner padding."""
    values = np.full((10, 20, 10), -3024.0)
    values[:, :10], values[:5, 12:15] = 0, 1000
    return jf.Volume(values, np.diag([2, 2, 2, 1]))


def test_each_layer_is_in_its_bin_and_air_pads_the_rest():
    paths = jf.render_paths(layers(), CAMERA, None, BINS)
    np.testing.assert_allclose(paths[2, 3], [94, 0, 0, 20, 0, 0, 6, 0], atol=1e-4)
    np.testing.assert_allclose(paths[2, 10], [100, 0, 0, 20, 0, 0, 0, 0], atol=1e-4)
    np.testing.assert_allclose(paths[2, 0], [120, 0, 0, 0, 0, 0, 0, 0], atol=1e-4)
    np.testing.assert_allclose(BINS.tissues(paths)[2, 3], [94, 20, 6], atol=1e-4)


def test_soft_paths_hold_the_drr_and_lend_the_hard_ones_its_derivative():
    i, j, k = np.indices((12, 12, 12)) - 5.5
    ct = jf.Volume(2000 * np.exp(-(i**2 + j**2 + (k - 1) ** 2) / 8) - 1000, np.diag([2, 2, 2, 1]))
    # With the first center at air, sharing between centers keeps the mean.
    bins = jf.PathBins([-1100, -900, -500, 200, 900, 1500], 60.0)
    weights = np.random.default_rng(0).random(CAMERA.shape, np.float32)

    def from_paths(twist, soft):
        paths = jf.render_paths(ct, CAMERA, jf.Pose.exp(twist), bins, soft=soft)
        return jnp.sum(weights * (paths @ (0.02 * (1 + bins.centers / 1000))))

    twist = jnp.array([0.1, -0.05, 0.2, 1, 0, 0.3])
    drr = jax.value_and_grad(lambda t: jnp.sum(weights * jf.render(ct, CAMERA, jf.Pose.exp(t))))
    value, slopes = jax.jit(drr)(twist)
    np.testing.assert_allclose(jax.jit(from_paths, static_argnums=1)(twist, True), value, rtol=1e-4)
    found = jax.jit(jax.grad(from_paths), static_argnums=1)(twist, False)
    np.testing.assert_allclose(found, slopes, atol=1e-3 * np.abs(slopes).max())


def test_bins_follow_the_histogram_and_keep_tissues_apart():
    bins = path_bins(layers())
    edges = np.asarray(bins.edges)
    # Of the 40 spare bins, air has 42.5%, water 50% and bone 7.5%.
    assert np.histogram(bins.centers, np.arange(-1000, 3501, 500))[0].tolist() == [
        *(18, 21, 2, 4),
        *[1] * 5,
    ]
    assert {-1000, -500, 200, 3500} <= set(edges.tolist())
    assert bins.length >= np.linalg.norm([20, 40, 20])
    with pytest.raises(ValueError, match="two tissues"):
        jf.PathBins([-1000, -500, 500, 1000], 100.0)


def test_emd_is_the_wasserstein_distance_of_unequal_bins():
    rng = np.random.default_rng(0)
    a, b = rng.random((5, 8)) ** 4, 7 * rng.random((3, 8)) ** 4
    centers = np.asarray(BINS.centers)
    wanted = [[wasserstein_distance(centers, centers, p, q) for q in b] for p in a]
    np.testing.assert_allclose(jf.emd(a[:, None], b, BINS), wanted, rtol=1e-4)
    np.testing.assert_allclose(jf.emd_matrix(a, b, BINS), wanted, rtol=1e-4)
    back = jax.jit(lambda paths: unembed(embed(paths, BINS), BINS))(a)
    np.testing.assert_allclose(back, 120 * a / a.sum(1, keepdims=True), atol=1e-3)
    with pytest.raises(ValueError, match="one entry for each bin"):
        jf.emd(a[:, :5], b, BINS)


def test_views_fill_the_papers_range():
    camera = jf.Camera.carm(sdd=1100, sod=750, primary=90, shape=(20, 30), spacing=5)
    views = sample_views(camera, (0, 0, 0), 400, ViewRange.paper(), key=jax.random.key(0))
    matrices = np.asarray(views.matrix, float)
    sources = -np.linalg.solve(matrices[..., :3], matrices[..., 3:])[..., 0]
    moved = np.linalg.norm(sources - (-750, 0, 0), axis=1)
    assert 24 < moved.max() < 25.01 and np.mean(moved < 12.5) == pytest.approx(1 / 8, abs=0.05)
    normals = matrices[:, 2, :3] / np.linalg.norm(matrices[:, 2, :3], axis=1, keepdims=True)
    assert 4.8 < np.degrees(np.arcsin(np.abs(normals[:, 1:]))).max() < 5.3


def test_a_range_of_angles_gives_the_views_of_a_c_arm():
    assert (ViewRange().degrees, ViewRange().mm) == (10, 15)
    isocenter = (10, -40, 25)
    carm = partial(
        jf.Camera.carm, sdd=1100, sod=750, shape=(20, 30), spacing=5, isocenter=isocenter
    )
    sweep = ViewRange(0, 0, 0, 0, primary=20, secondary=7.5, isocenter=isocenter).scaled(2)
    views = sample_views(
        carm(primary=30, secondary=10), (0, 0, 0), 400, sweep, key=jax.random.key(0)
    )
    x, y, z = np.asarray(views.matrix)[:, 2, :3].T
    angles = np.degrees([np.arctan2(x, -y), np.arcsin(z)])
    np.testing.assert_allclose([angles.min(1), angles.max(1)], [[-10, -5], [70, 25]], atol=0.5)
    for matrix, (primary, secondary) in zip(views.matrix[:3], angles.T, strict=False):
        wanted = carm(primary=primary, secondary=secondary).matrix
        np.testing.assert_allclose(matrix, wanted, rtol=1e-3, atol=0.05)
    with pytest.raises(ValueError, match="at most 180"):
        ViewRange(primary=200)


def test_only_a_cut_through_the_body_is_an_end():
    """A ball of water that stops at its equator, z = 0, in a grid that goes on with air."""
    x, y, z = 4.0 * np.indices((30, 30, 30)) - 58
    frame = np.vstack([np.column_stack([4 * np.eye(3), [-58] * 3]), [0, 0, 0, 1]])
    values = 0.02 * ((x**2 + y**2 + z**2 < 55**2) & (z < 0))
    ball = jf.Volume(values, frame, "attenuation")
    ends = jax.jit(find_ends)(ball)
    assert np.flatnonzero(ends.is_cut).tolist() == [5]
    camera = jf.Camera.carm(sdd=1100, sod=750, shape=(20, 30), spacing=5)
    past = jax.jit(share_past)(ends, camera, jf.Pose.from_euler((0, 0, 0), (0, 0, 17)))
    # A row is 3.4 mm at the isocenter.
    assert (past[:4] == 1).all() and (past[6:] == 0).all()


def test_an_image_of_several_tiles_has_the_paths_of_its_parts():
    ct = jf.phantoms.lumbar(16)
    camera = jf.Camera.carm(sdd=1100, sod=750, shape=(131, 131), spacing=2.5)
    bins = jf.PathBins([-1000, -500, 200, 2000], 600)
    whole = jf.render_paths(ct, camera, None, bins, soft=True)
    part = jf.render_paths(ct, camera.crop((55, 40), (20, 30)), None, bins, soft=True)
    assert part[..., 1].min() > 50
    np.testing.assert_allclose(whole[55:75, 40:70], part, atol=0.05)
