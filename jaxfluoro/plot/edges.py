"""What an overlay draws of a body: its DRR, that DRR's edges, or the outline of a mesh's shadow."""

from typing import Any

import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, ArrayLike, Float

from ..geometry.camera import Camera
from ..geometry.images import blur
from ..geometry.pose import Pose
from ..projection.pyramid import VolumePyramid
from ..projection.render import project
from ..stages import stage
from .closeup import SIDE, Window

# The sides in pixels of the squares that are rendered: for a tiny X-ray, and for any other.
_CANVASES = (160, SIDE)
# A line integral that stops the whole beam, whatever a mesh is made of.
_OPAQUE = np.float32(100)


def draw_edges(
    ax: Any, body: VolumePyramid, camera: Camera, pose: Pose, window: Window, color: str
) -> None:
    """Draw one body's lines within a window of the camera's image."""
    from matplotlib.colors import to_rgb
    from scipy.ndimage import maximum_filter

    rows, columns = shape = window.resized(window.shape)
    canvas, corner, step = _canvas(camera, window)
    if body.depths is None:
        strength = _edges(*np.asarray(_gradients(body, canvas, pose))[:, :rows, :columns])
        # A faint rim keeps a line of one pixel visible in a small figure.
        strength = np.maximum(strength, 0.35 * maximum_filter(strength, 3))
        colors = np.broadcast_to(to_rgb(color), (rows, columns, 3))
        ax.imshow(np.dstack([colors, strength]), extent=window.extent)
    else:
        y, x = (corner[axis] + step[axis] * np.arange(shape[axis]) for axis in (0, 1))
        shadow = np.asarray(_shadow(body, canvas, pose))[:rows, :columns]
        ax.contour(x, y, shadow, [0.5], colors=[color], linewidths=1)


def drr_in(
    window: Window, body: VolumePyramid, camera: Camera, pose: Pose
) -> Float[np.ndarray, "r c"]:
    """A volume's DRR, or the fraction of the beam that a mesh stops, in a window as it is drawn."""
    rows, columns = window.resized(window.shape)
    return np.asarray(_drr(body, _canvas(camera, window)[0], pose))[:rows, :columns]


def _canvas(camera: Camera, window: Window) -> tuple[Camera, np.ndarray, np.ndarray]:
    """The camera that draws a window, and its first pixel and its step in the X-ray's pixels."""
    shape = window.resized(window.shape)
    step = np.divide(window.shape, shape).astype(np.float32)
    corner = (window.corner + (step - 1) / 2).astype(np.float32)
    # The window fills the corner of a square canvas, so that all patients share compiled programs.
    side = next(side for side in _CANVASES if side >= max(shape))
    return _on_canvas(camera, corner, step, side), corner, step


@stage
def _drr(body: VolumePyramid, camera: Camera, pose: Pose) -> Float[Array, "r c"]:
    size = _pixel_size(body, camera, pose)
    drr = project(body.grid_for(size), camera, pose, whole_slices=True)
    solid = body.solid_for(size)
    return drr if solid is None else solid.opacity(drr, camera, pose)


@stage
def _on_canvas(
    camera: Camera, corner: Float[ArrayLike, "2"], step: Float[ArrayLike, "2"], side: int
) -> Camera:
    return camera.window(corner, step, (side, side))


@stage
def _gradients(volume: VolumePyramid, camera: Camera, pose: Pose) -> Float[Array, "3 r c"]:
    """The DRR's derivatives down and to the right, and the local mean of its gradient magnitude."""
    grid = volume.grid_for(_pixel_size(volume, camera, pose))
    down, right = jnp.gradient(blur(project(grid, camera, pose, whole_slices=True), 1.0))
    return jnp.stack([down, right, blur(jnp.hypot(down, right), 6.0)])


@stage
def _shadow(mesh: VolumePyramid, camera: Camera, pose: Pose) -> Float[Array, "r c"]:
    """The fraction of each pixel that a mesh covers."""
    solid = mesh.solid_for(_pixel_size(mesh, camera, pose))
    assert solid is not None
    return solid.opacity(jnp.full(camera.shape, _OPAQUE), camera, pose)


def _pixel_size(volume: VolumePyramid, camera: Camera, pose: Pose) -> Float[Array, ""]:
    return camera.pixel_size(pose.apply(volume.outline.corners.mean(0)))


def _edges(
    down: Float[np.ndarray, "r c"],
    right: Float[np.ndarray, "r c"],
    local_mean: Float[np.ndarray, "r c"],
) -> Float[np.ndarray, "r c"]:
    """Edge strength from 0 to 1: ridges of the gradient magnitude that exceed its `local_mean`."""
    size = np.hypot(down, right)
    rows, columns = np.indices(size.shape)
    step = [np.rint(part / np.maximum(size, 1e-30)).astype(int) for part in (down, right)]
    padded = np.pad(size, 1, mode="edge")
    ahead, behind = (padded[1 + rows + s * step[0], 1 + columns + s * step[1]] for s in (1, -1))
    # Soft tissue has a large but even gradient, so subtracting the local mean leaves the bones.
    relief = np.where((size >= ahead) & (size > behind), size - 1.25 * local_mean, 0)
    if not (relief > 0).any():
        return np.zeros(size.shape)
    return np.clip(2 * relief / np.percentile(relief[relief > 0], 60) - 0.2, 0, 1)
