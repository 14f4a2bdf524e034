import json

import equinox as eqx
import jax.numpy as jnp
import numpy as np
import pytest
from dicom_files import CT, XA, write
from matplotlib.figure import Figure
from PIL import Image

import jaxfluoro as jf
from jaxfluoro import phantoms, plot
from jaxfluoro.cli import main

PHANTOM = phantoms.lumbar(4)
SHIFT = np.array([20.0, -150, 400])


@pytest.fixture(autouse=True)
def folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    jf.io.write_volume("ct.nii", PHANTOM)
    return tmp_path


def test_render_writes_a_drr_with_its_camera():
    assert main("render ct.nii --primary 90 --shape 40 50 --spacing 6x5 -o a.dcm".split()) == 0
    view = {"primary": 90, "shape": (40, 50), "spacing": (6, 5), "isocenter": PHANTOM.center}
    camera, back = jf.Camera.carm(sdd=1100, sod=750, **view), jf.read_xray("a.dcm")
    np.testing.assert_allclose(back.camera.matrix, camera.matrix, atol=1e-3)
    np.testing.assert_allclose(back.image, jf.render(PHANTOM, camera), atol=1e-3)


def test_calibrate():
    camera = jf.Camera.carm(sdd=1100, sod=750, shape=(400, 500), spacing=0.5, primary=20)
    points = np.random.default_rng(0).uniform(-50, 50, (10, 3))
    np.savetxt("pairs.csv", np.hstack([points, camera.project(points)]), delimiter=",")
    assert main("calibrate pairs.csv --shape 400 500".split()) == 0
    np.testing.assert_allclose(jf.io.read_camera("camera.json").source, camera.source, atol=0.1)


def test_register_needs_only_a_ct_and_an_xa_file(folder):
    for k in range(PHANTOM.shape[2]):
        corner = np.asarray(PHANTOM.world_from_voxel, float)[:3] @ (0, 0, k, 1) + SHIFT
        tags = {"ImagePositionPatient": corner, "ImageOrientationPatient": [1, 0, 0, 0, 1, 0]}
        tags |= {"PixelSpacing": [4, 4], "RescaleSlope": 1, "RescaleIntercept": 0}
        stored = np.rint(np.asarray(PHANTOM.values)[:, :, k].T).astype(np.int16, order="C")
        write(folder / "ct" / f"{k}.dcm", stored, **CT, **tags)
    view = {"primary": 30, "secondary": -20, "shape": (128, 128), "spacing": 2.2}
    camera, moved = (
        jf.Camera.carm(sdd=1100, sod=720, **view),
        jf.Pose.from_euler((8, -6, 10), (15, -10, 45)),
    )
    pixels = np.rint(4000 * jf.Detector()(jf.render(PHANTOM, camera, moved), key=None))
    write(
        folder / "view.dcm", np.array(pixels, np.uint16), **XA | {"ImagerPixelSpacing": [2.2, 2.2]}
    )

    assert main("register ct view.dcm --transform pose.tfm".split()) == 0
    truth = moved @ jf.Pose.from_euler((0, 0, 0), -SHIFT)
    for name in ("pose.json", "pose.tfm"):
        assert jf.mrpd(jf.io.read_pose(name), truth, 50 * np.eye(3), camera) < 0.5
    assert (
        json.loads((folder / "pose.json").read_text())["ok"]
        and Image.open("overlay.png").width > 500
    )

    noise = np.random.default_rng(0).integers(900, 1000, (128, 128), np.uint16)
    write(folder / "noise.dcm", noise, **XA | {"ImagerPixelSpacing": [2.2, 2.2]})
    assert main("register ct noise.dcm --search 25 100 --transform bad.tfm".split()) == 1
    assert not json.loads((folder / "pose.json").read_text())["ok"]
    assert not (folder / "bad.tfm").exists()


def test_demo(capsys, monkeypatch):
    results = []

    def remember(*arguments, **keywords):
        results.append(jf.register(*arguments, **keywords))
        return results[0]

    monkeypatch.setattr("jaxfluoro.cli.demo.register", remember)
    assert main(["demo"]) == 0
    before, after = (float(line.split()[1]) for line in capsys.readouterr().out.splitlines()[2:4])
    assert before > 10 and after < 0.2 and Image.open("jaxfluoro-demo.png").width > 500
    ax = plot.convergence(results[0], truth=results[0].pose, ax=Figure().subplots())
    errors = np.concatenate([line.get_ydata() for line in ax.lines])
    assert len(errors) == results[0].history.count and errors[0] > 10 and errors[-1] < 0.5
    flat = jf.Xray(np.eye(16), jf.Camera.carm(sdd=1100, sod=750, shape=(16, 16), spacing=18))
    short = eqx.tree_at(lambda result: result.history.count, results[0], jnp.int32(2))
    plot.animation(PHANTOM, flat, short).save("steps.gif", writer="pillow")
    assert Image.open("steps.gif").n_frames >= 3


def test_the_overlay_draws_edges_where_the_volume_is():
    box = jf.Volume(np.ones((10, 10, 10)), np.eye(4), "attenuation")
    steps = {"column_step": (1, 0, 0), "row_step": (0, 0, 1), "shape": (41, 61)}
    camera = jf.Camera.parallel(direction=(0, 1, 0), detector=(0, 0, 0), **steps)
    ax = plot.overlay(box, jf.Xray(jf.render(box, camera), camera), ax=Figure().subplots())
    assert [tuple(image.get_extent()) for image in ax.images] == [(-0.5, 60.5, 40.5, -0.5)] * 2
    rows, columns = (np.array(np.nonzero(ax.images[1].get_array()[..., 3] > 0.5)) - 0.5) / 2
    found = (rows.min(), rows.max(), columns.min(), columns.max())
    np.testing.assert_allclose(found, (19.5, 29.5, 29.5, 39.5), atol=0.5)


@pytest.mark.parametrize(
    "command, cause",
    [
        ("render absent.nii", "no such file"),
        ("render cut.nii", "truncated"),
        ("render ct.nii --sdd -1", "must be positive"),
        ("render ct.nii --pose scaled.txt", "not rigid"),
        ("render ct.nii --labels 3", "no label map"),
        ("register ct.nii a.png", "a.png: the X-ray has no camera"),
        ("register ct.nii a.png --overlay a.png", "would be overwritten"),
        ("register ct.nii a.png -o absent/pose.json", "does not exist"),
        ("register ct.nii scaled.txt", "not DICOM, PNG, JPEG or TIFF"),
    ],
)
def test_bad_input_gets_one_line(folder, capfd, command, cause):
    (folder / "cut.nii").write_bytes((folder / "ct.nii").read_bytes()[:9000])
    np.savetxt("scaled.txt", np.diag([2, 1, 1, 1]))
    Image.new("L", (40, 50), 100).save("a.png")
    assert main(command.split()) == 2
    (line,) = capfd.readouterr().err.splitlines()
    assert line.startswith("jaxfluoro: error: ") and cause in line
