"""The atlas, which tells where in the anatomy a pixel lies.

A pixel's position on the detector says little once the patient has moved. So an image is aligned in
2D with the training views that it most resembles. What those views hold at the aligned position
then gives a first estimate of the pixel's path.
"""

from typing import Any, NamedTuple, final

import equinox as eqx
import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Bool, Float

from ..geometry.linalg import product
from .alignment import align, fine_step, pixel_grid, sample, search, textures

#: The number of principal components of the paths that an atlas keeps.
COMPONENTS = 10

# Bone is too thin to show in the principal components, so its coordinate is weighted by this.
_BONE_WEIGHT = 10
# The number of views that are aligned with an image, and of the best ones that are blended.
_ALIGNED, _BLENDED = 24, 6
# The temperature of the softmax that turns the views' correlations into blending weights.
_TEMPERATURE = 0.03
#: An X-ray is compared with the atlas only where less than this fraction of the ray lies beyond the
#: ends of the CT.
MAX_PAST = 0.2
#: A pixel under this fraction of the largest value is air, where an X-ray may show a headrest.
AIR = 0.02
# To keep saved files small, each channel is quantized to at most this many steps on each side of 0.
_STEPS = 256
# A quantization step may grow to this fraction of the mean difference between adjacent pixels.
_ROUNDING = 0.7
# Beyond this many views, that fraction grows with their number, which bounds the size of a file.
_MANY_VIEWS = 80


class Maps(NamedTuple):
    """What an atlas holds at each pixel.

    Attributes:
        value: The value of the DRR, scaled from 0 to 1.
        padding: The path's padding, as a fraction of its total length.
        components: The principal components of the embedded path.
        past: The fraction of the ray's course through the patient that is beyond the ends of the
            CT.
    """

    value: Float[Array, "*n"]
    padding: Float[Array, "*n"]
    components: Float[Array, "*n components"]
    past: Float[Array, "*n"]

    def stacked(self) -> Float[Array, "*n channels"]:
        """The maps as the channels of one array."""
        value, padding, components, past = self
        return jnp.concatenate([jnp.stack([value, padding], -1), components, past[..., None]], -1)

    @classmethod
    def from_stacked(cls, channels: Float[Array, "*n channels"]) -> "Maps":
        """The inverse of `stacked`."""
        return cls(channels[..., 0], channels[..., 1], channels[..., 2:-1], channels[..., -1])


@final
class Atlas(eqx.Module):
    """A compact copy of the training views.

    Attributes:
        maps: The stacked `Maps` of each view.
        coarse: The low-resolution texture (band-passed image) of each view, for the search. Channel
            0 is compared with DRRs. Channel 1 leaves out air and the ends of the CT, for X-rays.
        fine: The same at twice the resolution, for the affine refinement.
        mean: The mean embedded path.
        basis: The change in the embedded path for one unit of each principal component.
    """

    maps: Float[Array, "*batch views rows columns channels"]
    coarse: Float[Array, "*batch views a b 2"]
    fine: Float[Array, "*batch views c d 2"]
    mean: Float[Array, "*batch inner"]
    basis: Float[Array, "*batch components inner"]


class Located(NamedTuple):
    """An atlas aligned with an image.

    Attributes:
        maps: The blended maps of the best views, at the image's pixels.
        cover: The total blending weight, from 0 to 1, of the views that cover each pixel.
        match: The correlation of the image with the best view.
    """

    maps: Maps
    cover: Float[Array, "rows columns"]
    match: Float[Array, ""]


def build_atlas(
    images: Float[Array, "views r c"],
    padding: Float[Array, "views r c"],
    points: Float[Array, "views r c inner"],
    past: Float[Array, "views r c"],
    is_bone: Bool[Array, " inner"],
) -> Atlas:
    """Build an atlas from the training views.

    `images`, `padding` and `past` are as in `Maps`, and `points` holds the embedded paths.
    `is_bone` marks the coordinate of an embedded path that measures its bone.
    """
    some = points.reshape(-1, points.shape[-1])[::17].astype(jnp.float32)
    mean = some.mean(0)
    emphasis = jnp.where(is_bone, jnp.float32(_BONE_WEIGHT), 1)
    some = (some - mean) * emphasis
    basis = jnp.linalg.eigh(product(some.T, some))[1].T[-COMPONENTS:]

    def view(image: Array, padding: Array, points: Array, past: Array) -> tuple[Array, ...]:
        maps = Maps(image, padding, product(points - mean, (basis * emphasis).T), past).stacked()

        def texture(is_xray: Array) -> tuple[Array, Array]:
            mask = (~is_xray | (past < MAX_PAST)).astype(jnp.float32)
            coarse, _, fine, _ = textures(image, mask, jnp.where(is_xray, AIR, -jnp.inf))
            return coarse, fine

        both = jax.lax.map(texture, jnp.array([False, True]))
        return maps.astype(jnp.float16), *(jnp.moveaxis(part, 0, -1) for part in both)

    maps, coarse, fine = jax.lax.map(lambda one: view(*one), (images, padding, points, past))
    return Atlas(_rounded(maps), _rounded(coarse), _rounded(fine), mean, basis / emphasis)


def locate(
    atlas: Atlas,
    image: Float[Array, "r c"],
    mask: Float[Array, "r c"],
    allowed: Bool[Array, " views"],
    is_xray: Bool[Array, ""],
) -> Located:
    """Align the `allowed` views with an image of their size, and blend the best."""
    coarse, _, fine, seen = textures(image, mask)
    kind = is_xray.astype(jnp.int32)
    scores, warps = search(atlas.coarse[..., kind], coarse)
    views = jax.lax.top_k(jnp.where(allowed, scores, -jnp.inf), min(_ALIGNED, len(scores)))[1]
    starts = warps[views] * np.array([1, 1, 2], np.float32)
    warps, scores = align(atlas.fine[views][..., kind], fine, seen, starts, is_xray)
    scores, best = jax.lax.top_k(jnp.where(allowed[views], scores, -1), min(_BLENDED, len(views)))
    weights, grid = jax.nn.softmax(scores / _TEMPERATURE), pixel_grid(image.shape)

    def add(sums: tuple[Array, Array], one: tuple[Array, Array, Array]) -> tuple[Any, None]:
        view, warp, weight = one
        warp *= np.array([1, 1, fine_step(image.shape)], np.float32)
        maps, inside = sample(atlas.maps, view, warp, grid)
        # A pixel that no view covers takes the values at the views' nearest borders.
        weight *= jnp.where(inside, 1, jnp.float32(1e-4))
        return (sums[0] + weight[:, None] * maps, sums[1] + weight), None

    zeros = (
        jnp.zeros((image.size, atlas.maps.shape[-1]), jnp.float32),
        jnp.zeros_like(image).ravel(),
    )
    total, cover = jax.lax.scan(add, zeros, (views[best], warps[best], weights))[0]
    maps = (total / cover[:, None]).reshape(*image.shape, -1)
    return Located(Maps.from_stacked(maps), cover.reshape(image.shape), scores[0])


def rounding_steps(largest: Float[Any, "*n"]) -> Float[Array, "*n"]:
    """The quantization step, a power of two, for a channel with this largest magnitude."""
    exponents = jnp.frexp(jnp.maximum(largest, 0.02).astype(jnp.float32) * (1 - 2**-12))[1]
    return jnp.ldexp(jnp.float32(1 / _STEPS), exponents)


def _rounded(images: Float[Array, "views r c channels"]) -> Float[Array, "views r c channels"]:
    def measure(one: Array) -> tuple[Array, Array]:
        one = one.astype(jnp.float32)
        return jnp.abs(one).max((0, 1)), jnp.abs(jnp.diff(one, axis=1)).mean((0, 1))

    largest, roughness = jax.lax.map(measure, images)
    allowed = _ROUNDING * max(1, len(images) / _MANY_VIEWS) * roughness.mean(0)
    steps = rounding_steps(jnp.maximum(largest.max(0), allowed * _STEPS / 2))
    return (jnp.round(images / steps) * steps).astype(images.dtype)
