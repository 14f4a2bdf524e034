from unittest.mock import Mock

import equinox as eqx
import jax
import numpy as np
import pytest
from analytic import CUBE, SHAPE, assert_same, blobs, carm, cone_rays, parallel, volume
from numpy.testing import assert_allclose

import jaxfluoro as jf
from jaxfluoro.projection import sweep
from jaxfluoro.projection.grid import bordered
from jaxfluoro.projection.render import project

ROWS, COLUMNS = np.indices(SHAPE)
WEIGHTS = np.float32(np.sin(ROWS / 5 + 1) + np.cos(COLUMNS / 6) + ROWS * COLUMNS / 300)
POSE = jf.Pose.from_euler((10, -20, 15), (1, -2, 1.5))
ZERO = np.zeros(6, np.float32)
VIEWS = {
    "oblique": lambda: (carm(60, 20), POSE),
    "along an axis": lambda: (carm(), jf.Pose.from_euler((0, 0, 0), (0.2, 0, 0.2))),
    "source inside": lambda: (carm(20, 10, sdd=40, sod=3.3), POSE),
    "parallel": lambda: (parallel((0.2, 1, 0.3)), POSE),
}


def image(ct, camera, twist, pose):
    return jf.render(ct, camera, pose.perturb(twist))


def loss(*arguments):
    return (image(*arguments) * WEIGHTS).sum()


gradient = jax.jit(jax.grad(loss, (0, 1, 2)))


def difference(function, step):
    """The central difference of a function of one number."""
    return (np.asarray(function(step), float) - np.asarray(function(-step), float)) / (2 * step)


def with_matrix(camera, matrix):
    return eqx.tree_at(lambda c: c.matrix, camera, jax.numpy.asarray(matrix, np.float32))


@pytest.mark.parametrize("view", VIEWS)
def test_gradients_match_finite_differences(view):
    ct, (camera, pose) = blobs(), VIEWS[view]()
    of_volume, of_camera, of_twist = gradient(ct, camera, ZERO, pose)

    # Each step moves the volume by about a fiftieth of a voxel.
    steps = np.repeat([2e-3, 2e-2], 3)
    expected = [
        difference(lambda h, axis=axis: loss(ct, camera, h * axis, pose), step)
        for axis, step in zip(np.eye(6), steps, strict=True)
    ]
    assert_same(of_twist * steps, expected * steps, 0.02)

    matrix, found, expected = np.asarray(camera.matrix, float), [], []
    for row, column in np.ndindex(2 if camera.is_parallel else 3, 4):
        change = np.zeros((3, 4))
        change[row, column] = np.linalg.norm(matrix[0, :3]) * (1, 1, 0.05)[row]
        change *= 2e-2 if column == 3 else 2e-3
        found.append((np.asarray(of_camera.matrix) * change).sum())
        moved = [with_matrix(camera, matrix + sign * change) for sign in (1, -1)]
        expected.append((loss(ct, moved[0], ZERO, pose) - loss(ct, moved[1], ZERO, pose)) / 2)
    assert_same(found, expected, 0.02)

    # The image is linear in the voxels, so any step is exact.
    change = np.random.default_rng(0).random(CUBE) ** 8
    expected = loss(volume(change), camera, ZERO, pose)
    assert_allclose((np.asarray(of_volume.values) * change).sum(), expected, rtol=1e-4)


def test_forward_mode_agrees_with_reverse_mode():
    ct, (camera, pose), random = blobs(), VIEWS["source inside"](), np.random.default_rng(0)
    point = ct, camera, ZERO
    leaves, structure = jax.tree.flatten(point)
    forward = jax.jit(lambda point, change: jax.jvp(lambda p: loss(*p, pose), [point], [change])[1])
    for index, slope in enumerate(jax.tree.leaves(gradient(*point, pose))):
        change = [np.zeros(leaf.shape, np.float32) for leaf in leaves]
        change[index][:3] = random.normal(size=change[index][:3].shape)
        if index == 0:
            change[0][:] = random.random(CUBE)
        expected = (np.asarray(slope) * change[index]).sum()
        assert_allclose(forward(point, structure.unflatten(change)), expected, rtol=2e-3)


def test_moving_a_uniform_block_past_a_source_inside_it_lengthens_each_ray():
    camera = carm(sod=3.3)
    slope = gradient(volume(np.ones(CUBE)), camera, ZERO, jf.Pose.identity())[2]
    expected = (WEIGHTS / cone_rays(camera)[1][..., 1]).sum()
    assert_allclose(slope[3:], (0, expected, 0), atol=1e-3 * abs(expected))


def test_rays_that_miss_or_lie_on_the_lattice_give_finite_gradients():
    for shift in [(500, 0, 0), (0, 400, 0), (0, 0, 1e6)]:
        slopes = gradient(blobs(), carm(), ZERO, jf.Pose.from_euler((0, 0, 0), shift))
        assert not any(np.asarray(leaf).any() for leaf in jax.tree.leaves(slopes))
    for camera in (carm(), carm(90), carm(45), carm(0, 90), parallel(), parallel((1, 1, 1))):
        for shift in [(0, 0, 0), (0.5, 0.5, 0.5), (16.5, 0, 16.5)]:
            slopes = gradient(blobs(), camera, ZERO, jf.Pose.from_euler((0, 0, 0), shift))
            assert all(np.isfinite(leaf).all() for leaf in jax.tree.leaves(slopes))


def test_the_gradient_integrates_to_the_change_while_rays_change_their_axis():
    ct, camera, angles = blobs(), carm(45), np.radians(np.linspace(-8, 8, 65, dtype=np.float32))
    twists, identity = np.outer(angles, np.eye(6, dtype=np.float32)[2]), jf.Pose.identity()
    slopes = [gradient(ct, camera, twist, identity)[2][2] for twist in twists]
    first, last = (loss(ct, camera, twist, identity) for twist in twists[[0, -1]])
    assert_allclose(np.trapezoid(slopes, angles), last - first, rtol=0.02)


def test_the_gradient_of_a_batch_is_each_examples_own():
    ct, camera, twists = blobs(), carm(60, 20), np.float32([ZERO, (0.2, 0, 1.0, 1, 2, 3)])
    batch = jax.vmap(loss, (None, None, 0, None))
    found = jax.jit(jax.grad(lambda twists: batch(ct, camera, twists, POSE).sum()))(twists)
    assert_same(found, np.stack([gradient(ct, camera, t, POSE)[2] for t in twists]), 1e-3)


@pytest.mark.parametrize("samples", [sweep._FUSED_SAMPLES, 7 * ROWS.size])
def test_the_gpus_kernel_gives_the_same_values_and_gradients(monkeypatch, samples):
    monkeypatch.setattr(sweep, "_FUSED_SAMPLES", samples)
    ct, views = blobs(), [VIEWS[name]() for name in ("oblique", "along an axis", "source inside")]
    expected = [(loss(ct, c, ZERO, p), gradient(ct, c, ZERO, p)[2]) for c, p in views]

    # This goes around `render`, whose compiled programs must keep the CPU's kernel.
    @jax.jit
    @jax.value_and_grad
    def fused(twist, camera, pose):
        grid = bordered(ct.values, ct.world_from_voxel)
        return (project(grid, camera, pose.perturb(twist)) * WEIGHTS).sum()

    kernel = Mock(wraps=sweep._fused)
    monkeypatch.setattr(sweep, "_tiled", lambda *both, slopes, is_batch: kernel(*both, slopes))
    found = [fused(ZERO, *view) for view in views]
    assert kernel.called
    for leaf, wanted in zip(jax.tree.leaves(found), jax.tree.leaves(expected), strict=True):
        assert_same(leaf, wanted, 1e-3)


def test_x64_changes_neither_types_nor_values():
    expected = loss(blobs(), carm(60, 20), ZERO, POSE), gradient(blobs(), carm(60, 20), ZERO, POSE)
    with jax.enable_x64(True):
        pose = jf.Pose.from_euler((10, -20, 15), (1, -2, 1.5))
        found = jax.jit(jax.value_and_grad(loss, (0, 1, 2)))(blobs(), carm(60, 20), ZERO, pose)
    for leaf, wanted in zip(jax.tree.leaves(found), jax.tree.leaves(expected), strict=True):
        assert leaf.dtype == np.float32
        assert_same(leaf, wanted, 2e-3)


def test_a_gradient_keeps_nothing_for_each_sample():
    def kept(side):
        ct = volume(np.zeros((side, 4, 4)))
        camera = carm(shape=(512, 512))
        pull = jax.eval_shape(lambda *p: jax.vjp(jf.render, *p)[1], ct, camera, POSE)
        return sum(leaf.size for leaf in jax.tree.leaves(pull))

    assert kept(1024) < 1.01 * kept(64)
