"""The features of a pixel, which are the inputs of the `context` network."""

import itertools
from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Bool, Float, Int32

from .alignment import smooth
from .atlas import Atlas, Located, Maps, locate
from .restoration import restore, standardized

# Features are sampled from three planes: the image mapped to a DRR's values, its difference from
# the atlas, and the unmapped image, in which an instrument still stands out from dense bone.
_IMAGE, _DIFFERENCE, _UNMAPPED = range(3)
# The sigmas in pixels of the blurs at which the planes are sampled.
_SIGMAS = np.array([0.1, 1.2, 3.5, 9.0], np.float32)
_AROUND = [step for step in itertools.product((-1, 0, 1), repeat=2) if any(step)]
# Rings of eight samples, as (plane, blur, radius). Reversing a ring pairs each sample with the
# opposite one.
_RIDGE_RINGS = [(_UNMAPPED, 0, 1), (_UNMAPPED, 0, 6), (_DIFFERENCE, 0, 1), (_DIFFERENCE, 1, 6)]
_RINGS = [*_RIDGE_RINGS, (_IMAGE, 1, 3), (_IMAGE, 2, 8), (_IMAGE, 3, 20)]
# The samples (taps), as (plane, blur, rows down, columns right). The pixel's own value is
# subtracted from each.
_TAPS = np.array(
    [(plane, blur, radius * r, radius * c) for plane, blur, radius in _RINGS for r, c in _AROUND]
    + [(_DIFFERENCE, blur, 0, 0) for blur in (1, 2, 3)]
)
# The sigma in pixels of the blur that fills in foreign pixels.
_FILL_SIGMA = 5.0


class Features(NamedTuple):
    """The network's inputs at some pixels. Saved networks depend on the order of the fields.

    Attributes:
        atlas_value: `Maps.value` of the aligned atlas.
        atlas_padding: `Maps.padding` of the aligned atlas.
        atlas_components: `Maps.components` of the aligned atlas.
        own: The pixel's value in each of the three planes.
        surroundings: Blurred samples of the planes at and around the pixel, minus its own value.
        ridges: One value for each inner ring, which is negative if the pixel is brighter than two
            opposite samples, as on a wire.
        row: The pixel's row, as a fraction of the image's height.
        column: The pixel's column, as a fraction of the image's width.
        cover: The total weight of the blended views that cover the pixel.
        match: The image's correlation with the best view.
        is_xray: 1 for an X-ray, and 0 for a DRR.
        past: The fraction of the ray that is beyond the ends of the CT.
    """

    atlas_value: Float[Array, "*n"]
    atlas_padding: Float[Array, "*n"]
    atlas_components: Float[Array, "*n components"]
    own: Float[Array, "*n planes"]
    surroundings: Float[Array, "*n taps"]
    ridges: Float[Array, "*n rings"]
    row: Float[Array, "*n"]
    column: Float[Array, "*n"]
    cover: Float[Array, "*n"]
    match: Float[Array, "*n"]
    is_xray: Float[Array, "*n"]
    past: Float[Array, "*n"]

    def stacked(self) -> Float[Array, "n inputs"]:
        """The features of a list of pixels, as the columns of one array."""
        return jnp.column_stack(self)

    @classmethod
    def from_stacked(cls, inputs: Float[Array, "n inputs"]) -> "Features":
        """The inverse of `stacked`."""
        # Two scalars come first, then four vectors, and then the other scalars.
        widths = np.array([2, 0, 3, len(_TAPS), len(_RIDGE_RINGS), len(cls._fields) - 6])
        # An atlas of paths with few bins has fewer components than usual.
        widths[1] = inputs.shape[1] - widths.sum()
        first, *vectors, last = jnp.split(inputs, np.cumsum(widths[:-1]).tolist(), 1)
        return cls(*first.T, *vectors, *last.T)


class Picture(NamedTuple):
    """An image resampled to the grid of the training views.

    Attributes:
        image: The image mapped to a DRR's values, scaled from 0 to 1.
        unmapped: The image with its original values, on any scale.
        seen: 1 where the image has pixels, and 0 elsewhere.
        clear: `seen` without the pixels that are already known to be foreign.
    """

    image: Float[Array, "r c"]
    unmapped: Float[Array, "r c"]
    seen: Float[Array, "r c"]
    clear: Float[Array, "r c"]


def align_and_restore(
    atlas: Atlas, picture: Picture, allowed: Bool[Array, " views"], is_xray: Bool[Array, ""]
) -> tuple[Picture, Located]:
    """Align the `allowed` views of the atlas with a picture, and undo an X-ray's processing."""
    image, unmapped, _, clear = picture
    # Histogram matching can erase faint anatomy if the X-ray shows much that the CT lacks, so the
    # unmapped image is added to the one that is aligned.
    both = standardized(jnp.stack([image, unmapped]), clear)
    located = locate(atlas, jnp.where(is_xray, both[0] + both[1], image), clear, allowed, is_xray)
    restored = jax.lax.cond(is_xray, lambda: restore(image, both, clear, located), lambda: image)
    return picture._replace(image=restored), located


def fill_foreign(picture: Picture, located: Located) -> Picture:
    """Fill in the pixels that are known to be foreign. The network was trained without holes."""
    image, unmapped, seen, clear = picture
    hidden = seen > clear
    unmapped = jnp.where(hidden, smooth(unmapped, clear, _FILL_SIGMA), unmapped)
    return Picture(jnp.where(hidden, located.maps.value, image), unmapped, seen, clear)


def features_at(
    pixels: Int32[Array, " n"], picture: Picture, located: Located, is_xray: Bool[Array, ""]
) -> Features:
    """The features of the pixels at these flat indices, from the results of `align_and_restore`."""
    image, unmapped, seen, _ = picture
    rows, columns = image.shape
    sharp = jnp.stack([image, image - located.maps.value, standardized(unmapped, seen)])
    blurred = jax.lax.map(lambda sigma: smooth(sharp, seen, sigma), _SIGMAS)
    margin = int(np.abs(_TAPS[:, 2:]).max())
    planes = jnp.pad(blurred.swapaxes(0, 1), ((0, 0), (0, 0), (margin,) * 2, (margin,) * 2), "edge")
    taps = np.ravel_multi_index((_TAPS + [0, 0, margin, margin]).T, planes.shape).astype(np.int32)
    row, column = jnp.divmod(pixels, columns)
    index = (row * planes.shape[-1] + column)[:, None] + taps
    samples = planes.ravel().at[index].get(mode="promise_in_bounds", wrap_negative_indices=False)
    own = sharp.reshape(3, -1).T[pixels]
    samples -= own[:, _TAPS[:, 0]]
    rings = samples[:, : len(_RIDGE_RINGS) * len(_AROUND)].reshape(len(pixels), -1, len(_AROUND))
    maps = Maps.from_stacked(located.maps.stacked().reshape(image.size, -1)[pixels])
    return Features(
        atlas_value=maps.value,
        atlas_padding=maps.padding,
        atlas_components=maps.components,
        own=own,
        surroundings=samples,
        ridges=jnp.maximum(rings, rings[..., ::-1]).min(-1),
        row=row.astype(jnp.float32) / rows,
        column=column.astype(jnp.float32) / columns,
        cover=located.cover.ravel()[pixels],
        match=jnp.full(pixels.shape, located.match),
        is_xray=jnp.full(pixels.shape, is_xray, jnp.float32),
        past=maps.past,
    )
