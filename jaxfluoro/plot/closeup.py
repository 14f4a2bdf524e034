"""The part of an X-ray that an overlay shows, and the contrast that suits it."""

from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np
from jaxtyping import Bool, Float

from ..geometry.camera import Camera
from ..geometry.pose import Pose
from ..geometry.xray import Xray
from ..projection.pyramid import VolumePyramid

#: The most pixels in which a window's longer side is drawn.
SIDE = 576
# A window is this many times as large as the bodies, and has at least this many pixels a side.
_MARGIN, _SMALLEST_SIDE = 1.15, 128
# A window that would span more than this fraction of the image becomes the whole image.
_LARGEST_FRACTION = 0.8
# The shading is the image blurred by a Gaussian whose sigma is the window's side divided by this.
_SIDE_PER_SIGMA = 30

type _Image = Float[np.ndarray, "r c"]


class Window(NamedTuple):
    """A box of an image: its first pixel (row, column), and its (rows, columns)."""

    corner: tuple[int, ...]
    shape: tuple[int, ...]

    @property
    def extent(self) -> tuple[float, float, float, float]:
        """Its left, right, bottom and top edges, as Matplotlib takes them."""
        top, left = (start - 0.5 for start in self.corner)
        return left, left + self.shape[1], top + self.shape[0], top

    def resized(self, shape: Sequence[int], most: float = 2) -> tuple[int, ...]:
        """A shape at the scale at which this window is drawn, enlarged at `most` so many times."""
        scale = min(SIDE / max(self.shape), most)
        return tuple(max(2, round(scale * side)) for side in shape)


def box_around(camera: Camera, bodies: Sequence[tuple[VolumePyramid, Pose]]) -> Window:
    """The part of the image that the bodies span, or all of it if they are out of view."""
    whole, last = Window((0, 0), tuple(camera.shape)), np.subtract(camera.shape, 1)
    pixels = []
    for body, pose in bodies:
        points = np.pad(np.asarray(body.outline.corners), ((0, 0), (0, 1)), constant_values=1)
        pixels += list(points @ (np.asarray(camera.matrix) @ np.asarray(pose.matrix)).T)
    scaled = np.reshape(pixels, (-1, 3))
    if not (len(scaled) and np.isfinite(scaled).all() and (scaled[:, 2] > 0).all()):
        return whole
    places = np.rint(scaled[:, 1::-1] / scaled[:, 2:])
    low, high = np.maximum(places.min(0), 0), np.minimum(places.max(0), last)
    if (high < low).any():
        return whole
    return Window(tuple(map(int, low)), tuple(map(int, high + 1 - low)))


def window_on(box: Window, image: Window) -> Window:
    """A square about the box, or the whole image if that would be nearly as large."""
    side = max(round(_MARGIN * max(box.shape)), _SMALLEST_SIDE)
    if side > _LARGEST_FRACTION * max(image.shape):
        return image
    shape = np.minimum(side, image.shape)
    corner = np.clip(box.corner + (box.shape - shape) // 2, 0, image.shape - shape)
    return Window(tuple(corner.tolist()), tuple(shape.tolist()))


def enhanced(view: Xray, window: Window, box: Window) -> Xray:
    """The whole X-ray without most of its shading, from -1 to 1, with its contrast set in `box`."""
    whole = Window((0, 0), view.image.shape)
    shape = window.resized(whole.shape, most=1)
    image, weight = resampled(view, whole, shape)
    detail = without_shading(image, weight, max(window.shape) * shape[0] / whole.shape[0])
    is_seen = weight >= 0.5 * weight.max()
    middle, spread = contrast_of(detail[pixels_in(box, whole, is_seen)])
    return Xray(np.tanh((detail - middle) / spread), mask=is_seen)


def resampled(view: Xray, window: Window, shape: Any) -> tuple[_Image, _Image]:
    """A window of the X-ray in `shape` pixels, and the fraction of each that is in the mask."""
    (top, left), (rows, columns) = window
    part = np.s_[top : top + rows, left : left + columns]
    mask = np.asarray(view.mask)[part]
    weight = _resized(mask, shape)
    image = _resized(np.where(mask, np.asarray(view.image)[part], 0), shape)
    return image / np.maximum(weight, 1e-6), weight


def without_shading(image: _Image, weight: _Image, side: float) -> _Image:
    """The image minus 90% of its local mean, for a window that is `side` of its pixels wide."""
    from scipy.ndimage import gaussian_filter

    # The shading is smooth, so it is found on a coarse grid, on which its sigma is two pixels.
    coarse = np.ceil(np.multiply(image.shape, 2 * _SIDE_PER_SIGMA / side))
    total, count = (
        _resized(gaussian_filter(_resized(plane, coarse), 2), image.shape)
        for plane in (image * weight, weight)
    )
    return image - 0.9 * total / np.maximum(count, 1e-6)


def pixels_in(
    box: Window, window: Window, is_seen: Bool[np.ndarray, "r c"]
) -> Bool[np.ndarray, "r c"]:
    """The seen pixels of a resampled window that lie in the box, or all of them if none does."""
    ends = np.array([box.corner, np.add(box.corner, box.shape)]) - window.corner
    inside = np.zeros_like(is_seen)
    inside[*(slice(*pair) for pair in (ends.clip(0) * is_seen.shape // window.shape).T)] = True
    return inside & is_seen if (inside & is_seen).any() else is_seen


def contrast_of(values: Float[np.ndarray, " n"]) -> tuple[float, float]:
    """The value to show as middle gray, and the distance from it that is nearly white or black."""
    low, middle, high = np.percentile(values, (5, 50, 95))
    return float(middle), float(max(0.8 * (high - low), 0.05 * np.ptp(values), 1e-30))


def _resized(image: Any, shape: Any) -> _Image:
    from PIL import Image

    picture = Image.fromarray(np.asarray(image, np.float32))
    return np.asarray(picture.resize((int(shape[1]), int(shape[0])), Image.Resampling.BILINEAR))
