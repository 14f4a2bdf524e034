import numpy as np
import pytest
from dicom_files import (
    SHAPE,
    XA,
    carm_shadows,
    intensity,
    item,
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


LOG = np.rint(4000 - 1000 * BODY).astype(np.uint16)
TO_LINEAR = intensity((4000 - np.arange(4001)) / 1000).tobytes()
TABLE = item(LUTDescriptor=[4001, 0, 16], LUTFunction="TO_LINEAR")
TABLE.add_new("LUTData", "OW", TO_LINEAR)
RELATION, SIGN = "PixelIntensityRelationship", "PixelIntensityRelationshipSign"
NEGATIVE = {"PhotometricInterpretation": "MONOCHROME1"}
TWINS = {
    "linear": (intensity(BODY), {}),
    "negative": (65535 - intensity(BODY), NEGATIVE),
    "sign": (4095 - intensity(BODY, 4000), {SIGN: -1, "bits": 12}),
    "sign over photometry": (intensity(BODY), {SIGN: 1, "Modality": "DX"} | NEGATIVE),
    "log": (LOG, {RELATION: "LOG"}),
    "log, sign": (4095 - LOG, {RELATION: "LOG", SIGN: -1, "bits": 12}),
    "modality table": (LOG, {RELATION: "LOG", "ModalityLUTSequence": [TABLE]}),
    "enhanced table": (
        LOG,
        {
            RELATION: "LOG",
            "SharedFunctionalGroupsSequence": [item(PixelIntensityRelationshipLUTSequence=[TABLE])],
        },
    ),
    "display": (intensity(0.45 * BODY), {RELATION: "DISP"}),
    "vendor's word": (intensity(0.6 * BODY), {RELATION: "DRM"}),
    "rescaled": (
        (intensity(BODY) - 32768.0).astype(np.int16),
        {"RescaleIntercept": 32768, "RescaleSlope": 1},
    ),
    "plate": (LOG, {RELATION: None, "Modality": "CR"} | NEGATIVE),
    "plate, bone white": (4095 - LOG, {RELATION: None, "Modality": "CR", "bare": True}),
}


@pytest.mark.parametrize("twin", TWINS)
def test_twins_give_one_image(read, twin):
    xray = read(TWINS[twin][0], **TWINS[twin][1])
    truth = BODY - BODY.min()
    assert xray.mask.all()
    np.testing.assert_allclose(xray.image / xray.image.max(), truth / truth.max(), atol=2e-3)


def test_zero_and_saturated_pixels_stay_finite_and_in_order(read):
    pixels = intensity(BODY)
    pixels[30, 30], pixels[40:50, :10] = 0, 65535
    xray = read(pixels)
    assert xray.mask.all() and xray.image[45, 5] == 0
    assert xray.image[30, 30] == xray.image.max() < 5


def test_subtraction(tmp_path):
    pixels = intensity(np.array([BODY, BODY + 0.1 * BEAD_IMAGE, BODY + BEAD_IMAGE + 0.2]))
    plain = write(tmp_path / "plain", pixels, **XA)
    masks = [item(MaskOperation="AVG_SUB", MaskFrameNumbers=1)]
    told = write(
        tmp_path / "told", pixels, MaskSubtractionSequence=masks, RecommendedViewingMode="SUB", **XA
    )
    for xray in (jf.read_xray(plain, frame=2, mask_frame=0), jf.read_xray(told)):
        np.testing.assert_allclose(xray.image, BEAD_IMAGE, atol=5e-3)
    np.testing.assert_array_equal(
        jf.read_xray(told, mask_frame=None).image, jf.read_xray(plain).image
    )


@pytest.mark.parametrize("kind", ["Shutter", "Collimator"])
def test_declared_shapes_all_apply(read, kind):
    tags = {
        f"{kind}Shape": ["RECTANGULAR", "CIRCULAR", "POLYGONAL"],
        f"{kind}LeftVerticalEdge": 11,
        f"{kind}RightVerticalEdge": 90,
        f"{kind}UpperHorizontalEdge": 9,
        f"{kind}LowerHorizontalEdge": 72,
        f"CenterOfCircular{kind}": [36, 46],
        f"RadiusOfCircular{kind}": 42,
        f"VerticesOfThePolygonal{kind}": [1, 1, 1, 80, 60, 80, 60, 1],
    }
    first = 1 if kind == "Collimator" else 0  # Its edges are obscured, and a shutter's are shown.
    inside = (COLUMNS >= 10 + first) & (COLUMNS < 80) & (ROWS >= 8 + first) & (ROWS < 60)
    inside &= np.hypot(1.25 * (ROWS - 35), COLUMNS - 45) <= 42
    for outside in (0, 65535):
        np.testing.assert_array_equal(
            read(np.where(inside, intensity(BODY), np.uint16(outside)), **tags).mask, inside
        )
    # A shape that leaves nothing of an exposed picture is wrong.
    tags |= {f"CenterOfCircular{kind}": [500, 500], f"{kind}Shape": "CIRCULAR"}
    assert read(intensity(BODY), **tags).mask.all()


@pytest.mark.parametrize("twin", ["linear", "log", "plate, bone white"])
def test_an_undeclared_black_border_is_masked(read, twin):
    inside = np.hypot(ROWS - 35.5, COLUMNS - 47.5) < 35
    mask = np.asarray(read(TWINS[twin][0] * inside, **TWINS[twin][1]).mask)
    assert not mask[~inside].any() and mask[inside].mean() > 0.9


# The (row, column) of something dense and of something clear in each, read off the pictures.
@pytest.mark.parametrize(
    "name, dense, clear, field",
    [
        ("cr_no_preamble", (380, 210), (200, 110), (1, 1)),
        ("dx_monochrome1.dcm", (55, 170), (80, 110), (1, 1)),
        ("rf_shutters.dcm", (700, 630), (500, 300), (0.5, 0.54)),
        ("xa_jpeg_12bit", (860, 480), (60, 400), (0.74, 0.785)),
        ("xa_jpeg_lossless", (860, 480), (60, 400), (0.74, 0.785)),
        ("xa_multiframe", (240, 250), (100, 400), (0.88, 0.96)),
    ],
)
def test_real_files_have_dense_bright(data, name, dense, clear, field):
    xray = jf.read_xray(data / "dicom/xray" / name)
    dense, clear = (
        np.asarray(xray.image)[r - 5 : r + 6, c - 5 : c + 6].mean() for r, c in (dense, clear)
    )
    assert dense > 1.3 * clear and field[0] <= xray.mask.mean() <= field[1]
    assert (xray.camera is not None) == (name == "xa_multiframe")
