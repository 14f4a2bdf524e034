"""Finding what the CT lacks, in simulated X-rays of the lumbar phantom."""

import jax
import numpy as np
import pytest
import scenes
from scipy import ndimage

import jaxfluoro as jf
from jaxfluoro.foreign import compare_with_drr, find_foreign, subtract_anatomy

CAMERA = scenes.camera()
ROWS, COLUMNS = np.indices(CAMERA.shape)
BLADE = (abs(ROWS - 40) < 14) & (COLUMNS < 60)
WIRE = (ROWS == 70 + COLUMNS // 3) & (abs(COLUMNS - 64) < 35)
GAS = 0.6 * np.sqrt(np.maximum(1 - ((ROWS - 30) ** 2 + (COLUMNS - 90) ** 2) / 64, 0))


@pytest.fixture(scope="module")
def drr():
    return np.asarray(jf.render(scenes.spine(), CAMERA, scenes.TRUTH))


def shown(attenuation, sharpening=0):
    """With scatter, noise, gamma and a round field."""
    pixels = np.asarray(jf.Detector(photons=1e6)(attenuation, key=jax.random.key(0)))
    image = 0.6 * np.log(pixels.max() / pixels)
    image += sharpening * (image - ndimage.gaussian_filter(image, 1.5))
    return jf.Xray(image, CAMERA, np.hypot(ROWS - 63.5, COLUMNS - 63.5) < 56)


@pytest.mark.parametrize("pose", [scenes.TRUTH, scenes.off((0, 1, 0), (2, 0, 2))])
def test_a_blade_and_a_wire_are_found_but_gas_and_misaligned_bone_are_not(drr, pose):
    xray = shown(drr + 1.5 * BLADE + 0.8 * WIRE - GAS)
    marked = np.asarray(find_foreign(scenes.spine(), xray, pose)) > 0.5
    assert marked[BLADE & xray.mask].mean() > 0.95 and marked[WIRE].mean() > 0.9
    assert marked[~ndimage.binary_dilation(BLADE | WIRE, iterations=2)].mean() < 0.005
    assert not marked[~xray.mask].any()


def test_edge_enhancement_and_anatomy_past_the_ct_are_not_foreign(drr):
    ending = drr * np.clip((110 - ROWS) / 6, 0, 1)
    found = compare_with_drr(shown(drr, sharpening=1.5), ending)
    assert (found.probability > 0.5).mean() < 0.01
    assert not found.compared[110:].any() and found.compared[64, 64]


def test_the_leftover_is_the_added_attenuation_at_any_scale(drr):
    added = 1.5 * BLADE + 0.8 * WIRE - GAS
    xray = jf.Xray(700 * (drr + added + COLUMNS / 1000), CAMERA)
    left = np.asarray(subtract_anatomy(scenes.spine(), xray, scenes.TRUTH))
    inside = np.asarray(compare_with_drr(xray, drr).compared)
    assert np.median(left[BLADE & inside]) == pytest.approx(1.5, abs=0.1)
    assert np.median(left[WIRE]) == pytest.approx(0.8, abs=0.1)
    assert left[30, 90] < -0.4 and np.median(abs(left[inside & (added == 0)])) < 0.03


def test_blank_images_hold_nothing(drr):
    for image, rendered in ((0 * drr + 1, drr), (drr, 0 * drr)):
        found = compare_with_drr(jf.Xray(image), rendered)
        assert found.probability.max() < 0.01 and np.isfinite(found.leftover).all()


def test_a_stack_of_large_oblong_images_traces_and_a_wrong_shape_is_refused(drr):
    stack = jax.ShapeDtypeStruct((2, 601, 530), np.float32)
    each = jax.vmap(lambda image, drr: compare_with_drr(jf.Xray(image), drr).probability)
    assert jax.eval_shape(each, stack, stack) == stack
    with pytest.raises(ValueError, match="the DRR must have shape"):
        compare_with_drr(jf.Xray(drr), drr[1:])
