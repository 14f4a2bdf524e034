"""What the `context` network is told about a pixel."""

import itertools
from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Bool, Float, Int32

from .alignment import smooth
from .atlas import Atlas, Located, Maps, locate
from .restoration import restore, standardized

# The three planes that are read: the image as a DRR, its difference from the atlas, and the image
# as it came, in which an instrument still stands out from dense bone.
_IMAGE, _DIFFERENCE, _UNMAPPED = range(3)
# The blurs in pixels at which they are read.
_SIGMAS = np.array([0.1, 1.2, 3.5, 9.0], np.float32)
_AROUND = [step for step in itertools.product((-1, 0, 1), repeat=2) if any(step)]
# Rings of eight taps, as (plane, blur, radius). Reversed, each tap of a ring faces its opposite.
_RIDGE_RINGS = [(_UNMAPPED, 0, 1), (_UNMAPPED, 0, 6), (_DIFFERENCE, 0, 1), (_DIFFERENCE, 1, 6)]
_RINGS = [*_RIDGE_RINGS, (_IMAGE, 1, 3), (_IMAGE, 2, 8), (_IMAGE, 3, 20)]
# What is read, less the pixel's own value: (plane, blur, rows down, columns right).
_TAPS = np.array(
    [(plane, blur, far * r, far * c) for plane, blur, far in _RINGS for r, c in _AROUND]
    + [(_DIFFERENCE, blur, 0, 0) for blur in (1, 2, 3)]
)
# The blur in pixels that fills in foreign pixels.
_FILLING = 5.0


class Features(NamedTuple):
    """The network's inputs at some pixels. Saved networks depend on their order.

    Attributes:
        atlas_value: The `Maps.value` of the aligned atlas.
        atlas_padding: Its `Maps.padding`.
        atlas_components: Its `Maps.components`.
        own: The pixel's value as a DRR, the difference of that from the atlas, and as it came.
        surroundings: The same three on rings about the pixel and blurred, less its own.
        ridges: For the inner rings, whether the pixel is brighter than those on both its sides.
        row: As a fraction of the image's height.
        column: As a fraction of its width.
        cover: The weight of the blended views that reach the pixel.
        match: The image's correlation with the best view.
        is_xray: 1 for an X-ray, and 0 for a DRR.
        past: The share of the ray that lies past the CT's ends.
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
    """An image at the size of the training views.

    Attributes:
        image: As a DRR on a scale of 0 to 1.
        unmapped: As it came, on any scale.
        seen: 1 where it has pixels, else 0.
        clear: The same, without the pixels that are already known to be foreign.
    """

    image: Float[Array, "r c"]
    unmapped: Float[Array, "r c"]
    seen: Float[Array, "r c"]
    clear: Float[Array, "r c"]


def place(
    atlas: Atlas, picture: Picture, allowed: Bool[Array, " views"], is_xray: Bool[Array, ""]
) -> tuple[Picture, Located]:
    """Locate a picture among the `allowed` views, and undo the processing of an X-ray."""
    image, unmapped, _, clear = picture
    # Histogram matching can erase faint anatomy where the X-ray shows much that the CT lacks.
    both = standardized(jnp.stack([image, unmapped]), clear)
    located = locate(atlas, jnp.where(is_xray, both[0] + both[1], image), clear, allowed, is_xray)
    restored = jax.lax.cond(is_xray, lambda: restore(image, both, clear, located), lambda: image)
    return picture._replace(image=restored), located


def fill_foreign(picture: Picture, located: Located) -> Picture:
    """Fill in the pixels that are known to be foreign. The network was trained without holes."""
    image, unmapped, seen, clear = picture
    hidden = seen > clear
    unmapped = jnp.where(hidden, smooth(unmapped, clear, _FILLING), unmapped)
    return Picture(jnp.where(hidden, located.maps.value, image), unmapped, seen, clear)


def features_at(
    pixels: Int32[Array, " n"], picture: Picture, located: Located, is_xray: Bool[Array, ""]
) -> Features:
    """The network's inputs at these flat indices of what `place` returned."""
    image, unmapped, seen, _ = picture
    rows, columns = image.shape
    sharp = jnp.stack([image, image - located.maps.value, standardized(unmapped, seen)])
    blurred = jax.lax.map(lambda sigma: smooth(sharp, seen, sigma), _SIGMAS)
    reach = int(np.abs(_TAPS[:, 2:]).max())
    planes = jnp.pad(blurred.swapaxes(0, 1), ((0, 0), (0, 0), (reach,) * 2, (reach,) * 2), "edge")
    taps = np.ravel_multi_index((_TAPS + [0, 0, reach, reach]).T, planes.shape).astype(np.int32)
    row, column = jnp.divmod(pixels, columns)
    index = (row * planes.shape[-1] + column)[:, None] + taps
    read = planes.ravel().at[index].get(mode="promise_in_bounds", wrap_negative_indices=False)
    own = sharp.reshape(3, -1).T[pixels]
    read -= own[:, _TAPS[:, 0]]
    rings = read[:, : len(_RIDGE_RINGS) * len(_AROUND)].reshape(len(pixels), -1, len(_AROUND))
    maps = Maps.from_stacked(located.maps.stacked().reshape(image.size, -1)[pixels])
    return Features(
        atlas_value=maps.value,
        atlas_padding=maps.padding,
        atlas_components=maps.components,
        own=own,
        surroundings=read,
        ridges=jnp.maximum(rings, rings[..., ::-1]).min(-1),
        row=row.astype(jnp.float32) / rows,
        column=column.astype(jnp.float32) / columns,
        cover=located.cover.ravel()[pixels],
        match=jnp.full(pixels.shape, located.match),
        is_xray=jnp.full(pixels.shape, is_xray, jnp.float32),
        past=maps.past,
    )
