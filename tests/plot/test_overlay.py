import numpy as np
import pytest
from matplotlib.colors import to_rgb
from matplotlib.figure import Figure

import jaxfluoro as jf

# Pixels of 0.5 mm, with the world's origin at column 300, row 200.
CAMERA = jf.Camera.parallel(
    direction=(0, 1, 0),
    detector=(0, 0, 0),
    column_step=(0.5, 0, 0),
    row_step=(0, 0, 0.5),
    shape=(401, 601),
)
BOX = jf.Volume(np.ones((10, 10, 10)), np.eye(4), "attenuation")


def shifted(x, z):
    return jf.Pose.from_euler((0, 0, 0), (x, 0, z))


def drawn(*arguments, image=None, **options):
    view = jf.Xray(np.indices(CAMERA.shape)[1] / 600 if image is None else image, CAMERA)
    return jf.plot.overlay(arguments[0], view, *arguments[1:], ax=Figure().subplots(), **options)


def span_of(layer):
    """The first and last column, and then row, of the X-ray on which a layer has lines."""
    left, right, bottom, top = layer.get_extent()
    strength = np.asarray(layer.get_array())[..., 3]
    rows, columns = (np.array(np.nonzero(strength > 0.5)).T + 0.5).T / np.c_[list(strength.shape)]
    x, y = left + columns * (right - left), top + rows * (bottom - top)
    return x.min(), x.max(), y.min(), y.max()


def test_bodies_get_their_own_colors_and_a_mesh_its_outline_in_the_xrays_pixels():
    # The same box as a mesh has it: with air around it, and the distances to its surface.
    distances = 5 - np.abs(np.indices((20, 20, 20)) - 9.5).max(0)
    mesh = jf.Volume(1.0 * (distances > 0), np.eye(4), "attenuation", None, distances)
    poses = {"bone": shifted(40, 20), "$metal": shifted(60, 30)}
    ax = drawn({"bone": BOX, "$metal": mesh}, poses, color={"$metal": "red"})
    np.testing.assert_allclose(span_of(ax.images[1]), (379, 399, 239, 259), atol=1)
    (outline,) = ax.collections
    points = outline.get_paths()[0].vertices
    np.testing.assert_allclose([points.min(0), points.max(0)], [(429, 269), (449, 289)], atol=0.3)
    assert tuple(outline.get_edgecolor()[0, :3]) == to_rgb("red")
    assert [text.get_text() for text in ax.get_legend().get_texts()] == list(poses)
    (left, right), (bottom, top) = ax.get_xlim(), ax.get_ylim()
    assert left < 379 and 449 < right < left + 150 and top < 239 and 289 < bottom < top + 150


def test_the_gray_window_suits_the_body_and_the_zoom_can_be_refused():
    # Faint stripes lie about the box, and strong ones over most of the image.
    rows, columns = np.indices(CAMERA.shape)
    image = np.sin(rows) * np.where(np.abs(columns - 309) < 100, 0.01, 1)
    assert np.ptp(drawn(BOX, image=image).images[0].get_array()[200:220, 309]) > 1
    for ax in drawn(BOX, zoom=False), drawn(BOX, shifted(500, 0)):
        assert (ax.get_xlim(), ax.get_ylim()) == ((-0.5, 600.5), (400.5, -0.5))
    with pytest.raises(ValueError, match=r"the poses name \['tibia'\]"):
        drawn({"femur": BOX}, {"tibia": shifted(0, 0)})


def test_the_difference_vanishes_and_the_checkerboard_joins_up_only_at_the_right_pose():
    image = 3 * np.asarray(jf.render(BOX, CAMERA)) + 2

    def pictures(style):
        axes = (drawn(BOX, shifted(x, 0), image=image, style=style) for x in (0, 2))
        return [(np.asarray(ax.images[0].get_array()), ax.images[0].get_extent()) for ax in axes]

    def at(picture, column):
        values, (left, _, _, top) = picture  # These windows are drawn at twice their size.
        return values[int(2 * (209 - top)), int(2 * (column - left))]

    # The box covers the columns 299 to 319, and four more to the right at the wrong pose.
    right, wrong = pictures("difference")
    assert max(abs(at(right, column)) for column in (301, 309, 321)) < 0.05
    assert at(wrong, 301) > 0.5 and at(wrong, 321) < -0.5
    # Column 321 lies in one of the DRR's squares, and column 301 in one of the X-ray's.
    right, wrong = pictures("checkerboard")
    assert at(wrong, 321) - at(wrong, 325) > 0.5 > at(right, 321) - at(right, 324)
    assert at(wrong, 301) - at(wrong, 297) > 0.5
    with pytest.raises(ValueError, match="style must be one of 'edges', "):
        drawn(BOX, style="blend")
