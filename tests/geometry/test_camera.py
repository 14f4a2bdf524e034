import jax
import numpy as np
import pytest
from analytic import carm, parallel
from numpy.testing import assert_allclose
from scipy.spatial.transform import Rotation

from jaxfluoro import Camera

POINTS = np.random.default_rng(0).uniform(-20, 20, (3, 3))
MIDDLE = np.array([14.5, 12])


@pytest.mark.parametrize(
    ("angles", "source", "right", "up"),
    [
        ((0, 0), (0, 200, 0), (1, 0, 0), (0, 0, 1)),
        ((90, 0), (-200, 0, 0), (0, 1, 0), (0, 0, 1)),
        ((0, 30), (0, 100 * 3**0.5, -100), (1, 0, 0), (0, 0.5, 0.75**0.5)),
    ],
)
def test_a_carm_has_dicoms_angles_and_is_seen_from_the_detector(angles, source, right, up):
    isocenter = np.array([5, -135, 300])
    camera = carm(*angles, spacing=(0.5, 0.25), isocenter=isocenter)
    assert_allclose(camera.source, isocenter + source, atol=1e-3)
    pixels = camera.project(isocenter + np.array([(0, 0, 0), right, up]))
    assert_allclose(pixels, MIDDLE + [(0, 0), (6, 0), (0, -3)], atol=1e-3)
    assert camera.pixel_size(isocenter) == pytest.approx(0.125**0.5 / 1.5, rel=1e-4)


def test_intrinsics_project_as_opencv_does():
    intrinsics = np.array([[900, 2, 11], [0, 800, 17], [0, 0, 1]])
    rotation, shift = Rotation.from_rotvec((0.3, -1, 0.5)).as_matrix(), np.array([3, -4, 700])
    camera = Camera.from_intrinsics(intrinsics, rotation, shift, (25, 30))
    scaled = (POINTS @ rotation.T + shift) @ intrinsics.T
    assert_allclose(camera.project(POINTS), scaled[:, :2] / scaled[:, 2:], atol=1e-3)
    assert_allclose(camera.source, -rotation.T @ shift, atol=1e-3)


@pytest.mark.parametrize("hand", [1, -1])
def test_points_of_the_detector_project_to_their_own_pixels(hand):
    center, across, down = np.array([(7, -300, 4), (hand * 0.5, 0.1, 0), (0, 0.2, -0.7)])
    panel = {"detector": center, "column_step": across, "row_step": down, "shape": (25, 30)}
    points = center + POINTS[:, :1] * across + POINTS[:, 1:2] * down
    source, direction = np.array([40, 700, -20]), np.array([0.1, -1, 0.3])
    cone = Camera.from_vectors(source=source, **panel)
    assert_allclose(cone.project((points + source) / 2), MIDDLE + POINTS[:, :2], atol=1e-3)
    flat = Camera.parallel(direction=direction, **panel)
    assert_allclose(flat.project(points - 250 * direction), MIDDLE + POINTS[:, :2], atol=1e-3)


def test_rays_pass_through_their_pixels_at_any_scale_of_the_matrix():
    matrix = np.asarray(carm(40, 20).matrix)
    cones = [Camera.from_matrix(matrix * scale, (25, 30)) for scale in (1, 1e-20, 1e20)]
    for camera in [*cones, parallel((0.2, 1, 0.3))]:
        origins, directions = map(np.asarray, jax.jit(Camera.rays)(camera, POINTS[:, :2]))
        assert_allclose(camera.project(origins + 150 * directions), POINTS[:, :2], atol=1e-3)
        assert_allclose(directions @ np.asarray(camera.direction), 1, atol=1e-5)


def test_crop_shifts_pixels_and_resize_keeps_the_edges():
    for camera in (carm(40, 20), parallel()):
        pixels = np.asarray(camera.project(POINTS))
        assert_allclose(camera.crop((3, 5), (8, 9)).project(POINTS), pixels - (5, 3), atol=1e-3)
        resized = camera.resize((50, 10))
        assert (resized.shape, resized.is_parallel) == ((50, 10), camera.is_parallel)
        assert_allclose(resized.project(POINTS), (pixels + 0.5) * (1 / 3, 2) - 0.5, atol=1e-3)


def test_a_carm_can_be_built_under_vmap():
    cameras = jax.jit(jax.vmap(carm))(np.array([0.0, 70]))
    assert_allclose(cameras.matrix[1], carm(70).matrix, rtol=1e-5, atol=1e-3)


@pytest.mark.parametrize(
    ("make", "message"),
    [
        (lambda: Camera.from_matrix(np.ones((3, 4)), (4, 4)), "singular"),
        (lambda: Camera.from_matrix(np.eye(4)[[0, 1, 3]], (4, 4)), "Camera.parallel"),
        (lambda: Camera.from_matrix(np.eye(4), (4, 4)), r"shape \(3, 4\)"),
        (lambda: carm(shape=(0, 4)), "rows, columns"),
        (lambda: carm(spacing=0), "positive"),
        (lambda: carm(primary=np.nan), "NaN"),
        (lambda: parallel((1, 0, 0)), "singular"),
        (lambda: parallel().source, "no source"),
    ],
)
def test_impossible_cameras_are_refused(make, message):
    with pytest.raises(ValueError, match=message):
        make()
