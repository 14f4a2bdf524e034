"""One file of each kind. `.ci/run` also runs this with every dependency at its lowest version."""

import numpy as np
import optax
import pytest
import SimpleITK as sitk
import tifffile
from dicom_files import bead_error_in_voxels, write_ct
from PIL import Image

import jaxfluoro as jf
from jaxfluoro.batch.checksum import checksum
from jaxfluoro.io.points import read_points
from jaxfluoro.plot.common import panels, show, write_figure
from jaxfluoro.plot.movie import animate

VALUES = np.random.default_rng(0).integers(1, 200, (6, 7, 8)).astype(np.int16)
POSE = jf.Pose.from_euler((10, -20, 30), (4, 5, 6))
CAMERA = jf.Camera.carm(sdd=1100, sod=750, shape=(42, 8), spacing=2)


@pytest.mark.parametrize("name", ["a.nii.gz", "a.nrrd", "a.mha", "a.tif", "a.npy"])
def test_volumes(tmp_path, name):
    path, options = tmp_path / name, {}
    if name == "a.nii.gz":
        tilted = np.eye(4) + np.diag([0, 0.4, 0], 1)
        jf.io.write_volume(path, jf.Volume(VALUES, tilted))
    elif name == "a.tif":
        metadata = {"axes": "ZYX", "unit": "mm", "spacing": 2}
        tifffile.imwrite(path, VALUES.T, imagej=True, truncate=True, metadata=metadata)
    elif name == "a.npy":
        np.save(path, VALUES)
        options = {"spacing": 1}
    else:
        sitk.WriteImage(sitk.GetImageFromArray(VALUES.T), path)
    volume = jf.read_volume(path, unit="hu", labels=path, **options)
    np.testing.assert_array_equal(volume.values, VALUES)
    np.testing.assert_array_equal(volume.labels.values, VALUES)


def test_a_dicom_series(tmp_path):
    write_ct(tmp_path)
    assert bead_error_in_voxels(jf.read_volume(tmp_path)) < 0.1


@pytest.mark.parametrize("name", ["a.png", "a.tif", "a.dcm"])
def test_written_images(tmp_path, name):
    image = VALUES.reshape(CAMERA.shape) / 100
    jf.io.write_image(tmp_path / name, image, CAMERA)
    np.testing.assert_allclose(jf.read_xray(tmp_path / name).image, image, atol=1e-4)


@pytest.mark.parametrize("name", ["a.jpg", "a.png"])
def test_pictures_in_color(tmp_path, name):
    ramp = np.add.outer(np.arange(50, 114), np.arange(64)).astype(np.uint8)
    Image.fromarray(ramp).convert("RGB").save(tmp_path / name)
    xray = jf.read_xray(tmp_path / name, encoding="intensity")
    assert np.corrcoef(xray.image.ravel(), -np.log(ramp.ravel().astype(float)))[0, 1] > 0.99


@pytest.mark.parametrize("name", ["a.json", "a.tfm", "a.h5", "a.mat", "a.npz"])
def test_poses(tmp_path, name):
    (jf.save if name == "a.npz" else jf.io.write_pose)(tmp_path / name, POSE)
    np.testing.assert_allclose(jf.io.read_pose(tmp_path / name).matrix, POSE.matrix, atol=1e-5)


def test_cameras_and_points(tmp_path):
    jf.io.write_camera(tmp_path / "a.json", CAMERA)
    np.testing.assert_array_equal(jf.io.read_camera(tmp_path / "a.json").matrix, CAMERA.matrix)
    (tmp_path / "a.fcsv").write_text("# CoordinateSystem = RAS\n1,1,2,3,0")
    (tmp_path / "a.csv").write_text("z,y,x\n3,-2,-1")
    for name in ("a.fcsv", "a.csv"):
        assert read_points(tmp_path / name).tolist() == [[-1, -2, 3]]


def test_figures(tmp_path):
    figure, ((ax,),) = panels(1, 1, inches=2.0)
    animate(figure, lambda k: show(VALUES[k], ax), [0, 1]).save(tmp_path / "a.gif", writer="pillow")
    write_figure(tmp_path / "a.png", figure)
    with Image.open(tmp_path / "a.gif") as movie, Image.open(tmp_path / "a.png") as still:
        assert (movie.n_frames, still.size) == (2, (260, 260))


def test_an_optimizer_has_a_checksum():
    assert checksum(jf.Optax(optax.adam(0.1))) != checksum(jf.Optax(optax.adam(0.2)))
