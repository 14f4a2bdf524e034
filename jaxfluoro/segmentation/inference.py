"""The first half of `segment`: preprocess an image, and run the network on it."""

from typing import NamedTuple

import jax
import jax.numpy as jnp
from jaxtyping import Array, Bool, Float

from ..geometry.camera import Camera
from .atlas import Atlas, Located
from .context import Network, Prediction, predict
from .features import Picture, align_and_restore, features_at, fill_foreign
from .restoration import map_histogram
from .signatures import Signatures, is_learned, nearest_learned
from .window import covered, find_window, to_views


class Preprocessed(NamedTuple):
    """An image that is ready for the network.

    Attributes:
        window: The mapping from its pixels to those of the training views.
        image: The image mapped to a DRR's values, scaled from 0 to 1.
        field: The pixels that are in its own field and in that of the training views.
        known: The pixels that can be segmented.
        foreign: The pixels that the caller marked as foreign, or None.
        picture: The image resampled to the grid of the training views.
    """

    window: Float[Array, "2 2"]
    image: Float[Array, "r c"]
    field: Bool[Array, "r c"]
    known: Bool[Array, "r c"]
    foreign: Bool[Array, "r c"] | None
    picture: Picture


class Inference(NamedTuple):
    """The network's prediction, what `restore` added to the image, and the aligned atlas."""

    prediction: Prediction
    change: Float[Array, "r c"]
    located: Located


@jax.jit
def preprocess(
    signatures: Signatures,
    image: Float[Array, "r c"],
    mask: Bool[Array, "r c"] | None,
    camera: Camera | None,
    foreign: Float[Array, "r c"] | None,
) -> Preprocessed:
    """Preprocess a DRR, or an X-ray if there is a `mask`. `foreign` is as for `segment`."""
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
    return Preprocessed(window, mapped, field, known, given, picture)


@jax.jit
def infer(
    atlas: Atlas, network: Network, picture: Picture, is_xray: Bool[Array, ""] | bool
) -> Inference:
    """Align the atlas with the picture, and predict the path of each pixel."""
    is_xray, shape = jnp.asarray(is_xray), picture.image.shape
    restored, located = align_and_restore(atlas, picture, jnp.ones(len(atlas.maps), bool), is_xray)
    restored = fill_foreign(restored, located)
    pixels = jnp.arange(picture.image.size, dtype=jnp.int32)
    prediction = predict(network, atlas, features_at(pixels, restored, located, is_xray).stacked())
    prediction = jax.tree.map(lambda part: part.reshape(*shape, *part.shape[1:]), prediction)
    change = picture.seen * (restored.image - picture.image)
    return Inference(prediction, change, located)
