"""Aligning an image with views in 2D: a search over rotations and shifts, then affine refinement.

A warp is a 2x3 matrix from (row, column, 1) in the image to (row, column) in a view. Both are
measured in pixels from the center.
"""

import math
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Bool, Float, Integer

from ..geometry.images import blur, resample
from ..geometry.linalg import matmul, product

# Images are aligned at about this many pixels a side, after a search at half that resolution.
_SIDE = 60
# The rotations that the search tries, in radians, and its largest shift as a fraction of the side.
_ANGLES = np.radians(np.linspace(-20, 20, 9, dtype=np.float32))
_MAX_SHIFT = 0.24
# The number of Gauss-Newton steps.
_STEPS = 5


def smooth(images: Float[Array, "*n r c"], mask: Float[Array, "r c"], sigma: Any) -> Array:
    """A Gaussian blur that uses only the pixels in the mask (a normalized convolution)."""
    both = blur(jnp.concatenate([(images * mask).reshape(-1, *mask.shape), mask[None]]), sigma)
    return (both[:-1] / (both[-1] + 1e-4)).reshape(images.shape)


def fine_step(shape: tuple[int, ...]) -> float:
    """The width of one pixel of the fine texture, in pixels of the image."""
    return max(1.0, math.sqrt(math.prod(shape)) / _SIDE)


def textures(
    image: Float[Array, "r c"], mask: Float[Array, "r c"], air: Any = -np.inf
) -> list[Array]:
    """The coarse texture and its mask, followed by the fine texture and its mask.

    A texture is the image after downsampling, band-pass filtering and local contrast normalization,
    so it barely depends on the exposure. It is 0 outside the mask, and where the image is at most
    `air`.
    """
    found = []
    for step in (2 * fine_step(image.shape), fine_step(image.shape)):
        rows, columns = (max(2, int(size / step)) for size in image.shape)
        corner = (np.subtract(image.shape, 1) - step * np.array([rows - 1, columns - 1])) / 2
        small, seen = resample(
            jnp.stack([image * mask, mask]), corner, np.full(2, step), (rows, columns)
        )
        small, seen = small / (seen + 1e-6), (seen > 0.9).astype(jnp.float32)
        band = seen * (smooth(small, seen, 0.6) - smooth(small, seen, 2.0))
        power = smooth(band**2, seen, 2.5)
        found += [(small > air) * band * jax.lax.rsqrt(power + 0.03 * power.mean() + 1e-12), seen]
    return found


def pixel_grid(shape: tuple[int, ...]) -> Float[np.ndarray, "3 pixels"]:
    """The (row, column, 1) of each pixel, measured from the center of the image."""
    index = np.indices(shape).reshape(2, -1) - (np.array(shape)[:, None] - 1) / 2
    return np.vstack([index, np.ones(index.shape[1])]).astype(np.float32)


def sample(
    images: Float[Array, "images r c *more"],
    which: int | Integer[Array, "..."],
    warps: Float[Array, "... 2 3"],
    grid: Float[np.ndarray, "3 n"],
) -> tuple[Float[Array, "..."], Bool[Array, "... n"]]:
    """Bilinear samples of `images[which]` at the warped grid, and whether each is in the image."""
    (height, width), more = images.shape[1:3], images.shape[3:]
    last = np.array([[height - 1], [width - 1]], np.float32)
    at = product(warps, grid) + last / 2
    inside = jnp.logical_and(*jnp.unstack((at >= -0.5) & (at <= last + 0.5), axis=-2))
    at = jnp.clip(jnp.nan_to_num(at), 0, last)
    corner = jnp.minimum(jnp.floor(at), last - 1)
    down, across = (
        part.reshape(*inside.shape, *[1] * len(more)) for part in jnp.unstack(at - corner, axis=-2)
    )
    index = (corner[..., 0, :] * width + corner[..., 1, :]).astype(jnp.int32)
    index += jnp.asarray(which, jnp.int32)[..., None] * (height * width)
    flat = images.reshape(-1, *more)
    a, b, c, d = (
        flat.at[index + step]
        .get(mode="promise_in_bounds", wrap_negative_indices=False)
        .astype(jnp.float32)
        for step in (0, 1, width, width + 1)
    )
    top = a + across * (b - a)
    return top + down * (c + across * (d - c) - top), inside


def search(views: Float[Array, "views r c"], image: Float[Array, "r c"]) -> tuple[Array, Array]:
    """Each view's best correlation with the image over rotations and shifts, and that warp."""
    max_shift = [round(_MAX_SHIFT * size) for size in image.shape]
    shifts = np.indices([2 * size + 1 for size in max_shift]).reshape(2, -1).T
    cos, sin = np.cos(_ANGLES), np.sin(_ANGLES)
    rotations = np.array([[cos, -sin], [sin, cos]]).transpose(2, 0, 1)

    warps = np.pad(rotations.mT, ((0, 0), (0, 0), (0, 1)))
    rotated, inside = sample(image[None], 0, jnp.asarray(warps), pixel_grid(image.shape))
    rotated = (rotated * inside).reshape(-1, *image.shape)
    padded = jnp.pad(rotated, [(0, 0), *((size, size) for size in max_shift)])

    def correlate(padded: Array) -> Array:
        strides = np.array([padded.shape[1], 1], np.int32)
        index = (shifts @ strides)[:, None] + strides @ np.indices(image.shape).reshape(2, -1)
        shifted = padded.ravel().at[index].get(mode="promise_in_bounds")
        return product(views.reshape(len(views), -1), shifted.T)

    # The image is rotated before this loop, or XLA would rotate each pixel again for every shift.
    scores = jax.lax.map(correlate, padded).swapaxes(0, 1).reshape(len(views), -1)
    rotation, shift = jnp.divmod(scores.argmax(1), len(shifts))
    moves = jnp.asarray(max_shift - shifts, jnp.float32)[shift]
    norms = jnp.sqrt(jnp.sum(views**2, (1, 2)) + 1e-12)
    return scores.max(1) / norms, jnp.concatenate(
        [jnp.asarray(rotations)[rotation], moves[..., None]], -1
    )


def align(
    views: Float[Array, "views r c"],
    image: Float[Array, "r c"],
    mask: Float[Array, "r c"],
    warps: Float[Array, "views 2 3"],
    is_xray: Bool[Array, ""],
) -> tuple[Float[Array, "views 2 3"], Float[Array, " views"]]:
    """Refine the affine warp from the image to each view, by robust Gauss-Newton steps.

    It returns the warps and the correlations that they give. Where a view is exactly 0, an X-ray
    may show anything, such as a headrest or a neck, so those pixels are ignored.
    """
    grid, target, which = pixel_grid(image.shape), image.ravel(), jnp.arange(len(views))
    # The Jacobian is that of the image, not of a view (the inverse compositional method). All views
    # share it, so one matrix product gives all their normal equations.
    jacobian = (jnp.stack(jnp.gradient(image)).reshape(2, 1, -1) * grid).reshape(6, -1)
    outer = (jacobian[:, None] * jacobian).reshape(36, -1)

    # The samples are carried from step to step, or XLA would compute them again for each use.
    def step(state: tuple[Array, Array, Array], _: None) -> tuple[Any, tuple[Array, Array]]:
        warps, found, inside = state
        blank = is_xray & inside & (found == 0)
        counted, residual = (inside & ~blank) * mask.ravel(), target - found
        weights = counted / (1 + residual**2)
        normal = product(weights, outer.T).reshape(-1, 6, 6)
        normal += 1e-3 * np.eye(6, dtype=np.float32) * (normal + 1)
        gradient = product(weights * residual, jacobian.T)
        change = jax.scipy.linalg.solve(normal, gradient[..., None], assume_a="pos")
        power = product((~blank).astype(jnp.float32), target**2) * jnp.sum(counted * found**2, 1)
        scores = product(counted * found, target) * jax.lax.rsqrt(power + 1e-12)
        # Detail that a view lacks inflates the normal matrix, so a full step would fall short.
        moved = warps + matmul(warps[..., :2], 1.5 * change.reshape(-1, 2, 3))
        return (moved, *sample(views, which, moved, grid)), (warps, scores)

    start = warps, *sample(views, which, warps, grid)
    tried, scores = jax.lax.scan(step, start, length=_STEPS)[1]
    return tried[scores.argmax(0), which], scores.max(0)
