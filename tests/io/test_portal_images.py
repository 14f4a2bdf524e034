"""The polarity and the field of RT images."""

import numpy as np
import pytest
from dicom_files import item, write
from scipy.ndimage import gaussian_filter

import jaxfluoro as jf

# At the isocenter a pixel is 1 mm, and the gantry's y points up the image.
X, Y = np.indices((192, 256))[::-1] - np.array([127.5, 95.5])[:, None, None]
Y = -Y
RT = {
    "Modality": "RTIMAGE",
    "RTImageSID": 1500,
    "RadiationMachineSAD": 1000,
    "ImagePlanePixelSpacing": [1.5, 1.5],
}
BALL = np.where(np.hypot(X, Y) < 4, 0.7, 1)
SQUARE = np.maximum(np.abs(X), np.abs(Y))
# Each field, and what the beam passes through in it.
BEAMS = {
    "ball in a small field": (SQUARE < 12, BALL),
    "turned field": (np.abs(X) + np.abs(Y) < 70, BALL),
    "strip": (np.abs(X) < 50, BALL),
    "off the axis": (np.maximum(np.abs(X - 70), np.abs(Y + 40)) < 20, 1),
    "pickets": (
        (np.abs(X) < 83) & (np.abs(Y) < 70),
        np.where(np.abs((X + 10) % 20 - 10) < 3, 1, 0.1),
    ),
}
# The stored values of a dose, and the tags that go with them.
STORES = {
    "up": (lambda dose: 5000 * dose, {}),
    "up, shown inverted": (lambda dose: 50000 * dose, {"PhotometricInterpretation": "MONOCHROME1"}),
    "down from 14 bits": (lambda dose: 16383 - 3000 * dose, {"RescaleIntercept": -16384}),
    "down from 16 bits": (lambda dose: 65535 - 40000 * dose, {}),
    "calibrated": (
        lambda dose: 30000 - 20000 * dose,
        {"RescaleSlope": -0.001, "RescaleIntercept": 30},
    ),
}


def dose_of(field, transmission=1):
    """With a penumbra, a tail of scatter and noise."""
    beam = gaussian_filter(1.0 * field * transmission, 0.7)
    dose = 0.9 * beam + 0.1 * gaussian_filter(beam, 8) + 0.003
    return dose + 0.002 * np.sqrt(dose) * np.random.default_rng(0).normal(size=dose.shape)


def jaws(x, y, **tags):
    pairs = [
        item(RTBeamLimitingDeviceType=kind, NumberOfLeafJawPairs=1, LeafJawPositions=list(pair))
        for kind, pair in (("ASYMX", x), ("ASYMY", y))
    ]
    return item(BeamLimitingDeviceSequence=pairs, **tags)


@pytest.fixture
def saved(tmp_path):
    return lambda stored, **tags: write(tmp_path / "rt", np.uint16(np.rint(stored)), **RT | tags)


@pytest.mark.parametrize("store", STORES)
@pytest.mark.parametrize("beam", BEAMS)
def test_a_beam_reads_alike_however_it_is_counted(saved, beam, store):
    dose, field = dose_of(*BEAMS[beam]), BEAMS[beam][0]
    xray = jf.read_xray(saved(STORES[store][0](dose), **STORES[store][1]))
    mask = np.asarray(xray.mask)
    assert not mask[~field].any() and mask[field].mean() > 0.7
    np.testing.assert_allclose(xray.image[mask], np.log(dose[mask].max() / dose[mask]), atol=0.01)


@pytest.mark.parametrize("store", STORES)
def test_a_plate_in_an_open_beam_is_not_a_field(saved, store):
    dose = np.random.default_rng(0).poisson(1e5 * np.where(SQUARE < 50, 0.2, 1) * BALL) / 1e5
    xray = jf.read_xray(saved(STORES[store][0](dose), **STORES[store][1]))
    assert xray.mask.all() and xray.image[96, 100] > 1.4 and xray.image[10, 10] < 0.05


@pytest.mark.parametrize("angle, shift", [(0, (0, 0)), (30, (0, 0)), (270, (30, -15))])
def test_jaws_turn_with_the_collimator(saved, angle, shift):
    x, y = X + shift[0] / 1.5, Y + shift[1] / 1.5
    cos, sin = np.cos(np.radians(angle)), np.sin(np.radians(angle))
    along, across = cos * x + sin * y, cos * y - sin * x
    field = (along > -20) & (along < 70) & (across > -55) & (across < 30)
    # Half of the dose is left outside, so only the header can tell that these are jaws.
    dose = np.where(field, 1, 0.65) * BALL
    exposure = jaws((-20, 70), (-55, 30), BeamLimitingDeviceAngle=angle)
    path = saved(
        9000 * dose, ExposureSequence=[exposure], XRayImageReceptorTranslation=[*shift, -500]
    )
    mask = np.asarray(jf.read_xray(path).mask)
    assert not mask[~field].any() and mask[field].mean() > 0.9


@pytest.mark.parametrize("half, pair", [(80, (-20, 20)), (12, (0, 60))])
def test_jaws_that_the_picture_contradicts_are_ignored(saved, half, pair):
    field = SQUARE < half
    path = saved(9000 * dose_of(field, BALL), ExposureSequence=[jaws(pair, pair)])
    mask = np.asarray(jf.read_xray(path).mask)
    assert not mask[~field].any() and mask[SQUARE < 0.8 * half].all()


@pytest.mark.parametrize("store", STORES)
def test_dead_lines_and_an_offset_mislead_nothing(saved, store):
    field = SQUARE < 30
    stored = STORES[store][0](0.8 * dose_of(field, BALL) + 0.2)
    stored[0], stored[:, 40], stored[20, 200] = 0, 65535, 0
    xray = jf.read_xray(saved(stored, **STORES[store][1]))
    assert not xray.mask[~field].any() and xray.image[96, 128] > xray.image[96, 140] + 0.2


def test_a_plain_beam_overrules_a_wrong_sign(saved):
    tags = {"PixelIntensityRelationship": "LIN", "PixelIntensityRelationshipSign": 1}
    xray = jf.read_xray(saved(16383 - 1500 * dose_of(SQUARE < 30, BALL), **tags))
    np.testing.assert_allclose(xray.image[96, 128] - xray.image[96, 140], 0.32, atol=0.03)


def test_the_frames_of_a_run_agree(saved):
    # Alone, the second frame would seem to count up.
    doses = [0.4 * dose_of(SQUARE < 30, BALL)] * 4
    doses[1] = np.where(SQUARE < 30, 0.4, 0.999)
    run = jf.read_run(saved(65535 * (1 - np.array(doses))))
    assert run[1].image[96, 128] > 0.9 and run[0].image[96, 128] > 0.3


def test_a_picture_that_tells_nothing_is_refused(saved):
    path = saved(32000 + 40 * X + np.random.default_rng(0).normal(0, 30, X.shape))
    with pytest.raises(ValueError, match="in doubt.*encoding"):
        jf.read_xray(path)
    assert jf.read_xray(path, encoding="intensity").image[0, 0] > 0.3


# The (row, column) of something dense and of something clear in each, and the field's share.
@pytest.mark.parametrize(
    "name, dense, clear, field",
    [
        ("ball_monochrome1", (635, 625), (660, 660), (0.003, 0.005)),
        ("counts_up", (384, 512), (100, 100), (0.95, 1)),
        ("jaws", (640, 640), (300, 300), (0.49, 0.53)),
        ("kv_counts_down", (165, 505), (400, 950), (0.92, 0.97)),  # Blades shade two margins.
        ("open_field_counts_down", (15, 155), (192, 270), (0.48, 0.53)),
    ],
)
def test_real_files(data, name, dense, clear, field):
    xray = jf.read_xray(data / f"dicom/rt/{name}.dcm")
    assert xray.mask[dense] and xray.mask[clear] and field[0] <= xray.mask.mean() <= field[1]
    assert xray.image[dense] > xray.image[clear] + 0.03
