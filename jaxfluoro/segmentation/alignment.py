"""Aligning two images in 2D: a search over turns and shifts, then an affine warp."""

import math
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Bool, Float

from ..geometry.images import blur, resample
from ..geometry.linalg import product

# Images are aligned on about this many pixels a side, after a search on half as many.
_SIDE = 60
# The search's turns in radians, and its longest shift as a fraction of the side.
_TURNS = np.radians(np.linspace(-20, 20, 9, dtype=np.float32))
_REACH = 0.24
# The Gauss-Newton steps.
_STEPS = 5


def smooth(images: Float[Array, "*n r c"], mask: Float[Array, "r c"], sigma: Any) -> Array:
    """A Gaussian blur of the pixels in the mask alone."""
    both = blur(jnp.concatenate([(images * mask).reshape(-1, *mask.shape), mask[None]]), sigma)
    return (both[:-1] / (both[-1] + 1e-4)).reshape(images.shape)


def fine_step(shape: tuple[int, ...]) -> float:
    """The pixels of an image that one pixel of its fine texture spans."""
    return max(1.0, math.sqrt(math.prod(shape)) / _SIDE)


def textures(
    image: Float[Array, "r c"], mask: Float[Array, "r c"], air: Any = -np.inf
) -> list[Array]:
    """The image band-passed and of even contrast, and its mask: coarse, then fine.

    A texture is 0 outside the mask, and where the image is no more than `air`.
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
    """The (row, column, 1) of each pixel, from the middle of the image."""
    index = np.indices(shape).reshape(2, -1) - (np.array(shape)[:, None] - 1) / 2
    return np.vstack([index, np.ones(index.shape[1])]).astype(np.float32)


def sample(
    image: Float[Array, "r c *more"], warp: Float[Array, "2 3"], grid: Float[np.ndarray, "3 n"]
) -> tuple[Float[Array, "n *more"], Bool[Array, " n"]]:
    """Bilinear samples at the warped grid, and which of them lie in the image."""
    last = np.array(image.shape[:2], np.float32)[:, None] - 1
    at = product(warp, grid) + last / 2
    inside = ((at >= -0.5) & (at <= last + 0.5)).all(0)
    at = jnp.clip(jnp.nan_to_num(at), 0, last)
    corner = jnp.minimum(jnp.floor(at), last - 1)
    down, across = (at - corner).reshape(2, -1, *[1] * (image.ndim - 2))
    width, flat = image.shape[1], image.reshape(-1, *image.shape[2:])
    index = (corner[0] * width + corner[1]).astype(jnp.int32)
    a, b, c, d = (
        flat.at[index + step].get(mode="promise_in_bounds", wrap_negative_indices=False)
        for step in (0, 1, width, width + 1)
    )
    top = a + across * (b - a)
    return top + down * (c + across * (d - c) - top), inside


def search(views: Float[Array, "views r c"], image: Float[Array, "r c"]) -> tuple[Array, Array]:
    """Each view's best correlation with the image over turns and shifts, and the warp to it."""
    reach = [round(_REACH * size) for size in image.shape]
    shifts = np.indices([2 * size + 1 for size in reach]).reshape(2, -1).T
    cos, sin = np.cos(_TURNS), np.sin(_TURNS)
    turns = np.array([[cos, -sin], [sin, cos]]).transpose(2, 0, 1)

    def rotate(turn: Array) -> Array:
        turned, inside = sample(image, jnp.pad(turn.T, ((0, 0), (0, 1))), pixel_grid(image.shape))
        return jnp.pad((turned * inside).reshape(image.shape), [(size, size) for size in reach])

    def correlate(padded: Array) -> Array:
        strides = np.array([padded.shape[1], 1], np.int32)
        index = (shifts @ strides)[:, None] + strides @ np.indices(image.shape).reshape(2, -1)
        shifted = padded.ravel().at[index].get(mode="promise_in_bounds")
        return product(views.reshape(len(views), -1), shifted.T)

    # Turning comes first, or XLA would turn each pixel again for every shift.
    scores = (
        jax.lax.map(correlate, jax.vmap(rotate)(jnp.asarray(turns)))
        .swapaxes(0, 1)
        .reshape(len(views), -1)
    )
    turn, shift = jnp.divmod(scores.argmax(1), len(shifts))
    moves = jnp.asarray(reach - shifts, jnp.float32)[shift]
    norms = jnp.sqrt(jnp.sum(views**2, (1, 2)) + 1e-12)
    return scores.max(1) / norms, jnp.concatenate([jnp.asarray(turns)[turn], moves[..., None]], -1)


def warp_slopes(image: Float[Array, "r c"]) -> Float[Array, "6 pixels"]:
    """The image's derivatives by the six numbers of a warp."""
    return (jnp.stack(jnp.gradient(image)).reshape(2, 1, -1) * pixel_grid(image.shape)).reshape(
        6, -1
    )


def align(
    view: Float[Array, "r c"],
    image: Float[Array, "r c"],
    seen: Float[Array, "r c"],
    slopes: Float[Array, "6 pixels"],
    warp: Float[Array, "2 3"],
    is_xray: Bool[Array, ""],
) -> tuple[Float[Array, "2 3"], Float[Array, ""]]:
    """The affine warp from the image to the view, by robust Gauss-Newton, and their correlation.

    Where the view is exactly 0 an X-ray may show anything, such as a headrest or a neck.
    """
    grid, wanted = pixel_grid(image.shape), image.ravel()

    # The samples are carried from step to step, or XLA would take them again for each use.
    def step(state: tuple[Array, Array, Array], _: None) -> tuple[Any, tuple[Array, Array]]:
        warp, found, inside = state
        blank = is_xray & inside & (found == 0)
        counted, residual = (inside & ~blank) * seen.ravel(), wanted - found
        weighted = slopes * (counted / (1 + residual**2))
        normal = product(weighted, slopes.T)
        normal += jnp.diag(1e-3 * jnp.diag(normal) + 1e-3)
        # Detail that the view lacks stiffens the equations, so full steps fall short.
        change = 1.5 * jnp.linalg.solve(normal, product(weighted, residual)).reshape(2, 3)
        power = jnp.sum(~blank * wanted**2) * jnp.sum(counted * found**2)
        score = jnp.sum(counted * found * wanted) * jax.lax.rsqrt(power + 1e-12)
        moved = warp + product(warp[:, :2], change)
        return (moved, *sample(view, moved, grid)), (warp, score)

    warps, scores = jax.lax.scan(step, (warp, *sample(view, warp, grid)), length=_STEPS)[1]
    return warps[scores.argmax()], scores.max()
