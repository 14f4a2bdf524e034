"""X-rays, DRRs, and the edges of one over the other."""

from typing import Any

import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, ArrayLike, Bool, Float

from ..geometry.camera import Camera
from ..geometry.checks import Numbers, checked
from ..geometry.images import blur, resample
from ..geometry.pose import Pose
from ..geometry.volume import LabelChoice, Volume
from ..geometry.xray import Xray
from ..projection.prepared import Prepared, prepare
from ..projection.pyramid import VolumePyramid
from ..projection.render import checked_view, project
from ..stages import stage
from .common import show

# The sides in pixels on which an overlay is made: for a tiny X-ray, and for any other.
_CANVASES = (160, 576)


def xray(xray: Xray, *, ax: Any = None, title: str | None = None) -> Any:
    """Draw an X-ray, dense bright. Pixels outside its mask are dark blue."""
    from matplotlib import colormaps

    image = np.ma.masked_array(np.asarray(xray.image), ~np.asarray(xray.mask))
    low, high = np.percentile(image.compressed(), (0.5, 99.5))
    gray = colormaps["gray"].with_extremes(bad="#101c38")
    return show(image, ax, title, cmap=gray, vmin=low, vmax=high if high > low else None)


def drr(image: Numbers, *, ax: Any = None, title: str | None = None) -> Any:
    """Draw a DRR [rows, columns], dense bright."""
    return show(checked("the DRR", image, (None, None)), ax, title)


def overlay(
    volume: Volume | Prepared,
    view: Xray,
    pose: Pose | None = None,
    *,
    labels: LabelChoice | None = None,
    ax: Any = None,
    title: str | None = None,
    color: str = "#ffb000",
) -> Any:
    """Draw an X-ray under the edges of the volume's DRR at `pose`. When it is right, they agree.

    If the camera has limits, a result's pose goes with `view.with_camera(result.cameras[i])`.
    """
    from matplotlib.colors import to_rgb

    camera = view.require_camera().exact()  # Limits would only compile the same programs anew.
    view = view.with_camera(camera)
    scale = min(_CANVASES[-1] / max(camera.shape), 2)
    shape = [max(2, round(scale * side)) for side in camera.shape]
    canvas = next(side for side in _CANVASES if side >= max(shape))
    # Both images lie in the corner of a square canvas, so that all patients share the programs.
    planes, small = _on_canvas(view, np.divide(camera.shape, shape).astype(np.float32), canvas)
    pyramid, crop = prepare(volume, labels).pyramid, np.s_[..., : shape[0], : shape[1]]
    strength = _edges(*np.asarray(_slopes(pyramid, small, checked_view(camera, pose)))[crop])
    detail, weight = np.asarray(_detail(planes, np.float32(max(shape) / 30)))[crop]
    extent = (-0.5, camera.shape[1] - 0.5, camera.shape[0] - 0.5, -0.5)
    ax = xray(_compressed(detail, weight >= 0.5 * weight.max()), ax=ax, title=title)
    ax.images[-1].set_extent(extent)
    colors = np.broadcast_to(to_rgb(color), (*strength.shape, 3))
    ax.imshow(np.dstack([colors, strength]), extent=extent)
    return ax


@stage
def _on_canvas(view: Xray, step: Any, canvas: int) -> tuple[Float[Array, "2 side side"], Camera]:
    """The masked X-ray and its mask in pixels of this size, and their camera."""
    planes = jnp.stack([view.image * view.mask, view.mask.astype(jnp.float32)])
    window = (step - 1) / 2, step, (canvas, canvas)
    return resample(planes, *window), view.require_camera().window(*window)


@stage
def _detail(planes: Float[Array, "2 r c"], sigma: Float[ArrayLike, ""]) -> Float[Array, "2 r c"]:
    """The X-ray with most of its broad shading taken off, so that bones stand out, and its mask."""
    sharp, broad = (p[0] / jnp.maximum(p[1], 1e-6) for p in (planes, blur(planes, sigma)))
    return jnp.stack([sharp - 0.9 * broad, planes[1]])


@stage
def _slopes(volume: VolumePyramid, camera: Camera, pose: Pose) -> Float[Array, "3 r c"]:
    """The DRR's slopes down and to the right, and the local mean of the gradient's size."""
    grid = volume.grid_for(camera.pixel_size(pose.apply(volume.outline.corners.mean(0))))
    down, right = jnp.gradient(blur(project(grid, camera, pose, whole_slices=True), 1.0))
    return jnp.stack([down, right, blur(jnp.hypot(down, right), 6.0)])


def _compressed(detail: Float[np.ndarray, "r c"], mask: Bool[np.ndarray, "r c"]) -> Xray:
    low, middle, high = np.percentile(detail[mask], (10, 50, 90))
    return Xray(
        np.tanh((detail - middle) / max(high - low, 0.05 * np.ptp(detail), 1e-30)), mask=mask
    )


def _edges(
    down: Float[np.ndarray, "r c"], right: Float[np.ndarray, "r c"], usual: Float[np.ndarray, "r c"]
) -> Float[np.ndarray, "r c"]:
    """From 0 to 1: the ridges of the gradient's size, where it stands out from the `usual` one."""
    size = np.hypot(down, right)
    rows, columns = np.indices(size.shape)
    step = [np.rint(part / np.maximum(size, 1e-30)).astype(int) for part in (down, right)]
    padded = np.pad(size, 1, mode="edge")
    ahead, behind = (padded[1 + rows + s * step[0], 1 + columns + s * step[1]] for s in (1, -1))
    # A body's smooth slope is large but even; taking off the local level leaves the bones.
    relief = np.where((size >= ahead) & (size > behind), size - 1.25 * usual, 0)
    if not (relief > 0).any():
        return np.zeros(size.shape)
    return np.clip(2 * relief / np.percentile(relief[relief > 0], 60) - 0.2, 0, 1)
