import jax
import jax.numpy as jnp
import numpy as np
import pytest

import jaxfluoro as jf
from jaxfluoro.geometry.resection import start_from

PLACE = np.array([200.0, -300.0, 900.0])
POINTS = np.array([[40, 0, 10], [-30, 25, -40], [0, -45, 35], [15, 40, 50], [-45, -20, 5.0]])
POSE = jf.Pose.from_euler((150, -70, 100), PLACE)


def carm(primary, shape=(256, 256), shift=0):
    geometry = {"sdd": 1100, "sod": 750, "spacing": 300 / shape[0]}
    return jf.Camera.carm(shape=shape, primary=primary, isocenter=PLACE + shift, **geometry)


def beam():
    steps = {"column_step": (0, 1, 0), "row_step": (0.2, 0, 1)}
    return jf.Camera.parallel(direction=(1, 0.1, 0), detector=PLACE, shape=(200, 300), **steps)


def pixels_of(cameras, world):
    """In float64."""
    matrices = np.array([camera.matrix for camera in cameras], float)
    scaled = np.column_stack([world, np.ones(len(world))]) @ matrices.mT
    return scaled[..., :2] / scaled[..., 2:]


def degrees_off(pose):
    return np.degrees(np.linalg.norm((pose @ POSE.inverse()).log()[:3]))


def test_triangulation_skips_missing_pixels_and_keeps_its_gradient_finite():
    cameras, world = [carm(0), carm(20, (1000, 800)), beam()], POINTS + PLACE
    pixels = pixels_of(cameras, world)
    pixels[2, 1] = pixels[0, 2] = pixels[1:, 3] = pixels[:, 4] = np.nan
    found = jf.triangulate(cameras, pixels)
    np.testing.assert_allclose(found[:3], world[:3], atol=1e-3, rtol=0)
    assert np.isnan(found[3:]).all()

    def total(pixels):
        return jnp.nansum(jf.triangulate(cameras, pixels))

    slopes, step = jax.jit(jax.grad(total))(pixels), np.isfinite(pixels) * 0.5
    assert np.isfinite(slopes).all()
    change = (total(pixels + step) - total(pixels - step)) / 2
    assert (slopes * step).sum() == pytest.approx(float(change), abs=5e-3)
    cameras = [cameras[0]] * 3
    assert np.isnan(jf.triangulate(cameras, pixels_of(cameras, world))).all()
    with pytest.raises(ValueError, match="3 views, but 2 cameras"):
        jf.triangulate(cameras[:2], pixels)


def test_a_start_from_two_views_bears_noise_a_bad_click_and_rough_cameras():
    world = np.asarray(POSE.apply(POINTS))
    pixels = pixels_of([carm(0), carm(90)], world)
    pixels += np.random.default_rng(0).normal(0, 2, pixels.shape)
    rough, three = [carm(-2, shift=10), carm(92, shift=-10)], pixels.copy()
    three[:, 3:] = pixels[1, 4] = np.nan
    pixels[0, 1] += 70
    for clicks in (three, pixels):
        start = start_from(jf.Landmarks(POINTS, clicks), rough)
        assert degrees_off(start) < 8
        assert np.abs(start.apply(POINTS) - world).max() < 20


def test_a_start_from_four_coplanar_points_in_one_view():
    points = POINTS[:4] * (1, 1, 0)
    world = np.asarray(POSE.apply(points))
    mirrored = carm(30).window((0, 255), (1, -1), (256, 256))
    for camera in (carm(30), mirrored):
        start = start_from(jf.Landmarks(points, pixels_of([camera], world)[0]), [camera])
        np.testing.assert_allclose(start.apply(points), world, atol=0.1)


def test_landmarks_know_whether_they_fix_a_pose():
    def fix(points, seen):
        pixels = np.where(np.array(seen)[..., None], points[:, :2], np.nan)
        return jf.Landmarks(points, pixels).fix_a_pose

    assert fix(POINTS[:4], [[1, 1, 1, 1]]) and fix(POINTS[:3], [[1, 1, 1], [1, 1, 0]])
    assert not fix(POINTS[:4], [[1, 1, 1, 0], [1, 0, 0, 0]])
    assert not fix(POINTS[:2], [[1, 1]] * 3)
    assert not fix(POINTS[[0, 1, 2, 2]], [[1] * 4])
    assert not fix(np.outer(range(4), (1.0, 2, 3)), [[1] * 4] * 2)
    traced = jax.jit(lambda points: jf.Landmarks(points, points[:, :2]).fix_a_pose)
    assert traced(POINTS) and not traced(POINTS[:3])


@pytest.mark.parametrize(
    ("pixels", "message"),
    [
        (np.zeros((2, 4, 2)), r"5 points need pixels of shape \(views, 5, 2\)"),
        (np.zeros((5, 3)), "must have shape"),
        (np.full((5, 2), np.nan), "no clicks"),
        (np.full((5, 2), np.inf), "infinite"),
        ([[1, np.nan]] * 5, "only one of its column and row"),
    ],
)
def test_bad_landmarks_are_refused(pixels, message):
    with pytest.raises(ValueError, match=message):
        jf.Landmarks(POINTS, pixels)
