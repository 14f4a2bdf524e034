"""C-arms, columns and mammography units. The expected vectors are in LPS, worked out by hand."""

import numpy as np
import pytest
from dicom_files import SHAPE, SPACING, XA, item, write

import jaxfluoro as jf
from jaxfluoro.io.xray import world_of

L, P, H = np.eye(3)
SIN, COS = np.sin(np.radians(20)), np.cos(np.radians(20))
PIXELS = np.full(SHAPE, 900, np.uint16)
FRONTAL = XA | {"PositionerPrimaryAngle": 0, "PositionerSecondaryAngle": 0}
AP = {"ViewPosition": "AP", "PatientOrientation": ["L", "F"]}


@pytest.fixture
def read(tmp_path):
    def read(arguments=None, **tags):
        return jf.read_xray(write(tmp_path / "view", PIXELS, **FRONTAL | tags), **arguments or {})

    return read


def assert_view(xray, beam, right, down, center=0.0, sdd=1100):
    """The source is 720 mm before the origin, and three corners are at their places."""
    camera = xray.require_camera()
    np.testing.assert_allclose(camera.source, -720 * beam, atol=0.02)
    for column, row in ((0, 0), (95, 0), (0, 71)):
        place = (column - 47.5) * SPACING[1] * right + (row - 35.5) * SPACING[0] * down
        found = camera.project((sdd - 720) * beam + center + place)
        np.testing.assert_allclose(found, (column, row), atol=0.02)


@pytest.mark.parametrize("kind", ["COLUMN", "RIGID", "NONE", "", None])
def test_only_a_carm_has_a_carms_angles(read, kind):
    tags = {"Modality": "DX", "PositionerType": kind}
    assert_view(read(**tags, **AP), P, L, -H)
    assert "(primary)" in read(**tags).missing
    assert_view(read({"primary": 90, "secondary": 0}, **tags), L, P, -H)


def test_a_radiograph_on_a_carm(read):
    assert_view(read(Modality="DX", PositionerType="CARM", PositionerPrimaryAngle=90), L, P, -H)


def test_a_named_view_needs_letters_across_the_beam(read):
    assert "(orientation)" in read(Modality="DX", **AP | {"ViewPosition": "LL"}).missing


def test_a_column_tilts_over_a_level_detector(read):
    tags, beam = {"Modality": "DX", "PositionerType": "COLUMN"} | AP, COS * P + SIN * H
    assert "(secondary)" in read(ColumnAngulation=20, **tags).missing
    assert_view(read({"secondary": 20}, ColumnAngulation=20, **tags), beam, L, -H)
    enhanced = read(ColumnAngulationPatient=20, DistanceSourceToIsocenter=720, **tags)
    assert_view(enhanced, beam, L, -H, sdd=1100 / COS)


def test_a_mammograms_central_ray_meets_the_chest_wall(read):
    tags = {"Modality": "MG", "PositionerType": "MAMMOGRAPHIC", "PatientOrientation": ["P", "L"]}
    assert_view(read(**tags), -H, P, L, center=-38.4 * P)
    tags |= {"PositionerPrimaryAngle": 20, "PatientOrientation": ["A", "R"]}
    assert "PositionerPrimaryAngleDirection" in read(**tags).missing
    oblique = read(PositionerPrimaryAngleDirection="CW", **tags)
    assert_view(oblique, SIN * L - COS * H, -P, -COS * L - SIN * H, center=-38.4 * P)


def enhanced(rotation, **table):
    system = item(PositionerIsocenterDetectorRotationAngle=rotation, **table)
    return {"SharedFunctionalGroupsSequence": [item(IsocenterReferenceSystemSequence=[system])]}


def test_a_detector_rotates_clockwise_as_seen_from_behind(read):
    right, down = COS * L - SIN * H, -COS * H - SIN * L
    assert_view(read(**enhanced(20)), -P, right, down)
    assert_view(read(**enhanced(20), PatientOrientation=["LF", "FR"]), -P, right, down)
    assert_view(read(**enhanced(20), FieldOfViewHorizontalFlip="YES"), -P, -right, down)
    assert_view(read(**enhanced(110), FieldOfViewRotation=90), -P, right, down)


def test_a_detectors_rotation_is_measured_in_the_room(read):
    # The table's head has turned towards its left, and the detector has followed it.
    turned = enhanced(20, TableHorizontalRotationAngle=20)
    assert "(position)" in read(**turned).missing
    assert_view(read({"position": "HFS"}, **turned), -P, L, -H)
    supine = item(PatientOrientationModifierCodeSequence=[item(CodeValue="40199007")])
    feet_first = {
        "PatientGantryRelationshipCodeSequence": [item(CodeValue="102541007")],
        "PatientOrientationCodeSequence": [supine],
    }
    assert_view(read(**turned, **feet_first), -P, -L, H)


def test_a_detector_leans_by_the_stored_images_columns_and_rows(read):
    flipped = read(DetectorPrimaryAngle=20, FieldOfViewHorizontalFlip="YES")
    assert_view(flipped, -P, -COS * L - SIN * P, -H)
    turned = read(DetectorSecondaryAngle=20, PatientOrientation=["H", "L"])
    assert_view(turned, -P, H, COS * L + SIN * P)
    both = read(DetectorPrimaryAngle=20, DetectorSecondaryAngle=20)
    assert_view(both, -P, COS * L - SIN * (COS * P + SIN * H), SIN * P - COS * H)


def test_a_scanned_films_spacing_is_on_the_detector(read):
    tags = {"ImagerPixelSpacing": None, "PixelSpacing": SPACING / 1.5}
    assert_view(read(NominalScannedPixelSpacing=SPACING, **tags), -P, L, -H)


@pytest.mark.parametrize(
    "letters, right, down",
    [
        (["CR", "V"], H, -P),
        (["CD", "DLE"], -H, P),
        (["R", "D"], H, P),
        (["CR", "DI"], -P, -H),
        (["PL", "PR"], P, H),
    ],
)
def test_a_quadrupeds_letters(read, letters, right, down):
    tags = {"AnatomicalOrientationType": "QUADRUPED", "PositionerPrimaryAngle": 90}
    assert_view(read(PatientOrientation=letters, **tags), L, right, down)
    assert_view(read({"orientation": " ".join(letters)}, **tags), L, right, down)


def test_lateral_is_a_direction_only_once_the_side_is_known(read):
    tags = {"AnatomicalOrientationType": "QUADRUPED", "PatientOrientation": ["L", "DI"]}
    assert "(orientation)" in read(**tags).missing
    assert_view(read(ImageLaterality="R", **tags), -P, -L, -H)


def test_an_angle_given_for_a_run_is_the_one_that_it_turns_from(tmp_path):
    pixels, tags = np.array([PIXELS] * 2), FRONTAL | {"PositionerMotion": "DYNAMIC"}
    path = write(tmp_path / "told", pixels, PositionerPrimaryAngleIncrement=90, **tags)
    first, second = jf.read_run(path, primary=90)
    assert_view(first, L, P, -H)
    assert_view(second, P, -L, -H)
    path = write(tmp_path / "untold", pixels, **tags)
    assert "Increment" in jf.read_run(path, primary=90, secondary=0)[1].missing
    assert_view(jf.read_xray(path, frame=1, primary=90, secondary=0), L, P, -H)


@pytest.mark.parametrize(
    "modality, world", [("XA", "isocenter"), ("CR", "isocenter"), ("DX", "table"), ("MG", "table")]
)
def test_where_the_distance_to_the_patient_ends(tmp_path, modality, world):
    path = write(tmp_path / "view", PIXELS, **XA | {"Modality": modality})
    assert world_of(path) == world_of(path, sod=700) == world


@pytest.mark.parametrize(
    "arguments, cause",
    [
        ({"position": "HFP"}, "position applies only"),
        ({"gantry": 10}, "gantry applies only"),
        ({"orientation": "A F"}, "across the beam"),
        ({"orientation": "L R"}, "two different directions"),
        ({"mask_frame": 0}, "only to a run"),
        ({"mask_frame": "first"}, "mask_frame"),
        ({"primary": float("nan")}, "primary"),
    ],
)
def test_refusals(read, arguments, cause):
    with pytest.raises((ValueError, TypeError), match=cause):
        read(arguments)


def test_a_drr_takes_no_other_encoding(tmp_path):
    jf.io.write_image(tmp_path / "drr.png", np.eye(8))
    with pytest.raises(ValueError, match="holds line integrals"):
        jf.read_xray(tmp_path / "drr.png", encoding="intensity")
