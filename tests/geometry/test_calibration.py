"""Calibration, and the conversions that `benchmarks/conventions.py` checks against the peers."""

import numpy as np
import pytest
from scipy.spatial.transform import Rotation

import jaxfluoro as jf
from jaxfluoro.geometry.calibration import calibrate
from jaxfluoro.io import conventions

CENTER = np.array([30.0, -120, 260])
POINTS = CENTER + np.random.default_rng(0).uniform(-60, 60, (40, 3))
POSE = jf.Pose.from_euler((12, -8, 20), (4, -6, 3), center=CENTER)


@pytest.fixture(params=[1, -1], ids=["mirrored", "direct"])
def camera(request):
    view = {"primary": 50, "secondary": 15, "isocenter": CENTER, "spacing": (0.6, 0.5)}
    camera = jf.Camera.carm(sdd=1000, sod=700, shape=(500, 600), **view)
    return camera.window((30, 300 - 280 * request.param), (1, request.param), (451, 540))


def test_calibration_finds_the_camera(camera):
    pixels = np.asarray(camera.project(POINTS))
    exact = calibrate(POINTS[:6], pixels[:6], camera.shape)
    np.testing.assert_allclose(exact.project(POINTS), pixels, atol=0.01)
    np.testing.assert_allclose(exact.direction, camera.direction, atol=1e-3)
    noisy = calibrate(
        POINTS, pixels + np.random.default_rng(1).normal(0, 0.5, (40, 2)), camera.shape
    )
    assert np.sqrt(np.mean((noisy.project(POINTS) - pixels) ** 2)) < 0.25


def test_calibration_refuses_what_fixes_no_camera(camera):
    flat = POINTS * (1, 1, 0) + (0, 0, 260)
    nearly_flat = np.vstack([flat, POINTS[0] + 50])
    for points, cause in ((POINTS[:5], "at least 6"), (flat, "one plane"), (nearly_flat, "plane")):
        with pytest.raises(ValueError, match=cause):
            calibrate(points, camera.project(points), camera.shape)
    with pytest.raises(ValueError, match="same order"):
        calibrate(POINTS, camera.project(POINTS[::-1]), camera.shape)


def test_opencv_parameters_follow_its_formula(camera):
    matrix, rvec, tvec = conventions.to_opencv(camera, POSE).values()
    seen = Rotation.from_rotvec(rvec).apply(POINTS) + tvec
    assert (seen[:, 2] > 0).all()
    pixels = (seen / seen[:, 2:] @ matrix.T)[:, :2]
    np.testing.assert_allclose(pixels, camera.project(POSE.apply(POINTS)), atol=0.01)


def test_poses_go_there_and_back(camera):
    backs = [
        conventions.from_opencv(**conventions.to_opencv(camera, POSE), shape=camera.shape),
        conventions.from_nanodrr(**conventions.to_nanodrr(camera, POSE), shape=camera.shape),
    ]
    for orientation in ("AP", "PA", None):
        frame = {"center": CENTER, "orientation": orientation}
        keywords, matrix = conventions.to_diffdrr(camera, POSE, sdd=1000, **frame)
        assert np.linalg.det(matrix) == pytest.approx(1)
        backs.append(conventions.from_diffdrr(matrix[None], **keywords, **frame))
    for back in backs:
        assert jf.mtre(conventions.pose_between(camera, back), POSE, POINTS) < 0.01
    with pytest.raises(ValueError, match="differ in focal length"):
        conventions.pose_between(camera, camera.resize((100, 100)))


def test_rtk_vectors_span_the_detector(camera):
    vectors, spacing = conventions.to_rtk(camera, sdd=1000)
    source, corner, right, down = np.array(vectors)
    np.testing.assert_allclose(spacing, (0.5, 0.6), rtol=1e-5)
    np.testing.assert_allclose(source, camera.source, atol=0.01)
    np.testing.assert_allclose(camera.project(corner + 5 * right + 12 * down), (10, 20), atol=0.01)
