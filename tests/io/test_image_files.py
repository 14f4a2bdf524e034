import numpy as np
import pydicom
import pytest
import SimpleITK as sitk
from dicom_files import SHAPE, SPACING, XA, bead_error_in_pixels, carm_shadows, intensity, write
from PIL import Image

import jaxfluoro as jf

TRUTH = carm_shadows() + np.linspace(0, 0.5, SHAPE[1])
WIDE, NARROW = intensity(TRUTH), intensity(TRUTH, 255).astype(np.uint8)
VIEW = {"sdd": 1100, "sod": 720, "spacing": SPACING, "primary": 30, "secondary": -20}
CAMERA = jf.Camera.carm(shape=SHAPE, **VIEW)


@pytest.mark.parametrize(
    "name, mode, tolerance",
    [
        *((name, "I;16", 1e-3) for name in ("a.png", "a.tif")),
        *(("a.png", mode, 0.03) for mode in ("L", "LA", "RGB", "RGBA", "P")),
        ("a.tif", "RGB", 0.03),
        ("a.tif", "F", 1e-3),
        ("a.jpg", "RGB", 0.08),
    ],
)
def test_pictures(tmp_path, name, mode, tolerance):
    image = Image.fromarray(WIDE if mode in ("I;16", "F") else NARROW).convert(mode)
    image.save(tmp_path / name, **{"quality": 100} if name == "a.jpg" else {})
    xray = jf.read_xray(tmp_path / name)
    np.testing.assert_allclose(xray.image, TRUTH, atol=tolerance)
    assert xray.camera is None and xray.mask.all()


@pytest.mark.parametrize("name", ["a.png", "a.tif"])
def test_color_keeps_sixteen_bits(tmp_path, name):
    sitk.WriteImage(sitk.GetImageFromArray(np.dstack([WIDE] * 3), isVector=True), tmp_path / name)
    np.testing.assert_allclose(jf.read_xray(tmp_path / name).image, TRUTH, atol=1e-3)


def test_transparent_pixels_are_masked(tmp_path):
    opaque = np.indices(SHAPE)[0] > 9
    Image.fromarray(np.dstack([NARROW] * 3 + [np.uint8(255) * opaque])).save(tmp_path / "a.png")
    np.testing.assert_array_equal(jf.read_xray(tmp_path / "a.png").mask, opaque)


def test_arguments_give_a_picture_its_encoding_and_camera(tmp_path):
    path = tmp_path / "a.png"
    Image.fromarray(np.rint(carm_shadows() * 100).astype(np.uint8)).save(path)
    xray = jf.read_xray(path, encoding="absorption", **VIEW)
    assert bead_error_in_pixels(xray) < 0.1 and xray.mask.all()
    np.savetxt(tmp_path / "camera.txt", CAMERA.matrix)
    np.testing.assert_array_equal(
        jf.read_xray(path, tmp_path / "camera.txt", encoding="absorption").camera.matrix,
        CAMERA.matrix,
    )
    with pytest.raises(ValueError, match=r"a.png: the image has .* but its camera"):
        jf.read_xray(path, CAMERA.resize((50, 50)), encoding="absorption")


def test_bad_pictures(tmp_path):
    Image.fromarray(np.float32([[1, np.nan]])).save(tmp_path / "nan.tif")
    Image.new("1", (20000, 2)).save(tmp_path / "wide.png")
    Image.fromarray(WIDE).save(tmp_path / "cut.png")
    (tmp_path / "cut.png").write_bytes((tmp_path / "cut.png").read_bytes()[:-300])
    for name, cause in (("nan.tif", "NaN"), ("wide.png", "limit"), ("cut.png", "truncated")):
        with pytest.raises(ValueError, match=f"{name}: .*{cause}"):
            jf.read_xray(tmp_path / name)


@pytest.mark.parametrize("name", ["a.png", "a.tif", "a.dcm"])
def test_written_images_read_back_with_their_camera(tmp_path, name):
    steps = {"column_step": (1, 0, 0), "row_step": (0, 0, -2), "shape": SHAPE}
    parallel = jf.Camera.parallel(direction=(0, 1, 0), detector=(1, 2, 3), **steps)
    for camera, mask in ((CAMERA, None), (parallel, np.indices(SHAPE)[0] > 9)):
        xray = jf.Xray(TRUTH, camera, mask)
        jf.io.write_image(tmp_path / name, xray)
        back = jf.read_xray(tmp_path / name)
        np.testing.assert_allclose(back.image, TRUTH * xray.mask, atol=3e-5)
        np.testing.assert_array_equal(back.mask, xray.mask)
        np.testing.assert_array_equal(back.camera.matrix, camera.matrix)
        assert back.camera.is_parallel == camera.is_parallel
    shown = sitk.GetArrayFromImage(sitk.ReadImage(tmp_path / name)).reshape(SHAPE)
    assert np.corrcoef(shown[10:].ravel(), TRUTH[10:].ravel())[0, 1] > 0.9999


def test_nothing_written_names_the_patient(tmp_path):
    source = write(tmp_path / "Secret.dcm", WIDE, StudyInstanceUID="2.25.31415", **XA)
    xray = jf.read_xray(source)
    for name in ("a.png", "a.tif", "a.dcm", "a.npz"):
        (jf.save if name == "a.npz" else jf.io.write_image)(tmp_path / name, xray)
        content = (tmp_path / name).read_bytes().lower()
        assert b"secret" not in content and b"2.25.31415" not in content
    assert not pydicom.dcmread(tmp_path / "a.dcm").PatientName


def test_maps_are_slices_the_same_way_up(tmp_path):
    jf.io.write_maps(tmp_path / "maps.nii.gz", np.dstack([TRUTH, 2 * TRUTH]), spacing=SPACING)
    image = sitk.ReadImage(tmp_path / "maps.nii.gz")
    np.testing.assert_allclose(sitk.GetArrayFromImage(image)[1], 2 * TRUTH, atol=1e-6)
    np.testing.assert_allclose(image.GetSpacing(), (0.8, 1, 1))
    np.testing.assert_allclose(image.GetDirection(), np.eye(3).ravel())
