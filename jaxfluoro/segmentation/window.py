"""Mapping between the pixels of an image and those of the training views.

The mapping is a *window* [2, 2]. Its first row is the (row, column) in the training views of the
image's first pixel. Its second row is the size of the image's pixels, in pixels of those views.
"""

import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Bool, Float

from ..geometry.camera import Camera
from ..geometry.images import resample
from ..geometry.linalg import length, matmul

# Two cameras are the same, apart from cropping and resizing, if their sources and axes differ by
# less than these, in mm and in radians.
_SAME_SOURCE, _SAME_AXES = 0.5, 1e-3


def find_window(trained: Camera, camera: Camera | None, shape: tuple[int, ...]) -> Array:
    """The window of an image of this shape.

    An image without a camera is assumed to show the whole field of the training views. If its
    camera is theirs, cropped or resized, the window is exact. Any other camera may be in another
    world frame, so only the angle between its pixels is used, and the two image centers are
    aligned.
    """
    centers = [(np.array(size, np.float32) - 1) / 2 for size in (trained.shape, shape)]
    if camera is None or camera.is_parallel != trained.is_parallel:
        step = jnp.asarray(np.divide(trained.shape, shape), jnp.float32)
        return jnp.stack([centers[0] - step * centers[1], step])
    trained_rays, image_rays = trained.ray_matrices(), camera.ray_matrices()
    step = length((image_rays[0] + image_rays[1]).T[1::-1]) / length(
        (trained_rays[0] + trained_rays[1]).T[1::-1]
    )
    # This maps the image's (column, row, 1) to that of the training views, at unit depth.
    mapping = matmul(trained.normalized[:, :3], image_rays[0] + image_rays[1])
    mapping = mapping.at[:, 2].add(trained.normalized[:, 3])
    same = jnp.abs(mapping[:2, :2] - jnp.diag(step[::-1])).max() < _SAME_AXES * step.min()
    same &= length(camera.direction - trained.direction) < _SAME_AXES
    if trained.is_parallel:
        corner = mapping[1::-1, 2]
    else:
        same &= length(camera.source - trained.source) < _SAME_SOURCE
        corner = matmul(trained.normalized[:2, :3], image_rays[1])[::-1, 2]
    return jnp.stack([jnp.where(same, corner, centers[0] - step * centers[1]), step])


def covered(window: Float[Array, "2 2"], shape: tuple[int, ...], trained: tuple[int, int]) -> Array:
    """Which of the image's pixels lie in the training views' field, or just outside it."""
    rows, columns = (
        jnp.abs(window[0, axis] + window[1, axis] * np.arange(shape[axis]) - (size - 1) / 2)
        <= 0.53 * size
        for axis, size in enumerate(trained)
    )
    return rows[:, None] & columns


def to_views(
    image: Float[Array, "r c"],
    mask: Bool[Array, "r c"],
    window: Float[Array, "2 2"],
    shape: tuple[int, int],
) -> tuple[Float[Array, "rows columns"], Float[Array, "rows columns"]]:
    """Resample an image to the grid of the training views. Also return its mask, as 0 or 1."""
    both = jnp.stack([jnp.where(mask, image, 0), mask])
    total, weight = resample(both, -window[0] / window[1], 1 / window[1], shape)
    return total / jnp.maximum(weight, 1e-6), (weight > 0.1).astype(jnp.float32)


def to_image(
    maps: Float[Array, "rows columns n"], window: Float[Array, "2 2"], shape: tuple[int, ...]
) -> Float[Array, "r c n"]:
    """Interpolate maps from the grid of the training views to the image's pixels."""
    for axis in (0, 1):
        last = maps.shape[axis] - 1
        at = window[0, axis] + window[1, axis] * np.arange(shape[axis], dtype=np.float32)
        at = jnp.clip(at, 0, last)
        index = jnp.minimum(at.astype(jnp.int32), last - 1)
        before, after = (jnp.take(maps, index + step, axis, mode="clip") for step in (0, 1))
        maps = before + (at - index).reshape(-1, *[1] * (2 - axis)) * (after - before)
    return maps
