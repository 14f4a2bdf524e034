"""What is made of a result's cameras: plans and the command line's files."""

import dataclasses
import json

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from dicom_files import SHAPE, XA, write
from matplotlib.figure import Figure

import jaxfluoro as jf
from jaxfluoro.cli import build_parser, common, main
from jaxfluoro.registration.result import History

POSE, CENTER = jf.Pose.from_euler((20, -30, 40), (5, -8, 3)), np.float32([10, 0, -5])
PLAN = np.array([[[20.0, 10, -15], [-5, 0, 10]]])
FACTORS = np.random.default_rng(0).normal(size=(2, 6, 6)) * np.repeat([[0.004], [0.3]], 3, 0)


@pytest.fixture(scope="module")
def result():
    view = {"sdd": 1100, "sod": 750, "shape": SHAPE, "spacing": 1.0}
    cameras = tuple(jf.Camera.carm(primary=angle, **view).within() for angle in (1, 88))
    poses, zero = jf.Pose(POSE.matrix[None]), jnp.int32(0)
    return jf.Result(
        pose=POSE,
        status=zero,
        score=jnp.float32(0.9),
        covariance=jnp.eye(6),
        center=jnp.asarray(CENTER),
        history=History(poses, jnp.zeros(1), zero[None], zero),
        alternatives=poses,
        alternative_scores=jnp.zeros(1),
        cameras=cameras,
        view_covariances=jnp.asarray(FACTORS @ FACTORS.mT),
    )


@pytest.fixture
def folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    for name, primary in (("a.dcm", 0), ("b.dcm", 90)):
        pixels = np.arange(900, 900 + np.prod(SHAPE), dtype=np.uint16).reshape(SHAPE)
        write(tmp_path / name, pixels, **XA | {"PositionerPrimaryAngle": primary})
    return tmp_path


def test_ellipses_hold_95_percent_of_the_poses_that_each_view_allows(result):
    projection = jax.jit(lambda result: result.project(PLAN))(result)
    world, draws = np.asarray(POSE.apply(PLAN[0])), np.random.default_rng(1).normal(size=(4000, 6))
    for view, camera in enumerate(result.cameras):
        np.testing.assert_allclose(projection.pixels[view, 0], camera.project(world), atol=1e-3)
        twists = (draws @ FACTORS[view].T)[:, None]
        moved = world + np.cross(twists[..., :3], world - CENTER) + twists[..., 3:]
        pixels = np.asarray(camera.project(moved))
        ax = jf.plot.plan(result, PLAN, view, ax=Figure().subplots())
        for end, ellipse in enumerate(ax.patches):
            expected = np.cov(pixels[:, end].T)
            np.testing.assert_allclose(projection.covariances[view, 0, end], expected, atol=0.1)
            unit = ellipse.get_patch_transform().inverted().transform(pixels[:, end])
            assert np.mean(np.hypot(*unit.T) < 1) == pytest.approx(0.95, abs=0.012)
        assert len(ax.patches) == 2
    with pytest.raises(ValueError, match="no cameras"):
        dataclasses.replace(result, cameras=(), view_covariances=None).project(PLAN)


@pytest.mark.parametrize(
    "tags, limits",
    [
        ({}, (2, 10, 0.01)),
        ({"Modality": "DX", "PositionerType": "CARM"}, (5, 30, 0.03)),
        (
            {"Modality": "RTIMAGE", "RTImageSID": 1500, "RadiationMachineSAD": 1000}
            | {"GantryAngle": 0, "ImagePlanePixelSpacing": [1, 1], "PatientPosition": "HFS"},
            (0.5, 2, 0.005),
        ),
    ],
)
def test_a_headers_camera_has_limits_that_every_file_keeps(folder, tags, limits):
    xray = jf.read_xray(write(folder / "c.dcm", np.full(SHAPE, 900, np.uint16), **XA | tags))
    assert xray.camera.limits == limits
    for camera in (xray.camera, xray.camera.exact()):
        jf.io.write_camera("c.json", camera)
        jf.io.write_image("drr.dcm", xray, camera)
        jf.save("c.npz", camera)
        found = [jf.read_xray("c.dcm", name).camera for name in ("c.json", "c.npz")]
        assert {each.limits for each in (*found, jf.read_xray("drr.dcm").camera)} == {camera.limits}


def cameras_of(options):
    return [x.camera for x in common.xrays_from(build_parser().parse_args(options.split()))]


def test_within_is_for_all_xrays_or_for_each(folder):
    def limits(options):
        return [camera.limits for camera in cameras_of(f"register ct a.dcm b.dcm {options}")]

    assert limits("--within 0 0 0") == [None, None]
    assert limits("--within header header header --within 1 2 0") == [(2, 10, 0.01), (1, 2, 0)]


def test_register_takes_clicks_and_writes_cameras_and_a_plan(folder, result, monkeypatch, capsys):
    calls, drawn = [], []

    def register(*arguments, **options):
        calls.append((arguments, options))
        return result

    monkeypatch.setattr("jaxfluoro.cli.register.register", register)
    monkeypatch.setattr(jf.plot, "overlay", lambda _, xray, *a, **k: drawn.append(xray.camera))
    jf.io.write_volume("ct.nii", jf.Volume(np.ones((4, 4, 4)), np.eye(4), "attenuation"))
    np.savetxt("ct.txt", 9 * np.eye(3))
    np.savetxt("clicks.txt", [[5, 2], [3, 4], [7, 6]])
    (folder / "plan.csv").write_text("screw,20,10,-15\nscrew,-5,0,10\n")
    command = "register ct.nii a.dcm b.dcm --landmarks ct.txt --clicks clicks.txt --clicks "
    outputs = " --plan plan.csv --write-camera a.json --write-camera "
    assert main(f"{command} clicks.txt {outputs} b.json".split()) == 0
    ((arguments, options),) = calls
    assert arguments[2] is None and options["landmarks"].pixels.shape == (2, 3, 2)

    for cameras in (
        drawn[-2:],
        cameras_of("register ct a.dcm b.dcm --camera pose.json"),
        cameras_of("register ct a.dcm b.dcm --camera a.json --camera b.json"),
    ):
        for camera, expected in zip(cameras, result.cameras, strict=True):
            np.testing.assert_array_equal(camera.matrix, expected.matrix)
    (entry,) = json.loads((folder / "pose.json").read_text())["plan"]
    expected = result.cameras[1].project(POSE.apply(PLAN[0]))
    np.testing.assert_allclose(entry["views"][1]["pixels"], expected, atol=1e-3)
    with pytest.raises(ValueError, match="2 cameras for 1 X-rays"):
        cameras_of("register ct b.dcm --camera pose.json")
    assert main(f"{command} none {outputs} a.json".split()) == 2
    assert "a.json would be overwritten" in capsys.readouterr().err


def test_a_tracks_cameras_are_read_by_frame(folder, result):
    swapped = dataclasses.replace(result, cameras=result.cameras[::-1])
    rows = [{"frame": 3} | common.notes_of(result), {"frame": 5} | common.notes_of(swapped)]
    rows[0]["ok"] = False
    (folder / "poses.json").write_text(json.dumps(rows))
    first = jf.io.read_cameras("poses.json", frame=5)[0]
    np.testing.assert_array_equal(first.matrix, result.cameras[1].matrix)
    for frame, cause in ((None, "choose one frame"), (4, "for frame 4"), (3, "not ok")):
        with pytest.raises(ValueError, match=cause):
            jf.io.read_cameras("poses.json", frame=frame)
