"""The lines of an overlay: the edges of a volume's DRR, or the outline of a mesh's shadow."""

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

# The sides in pixels on which the lines are made: for a tiny X-ray, and for any other.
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
    step = np.divide(window.shape, shape).astype(np.float32)
    corner = (window.corner + (step - 1) / 2).astype(np.float32)
    # The window lies in the corner of a square canvas, so that all patients share the programs.
    small = _on_canvas(camera, corner, step, next(side for side in _CANVASES if side >= max(shape)))
    if body.depths is None:
        strength = _edges(*np.asarray(_slopes(body, small, pose))[:, :rows, :columns])
        # A faint rim keeps a line of one pixel visible in a small figure.
        strength = np.maximum(strength, 0.35 * maximum_filter(strength, 3))
        colors = np.broadcast_to(to_rgb(color), (rows, columns, 3))
        ax.imshow(np.dstack([colors, strength]), extent=window.extent)
    else:
        y, x = (corner[axis] + step[axis] * np.arange(shape[axis]) for axis in (0, 1))
        shadow = np.asarray(_shadow(body, small, pose))[:rows, :columns]
        ax.contour(x, y, shadow, [0.5], colors=[color], linewidths=1)


@stage
def _on_canvas(
    camera: Camera, corner: Float[ArrayLike, "2"], step: Float[ArrayLike, "2"], side: int
) -> Camera:
    return camera.window(corner, step, (side, side))


@stage
def _slopes(volume: VolumePyramid, camera: Camera, pose: Pose) -> Float[Array, "3 r c"]:
    """The DRR's slopes down and to the right, and the local mean of the gradient's size."""
    grid = volume.grid_for(_pixel_size(volume, camera, pose))
    down, right = jnp.gradient(blur(project(grid, camera, pose, whole_slices=True), 1.0))
    return jnp.stack([down, right, blur(jnp.hypot(down, right), 6.0)])


@stage
def _shadow(mesh: VolumePyramid, camera: Camera, pose: Pose) -> Float[Array, "r c"]:
    """The share of each pixel that a mesh covers."""
    solid = mesh.solid_for(_pixel_size(mesh, camera, pose))
    assert solid is not None
    return solid.opacity(jnp.full(camera.shape, _OPAQUE), camera, pose)


def _pixel_size(volume: VolumePyramid, camera: Camera, pose: Pose) -> Float[Array, ""]:
    return camera.pixel_size(pose.apply(volume.outline.corners.mean(0)))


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
