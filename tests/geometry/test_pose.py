import jax
import numpy as np
import pytest
from analytic import carm, parallel
from numpy.testing import assert_allclose
from scipy.spatial.transform import Rotation

import jaxfluoro as jf
from jaxfluoro import Pose

AXIS = np.array([2, -3, 6]) / 7
CENTER = np.array([10.0, -135, 300])
log, euler = jax.jit(Pose.log), jax.jit(Pose.euler, static_argnums=1)


@pytest.mark.parametrize("angle", [0, 1e-6, 0.0099, 0.0101, 0.0201, 1, 3, np.pi - 1e-3])
def test_exp_turns_about_the_center_and_log_undoes_it(angle):
    twist = np.r_[angle * AXIS, 1, 2, 3]
    pose = Pose.exp(twist, CENTER)
    assert_allclose(pose.rotation, Rotation.from_rotvec(twist[:3]).as_matrix(), atol=1e-6)
    assert_allclose(pose.apply(CENTER), CENTER + twist[3:], atol=2e-4)
    back = np.asarray(log(pose, CENTER))
    assert_allclose(back[:3], twist[:3], atol=2e-6)
    assert_allclose(back[3:], twist[3:], atol=2e-4)


@pytest.mark.parametrize("order", ["xyz", "ZXY", "yxz"])
def test_euler_angles_agree_with_scipy_even_at_gimbal_lock(order):
    for degrees in [(20, -35, 150), (20, 90, 40), (20, -90, 40), (-170, 89.9, 5)]:
        pose = Pose.from_euler(degrees, (1, 2, 3), order=order, center=CENTER)
        expected = Rotation.from_euler(order, degrees, degrees=True).as_matrix()
        assert_allclose(pose.rotation, expected, atol=1e-6)
        assert_allclose(pose.apply(CENTER), CENTER + (1, 2, 3), atol=2e-4)
        back = Rotation.from_euler(order, np.array(euler(pose, order)), degrees=True)
        assert_allclose(back.as_matrix(), expected, atol=1e-5)


def test_quaternions_agree_with_scipy():
    make, back = jax.jit(Pose.from_quaternion), jax.jit(Pose.quaternion)
    for quaternion in np.random.default_rng(0).normal(size=(20, 4)):
        turn, pose = Rotation.from_quat(quaternion, scalar_first=True), make(quaternion)
        assert_allclose(pose.rotation, turn.as_matrix(), atol=1e-6)
        assert_allclose(back(pose), turn.as_quat(canonical=True, scalar_first=True), atol=1e-6)


def test_composition_inverse_and_perturbation():
    a, twist = Pose.from_euler((20, 30, -40), (5, 6, 7)), (0.1, -0.2, 0.3, 1, 2, 3)
    b = Pose.exp(twist, CENTER)
    assert_allclose((b @ a).matrix, np.asarray(b.matrix) @ np.asarray(a.matrix), atol=1e-4)
    assert_allclose(a.perturb(twist, CENTER).matrix, (b @ a).matrix)
    assert_allclose(a.inverse().matrix, np.linalg.inv(a.matrix), atol=1e-5)


@pytest.mark.parametrize("jacobian", [jax.jacfwd, jax.jacrev])
def test_derivatives_at_0_and_180_degrees(jacobian):
    def views(twist, start):
        pose = start.perturb(twist)
        return pose.log(), pose.euler(), pose.quaternion(), pose.apply(CENTER)

    slopes = jax.jit(jacobian(views))
    at_zero = slopes(np.zeros(6), Pose.identity())
    assert_allclose(at_zero[0], np.eye(6), atol=1e-6)
    assert_allclose(at_zero[3], np.c_[np.cross(np.eye(3), CENTER).T, np.eye(3)], atol=1e-4)
    half_turn = Pose.from_matrix(np.diag([1.0, -1, -1, 1]))
    assert_allclose(slopes(np.zeros(6), half_turn)[0][0, 0], 1, atol=1e-5)
    for parts in (slopes(np.zeros(6), half_turn), slopes(np.r_[np.pi * AXIS, 0, 0, 0], half_turn)):
        assert all(np.isfinite(part).all() for part in parts)


@pytest.mark.parametrize(
    ("matrix", "message"),
    [
        (np.diag([1, 1, 2, 1]), "scales or shears"),
        (np.diag([1, 1, -1, 1]), "reflection"),
        (np.eye(4) + np.eye(4, k=-3), "transposed"),
        (np.eye(3), "shape"),
        (np.full((4, 4), np.nan), "NaN"),
    ],
)
def test_a_matrix_that_is_not_rigid_is_refused(matrix, message):
    with pytest.raises(ValueError, match=message):
        Pose.from_matrix(matrix)


def test_mtre_sees_depth_and_mrpd_does_not():
    truth = Pose.from_euler((20, 30, 40), (1, 2, 3))
    pose, origin = truth.perturb((0, 0, 0, 0, 4, 0)), np.zeros((1, 3))
    assert jf.mtre(pose, truth, origin) == pytest.approx(4, abs=1e-4)
    assert jf.mrpd(pose, truth, origin, carm()) == pytest.approx(0, abs=1e-4)
    assert jf.mrpd(pose, truth, origin, carm(90)) == pytest.approx(4 * 200 / np.hypot(200, 4), 1e-4)
    assert jf.mrpd(pose, truth, origin, parallel((0, 1, 1))) == pytest.approx(8**0.5, abs=1e-4)
    turned = truth.perturb((0, 0, np.pi / 3, 0, 0, 0))
    assert jf.mtre(turned, truth, [(10, 0, 5), (0, 30, 0)]) == pytest.approx(20, abs=1e-3)


def test_a_stack_of_poses_is_indexed_like_an_array():
    matrices = np.tile(np.eye(4), (2, 3, 1, 1))
    matrices[..., 0, 3] = np.arange(6).reshape(2, 3)
    poses = Pose.from_matrix(matrices)
    assert len(poses) == 2 and [float(pose.shift[0]) for pose in poses[-1]] == [3, 4, 5]
    for index in ((1, 2), np.s_[:, 1:], np.array([True, False])):
        assert_allclose(poses[index].matrix, matrices[index])
    assert_allclose(jax.jit(lambda poses, n: poses[n])(poses, 1).matrix, matrices[1])
    for index in (2, (0, 0, 0)):
        with pytest.raises(IndexError):
            poses[index]


def test_one_pose_is_no_sequence():
    pose = Pose.identity()
    assert pose and not np.iterable(pose)
    assert np.asarray(pose).shape == () and np.asarray([pose, pose]).shape == (2,)
    for use in (len, list, lambda pose: pose[0]):
        with pytest.raises(TypeError, match="one pose"):
            use(pose)
