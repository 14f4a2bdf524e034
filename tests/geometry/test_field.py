import re

import jax
import numpy as np
import pytest
from scipy.ndimage import gaussian_filter

import jaxfluoro as jf
from jaxfluoro import phantoms

SIDE = 160
Y, X = np.indices((SIDE, SIDE)) - (SIDE - 1) / 2
FIELDS = {
    "round": np.hypot(X, Y) < 76,
    "round, cut by the frame": np.hypot(X, Y) < 92,
    "collimated": (np.abs(X - 5) < 50) & (np.abs(Y) < 65),
    "turned blades": (np.abs(0.8 * X + 0.6 * Y) < 50) & (np.hypot(X, Y) < 78),
    "one blade": X > -55,
}


@pytest.fixture(scope="module")
def views():
    """Intensities of a body that runs off the image, seen with much, little or no air beside it."""
    ct, random = jf.prepare(phantoms.lumbar(5)), np.random.default_rng(0)
    cameras = [
        jf.Camera.carm(
            sdd=1100, sod=750, shape=X.shape, spacing=1.8, primary=angle, isocenter=place
        )
        for angle in (0, 90)
        for place in [(0, 0, 0), *random.uniform(-1, 1, (9, 3)) * (190, 150, 90)]
    ]
    return np.exp(-np.array([jf.render(ct, camera) for camera in cameras]))


def mask_of(pixels):
    return np.asarray(jf.Xray.from_intensity(pixels).mask)


def test_an_image_without_a_border_is_kept_whole(views):
    rod = np.abs(X - Y) < 8
    clipped = np.clip(views - 0.3 * np.median(views, (1, 2), keepdims=True) - views.min(), 0, None)
    for pixels in (
        *views,
        *np.rint(255 * views**0.45),
        views[0] * ~rod,
        clipped[0],
        X * 0,
        X * 0 + 7,
    ):
        assert mask_of(pixels).all()


@pytest.mark.parametrize("name", FIELDS)
@pytest.mark.parametrize("border", ["black", "noisy", "blurred", "lettered"])
def test_borders_go_and_dark_anatomy_stays(views, name, border):
    field, random = FIELDS[name], np.random.default_rng(0)
    for view in views[[0, 10]] ** 0.45:
        beam = gaussian_filter(1.0 * field, 1.0 if border == "blurred" else 0)
        pixels = view * beam
        if border == "noisy":
            pixels += np.abs(random.normal(0.012, 0.004, X.shape))
        if border == "lettered":
            pixels[3:10, 2:14:3] = 1
        mask = mask_of(pixels)
        assert not mask[~field].any() and mask[beam > 0.9].mean() > 0.9


def test_a_black_border_is_found_around_the_faintest_anatomy(views):
    mask = mask_of(views[10] ** 2 * FIELDS["round"])
    assert not mask[~FIELDS["round"]].any() and mask[FIELDS["round"]].mean() > 0.9


def test_it_works_under_jit_and_vmap(views):
    gray, white = np.where(BLADES["turned"], 1, 0.3), np.where(BLADES["two"], 0, 1)
    stack = [views[0], views[0] * FIELDS["round"], views[0] * gray]
    stack = np.float32([*stack, np.maximum(views[0], white * views[0].max())])
    xrays = jax.jit(jax.vmap(jf.Xray.from_intensity))(stack)
    np.testing.assert_array_equal(xrays.mask, [mask_of(pixels) for pixels in stack])
    np.testing.assert_allclose(xrays.image[0], np.log(views[0].max() / views[0]), atol=1e-5)


def turned(degrees):
    """The places of the pixels along the axes of a turned collimator."""
    cos, sin = np.cos(np.radians(degrees)), np.sin(np.radians(degrees))
    return cos * X + sin * Y, cos * Y - sin * X


BLADES = {
    "four": (np.abs(X - 4) < 56) & (np.abs(Y) < 60),
    "two": np.abs(X) < 52,
    "turned": (np.abs(turned(25)[0]) < 50) & (np.abs(turned(25)[1]) < 55),
}


@pytest.mark.parametrize("name", BLADES)
@pytest.mark.parametrize("shadow", ["soft", "gray", "scatter", "white", "painted gray"])
def test_blades_of_any_shade_go(views, name, shadow):
    field, view = BLADES[name], (views[0] / views[0].max()) ** 0.45
    beam = gaussian_filter(1.0 * field, 4 if shadow == "soft" else 0.6)
    pixels = {
        "soft": view * (0.02 + 0.98 * beam),
        "gray": view * (0.3 + 0.7 * beam),
        "scatter": view * beam + 0.4 * gaussian_filter(view * field, 15) * (1 - beam),
        "white": np.where(field, view, 1),
        "painted gray": np.where(field, view, 0.5),
    }[shadow]
    mask = mask_of(pixels + np.random.default_rng(0).normal(0, 0.002, X.shape))
    assert not mask[~field].any() and mask[beam > 0.98].mean() > 0.85


def test_straight_and_abrupt_objects_are_not_blades(views):
    view = (views[0] / views[0].max()) ** 0.45
    trunk = np.exp(-4 * np.sqrt(np.clip(1 - ((X - 110) / 90) ** 2, 0, None)))
    table = view * np.where(Y > 40, 0.7, 1)
    plate = np.where(BLADES["turned"], 0.5, 1)
    ball = np.exp(-3 * np.sqrt(np.clip(1 - (X**2 + Y**2) / 60**2, 0, None)))
    for pixels in (trunk, trunk**0.45, table, plate, ball):
        assert mask_of(pixels).all()


def test_a_body_beside_the_air_in_a_collimated_field_stays():
    trunk = np.exp(-4 * np.sqrt(np.clip(1 - ((X - 70) / 100) ** 2, 0, None)))
    mask = mask_of(trunk * BLADES["four"])
    assert not mask[~BLADES["four"]].any() and mask[BLADES["four"]].mean() > 0.9


def test_a_new_shape_compiles_nothing(views, caplog):
    mask_of(views[0])
    with jax.log_compiles():
        mask_of(views[0][:-7, :-3] * FIELDS["round"][:-7, :-3])
    assert set(re.findall(r"Compiling (\S+)", caplog.text)) <= {
        "jit(stage)"
    }  # a copy to the device


@pytest.mark.parametrize("shape", [(1, 1), (2, 40), (17, 17), (20, 600), (300, 31)])
def test_tiny_and_narrow_images_are_kept_whole(shape):
    assert mask_of(np.random.default_rng(0).uniform(0.5, 1, shape)).all()
