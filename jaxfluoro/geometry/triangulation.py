"""Points of the world, from where several cameras see them."""

from collections.abc import Sequence

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Bool, Float

from .camera import Camera
from .checks import Numbers, check_single, is_traced
from .linalg import apply, dot, invert, length, matmul

# Two rays count as parallel below this determinant, 2 sin^2 of their angle: about 0.13 degrees.
_PARALLEL = 1e-5


def triangulate(cameras: Sequence[Camera], pixels: Numbers) -> Float[Array, "n 3"]:
    """Find points in the cameras' world from their pixels in two or more views.

    Each is the point nearest to its rays, by least squares in mm. A point that fewer than two views
    show, or whose rays are parallel, comes out as NaN. For points in the frame of a registered
    volume, use `result.pose.inverse().apply(triangulate(result.cameras, pixels))`.

    Args:
        cameras: One for each view.
        pixels: [views, n, (column, row)], with NaN where a view lacks the point.
    """
    pixels = checked_pixels(pixels)
    return _triangulate(stacked_matrices(cameras, len(pixels)), pixels)


def checked_pixels(pixels: Numbers) -> Float[Array, "views n 2"]:
    """`pixels` as a float32 array [views, n, 2], from that or from one view's [n, 2]."""
    array = (jnp if is_traced(pixels) else np).asarray(pixels, np.float32)
    if array.ndim not in (2, 3) or array.shape[-1] != 2 or not array.size:
        raise ValueError(f"pixels must have shape (views, n, 2), not {array.shape}")
    if isinstance(array, np.ndarray):
        if np.isinf(array).any():
            raise ValueError("pixels holds infinite values; use NaN where a view lacks a point")
        if (np.isnan(array[..., 0]) != np.isnan(array[..., 1])).any():
            raise ValueError("a pixel has only one of its column and row; give both, or two NaNs")
    return jnp.asarray(array.reshape(-1, *array.shape[-2:]))


def stacked_matrices(cameras: Sequence[Camera], views: int) -> Float[Array, "views 3 4"]:
    """The cameras' normalized matrices, after checking that there is one for each view."""
    if isinstance(cameras, Camera) or not all(isinstance(each, Camera) for each in cameras):
        raise TypeError("cameras must be a sequence of Cameras, one for each view")
    if len(cameras) != views:
        raise ValueError(f"there are pixels of {views} views, but {len(cameras)} cameras")
    for camera in cameras:
        check_single("camera", camera.matrix)
    return jnp.stack([camera.normalized for camera in cameras])


def split_missing(pixels: Float[Array, "*n 2"]) -> tuple[Float[Array, "*n 2"], Bool[Array, "*n"]]:
    """The pixels with zeros in place of NaN, which keeps gradients finite, and which are seen."""
    seen = ~jnp.isnan(pixels).any(-1)
    return jnp.where(seen[..., None], pixels, 0), seen


def _planes(matrix: Float[Array, "3 4"], pixel: Float[Array, "2"]) -> Float[Array, "2 4"]:
    """Two perpendicular planes that meet in the pixel's ray, as unit normals and offsets."""
    first, second = matrix[:2] - pixel[:, None] * matrix[2]
    first = first / length(first[:3])
    second = second - dot(second[:3], first[:3]) * first
    return jnp.stack([first, second / length(second[:3])])


@jax.jit
def _triangulate(
    matrices: Float[Array, "views 3 4"], pixels: Float[Array, "views n 2"]
) -> Float[Array, "n 3"]:
    def nearest(pixels: Float[Array, "views 2"]) -> Float[Array, "3"]:
        pixels, seen = split_missing(pixels)
        planes = (jax.vmap(_planes)(matrices, pixels) * seen[:, None, None]).reshape(-1, 4)
        normals, offsets = planes[:, :3], planes[:, 3]
        gram = matmul(normals.T, normals)
        determinant = dot(gram[0], jnp.cross(gram[1], gram[2]))
        meet = determinant > _PARALLEL * (jnp.maximum(seen.sum(), 2) / 2) ** 3
        inverse = invert(jnp.where(meet, gram, np.eye(3, dtype=np.float32)))
        point = jnp.zeros(3, jnp.float32)
        # Iterative refinement wins back the digits that the normal equations lose.
        for _ in range(3):
            point -= apply(inverse, apply(normals.T, apply(normals, point) + offsets))
        return jnp.where(meet, point, jnp.nan)

    return jax.vmap(nearest, in_axes=1)(pixels)
