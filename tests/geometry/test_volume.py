import jax
import numpy as np
import pytest
from analytic import affine, carm, parallel
from numpy.testing import assert_allclose, assert_array_equal

import jaxfluoro as jf

ONES = np.ones((2, 2, 2))


def test_hounsfield_units_become_attenuation_once():
    hu = np.array([-3024, -1024, -1000, -850, 0, 1000], np.int16).reshape(1, 2, 3)
    volume = jf.attenuation(jf.Volume(hu, np.eye(4)))
    assert_allclose(np.ravel(volume.values), [0, 0, 0, 0.003, 0.02, 0.04], rtol=1e-6)
    assert jf.attenuation(volume) is volume


def test_spacing_and_center_follow_the_affine():
    matrix = np.array([[0, 2, 0, 10], [0, 0, -3, 20], [1, 0, 0, 30], [0, 0, 0, 1]])
    volume = jf.Volume(np.zeros((3, 5, 7)), matrix)
    assert_allclose(volume.spacing, (1, 2, 3))
    assert_allclose(volume.center, (14, 11, 31))


def test_a_coarser_and_smaller_label_map_is_read_in_the_world():
    coarse = np.arange(1, 9).reshape(2, 2, 2)
    labels = jf.Labels(coarse, affine(2.0, coarse.shape))
    volume = jf.Volume(np.zeros((6, 6, 6)), affine(1.0, (6, 6, 6)), labels=labels)
    expected = np.pad(np.kron(coarse, ONES), 1)
    assert_array_equal(volume.label_at_voxels(), expected)
    chosen = np.where(np.isin(expected, [2, 7]), 0, -1000)
    assert_array_equal(volume.select([2, 7]).values, chosen)
    with pytest.raises(ValueError, match="no voxel"):
        volume.select(9)


@pytest.mark.parametrize(
    ("make", "message"),
    [
        (lambda: jf.Volume(ONES[0], np.eye(4)), "three dimensions"),
        (lambda: jf.Volume(ONES * np.nan, np.eye(4)), "NaN"),
        (lambda: jf.Volume(ONES, np.diag([1, 1, 0, 1])), "singular"),
        (lambda: jf.Volume(ONES, np.eye(4), unit="mm"), "unit"),
        (lambda: jf.Volume(ONES, np.eye(4), labels=ONES / 2), "whole numbers"),
        (lambda: jf.Volume(ONES, np.eye(4), labels=ONES[:1]), "another grid"),
        (lambda: jf.Volume(ONES, np.eye(4)).select(1), "no label map"),
        (lambda: jf.Volume(np.broadcast_to(0, (2048,) * 3), np.eye(4)), "limit"),
    ],
)
def test_impossible_volumes_are_refused(make, message):
    with pytest.raises(ValueError, match=message):
        make()


def test_objects_print_one_line_whatever_their_leaves():
    expected = {
        "Pose(turn 30.00 degrees, shift (1, 0, -2.5) mm)": jf.Pose.from_euler(
            (0, 30, 0), (1, 0, -2.5)
        ),
        "Camera(25 x 30 pixels, source at (-200, 0, 0) mm)": carm(90),
        "Camera(25 x 30 pixels, parallel beam)": parallel(),
        "Volume(2 x 2 x 2 voxels of 1 x 1 x 2.5 mm, unit='hu', labeled)": jf.Volume(
            ONES, np.diag([1, 1, 2.5, 1]), labels=ONES
        ),
        "Xray(2 x 2 pixels, 50% in the mask, no camera)": jf.Xray(ONES[0], mask=np.eye(2)),
    }
    for text, thing in expected.items():
        name, printed = type(thing).__name__, []
        assert repr(thing) == text
        batch = jax.tree.map(lambda leaf: np.stack([leaf] * 3), thing)
        assert repr(batch) == f"{name}(batch of shape (3,))"
        jax.vmap(lambda one, printed=printed: printed.append(repr(one)))(batch)
        assert printed == [f"{name}(traced)"]
        assert repr(jax.tree.map(lambda _: 0, thing)) == f"{name}(0)"
