"""The paper's calculation phase: from an image to its fuzzy segmentation."""

from typing import Any

import equinox as eqx
import jax
import jax.numpy as jnp
from jaxtyping import Array, Bool, Float, Int32

from ..devices import in_turn
from ..geometry.camera import Camera
from ..geometry.checks import Numbers, checked, is_traced
from ..geometry.xray import Xray
from .clusters import center_distances
from .distance import embed, unembed
from .inference import Inference, Preprocessed, infer, preprocess
from .neighbors import OFFSETS, neighbor_costs
from .objects import foreign_margins, is_foreign
from .posterior import log_prior, posterior
from .result import Segmentation, weighted
from .signatures import Signatures, nearest_learned
from .window import to_image

METHODS = ("context", "neighbors", "likelihood")

# A pixel is outside the field if more than this fraction of its ray is beyond the ends of the CT.
_OUT_OF_FIELD = 0.95


def segment(
    signatures: Signatures,
    image: Xray | Numbers,
    method: str = "context",
    *,
    foreign: Numbers | None = None,
) -> Segmentation:
    """Estimate the path of each pixel's ray, and its thickness of air, soft tissue and bone.

    A pixel's gray level selects a signature, and each clustroid (typical path) of that signature
    gets a probability. The function works under jit and vmap. Check the result's `ok`, and use only
    its `known` pixels.

    Args:
        signatures: From `learn_signatures`.
        image: A DRR [rows, columns] of the same CT, or an `Xray`. An X-ray may have any exposure,
            window and processing, because it is first mapped back to a DRR's values. The image may
            have any size. It is assumed to show the training views' field of view, unless an
            X-ray's camera says otherwise.
        method: How the probabilities are found. "likelihood" uses only the weights of the clusters.
            "neighbors" also uses the gray levels of neighboring pixels (the paper's Eq. 7).
            "context" predicts the path with a neural network, and favors the clustroids near it.
        foreign: A map [rows, columns] that is true, or over 0.5, where the image shows something
            that is not in the CT, as from `find_foreign`. Without it, an X-ray is searched for such
            objects at the resolution of the training views, where thin wires may be missed.
    """
    if method not in METHODS:
        raise ValueError(f"method must be one of {', '.join(METHODS)}, not {method!r}")
    if not isinstance(signatures, Signatures):
        raise TypeError(
            f"the first argument of segment must be Signatures, not {type(signatures).__name__}"
        )
    is_xray = isinstance(image, Xray)
    pixels, mask, camera = (
        (image.image, image.mask, image.camera) if is_xray else (image, None, None)
    )
    pixels = checked("the image", pixels, (None, None))
    if foreign is not None:
        foreign = checked("foreign", foreign, pixels.shape)
    arguments = signatures, pixels, mask, camera, foreign, method
    return _segment_in_turn(*arguments) if is_traced(arguments) else _segment(*arguments)


def _segment(
    signatures: Signatures,
    image: Float[Array, "r c"],
    mask: Bool[Array, "r c"] | None,
    camera: Camera | None,
    foreign: Float[Array, "r c"] | None,
    method: str,
) -> Segmentation:
    # The steps are separate programs, so that the largest ones, in the middle, compile only once
    # for all image sizes and methods.
    preprocessed, is_xray = preprocess(signatures, image, mask, camera, foreign), mask is not None
    inference = infer(signatures.atlas, signatures.network, preprocessed.picture, is_xray)
    margins = None
    if is_xray and foreign is None:
        inputs = preprocessed.picture, inference.located, inference.prediction.foreign
        margins = foreign_margins(signatures.pixel_bins, *inputs)
    return _assemble(signatures, preprocessed, inference, margins, is_xray, method)


@eqx.filter_custom_jvp
def _segment_in_turn(*arguments: Any) -> Segmentation:
    """Under vmap this segments one image after another, because batched gathers are slower."""
    return in_turn(_segment)(*arguments)


@_segment_in_turn.def_jvp
def _(primals: Any, tangents: Any) -> tuple[Segmentation, Segmentation]:
    return eqx.filter_jvp(_segment, primals, tangents)


@eqx.filter_jit
def _assemble(
    signatures: Signatures,
    preprocessed: Preprocessed,
    inference: Inference,
    margins: Float[Array, "a b 3"] | None,
    is_xray: bool,
    method: str,
) -> Segmentation:
    """Build the segmentation at the image's own resolution."""
    bins, (window, image, field, known, foreign, _) = signatures.bins, preprocessed
    prediction, change, located = inference
    maps = jnp.stack([prediction.error, change, located.maps.past], -1)
    error, change, past = jnp.unstack(to_image(maps, window, image.shape), axis=-1)
    levels = nearest_learned(signatures.weights)[signatures.pixel_bins.of_fraction(image + change)]
    if is_xray:
        field &= past < _OUT_OF_FIELD
    if margins is not None:
        foreign = field & is_foreign(to_image(margins, window, image.shape))
    if foreign is None:
        foreign = jnp.zeros_like(field)
    known &= field & ~foreign

    costs = None
    if method == "neighbors":
        offsets = jnp.sign(OFFSETS) * jnp.maximum(jnp.round(jnp.abs(OFFSETS) / window[1]), 1)
        costs = neighbor_costs(signatures.costs, levels, known, offsets.astype(jnp.int32))
    elif method == "context":
        costs = _distances(prediction.points, window, levels, embed(signatures.clustroids, bins))
        costs /= error[..., None]
    probabilities, uncertainty, tissues = _probabilities(
        signatures, method, is_xray, levels, known, costs
    )
    if method == "context":
        tissues = _unpadded(
            bins.tissues(unembed(prediction.points, bins)), prediction.padding * bins.length
        )
        tissues = known[..., None] * to_image(tissues, window, levels.shape)
    return Segmentation(
        probabilities,
        uncertainty,
        *jnp.unstack(tissues, axis=-1),
        field=field,
        known=known,
        levels=levels,
        match=located.match / jnp.maximum(signatures.usual_match[int(is_xray)], 1e-3),
        bins=bins,
        table=signatures.clustroids,
        estimate=prediction.points if method == "context" else None,
        window=window,
        foreign=foreign,
    )


def _probabilities(
    signatures: Signatures,
    method: str,
    is_xray: bool,
    levels: Int32[Array, "r c"],
    known: Bool[Array, "r c"],
    costs: Float[Array, "r c slots"] | None,
) -> tuple[Float[Array, "r c slots"], Float[Array, "r c"], Float[Array, "r c 3"]]:
    """The probabilities, the uncertainty, and the expected mm of each tissue."""
    prior = log_prior(signatures.weights, flat=method == "context")
    temperature = signatures.temperatures[int(is_xray), int(method == "context")]
    tissues = _unpadded(signatures.bins.tissues(signatures.clustroids), signatures.padding)

    def row(one: tuple[Array, Array, Array | None]) -> tuple[Array, Array, Array]:
        levels, known, costs = one
        found = posterior(prior[levels], 0.0 if costs is None else costs / temperature)
        found = known[:, None] * found
        spread = weighted(found, weighted(found, signatures.spreads[levels])[..., None])
        return found, spread[:, 0], weighted(found, tissues[levels])

    return jax.lax.map(row, (levels, known, costs))


def _distances(
    points: Float[Array, "a b inner"],
    window: Float[Array, "2 2"],
    levels: Int32[Array, "r c"],
    centers: Float[Array, "levels slots inner"],
) -> Float[Array, "r c slots"]:
    """The EMD from each pixel's predicted path to its clustroids, row by row to stay in cache."""

    def row(index: Array) -> Float[Array, "c slots"]:
        own = to_image(points, window.at[0, 0].add(index * window[1, 0]), (1, levels.shape[1]))
        return center_distances(own[0], levels[index], centers)

    return jax.lax.map(row, jnp.arange(len(levels), dtype=jnp.int32))


def _unpadded(tissues: Float[Array, "*n 3"], padding: Float[Array, "*n"]) -> Float[Array, "*n 3"]:
    """The mm of each tissue, with the padding subtracted from the air."""
    return tissues.at[..., 0].add(-jnp.clip(padding, 0, tissues[..., 0]))
