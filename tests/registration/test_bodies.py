"""Several bodies, on simulated X-rays of the lumbar phantom with bones moved."""

import functools
import json

import numpy as np
import pytest
from scenes import TRUTH, camera, off, spine

import jaxfluoro as jf
from jaxfluoro.cli import main
from jaxfluoro.projection.prepared import halved
from jaxfluoro.registration.multibody.cutting import cut_out, without

LABELS = [2, 3, 4]
CAMERAS = [camera(15), camera(100)]
BENT = {2: off((3, -4, 2), (2, 1, 2)), 3: TRUTH, 4: off((-3, 3, 2), (-2, 1, -1))}


@functools.cache
def bodies():
    return jf.prepare_bodies(spine(), LABELS)


@functools.cache
def parts():
    ct = spine().volume
    cutouts = cut_out(ct, LABELS)[0]
    volumes = [jf.Volume(*cutout, "attenuation") for cutout in cutouts]
    return dict(zip(LABELS, volumes, strict=True)), without(ct, cutouts)


def xrays(poses, rest=TRUTH):
    """Bones from the label map alone, so the X-rays do not depend on how bodies are cut."""
    ct = spine().volume
    labels, values = np.asarray(ct.label_at_voxels()), np.asarray(ct.values)
    bones = {key: (labels == key) * np.maximum(values - 0.02, 0) for key in poses}
    pieces = [(values - sum(bones.values()), rest), *((bones[key], poses[key]) for key in poses)]
    ready = [(jf.prepare(jf.Volume(v, ct.world_from_voxel, "attenuation")), p) for v, p in pieces]
    drrs = [sum(jf.render(one, view, pose) for one, pose in ready) for view in CAMERAS]
    return [
        jf.Xray(drr.at[60:63, :50].add(1.5), view) for drr, view in zip(drrs, CAMERAS, strict=True)
    ]


def error(pose, truth, label):
    points = parts()[0][label].center + 20 * np.eye(3)
    return float(jf.mtre(pose, truth, truth.apply(points)))


def test_the_parts_add_up_to_the_ct_and_neighbors_get_joints():
    ct, (volumes, rest) = spine().volume, parts()
    total = np.asarray(rest.values).sum() + sum(
        np.asarray(v.values).sum() for v in volumes.values()
    )
    np.testing.assert_allclose(total, np.asarray(ct.values).sum(), rtol=1e-5)
    assert np.asarray(rest.values)[np.isin(ct.label_at_voxels(), LABELS)].max() < 0.022
    others, points, is_used = map(np.asarray, bodies().joints)
    assert [sorted(row[used]) for row, used in zip(others[:3], is_used, strict=False)] == [
        [1],
        [0, 2],
        [1],
    ]
    assert 0 < points[0, 0, 2] < 36 and -36 < points[2, 0, 2] < 0
    coarse = without(halved(ct), cut_out(ct, LABELS)[0])
    np.testing.assert_allclose(coarse.values, halved(rest).values, atol=1e-7)


def test_a_bent_spine_is_placed_with_the_defaults():
    results = jf.register_bodies(spine(), xrays(BENT), off((8, -6, 5), (10, -12, 9)), labels=LABELS)
    assert list(results) == LABELS
    for label, result in results.items():
        assert result.ok and error(result.pose, BENT[label], label) < 0.6
        assert error(result.rest, TRUTH, label) < 1


def test_a_joint_may_turn_30_degrees():
    poses = BENT | {2: off((0, 0, 30), (0, 0, 0))}
    result = jf.register_bodies(bodies(), xrays(poses), TRUTH)[2]
    assert result.ok and error(result.pose, poses[2], 2) < 0.6


def test_flipped_xrays_give_every_body_the_status_mirrored():
    flipped = [jf.Xray(xray.image[:, ::-1], xray.camera) for xray in xrays(BENT)]
    results = jf.register_bodies(bodies(), flipped, TRUTH)
    assert [result.status for result in results.values()] == [jf.Status.MIRRORED] * 3


def test_rough_cameras_are_corrected_for_all_bodies_alike():
    first, second = xrays(BENT)
    moved = second.camera.matrix @ off((1.5, -1.5, 1), (5, -6, 7), jf.Pose.identity()).matrix
    rough = second.with_camera(jf.Camera.from_matrix(moved, (128, 128)).within())
    results = jf.register_bodies(bodies(), [first, rough], TRUTH)
    for label, result in results.items():
        np.testing.assert_array_equal(result.cameras[1].matrix, results[2].cameras[1].matrix)
        points = parts()[0][label].center + 20 * np.eye(3)
        pixels = np.stack([view.project(BENT[label].apply(points)) for view in CAMERAS])
        found = result.pose.inverse().apply(jf.triangulate(result.cameras, pixels))
        assert result.ok and np.linalg.norm(found - points, axis=1).mean() < 0.6


def test_separate_volumes_are_tracked_through_a_jump():
    volumes = {"upper": parts()[0][2], "lower": parts()[0][4]}
    steps = [off((n, 0, 0), (2 * n, 0, 12 * (n > 1)), jf.Pose.identity()) for n in range(4)]
    run = [{2: step @ BENT[2], 4: step @ BENT[4]} for step in steps]
    frames = (xrays(poses, step @ TRUTH) for poses, step in zip(run, steps, strict=True))
    results = jf.track(volumes, frames, {"upper": BENT[2], "lower": BENT[4]}, search=None)
    for name, label in (("upper", 2), ("lower", 4)):
        for result, poses in zip(results[name], run, strict=True):
            assert result.ok and error(result.pose, poses[label], label) < 1


def test_landmarks_may_be_given_for_each_body():
    clicks = {}
    for label in (2, 4):
        points = parts()[0][label].center + 25 * np.eye(3)
        pixels = np.stack([view.project(BENT[label].apply(points)) for view in CAMERAS])
        clicks[label] = jf.Landmarks(points, pixels + 0.5)
    results = jf.register_bodies(bodies(), xrays(BENT), landmarks=clicks)
    for label, result in results.items():
        assert result.ok and error(result.pose, BENT[label], label) < 1


def test_the_command_line_places_bodies(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    ct = spine().volume
    jf.io.write_volume("ct.nii", ct)
    jf.io.write_volume("labels.nii", jf.Volume(ct.labels.values, ct.world_from_voxel))
    for name, xray in zip(("a.tif", "b.tif"), xrays(BENT), strict=True):
        jf.io.write_image(name, xray.image, xray.camera)
    jf.io.write_pose("start.json", TRUTH)
    command = "bodies ct.nii a.tif b.tif --unit attenuation --label-map labels.nii --labels 2 4"
    assert main([*command.split(), "--pose", "start.json"]) == 0
    rows = json.loads((tmp_path / "poses.json").read_text())
    assert [row["label"] for row in rows] == [2, 4]
    for row in rows:
        found = jf.Pose.from_matrix(row["world_from_volume"])
        assert error(found, BENT[row["label"]], row["label"]) < 0.6


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({}, "give a CT with labels"),
        ({"labels": [2, 2]}, "each of them once"),
        ({"labels": list(range(1, 66))}, "1 to 64"),
        ({"labels": [2, 77]}, "has the label 77"),
        ({"labels": LABELS, "pose": {2: TRUTH}}, r"no starting pose for the labels \[3, 4\]"),
        ({"labels": LABELS, "joints": -1}, "stiffness"),
    ],
)
def test_bad_labels_starts_and_joints_are_refused(options, message):
    with pytest.raises(ValueError, match=message):
        jf.register_bodies(spine(), jf.Xray(np.ones((128, 128)), camera()), **options)
