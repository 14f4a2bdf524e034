"""The first half of `segment`: an image at the training views' size, and what is seen in it."""

from typing import NamedTuple

import jax
import jax.numpy as jnp
from jaxtyping import Array, Bool, Float

from ..geometry.camera import Camera
from .atlas import Atlas, Located
from .context import Network, Prediction, predict
from .features import Picture, features_at, fill_foreign, place
from .restoration import map_histogram
from .signatures import Signatures, is_learned, nearest_learned
from .window import covered, find_window, to_views


class Reading(NamedTuple):
    """An image on a DRR's scale of 0 to 1, with what it is known to show, and the same in small."""

    window: Float[Array, "2 2"]
    image: Float[Array, "r c"]
    field: Bool[Array, "r c"]
    known: Bool[Array, "r c"]
    foreign: Bool[Array, "r c"] | None
    picture: Picture


class Percept(NamedTuple):
    """The network's answer, what `restore` added to the image, and the aligned atlas."""

    guess: Prediction
    change: Float[Array, "r c"]
    located: Located


@jax.jit
def read(
    signatures: Signatures,
    image: Float[Array, "r c"],
    mask: Bool[Array, "r c"] | None,
    camera: Camera | None,
    foreign: Float[Array, "r c"] | None,
) -> Reading:
    """A DRR, or an X-ray if it has a `mask`, with any map of what is `foreign`."""
    pixel_bins, trained = signatures.pixel_bins, signatures.camera.shape
    window = find_window(signatures.camera, camera, image.shape)
    field = covered(window, image.shape, trained)
    if mask is None:
        shown = is_learned(
            signatures, image, nearest_learned(signatures.weights)[pixel_bins(image)]
        )
    else:
        shown = field = field & mask
    given = None if foreign is None else field & (foreign > 0.5)
    known = shown if given is None else shown & ~given
    unmapped, clear = to_views(image, known, window, trained)
    seen = clear if given is None else to_views(image, known | given, window, trained)[1]
    if mask is None:
        mapped = pixel_bins.fraction(image)
    else:
        mapped = map_histogram(image, known, clear, signatures.atlas)
    picture = Picture(to_views(mapped, known, window, trained)[0], unmapped, seen, clear)
    return Reading(window, mapped, field, known, given, picture)


@jax.jit
def perceive(
    atlas: Atlas, network: Network, picture: Picture, is_xray: Bool[Array, ""] | bool
) -> Percept:
    """Locate the picture in the atlas, and ask the network about each pixel."""
    is_xray, shape = jnp.asarray(is_xray), picture.image.shape
    restored, located = place(atlas, picture, jnp.ones(len(atlas.maps), bool), is_xray)
    restored = fill_foreign(restored, located)
    pixels = jnp.arange(picture.image.size, dtype=jnp.int32)
    guess = predict(network, atlas, features_at(pixels, restored, located, is_xray).stacked())
    guess = jax.tree.map(lambda part: part.reshape(*shape, *part.shape[1:]), guess)
    change = picture.seen * (restored.image - picture.image)
    return Percept(guess, change, located)
