"""Learning a prior from registered X-rays, or from simulated ones."""

import functools
from collections.abc import Sequence

import jax
import numpy as np
from jaxtyping import Array, Float, PRNGKeyArray

from ..control import take
from ..geometry.camera import Camera
from ..geometry.checks import is_traced
from ..geometry.pose import Pose
from ..geometry.volume import Volume
from ..geometry.xray import Xray, attenuation_of
from ..projection.detector import Detector
from ..projection.prepared import Prepared, prepare
from ..projection.pyramid import VolumePyramid
from ..projection.render import checked_view, project, render
from ..similarity.prior import Prior
from ..stages import stage
from .job import checked_xrays
from .pyramid import canvas_for, windows
from .region import region_of
from .terms.information import FINEST
from .views import View

_DETECTOR = Detector()


def learn_prior(
    volume: Volume | Prepared,
    xrays: Xray | Sequence[Xray],
    pose: Pose | Sequence[Pose] | None = None,
) -> Prior:
    """Learn how the gray levels of X-rays relate to those of DRRs, from registered pairs.

    The prior holds a joint histogram of gray levels for each view, that is, for each direction of
    the beam. Each pair is cropped and resampled as `register` would do it. Later pairs of a view
    are matched to the histograms of the first (Liao et al., 2006, Eq. 8), so their brightness and
    contrast may differ. For pairs from several volumes, use `Prior.merge`.

    Args:
        volume: In HU or as attenuation, or the result of `prepare`.
        xrays: One or more, each with its camera.
        pose: The true pose, or a list with one for each X-ray. By default, the identity.
    """
    xrays = [xrays] if isinstance(xrays, Xray) else list(xrays)
    poses = list(pose) if isinstance(pose, Sequence) else [pose] * len(xrays)
    if not xrays or len(poses) != len(xrays):
        raise ValueError(
            f"give X-rays, and one pose or one for each: not {len(xrays)} and {len(poses)}"
        )
    pyramid, priors = prepare(volume).pyramid, []
    ball = region_of(pyramid)
    for number, (xray, one) in enumerate(zip(xrays, poses, strict=True), start=1):
        camera = checked_xrays(xray if isinstance(xray, Xray) else [xray], one)[0].require_camera()
        one = checked_view(camera, one)
        views = windows([xray], one, ball.center, ball.radius, canvas_for([xray], FINEST))
        priors.append(_learn(pyramid, views, one, ball.center))
        if not is_traced(priors[-1]):
            _check(np.asarray(priors[-1].counts), number)
    return functools.reduce(Prior.merge, priors)


def simulate_prior(
    volume: Volume | Prepared,
    cameras: Camera | Sequence[Camera],
    pose: Pose | None = None,
    *,
    key: PRNGKeyArray,
    detector: Detector = _DETECTOR,
) -> Prior:
    """Learn a prior with no ground truth, from X-rays that `detector` simulates of the volume.

    Args:
        volume: A CT in HU, or as attenuation in 1/mm, or prepared.
        cameras: Those of the X-rays to be registered. Each view gets its own joint histogram.
        pose: Any pose that shows about the same anatomy, such as the registration's start.
        key: The random key for the photon noise.
        detector: The model of the X-ray tube and the detector.
    """
    cameras, ready = [cameras] if isinstance(cameras, Camera) else list(cameras), prepare(volume)
    xrays = []
    for index, camera in enumerate(cameras):
        pixels = detector(render(ready, camera, pose), key=jax.random.fold_in(key, index))
        # A simulated X-ray has no border to find.
        xrays.append(Xray(attenuation_of(pixels, np.ones(camera.shape, bool)), camera))
    return learn_prior(ready, xrays, pose)


@stage
def _learn(volume: VolumePyramid, views: View, pose: Pose, center: Float[Array, "3"]) -> Prior:
    view = take(views, 0)
    grid = volume.grid_for(view.camera.pixel_size(pose.apply(center)))
    drr = project(grid, view.camera, pose, whole_slices=True)
    counts = Prior.from_images(view.image, drr, view.weight).counts
    return Prior(counts, counts[None], view.camera.direction[None])


def _check(counts: np.ndarray, number: int) -> None:
    if counts.any(0).sum() < 2:
        raise ValueError(
            f"the volume is out of view in X-ray {number}; check its camera and the pose"
        )
    if counts.any(1).sum() < 2:
        raise ValueError(f"X-ray {number} is blank where the volume should be")
