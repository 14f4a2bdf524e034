import csv

import jax
import numpy as np
import pytest
from matplotlib.figure import Figure
from runs import FAR, FRAMES, matrices, moved, run
from scipy.spatial.transform import Rotation

import jaxfluoro as jf
from jaxfluoro.io.kinematics import write_kinematics
from jaxfluoro.motion import anatomical_frame, joint_motion

NUMBERS = np.arange(FRAMES)
FEMUR = jf.Pose.from_euler((10, 20, -30), (5, -40, 100))
TIBIA = jf.Pose.from_euler((-15, 5, 40), (0, -30, 60))
DEVIATIONS = np.r_[np.radians([0.1, 0.3, 0.2]), 0.1, 0.5, 0.2]
AXIS, POINT = np.array([2, 1, 2]) / 3, np.array([10.0, 20, -20])


def knee(relative, failed=(), seed=None, **options):
    """The motion of runs whose tibia has these poses in the femur's anatomical frame."""
    femur = FAR @ matrices(np.tile([0.1, 0.2, -0.3], (FRAMES, 1)), NUMBERS[:, None])
    tibia = femur @ np.asarray(FEMUR.matrix) @ relative @ np.linalg.inv(TIBIA.matrix)
    random, runs = np.random.default_rng(seed), []
    for poses, center, lost in ((femur, (0, -40, 180), ()), (tibia, (20, -30, 0), failed)):
        centers = moved(poses, np.array(center, float))
        errors = random.normal(size=(FRAMES, 6)) * DEVIATIONS * (seed is not None)
        poses, own = matrices(errors[:, :3], errors[:, 3:], centers) @ poses, np.diag(DEVIATIONS**2)
        runs.append(run(poses, centers, 100 * own, lost, views=own))
    options = {"parent_frame": FEMUR, "child_frame": TIBIA, "order": "ZXY", "step": 10} | options
    return jax.tree.map(np.asarray, joint_motion(*runs, **options))


def screw(degrees):
    return matrices(np.radians(degrees)[:, None] * AXIS, degrees[:, None] / 10 * AXIS, POINT)


def test_angles_and_shifts_are_unwrapped_across_failed_frames():
    angles = np.stack([3.0 * NUMBERS, 85 * np.sin(NUMBERS / 20), -0.2 * NUMBERS], 1)
    shifts, failed = NUMBERS[:, None] * [0.1, -0.2, 0.3], [0, 59, 60, 61]
    found = knee(matrices(Rotation.from_euler("ZXY", angles, True).as_rotvec(), shifts), failed)
    ok = ~np.isin(NUMBERS, failed)
    np.testing.assert_array_equal(found.ok, ok)
    np.testing.assert_allclose(found.angles[ok], angles[ok], atol=0.002)
    np.testing.assert_allclose(found.shifts[ok], shifts[ok], atol=0.002)
    np.testing.assert_array_equal(np.asarray(found.near_gimbal_lock)[ok], abs(angles[ok, 1]) > 80)
    assert found.angle_errors[31, 0] > 5 * found.angle_errors[1, 0]


def test_the_helical_axis_of_a_screw():
    stepped = knee(screw(1.0 * NUMBERS), failed=[20]).helical
    np.testing.assert_array_equal(stepped.ok, (NUMBERS >= 10) & ~np.isin(NUMBERS, [20, 30]))
    referred = knee(screw(1.0 * NUMBERS), step=None, reference=5).helical
    assert referred.angle[5] == 0 and np.isnan(referred.direction[5]).all()
    for found, angle in ((stepped, 10), (referred, NUMBERS[40:] - 5)):
        np.testing.assert_allclose(found.angle[40:], angle, atol=0.002)
        np.testing.assert_allclose(found.slide[40:], angle / 10, atol=0.002)
        assert np.abs(found.direction[40:] - AXIS).max() < 1e-4
        assert np.abs(found.point[40:] - POINT).max() < 0.01


def test_standard_errors_match_a_simulation():
    relative = screw(20 + 40.0 * (NUMBERS // 10 % 2))
    trials = [knee(relative, seed=seed) for seed in range(20)]

    def pairs(motion):
        axis = motion.helical
        values = motion.angles, motion.shifts, axis.direction, axis.point, axis.angle, axis.slide
        errors = motion.angle_errors, motion.shift_errors, axis.direction_error, axis.point_error
        return np.column_stack(values), np.column_stack(
            [*errors, axis.angle_error, axis.slide_error]
        )

    truth, errors = pairs(knee(relative))
    scores = np.array(
        [((pairs(trial)[0] - truth) / np.where(errors, errors, 1))[10:] for trial in trials]
    )
    np.testing.assert_allclose(np.sqrt((scores**2).mean((0, 1))), 1, atol=0.08)


def test_one_instant_with_the_default_frames():
    center, turn = np.array([0.0, -30, 60]), np.tile(np.radians([0, 25, 0]), (FRAMES, 1))
    poses = np.tile(FAR, (FRAMES, 1, 1)), FAR @ matrices(turn, 0, center)
    runs = [
        run(pose, moved(pose, center + z), np.eye(6))
        for pose, z in zip(poses, ([0, 0, 40], 0), strict=True)
    ]
    found = joint_motion(*jax.tree.map(lambda leaf: jax.device_put(np.asarray(leaf)[0]), runs))
    np.testing.assert_allclose(found.angles, [0, 25, 0], atol=0.002)
    np.testing.assert_allclose(found.shifts, [0, 0, -40], atol=0.002)
    np.testing.assert_allclose(found.helical.point, [0, 0, -40], atol=0.01)
    with pytest.raises(ValueError, match="one of the run's 120 frames"):
        joint_motion(*runs, reference=120)
    with pytest.raises(ValueError, match="not both"):
        joint_motion(*runs, reference=0, step=1)


def test_a_frame_from_landmarks():
    matrix = np.asarray(FEMUR.matrix, float)
    origin, hip, medial, lateral = moved(
        matrix, np.array([[0, 0, 0], [0, 0, 400], [-9, 3, 5], [40, 3, 0]])
    )
    np.testing.assert_allclose(
        anatomical_frame(origin, z=hip, x=(medial, lateral)).matrix, matrix, atol=1e-4
    )
    np.testing.assert_allclose(
        anatomical_frame(origin, z=hip, y=origin + matrix[:3, 1]).matrix, matrix, atol=1e-4
    )
    with pytest.raises(ValueError, match="parallel"):
        anatomical_frame(origin, z=hip, x=(hip, origin))


def test_the_table_and_the_plot(tmp_path):
    motion = jax.device_put(knee(screw(1.0 * NUMBERS), failed=[20]))
    times = 1.7e9 + NUMBERS / 8
    write_kinematics(
        tmp_path / "knee.csv", {("=femur", "007"): motion, (27, 28): motion}, times=times
    )
    with (tmp_path / "knee.csv").open(newline="") as file:
        rows = list(csv.DictReader(file))
    assert len(rows) == 2 * FRAMES and rows[FRAMES]["parent"] == "27"
    row, angles = rows[51], np.asarray(motion.angles)
    assert (row["parent"], row["child"], row["time"]) == ("'=femur", "'007", "1700000006.375")
    assert [float(row[f"angle_{axis}_deg"]) for axis in "zxy"] == pytest.approx(angles[51])
    assert float(row["shift_y_mm_se"]) == pytest.approx(np.asarray(motion.shift_errors)[51, 1])
    assert float(row["helical_point_z_mm"]) == pytest.approx(-20, abs=0.01)
    assert (rows[20]["ok"], rows[20]["angle_x_deg"], rows[30]["helical_angle_deg"]) == (
        "False",
        "",
        "",
    )

    axes = jf.plot.kinematics(motion, times=NUMBERS / 8, ax=Figure().subplots(2, 3))
    np.testing.assert_array_equal(axes[0, 0].lines[0].get_ydata(), angles[:, 0])
    assert axes[0, 0].get_ylabel() == "angle about Z (degrees)"
