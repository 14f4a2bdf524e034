"""Cameras that are known only within limits, and exact ones that disagree."""

import json

import numpy as np
import pytest
from dicom_files import XA, write
from scenes import CENTER, TARGETS, TRUTH, camera, off, spine, xray

import jaxfluoro as jf
from jaxfluoro.cli import main

TRUE = [camera(), camera(100)]
POINTS = np.asarray(TRUTH.inverse().apply(TARGETS))
NEAR = off((3, -2, 3), (5, -6, 4))


def nominal(true, degrees, mm):
    moved = jf.Pose.exp(np.r_[np.radians(degrees), mm], CENTER)
    return jf.Camera.from_matrix(np.asarray(true.matrix) @ np.asarray(moved.matrix), true.shape)


NOMINAL = [
    nominal(camera(sdd=1108), (1.5, -1, 1.8), (-8, 6, 9)),
    nominal(camera(100, sdd=1091), (-1.8, 1.2, -1.5), (7, -9, -6)),
]
ROUGH = [one.within(degrees=2, mm=10, focal=0.01) for one in NOMINAL]


def views(cameras, pose=TRUTH):
    return [xray(true, pose).with_camera(said) for true, said in zip(TRUE, cameras, strict=True)]


def missed_by(pose, cameras, truth=TRUTH):
    """The mean mm by which the points are missed, when triangulated from their true pixels."""
    pixels = np.stack([true.project(truth.apply(POINTS)) for true in TRUE])
    found = pose.inverse().apply(jf.triangulate(cameras, pixels))
    return np.linalg.norm(found - POINTS, axis=1).mean()


@pytest.mark.parametrize("start", [NEAR, off((15, -12, 14), (30, -25, 30))], ids=["near", "far"])
def test_rough_cameras_are_refined_with_the_pose(start):
    result = jf.register(spine(), views(ROUGH), start)
    assert result.ok, result.message
    assert missed_by(result.pose, result.cameras) < 0.5 < 5 < missed_by(TRUTH, NOMINAL)
    # The world itself is open by millimeters, but the points' places in the images are not.
    predicted = result.target_error(POINTS).mean()
    assert 3 < predicted < 15 and jf.mtre(result.pose, TRUTH, TARGETS) < 3 * predicted
    shown = result.project(POINTS)
    assert np.abs(shown.pixels - np.stack([true.project(TARGETS) for true in TRUE])).max() < 0.5
    assert np.sqrt(np.trace(shown.covariances, axis1=-2, axis2=-1)).max() < 1.5


def test_an_exact_camera_beside_a_rough_one_fixes_the_world():
    result = jf.register(spine(), views([TRUE[0], ROUGH[1]]), NEAR)
    np.testing.assert_array_equal(result.cameras[0].matrix, TRUE[0].matrix)
    assert result.ok and jf.mrpd(result.pose, TRUTH, TARGETS, TRUE[0]) < 0.3
    assert missed_by(result.pose, result.cameras) < 0.5


def test_an_uncertain_focal_length_adds_to_one_views_variance_in_depth():
    exact, rough = (
        jf.register(spine(), xray(said), NEAR, search=None)
        for said in (camera(), camera().within(degrees=0, mm=0, focal=0.01))
    )
    beam, more = camera().direction, (rough.covariance - exact.covariance)[3:, 3:]
    depth = float(beam @ (rough.center - camera().source))
    assert rough.ok and float(beam @ more @ beam) == pytest.approx((depth / 100) ** 2 / 3, rel=0.01)


@pytest.mark.parametrize("error", [((3, 0, 0), (0, 0, 0)), ((0, 0, 0), (0, 0, 10))], ids=str)
def test_exact_cameras_that_disagree_are_reported(error):
    result = jf.register(spine(), views([TRUE[0], nominal(TRUE[1], *error)]), NEAR)
    assert result.status == jf.Status.VIEWS_DISAGREE and "within" in result.message


def test_a_disagreement_of_about_a_pixel_widens_the_error_bar():
    agreed, torn = (
        jf.register(spine(), views([TRUE[0], nominal(TRUE[1], (0, 0, turn), (0, 0, 0))]), NEAR)
        for turn in (0, 3)
    )
    predicted = torn.target_error(POINTS).mean()
    assert predicted > max(
        2 * agreed.target_error(POINTS).mean(), jf.mtre(torn.pose, TRUTH, TARGETS)
    )


@pytest.mark.parametrize("mm", [8, 14])
def test_a_camera_outside_its_limits_is_reported(mm):
    cameras = [TRUE[0], nominal(TRUE[1], (0, 0, 0), (0, 0, mm)).within(2, 3, 0.01)]
    assert jf.register(spine(), views(cameras), NEAR).status == jf.Status.VIEWS_DISAGREE


def test_rough_cameras_are_tracked():
    poses = [off((0.8 * n, 0, 0.3 * n), (1.5 * n, n, -n)) for n in range(3)]
    results = jf.track(spine(), (views(ROUGH, pose) for pose in poses), TRUTH)
    for result, pose in zip(results, poses, strict=True):
        assert result.ok and missed_by(result.pose, result.cameras, pose) < 0.5


def test_the_command_line_refines_the_cameras_of_two_headers(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    jf.io.write_volume("ct.nii", ct := jf.phantoms.lumbar(spacing=2.5))
    geometry = {"sdd": 1100, "sod": 720, "shape": (128, 128), "spacing": 2.2}
    true = [
        jf.Camera.carm(primary=1.5, secondary=-1, isocenter=(6, 3, -7), **geometry),
        jf.Camera.carm(primary=88.5, secondary=1.5, isocenter=(-4, -8, 6), **geometry),
    ]
    for name, view, primary in zip("ab", true, (0, 90), strict=True):
        pixels = np.rint(4000 * jf.Detector()(jf.render(ct, view), key=None))
        tags = {"PositionerPrimaryAngle": primary, "PositionerSecondaryAngle": 0}
        tags["ImagerPixelSpacing"] = [2.2, 2.2]
        write(tmp_path / f"{name}.dcm", np.array(pixels, np.uint16), **XA | tags)

    assert (
        main("register ct.nii a.dcm b.dcm --write-camera a.json --write-camera b.json".split()) == 0
    )
    assert json.loads((tmp_path / "pose.json").read_text())["ok"]
    cameras, points = [jf.io.read_camera(f"{name}.json") for name in "ab"], TARGETS - CENTER
    found = jf.triangulate(cameras, np.stack([view.project(points) for view in true]))
    np.testing.assert_allclose(
        jf.io.read_pose("pose.json").inverse().apply(found), points, atol=0.4
    )
