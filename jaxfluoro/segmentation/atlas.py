"""Where in the anatomy a pixel lies.

A pixel's place on the detector says little once the patient has moved. So an image is aligned in 2D
with the training views that it most resembles, and its position is what they hold there.
"""

import math
from typing import Any, NamedTuple, final

import equinox as eqx
import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Bool, Float

from ..geometry.images import blur, resample
from ..geometry.linalg import product

#: The principal components of the paths that an atlas keeps.
COMPONENTS = 9

# Views are aligned on about this many pixels a side, after a search on half as many.
_SIDE = 60
# The search's turns in radians, and its longest shift as a fraction of the side.
_TURNS = np.radians(np.linspace(-20, 20, 9, dtype=np.float32))
_REACH = 0.24
# The views that are aligned, the Gauss-Newton steps for each, and the views that are blended.
_ALIGNED, _STEPS, _BLENDED = 12, 6, 5
# A view that correlates this much worse than another counts 1/e as much.
_SOFTNESS = 0.03


@final
class Atlas(eqx.Module):
    """Training views, in brief.

    Attributes:
        maps: For each pixel, its value from 0 to 1, its padding as a fraction of a path's length,
            and the principal components of its embedded path.
        coarse: Band-passed views, for the search.
        fine: The same at twice the size, for the alignment.
        mean: The mean embedded path.
        basis: The principal directions.
    """

    maps: Float[Array, "*batch views rows columns channels"]
    coarse: Float[Array, "*batch views a b"]
    fine: Float[Array, "*batch views c d"]
    mean: Float[Array, "*batch inner"]
    basis: Float[Array, "*batch components inner"]


class Located(NamedTuple):
    """An atlas's `maps` at an image's pixels, how far it covers each, and the best correlation."""

    maps: Float[Array, "rows columns channels"]
    cover: Float[Array, "rows columns"]
    match: Float[Array, ""]


def build_atlas(
    images: Float[Array, "views r c"],
    padding: Float[Array, "views r c"],
    points: Float[Array, "views r c inner"],
) -> Atlas:
    """From views on a scale of 0 to 1, with each pixel's fraction of padding and embedded path."""
    some = points.reshape(-1, points.shape[-1])[::17].astype(jnp.float32)
    mean = some.mean(0)
    scatter = product((some - mean).T, some - mean)
    basis = jnp.linalg.eigh(scatter)[1].T[-COMPONENTS:]

    def view(image: Array, padding: Array, points: Array) -> tuple[Array, ...]:
        parts = product(points - mean, basis.T)
        maps = jnp.concatenate([image[..., None], padding[..., None], parts], -1)
        return maps.astype(jnp.float16), *_textures(image, jnp.ones_like(image))[::2]

    maps, coarse, fine = jax.lax.map(lambda one: view(*one), (images, padding, points))
    return Atlas(maps, coarse, fine, mean, basis)


def locate(
    atlas: Atlas,
    image: Float[Array, "r c"],
    mask: Float[Array, "r c"],
    allowed: Bool[Array, " views"],
) -> Located:
    """Align the `allowed` views with an image of their size, and blend the best."""
    coarse, _, fine, seen = _textures(image, mask)
    scores, warps = _search(atlas.coarse, coarse)
    views = jax.lax.top_k(jnp.where(allowed, scores, -jnp.inf), min(_ALIGNED, len(scores)))[1]
    slopes = _slopes(fine)

    def align(view: Array) -> tuple[Array, Array]:
        start = warps[view].at[:, 2].multiply(2)
        return _align(atlas.fine[view], fine, seen, slopes, start)

    warps, scores = jax.lax.map(align, views)
    scores, best = jax.lax.top_k(jnp.where(allowed[views], scores, -1), min(_BLENDED, len(views)))
    weights, grid = jax.nn.softmax(scores / _SOFTNESS), _grid(image.shape)

    def add(sums: tuple[Array, Array], one: tuple[Array, Array, Array]) -> tuple[Any, None]:
        view, warp, weight = one
        warp = warp.at[:, 2].multiply(_step(image.shape))
        maps, inside = _sample(atlas.maps[view].astype(jnp.float32), warp, grid)
        # Where no view reaches, their nearest edges stand in.
        weight *= jnp.where(inside, 1, jnp.float32(1e-4))
        return (sums[0] + weight[:, None] * maps, sums[1] + weight), None

    zeros = (
        jnp.zeros((image.size, atlas.maps.shape[-1]), jnp.float32),
        jnp.zeros_like(image).ravel(),
    )
    total, cover = jax.lax.scan(add, zeros, (views[best], warps[best], weights))[0]
    maps = (total / cover[:, None]).reshape(*image.shape, -1)
    return Located(maps, cover.reshape(image.shape), scores[0])


def smooth(images: Float[Array, "*n r c"], mask: Float[Array, "r c"], sigma: Any) -> Array:
    """A Gaussian blur of the pixels in the mask alone."""
    both = blur(jnp.concatenate([(images * mask).reshape(-1, *mask.shape), mask[None]]), sigma)
    return (both[:-1] / (both[-1] + 1e-4)).reshape(images.shape)


def _step(shape: tuple[int, ...]) -> float:
    return max(1.0, math.sqrt(math.prod(shape)) / _SIDE)


def _textures(image: Float[Array, "r c"], mask: Float[Array, "r c"]) -> list[Array]:
    """The image band-passed and of even contrast, and its mask: coarse, then fine."""
    found = []
    for step in (2 * _step(image.shape), _step(image.shape)):
        rows, columns = (max(2, int(size / step)) for size in image.shape)
        corner = (np.subtract(image.shape, 1) - step * np.array([rows - 1, columns - 1])) / 2
        small, seen = resample(
            jnp.stack([image * mask, mask]), corner, np.full(2, step), (rows, columns)
        )
        small, seen = small / (seen + 1e-6), (seen > 0.9).astype(jnp.float32)
        band = seen * (smooth(small, seen, 0.6) - smooth(small, seen, 2.0))
        power = smooth(band**2, seen, 2.5)
        found += [band * jax.lax.rsqrt(power + 0.03 * power.mean() + 1e-12), seen]
    return found


def _grid(shape: tuple[int, ...]) -> Float[np.ndarray, "3 pixels"]:
    """The (row, column, 1) of each pixel, from the middle of the image."""
    index = np.indices(shape).reshape(2, -1) - (np.array(shape)[:, None] - 1) / 2
    return np.vstack([index, np.ones(index.shape[1])]).astype(np.float32)


def _sample(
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


def _search(views: Float[Array, "views r c"], image: Float[Array, "r c"]) -> tuple[Array, Array]:
    """Each view's best correlation with the image over turns and shifts, and the warp to it."""
    reach = [round(_REACH * size) for size in image.shape]
    shifts = np.indices([2 * size + 1 for size in reach]).reshape(2, -1).T
    cos, sin = np.cos(_TURNS), np.sin(_TURNS)
    turns = np.array([[cos, -sin], [sin, cos]]).transpose(2, 0, 1)

    def rotate(turn: Array) -> Array:
        turned, inside = _sample(image, jnp.pad(turn.T, ((0, 0), (0, 1))), _grid(image.shape))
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
    return scores.max(1), jnp.concatenate([jnp.asarray(turns)[turn], moves[..., None]], -1)


def _slopes(image: Float[Array, "r c"]) -> Float[Array, "6 pixels"]:
    """The image's derivatives by the six numbers of a warp."""
    return (jnp.stack(jnp.gradient(image)).reshape(2, 1, -1) * _grid(image.shape)).reshape(6, -1)


def _align(
    view: Float[Array, "r c"],
    image: Float[Array, "r c"],
    seen: Float[Array, "r c"],
    slopes: Float[Array, "6 pixels"],
    warp: Float[Array, "2 3"],
) -> tuple[Float[Array, "2 3"], Float[Array, ""]]:
    """The affine warp from the image to the view, by robust Gauss-Newton, and their correlation."""
    grid, wanted = _grid(image.shape), image.ravel()

    # The samples are carried from step to step, or XLA would take them again for each use.
    def step(state: tuple[Array, Array, Array], _: None) -> tuple[Any, tuple[Array, Array]]:
        warp, found, inside = state
        counted, residual = inside * seen.ravel(), wanted - found
        weighted = slopes * (counted / (1 + residual**2))
        normal = product(weighted, slopes.T)
        normal += jnp.diag(1e-3 * jnp.diag(normal) + 1e-3)
        # Detail that the view lacks stiffens the equations, so full steps fall short.
        change = 1.5 * jnp.linalg.solve(normal, product(weighted, residual)).reshape(2, 3)
        power = jnp.sum(wanted**2) * jnp.sum(counted * found**2)
        score = jnp.sum(counted * found * wanted) * jax.lax.rsqrt(power + 1e-12)
        moved = warp + product(warp[:, :2], change)
        return (moved, *_sample(view, moved, grid)), (warp, score)

    warps, scores = jax.lax.scan(step, (warp, *_sample(view, warp, grid)), length=_STEPS)[1]
    return warps[scores.argmax()], scores.max()
