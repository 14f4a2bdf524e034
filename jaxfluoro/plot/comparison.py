"""The checkerboard and the difference image of an X-ray and the DRRs of some bodies."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
from jaxtyping import Bool, Float

from ..geometry.pose import Pose
from ..geometry.xray import Xray
from ..projection.pyramid import VolumePyramid
from .closeup import Window, contrast_of, pixels_in, resampled, without_shading
from .edges import drr_in

# The number of squares along the longer side of a checkerboard.
_SQUARES = 8

type _Bodies = Sequence[tuple[VolumePyramid, Pose]]


class _Images(NamedTuple):
    """A window of the X-ray and of each body's DRR, without their shading."""

    xray: Float[np.ndarray, "r c"]
    drrs: Float[np.ndarray, "bodies r c"]
    is_seen: Bool[np.ndarray, "r c"]
    is_in_box: Bool[np.ndarray, "r c"]


def checkerboard(view: Xray, bodies: _Bodies, window: Window, box: Window) -> Xray:
    """The window, from -1 to 1, with the X-ray in the top left square and the DRR in the next."""
    images = _images(view, bodies, window, box)
    # A mesh's image is a fraction and a volume's a line integral, so each kind is scaled to 1.
    is_mesh = np.array([body.depths is not None for body, _ in bodies], bool)
    kinds = images.drrs[is_mesh].sum(0), images.drrs[~is_mesh].sum(0)
    drr = np.sum([kind / max(np.ptp(kind), 1e-30) for kind in kinds], axis=0)
    shown = []
    # The DRR is a little darker, so that the squares can be told apart where the two agree.
    for image, brightness in (images.xray, 0.1), (drr, -0.1):
        middle, spread = contrast_of(image[images.is_in_box])
        shown.append(brightness + 0.9 * np.tanh((image - middle) / spread))
    rows, columns = np.indices(drr.shape) * _SQUARES // max(drr.shape)
    return Xray(np.choose((rows + columns) % 2, shown), mask=images.is_seen)


def difference(view: Xray, bodies: _Bodies, window: Window, box: Window) -> Xray:
    """The window of the X-ray minus the DRRs, from -1 to 1, at the contrast of the X-ray itself.

    An X-ray's scale is unknown, so each body's DRR gets the factor that fits best by least squares.
    """
    from scipy.optimize import nnls

    images = _images(view, bodies, window, box)
    target, columns = images.xray[images.is_in_box], images.drrs[:, images.is_in_box].T
    factors = nnls(columns - columns.mean(0), target - target.mean())[0]
    residual = images.xray - np.tensordot(factors, images.drrs, 1)
    residual -= np.median(residual[images.is_in_box])
    return Xray(np.tanh(residual / contrast_of(target)[1]), mask=images.is_seen)


def _images(view: Xray, bodies: _Bodies, window: Window, box: Window) -> _Images:
    camera, shape = view.require_camera().exact(), window.resized(window.shape)
    image, weight = resampled(view, window, shape)
    planes = [image, *(np.nan_to_num(drr_in(window, body, camera, at)) for body, at in bodies)]
    details = np.stack([without_shading(plane, weight, max(shape)) for plane in planes])
    is_seen = weight >= 0.5 * weight.max()
    return _Images(details[0], details[1:], is_seen, pixels_in(box, window, is_seen))
