"""The part of an X-ray that an overlay shows, and the gray values that suit it."""

from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np
from jaxtyping import Float

from ..geometry.camera import Camera
from ..geometry.pose import Pose
from ..geometry.xray import Xray
from ..projection.pyramid import VolumePyramid

#: The most pixels in which a window's longer side is drawn.
SIDE = 576
# A window is this many times as large as the bodies, and has at least this many pixels a side.
_ROOM, _LEAST = 1.15, 128
# One that would span more than this share of the image becomes the whole image.
_MOST = 0.8
# Shading is what a blur leaves whose sigma is one part in this many of the window's side.
_SHADING = 30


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
        """A shape at the scale at which this window is drawn, but at `most` times its size."""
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
    side = max(round(_ROOM * max(box.shape)), _LEAST)
    if side > _MOST * max(image.shape):
        return image
    shape = np.minimum(side, image.shape)
    corner = np.clip(box.corner + (box.shape - shape) // 2, 0, image.shape - shape)
    return Window(tuple(corner.tolist()), tuple(shape.tolist()))


def enhanced(view: Xray, window: Window, box: Window) -> Xray:
    """The X-ray with most of its broad shading taken off, so that bones stand out.

    Its values run from -1 to 1, with their best contrast at those that the box holds.
    """
    from scipy.ndimage import gaussian_filter

    mask = np.asarray(view.mask)
    shape = window.resized(mask.shape, most=1)
    planes = [_resized(plane, shape) for plane in (np.where(mask, view.image, 0), mask)]
    # The shading is smooth, so it is found on a grid with two pixels to its sigma.
    coarse = np.ceil(np.multiply(mask.shape, 2 * _SHADING / max(window.shape))).astype(int)
    blurred = [_resized(gaussian_filter(_resized(plane, coarse), 2), shape) for plane in planes]
    sharp, broad = (image / np.maximum(weight, 1e-6) for image, weight in (planes, blurred))
    detail, is_seen = sharp - 0.9 * broad, planes[1] >= 0.5 * planes[1].max()

    ends = np.array([box.corner, np.add(box.corner, box.shape)]) * shape // mask.shape
    inside = tuple(slice(start, stop) for start, stop in ends.T)
    values = detail[inside][is_seen[inside]] if is_seen[inside].any() else detail[is_seen]
    low, middle, high = np.percentile(values, (5, 50, 95))
    spread = max(0.8 * (high - low), 0.05 * np.ptp(values), 1e-30)
    return Xray(np.tanh((detail - middle) / spread), mask=is_seen)


def _resized(image: Any, shape: Any) -> Float[np.ndarray, "r c"]:
    from PIL import Image

    picture = Image.fromarray(np.asarray(image, np.float32))
    return np.asarray(picture.resize((int(shape[1]), int(shape[0])), Image.Resampling.BILINEAR))
