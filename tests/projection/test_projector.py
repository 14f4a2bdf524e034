import itertools
from functools import partial

import jax
import numpy as np
import pytest
from analytic import (
    CUBE,
    SHAPE,
    SIDE,
    affine,
    assert_same,
    blobs,
    carm,
    cone_rays,
    gaussian,
    gaussian_integral,
    parallel,
    volume,
)
from numpy.testing import assert_allclose, assert_array_equal

import jaxfluoro as jf

POSE = jf.Pose.from_euler((10, -20, 15), (1, -2, 1.5))
NOISE = np.random.default_rng(0).random(CUBE)
SHEARED = np.array([[1, 0.3, 0], [0, 1, 0.35], [-0.2, 0, 1.1]])


def render(*arguments, **options):
    return np.asarray(jf.render(*arguments, **options))


def reordered(values, matrix, order, signs):
    """The same voxels at the same places, stored along other axes."""
    change = np.eye(4)
    change[:3, :3] = np.eye(3)[:, order] * signs
    change[order, 3] = (np.array(signs) < 0) * (SIDE - 1)
    return values.transpose(order)[tuple(slice(None, None, s) for s in signs)], matrix @ change


def chords(camera, half):
    """The length of each half-line within the box from -half to half."""
    source, rays = cone_rays(camera)
    with np.errstate(divide="ignore"):
        walls = np.stack([(-half - source) / rays, (half - source) / rays])
    return np.maximum(walls.max(0).min(-1) - np.maximum(walls.min(0).max(-1), 0), 0)


@pytest.mark.parametrize("shape", [SHAPE, SHAPE[::-1]])
@pytest.mark.parametrize("hand", [1, -1])
def test_a_bead_lands_where_the_camera_projects_it(shape, hand):
    camera = jf.Camera.from_vectors(
        source=(60, 400, -40),
        detector=(-14, -100, 10),
        column_step=(hand * 1.1, 0, 0),
        row_step=(0, 0, -0.8),
        shape=shape,
    )
    bead = np.array([1.3, 2.0, -0.6])
    image = render(volume(gaussian(affine(), bead, 1.5)), camera, POSE)
    centroid = (np.indices(shape)[::-1] * image).sum((1, 2)) / image.sum()
    assert_allclose(centroid, camera.project(POSE.apply(bead)), atol=0.02)


@pytest.mark.parametrize("linear", [1.0, (0.9, 1.2, 1.0), SHEARED], ids=["cubic", "box", "sheared"])
def test_a_gaussian_has_its_analytic_integral_from_every_side(linear):
    matrix = affine(linear)
    blob = volume(gaussian(matrix), matrix)
    for angles in [(0, 0), (90, 0), (180, 0), (0, 90), (45, 0), (45, 35.26), (-120, -50)]:
        camera = carm(*angles)
        # Linear interpolation lowers this blob's peak by about 1%.
        assert_same(render(blob, camera), gaussian_integral(*cone_rays(camera)), 0.015)


def test_a_wide_camera_whose_rays_run_along_all_three_axes():
    camera, center = carm(40, 30, sdd=18, sod=18), (1, 0, -1)
    source, rays = cone_rays(camera)
    assert set(np.abs(rays).argmax(-1).ravel()) == {0, 1, 2}
    image = render(volume(gaussian(affine(), center)), camera)
    assert_same(image, gaussian_integral(source, rays, center), 0.015)


def test_a_parallel_beam_integrates_whole_lines():
    direction, center = np.array([2, 6, -3]) / 7, (1, 0, -1)
    rows, columns = np.indices(SHAPE)
    origins = np.stack([0.9 * (columns - 14.5), 0 * rows, -1.1 * (rows - 12)], -1)
    image = render(volume(gaussian(affine(), center)), parallel(direction))
    assert_same(image, gaussian_integral(origins, direction, center), 0.015)
    assert_allclose(render(volume(np.ones(CUBE)), parallel()), SIDE, rtol=1e-5)


@pytest.mark.parametrize("angles", [(0, 0), (20, 15), (0, 50), (30, 70), (0, 90)])
def test_thick_slices_keep_their_thickness(angles):
    matrix, camera = affine((1, 1, 5)), carm(*angles, spacing=0.5)
    values = gaussian(affine((1, 1, 1)), sigma=4.0)
    source, rays = cone_rays(camera)
    squeezed = rays / (1, 1, 5)
    speed = np.linalg.norm(squeezed, axis=-1)
    expected = gaussian_integral(source / (1, 1, 5), squeezed / speed[..., None]) / speed
    assert_same(render(volume(values, matrix), camera), expected, 0.015)


@pytest.mark.parametrize("linear", [(0.9, 1.2, 1.0), SHEARED], ids=["aligned", "oblique"])
def test_all_48_axis_orders_and_flips_give_one_image(linear):
    camera = carm(37, 21)
    expected = render(volume(NOISE, affine(linear)), camera, POSE)
    for order in itertools.permutations(range(3)):
        for signs in itertools.product((1, -1), repeat=3):
            stored = volume(*reordered(NOISE, affine(linear), list(order), signs))
            assert_same(render(stored, camera, POSE), expected)


def test_a_pose_is_the_same_as_a_moved_grid():
    moved = volume(NOISE, np.asarray(POSE.matrix) @ affine())
    assert_same(render(moved, carm()), render(volume(NOISE), carm(), POSE))


def test_cropping_empty_margin_changes_nothing():
    inner, values = (slice(3, 20), slice(8, 30), slice(5, 17)), np.zeros(CUBE)
    values[inner] = NOISE[inner]
    matrix = affine()
    matrix[:3, 3] += (3, 8, 5)
    for camera in (carm(), carm(50, 30), carm(100, -60)):
        assert_same(render(volume(NOISE[inner], matrix), camera), render(volume(values), camera))


def test_a_label_map_in_another_orientation_masks_the_right_side():
    sides = np.where(np.indices(CUBE)[0] >= SIDE // 2, 1, 2)  # 1 is the patient's left
    labeled = volume(NOISE, labels=jf.Labels(*reordered(sides, affine(), [2, 0, 1], (1, -1, 1))))
    left = render(labeled, carm(), labels=1)
    assert not left[:, :14].any() and left[:, 15:].all()
    assert_same(left, render(volume(NOISE * (sides == 1)), carm()))
    channels = np.asarray(jf.render_labels(labeled, carm(), labels=[2, 1]))
    assert_same(channels[..., 1], left)
    assert_same(channels.sum(-1), render(volume(NOISE), carm()))


def test_many_labels_are_sorted_as_a_few_are():
    labels = np.random.default_rng(0).integers(0, 12, CUBE)
    ct, camera = jf.Volume(1000 * NOISE - 500, affine(), labels=labels), carm(40, 30)
    asked = [3, 1, 4, 1, 5, 9, 2, 6, 77]
    channels = jf.render_labels(ct, camera, labels=asked)
    for number, label in enumerate(asked[:-1]):
        assert_same(channels[..., number], render(ct, camera, labels=label))
    assert not channels[..., -1].any()

    # Derivatives, and accelerators, take other routes: one for a few labels, and one for many.
    for count in (2, len(asked)):
        image = partial(jf.render_labels, ct, camera, labels=asked[:count])
        assert_same(jax.vjp(image, jf.Pose.identity())[0], channels[..., :count])


@pytest.mark.parametrize("angles", [(0, 0), (44, 35), (90, 80)])
def test_a_volume_read_in_place_has_the_values_and_slopes_of_a_prepared_one(angles):
    # It is dense up to its faces, all of which are in view, and has padding below -1000 HU.
    ct, camera = jf.Volume(3000 * NOISE - 1500, affine()), carm(*angles, spacing=3.5)
    assert_same(render(ct, camera), render(jf.prepare(ct), camera), 1e-5)
    raw, ready = slopes_of_both(ct, camera)
    assert_same(raw[0].values, ready[0].values, 1e-5)
    assert_same(raw[1].matrix, ready[1].matrix, 1e-3)


@jax.jit
def slopes_of_both(ct, camera):
    def slopes(hold):
        loss = lambda ct, pose: (jf.render(hold(ct), camera, pose) ** 2).sum()  # noqa: E731
        return jax.grad(loss, (0, 1))(ct, jf.Pose.from_euler((1, 2, 3), (0.3, 0.1, 0.2)))

    return slopes(lambda ct: ct), slopes(jf.prepare)


def test_vmap_over_large_images_matches_a_loop_in_value_and_gradient():
    ready, camera = jf.prepare(volume(NOISE)), carm(shape=(256, 256), spacing=0.2)
    one = jax.jit(jax.value_and_grad(lambda t: jf.render(ready, camera, jf.Pose.exp(t)).var()))
    twists = np.random.default_rng(0).normal(0, 0.2, (2, 6)).astype(np.float32)
    for found, expected in zip(
        jax.vmap(one)(twists), zip(*map(one, twists), strict=True), strict=True
    ):
        assert_same(found, np.stack(expected), 1e-3)


def test_one_metal_voxel_changes_no_other_ray():
    hu, camera = 100 * NOISE, carm(20, 10)
    before = render(jf.Volume(hu, affine()), camera)
    hu[20, 12, 14] = 30000
    after = render(jf.Volume(hu, affine()), camera)
    column, row = np.asarray(camera.project((affine() @ (20, 12, 14, 1))[:3]))
    rows, columns = np.indices(SHAPE)
    far = np.hypot(rows - row, columns - column) > 2
    assert_array_equal(after[far], before[far])
    assert (after - before).sum() == pytest.approx(0.6, rel=0.1)


@pytest.mark.parametrize(("hu", "per_mm"), [(0, 0.02), (-850, 0.003), (-1000, 0), (-3024, 0)])
def test_lung_is_not_air_and_padding_is(hu, per_mm):
    camera = carm(spacing=1)
    image = render(jf.Volume(np.full(CUBE, hu), affine()), camera)
    assert_allclose(image, per_mm * chords(camera, 16), rtol=1e-5)


@pytest.mark.parametrize("primary", [0, 90, 180, 270])
@pytest.mark.parametrize("sod", [0.1, 3.3, 15.8])
def test_a_source_inside_sees_only_what_lies_ahead(primary, sod):
    camera = carm(primary, sod=sod)
    assert_allclose(render(volume(np.ones(CUBE)), camera), chords(camera, 16), rtol=1e-4)


def test_a_volume_behind_the_source_or_beside_the_beam_is_not_seen():
    for shift in [(0, 400, 0), (500, 0, 0), (0, 0, -1e6)]:
        assert not render(volume(NOISE), carm(), jf.Pose.from_euler((0, 0, 0), shift)).any()


def test_one_slice_on_one_pixel():
    sheet = volume(np.ones((1, 10, 10)), affine((2, 1, 1), (1, 10, 10)))
    for primary, mm in [(0, 10), (90, 2), (80, 2 / np.sin(np.radians(80)))]:
        assert_allclose(render(sheet, carm(primary, shape=(1, 1))), [[mm]], rtol=1e-4)


def test_a_prepared_volume_gives_the_same_image():
    ct = jf.Volume(1000 * NOISE, affine())
    assert_same(render(jf.prepare(ct), carm(37, 21), POSE), render(ct, carm(37, 21), POSE))


@pytest.mark.parametrize("axis", range(3), ids=["volumes", "cameras", "poses"])
def test_vmap_matches_a_loop(axis):
    first = [blobs(), carm(), jf.Pose.identity()]
    other = [volume(NOISE, affine(SHEARED)), carm(80, 20), jf.Pose.from_euler((70, 0, 10))][axis]
    second, both = list(first), list(first)
    second[axis] = other
    both[axis] = jax.tree.map(lambda *leaves: np.stack(leaves), first[axis], other)
    images = jax.vmap(jf.render, [0 if i == axis else None for i in range(3)])(*both)
    assert_same(images, np.stack([render(*first), render(*second)]))


def test_new_values_of_the_same_shapes_are_not_traced_again():
    first = blobs(), carm(), jf.Pose.identity()
    second = volume(NOISE, affine(SHEARED)), carm(80, 60, sod=10), POSE
    for arguments in (first, second):
        assert not any(leaf.weak_type for leaf in jax.tree.leaves(arguments))
    render(*first)
    with jax.no_tracing():
        assert render(*second).any()


def test_a_stack_outside_vmap_is_refused():
    poses, cameras = jax.tree.map(lambda leaf: np.stack([leaf] * 4), (POSE, carm()))
    poses, cameras = jax.device_put((poses, cameras))
    for call in (
        lambda: jf.render(blobs(), carm(), poses),
        lambda: jf.render(blobs(), cameras),
        lambda: poses.apply((0, 0, 0)),
        lambda: cameras.project((0, 0, 0)),
        lambda: cameras.source,
        poses.inverse,
        poses.euler,
    ):
        with pytest.raises(ValueError, match="vmap"):
            call()
