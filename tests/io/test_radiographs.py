"""The polarity, tags, frames and labels of radiographs and scanned films."""

import numpy as np
import pytest
from dicom_files import write
from PIL import Image, ImageDraw, ImageFont
from scipy.ndimage import gaussian_filter

import jaxfluoro as jf

Y, X = np.indices((256, 256)) - 127.5


def tube(places, radius):
    return np.sqrt(np.clip(radius**2 - places**2, 0, None))


# A limb with two hollow bones, from 0.1 in the air to about 0.8.
LIMB = tube(X + Y / 8, 100) / 250 + 0.1
LIMB += sum(tube(X + Y / 6 + at, 17) - tube(X + Y / 6 + at, 14) for at in (-35, 25)) / 35
LIMB += np.random.default_rng(0).normal(0, 0.001, X.shape)


@pytest.fixture
def read(tmp_path):
    def read(shades, **tags):
        pixels = np.uint16(4095 * np.clip(shades, 0, 1))
        return jf.read_xray(write(tmp_path / "view", pixels, bits=12, **{"Modality": "CR"} | tags))

    return read


def assert_shows_the_limb(xray, shades=LIMB):
    mask = np.asarray(xray.mask)
    np.testing.assert_allclose(
        xray.image[mask] / 4095, shades[mask] - shades[mask].min(), atol=0.01
    )


@pytest.mark.parametrize("is_negative", [False, True])
@pytest.mark.parametrize(
    "tags",
    [
        {"Modality": "OT", "ConversionType": "DF"},
        {"Modality": "OT", "ConversionType": "WSD"},
        {"PixelIntensityRelationshipSign": 1, "PresentationIntentType": "FOR PRESENTATION"},
    ],
)
def test_the_picture_decides_where_tags_are_silent_or_at_odds(read, tags, is_negative):
    xray = read(1 - LIMB if is_negative else LIMB, **tags)
    assert xray.mask.all() and np.corrcoef(xray.image.ravel(), LIMB.ravel())[0, 1] > 0.95


def test_a_capture_that_tells_nothing_is_refused_and_a_film_has_bone_white(read):
    ramp = 0.5 + X / 500
    with pytest.raises(ValueError, match="in doubt.*encoding"):
        read(ramp, Modality="OT")
    assert_shows_the_limb(read(ramp, Modality="OT", ConversionType="DF"), ramp)


def test_a_picture_with_white_bones_is_refused(tmp_path):
    Image.fromarray(np.uint8(255 * LIMB)).save(path := tmp_path / "film.png")
    with pytest.raises(ValueError, match="in doubt.*'absorption'"):
        jf.read_xray(path)
    assert jf.read_xray(path, encoding="absorption").image[128, 128] > 90


@pytest.mark.parametrize("kind", ["Shutter", "Collimator"])
@pytest.mark.parametrize("edges", [(-30, 40, 100, 160), (90, 170, 90, 170), (-9, -5, -9, -5)])
def test_edges_that_cut_through_exposed_anatomy_are_ignored(read, kind, edges):
    sides = ("LeftVertical", "RightVertical", "UpperHorizontal", "LowerHorizontal")
    tags = {f"{kind}{side}Edge": edge for side, edge in zip(sides, edges, strict=True)}
    assert read(LIMB, **{f"{kind}Shape": "RECTANGULAR"}, **tags).mask.all()


def test_blades_with_anatomy_against_them(read):
    depth = np.abs(Y + X / 40) - 90
    shadow = 0.93 - 0.1 * np.exp(-np.maximum(depth, 0) / 8)
    xray = read(np.where(depth > 0, shadow, LIMB))
    assert not xray.mask[depth > 0].any() and xray.mask[depth < 0].mean() > 0.95
    assert_shows_the_limb(xray)


@pytest.mark.parametrize("shades", [(0.97,), (0.02,), (0.97, 0.02)])
def test_a_scanned_frame_goes(read, shades):
    body = 0.3 + 0.6 * LIMB
    film, depth = body, 128 - np.maximum(np.abs(X), np.abs(Y))
    for shade, width in zip(shades, (14, 6), strict=False):
        frame = gaussian_filter(1.0 * (depth < width), 0.6)
        film = film * (1 - frame) + shade * frame
    xray = read(film + np.random.default_rng(1).normal(0, 0.001, X.shape), Modality="RG")
    assert not xray.mask[depth < 14].any() and xray.mask[depth > 20].all()
    assert_shows_the_limb(xray, body)


@pytest.mark.parametrize("ink, box", [(1, None), (0, 1), (1, 0), (0.2, 0.9), (1, 1)])
def test_a_label_goes(read, ink, box):
    letters = Image.new("1", (256, 256))
    ImageDraw.Draw(letters).text((30, 14), "DOE 1950 AP", 1, ImageFont.load_default(14))
    label, film = np.array(letters), LIMB.copy()
    if box is not None:
        film[10:36, 24:128] = box
    film[label] = ink
    xray = read(film)
    assert not xray.mask[film != LIMB].any() and xray.mask[45:].all()
    assert_shows_the_limb(xray)


def test_real_blades(data):
    mask = np.asarray(jf.read_xray(data / "dicom/xray/cr_blades").mask)
    assert not mask[:, :180].any() and not mask[:, 1470:].any() and mask[:, 240:1370].all()
