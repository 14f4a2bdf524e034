"""RT images. The expected vectors are in LPS, worked out by hand from IEC 61217."""

import numpy as np
import pytest
from dicom_files import BEADS, SHAPE, SPACING, item, write

import jaxfluoro as jf
from jaxfluoro.io.xray import world_of

ISOCENTER = np.array([10.0, -150, 300])
RT = {
    "Modality": "RTIMAGE",
    "RTImageSID": 1500,
    "RadiationMachineSAD": 1000,
    "ImagePlanePixelSpacing": SPACING,
    "PatientPosition": "HFS",
    "GantryAngle": 0,
}
PLACED = {
    "IsocenterPosition": ISOCENTER,
    "RTImagePosition": [-40, 33],
    "XRayImageReceptorTranslation": [30, -20, -500],
    "XRayImageReceptorAngle": 5,
    "PatientSupportAngle": 25,
}
PIXELS = np.full(SHAPE, 900, np.uint16)
SIN, COS = np.sin(np.radians(20)), np.cos(np.radians(20))


@pytest.fixture
def file(tmp_path):
    def file(frames=1, **tags):
        pixels = PIXELS if frames == 1 else np.array([PIXELS] * frames)
        return write(tmp_path / f"{len(list(tmp_path.iterdir()))}.dcm", pixels, **RT | tags)

    return file


def assert_pixels(camera, source, corner, right, down):
    """The rays through three corners of the image pass through their places on the panel."""
    np.testing.assert_allclose(camera.source, source, atol=0.02)
    for column, row in ((0, 0), (95, 0), (0, 71)):
        place = corner + column * SPACING[1] * np.array(right) + row * SPACING[0] * np.array(down)
        np.testing.assert_allclose(camera.project(place), (column, row), atol=0.02)


@pytest.mark.parametrize(
    "position, tags, arguments",
    [
        ("HFS", {"GantryAngle": 90}, {"primary": -90}),
        ("HFP", {"GantryAngle": 30}, {"primary": 30}),
        ("FFS", {"GantryAngle": 90}, {"primary": 90}),
        ("HFDL", {"GantryAngle": 0}, {"primary": 90}),
        ("HFS", {"GantryAngle": 250}, {"gantry": 250}),
        ("HFS", {"GantryPitchAngle": 12}, {"secondary": 12}),
        ("FFP", {"GantryPitchAngle": -12}, {"secondary": 12}),
        ("HFS", {"PatientPosition": "FFDR"}, {"position": "ffdr"}),
        ("HFS", {"IsocenterPosition": [1, 2, 3]}, {"isocenter": (1, 2, 3)}),
        ("HFS", {"RTImageSID": 1300, "RadiationMachineSAD": 900}, {"sdd": 1300, "sod": 900}),
        ("HFS", {"ImagePlanePixelSpacing": [0.5, 0.6]}, {"spacing": (0.5, 0.6)}),
    ],
)
def test_an_argument_acts_as_its_tag(file, position, tags, arguments):
    usual = PLACED | {"PatientPosition": position, "GantryAngle": 40, "GantryPitchAngle": 4}
    expected = jf.read_xray(file(**usual | tags)).camera.project(BEADS + ISOCENTER)
    for header in (usual, usual | dict.fromkeys(tags)):
        camera = jf.read_xray(file(**header), **arguments).camera
        np.testing.assert_allclose(camera.project(BEADS + ISOCENTER), expected, atol=0.01)


def test_an_isocenter_puts_the_camera_in_the_volumes_world(file):
    assert world_of(file()) == "isocenter"
    assert world_of(file(), isocenter=(1, 2, 3)) == world_of(file(**PLACED), primary=0) == "volume"


def test_an_orientation_flips_the_image_where_it_lies(file):
    path = file(XRayImageReceptorTranslation=[30, 0, -500])
    camera = jf.read_xray(path, orientation="R F").camera
    assert_pixels(camera, (0, -1000, 0), np.array([30 + 38, 500, 35.5]), (-1, 0, 0), (0, 0, -1))


def test_pitch_turns_the_gantry_about_its_own_x(file):
    camera = jf.read_xray(file(GantryAngle=90, GantryPitchAngle=20)).camera
    beam, right, down = np.array([[-COS, 0, SIN], [0, 1, 0], [-SIN, 0, -COS]])
    assert_pixels(camera, -1000 * beam, 500 * beam - 38 * right - 35.5 * down, right, down)


def test_a_non_normal_plane_turns_about_the_receptors_origin(file):
    tags = {"RTImagePlane": "NON_NORMAL", "RTImagePosition": [-60, 10]}
    tags |= {"XRayImageReceptorTranslation": [0, 7, -500]}
    assert "RTImageOrientation" in jf.read_xray(file(**tags)).missing
    camera = jf.read_xray(file(RTImageOrientation=np.array([COS, 0, SIN, 0, -1, 0]), **tags)).camera
    right, down = np.array([[COS, -SIN, 0], [0, 0, -1]])
    assert_pixels(camera, (0, -1000, 0), (0, 500, 7) - 60 * right - 10 * down, right, down)


def test_exposures_supersede_the_top_level_frame_by_frame(file):
    exposures = [
        item(ReferencedFrameNumber=3, GantryAngle=90, PatientSupportAngle=90),
        item(ReferencedFrameNumber=1, GantryAngle=180),
        item(ReferencedFrameNumber=2, KVP=100),
    ]
    path = file(4, GantryAngle=270, PatientSupportAngle=0, ExposureSequence=exposures)
    expected = [(0, 1000, 0), (-1000, 0, 0), (0, 0, -1000), (-1000, 0, 0)]
    np.testing.assert_allclose([x.camera.source for x in jf.read_run(path)], expected, atol=0.02)
    source = jf.read_xray(path, frame=2, gantry=270).camera.source
    np.testing.assert_allclose(source, (0, 0, 1000), atol=0.02)
    with pytest.raises(ValueError, match="gantry cannot apply to all of these frames"):
        jf.read_run(path, gantry=0)


def test_an_image_that_sums_exposures_needs_them_to_share_an_angle(file):
    def read(angles, **arguments):
        exposures = [item(GantryAngle=angle) for angle in angles]
        return jf.read_xray(file(GantryAngle=90, ExposureSequence=exposures), **arguments)

    np.testing.assert_allclose(read((0, 359.98)).camera.source, (0, -1000, 0), atol=0.5)
    assert "GantryAngle (gantry or primary)" in read((0, 30)).missing
    assert "GantryAngle" in read((0, None)).missing
    np.testing.assert_allclose(read((0, 30), gantry=0).camera.source, (0, -1000, 0), atol=0.02)


def test_a_patient_who_lies_left_first(file):
    path = file(PatientPosition="LFS", GantryAngle=90)
    np.testing.assert_allclose(jf.read_xray(path).camera.source, (0, 0, -1000), atol=0.02)
    with pytest.raises(ValueError, match="give gantry"):
        jf.read_xray(path, primary=0)


@pytest.mark.parametrize(
    "arguments, cause",
    [
        ({"gantry": 0, "primary": 180}, "only one"),
        ({"orientation": "A F"}, "across the beam"),
        ({"position": "HFP", "primary": 180}, "would change nothing"),
        ({"position": "upright"}, "must be one of"),
    ],
)
def test_refusals(file, arguments, cause):
    with pytest.raises(ValueError, match=cause):
        jf.read_xray(file(), **arguments)
