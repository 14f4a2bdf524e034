import numpy as np
import pytest
from dicom_files import (
    BEADS,
    SHAPE,
    SPACING,
    XA,
    bead_error_in_pixels,
    carm_shadows,
    intensity,
    item,
    shadows,
    write,
)

import jaxfluoro as jf

BEAD_IMAGE = carm_shadows()
ROWS, COLUMNS = np.indices(SHAPE)
BODY = BEAD_IMAGE / 2 + 1 + np.sin(COLUMNS / 30) * np.cos(ROWS / 40)


@pytest.fixture
def read(tmp_path):
    def read(pixels, arguments=None, **tags):
        path = write(tmp_path / "view", np.ascontiguousarray(pixels), **XA | tags)
        return jf.read_xray(path, **arguments or {})

    return read


@pytest.mark.parametrize("angles", [(0, 0), (30, -20), (-100, -25), (170, 5)])
def test_angles_give_the_detector(read, angles):
    tags = {"PositionerPrimaryAngle": angles[0], "PositionerSecondaryAngle": angles[1]}
    xray = read(intensity(carm_shadows(*angles)), PixelSpacing=[0.3, 0.3], **tags)
    assert bead_error_in_pixels(xray) < 0.1


@pytest.mark.parametrize("flip", [False, True])
@pytest.mark.parametrize("quarters", range(4))
def test_turned_and_flipped_images(read, quarters, flip):
    def shown(pixels):
        return np.rot90(pixels, -quarters)[:, :: -1 if flip else 1]

    spacing = {"ImagerPixelSpacing": SPACING[:: -1 if quarters % 2 else 1]}
    turned = {
        "FieldOfViewRotation": 90 * quarters,
        "FieldOfViewHorizontalFlip": ("NO", "YES")[flip],
    }
    right, down = [("LP", "F"), ("H", "LP"), ("RA", "H"), ("F", "RA")][quarters]
    right = right.translate(str.maketrans("LRAPHF", "RLPAFH")) if flip else right
    for tags in (
        turned,
        {"PatientOrientation": [right, down]},
        turned | {"PatientOrientation": [right, down]},
    ):
        assert bead_error_in_pixels(read(shown(intensity(BEAD_IMAGE)), **spacing, **tags)) < 0.1
    # The isocenter falls 3 rows down and 5 columns left of the middle; elements are half a pixel.
    off_center = {
        "DetectorElementSpacing": SPACING / 2,
        "FieldOfViewOrigin": [100, 40],
        "PositionOfIsocenterProjection": [100 + 2 * 38.5 + 0.5, 40 + 2 * 42.5 + 0.5],
    }
    pixels = shown(intensity(carm_shadows(shift=(3, -5))))
    assert bead_error_in_pixels(read(pixels, **spacing, **turned, **off_center)) < 0.1


def test_a_leaning_detector(read):
    a = np.radians(25)  # The beam, along -y, leans towards the higher columns.
    right, down = np.array([np.cos(a), -np.sin(a), 0]), np.array([0, 0, -1])
    pixels = shadows(np.array([0, 720, 0]), (0, -380, 0) - 38 * right - 35.5 * down, right, down)
    tags = {"PositionerPrimaryAngle": 0, "PositionerSecondaryAngle": 0, "DetectorPrimaryAngle": 25}
    assert bead_error_in_pixels(read(intensity(pixels), **tags)) < 0.1


@pytest.mark.parametrize(
    "tags",
    [
        {"PositionerPrimaryAngleIncrement": 15, "PositionerSecondaryAngleIncrement": 0},
        {"PositionerPrimaryAngleIncrement": [0, 15, 30]},
        {"PositionerPrimaryAngleIncrement": [30, 45, 60], "PositionerPrimaryAngle": 0},
        "enhanced",
    ],
)
def test_each_frame_has_its_angle(tmp_path, tags):
    if tags == "enhanced":
        geometry = item(DistanceSourceToIsocenter=720.0, DistanceSourceToDetector=1100)
        spacing = item(ImagerPixelSpacing=SPACING.tolist())
        shared = item(XRayGeometrySequence=[geometry], FramePixelDataPropertiesSequence=[spacing])
        angles = [
            item(PositionerPrimaryAngle=a, PositionerSecondaryAngle=-20) for a in (30, 45, 60)
        ]
        tags = dict.fromkeys(XA) | {
            "SharedFunctionalGroupsSequence": [shared],
            "PerFrameFunctionalGroupsSequence": [
                item(PositionerPositionSequence=[a]) for a in angles
            ],
        }
    pixels = intensity(np.array([carm_shadows(angle) for angle in (30, 45, 60)]))
    path = write(tmp_path / "run", pixels, PositionerMotion="DYNAMIC", **XA | tags)
    run = jf.read_run(path)
    assert len(run) == 3 and max(map(bead_error_in_pixels, run)) < 0.1
    np.testing.assert_array_equal(jf.read_xray(path, frame=2).camera.matrix, run[2].camera.matrix)
    with pytest.raises(ValueError, match="no frame 3"):
        jf.read_xray(path, frame=3)


def test_a_radiograph_has_its_origin_on_the_table(read):
    pixels = shadows(np.array([0, -1020, 0]), np.array([-38, 80, 35.5]), (1, 0, 0), (0, 0, -1))
    tags = {"PositionerPrimaryAngle": None, "PositionerSecondaryAngle": None, "Modality": "DX"}
    tags |= {"ViewPosition": "AP", "DistanceSourceToPatient": 1060}
    xray = read(intensity(pixels), PatientOrientation=["L", "F"], **tags)
    assert bead_error_in_pixels(xray, BEADS - (0, 40, 0)) < 0.1
    assert "PatientOrientation" in read(intensity(pixels), **tags).missing


@pytest.mark.parametrize(
    "gantry, couch, position, source, right, down",
    [
        (0, 0, "HFS", (0, -1, 0), (1, 0, 0), (0, 0, -1)),
        (90, 0, "HFS", (1, 0, 0), (0, 1, 0), (0, 0, -1)),
        (90, 0, "HFP", (-1, 0, 0), (0, -1, 0), (0, 0, -1)),
        (270, 0, "FFS", (1, 0, 0), (0, -1, 0), (0, 0, 1)),
        (90, 90, "HFS", (0, 0, -1), (0, 1, 0), (-1, 0, 0)),
    ],
)
def test_rt_image(read, gantry, couch, position, source, right, down):
    isocenter, (source, right, down) = np.array([2.0, 1, -3]), np.array([source, right, down])
    corner = isocenter - 500 * source + (-40 + 3) * right - (33 + 2) * down
    tags = dict.fromkeys(XA) | {"Modality": "RTIMAGE", "RTImageSID": 1500, "GantryAngle": gantry}
    tags |= {"RadiationMachineSAD": 1000, "ImagePlanePixelSpacing": SPACING}
    tags |= {"RTImagePosition": [-40, 33], "XRayImageReceptorTranslation": [3, 2, -500]}
    tags |= {"PatientSupportAngle": couch, "IsocenterPosition": isocenter}
    pixels = intensity(shadows(isocenter + 1000 * source, corner, right, down))
    assert bead_error_in_pixels(read(pixels, PatientPosition=position, **tags)) < 0.1
    assert "PatientPosition" in read(pixels, **tags).missing


@pytest.mark.parametrize(
    "tag, value, arguments",
    [
        ("DistanceSourceToDetector", 0, {"sdd": 1100}),
        ("DistanceSourceToPatient", None, {"sod": 720}),
        ("ImagerPixelSpacing", [0, 0], {"spacing": SPACING}),
        ("PositionerPrimaryAngle", "", {"primary": 30}),
    ],
)
def test_missing_tags_are_named_and_can_be_supplied(read, tag, value, arguments):
    xray = read(intensity(BEAD_IMAGE), **{tag: value})
    assert xray.camera is None
    with pytest.raises(ValueError, match=rf"no usable {tag} \({next(iter(arguments))}\);"):
        xray.require_camera()
    assert bead_error_in_pixels(read(intensity(BEAD_IMAGE), arguments, **{tag: value})) < 0.1


def test_fallbacks_that_invent_nothing(read):
    tags = {"ImagerPixelSpacing": None, "PixelSpacing": SPACING, "DistanceSourceToPatient": None}
    tags |= {"EstimatedRadiographicMagnificationFactor": round(1100 / 720, 6)}
    assert bead_error_in_pixels(read(intensity(BEAD_IMAGE), **tags)) < 0.1
    assert (
        read(intensity(BEAD_IMAGE), PixelSpacingCalibrationType="FIDUCIAL", **tags).camera is None
    )


def test_bad_files(tmp_path, read):
    path = write(tmp_path / "cut", intensity(BODY), **XA)
    path.write_bytes(path.read_bytes()[:-500])
    with pytest.raises(ValueError, match="cut: .*truncated"):
        jf.read_xray(path)
    with pytest.raises(ValueError, match="past the limit"):
        read(intensity(BODY), NumberOfFrames=2**31 - 1)
    with pytest.raises(ValueError, match="CT, not an X-ray"):
        read(intensity(BODY), Modality="CT")


def test_real_geometry(data):
    run = jf.read_run(data / "dicom/xray/xa_multiframe")
    view = {"primary": 30.7, "secondary": 23.6, "shape": (512, 512), "spacing": 0.390625}
    assert len(run) == 8
    expected = jf.Camera.carm(sdd=976, sod=720, **view).project(BEADS)
    np.testing.assert_allclose(run[7].camera.project(BEADS), expected, atol=0.01)
    # The file states a magnification of 1.5, and that its 200-pixel bar is 100 mm on the detector.
    bar = jf.read_xray(data / "dicom/xray/xa_two_spacings.dcm", sdd=1200, primary=0, secondary=0)
    np.testing.assert_allclose(200 * bar.camera.pixel_size((0, 0, 0)), 100 / 1.5, rtol=1e-4)
