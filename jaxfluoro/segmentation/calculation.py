"""The calculation phase, from an image to its fuzzy segmentation."""

from typing import Any, NamedTuple

import equinox as eqx
import jax
import jax.numpy as jnp
from jaxtyping import Array, Bool, Float, Int32

from ..devices import in_turn
from ..geometry.camera import Camera
from ..geometry.checks import Numbers, checked, is_traced
from ..geometry.xray import Xray
from .atlas import Atlas
from .clusters import center_distances
from .context import Network, Prediction, predict
from .distance import embed, unembed
from .features import Picture, features_at, place
from .neighbors import OFFSETS, neighbor_costs
from .posterior import log_prior, posterior
from .restoration import map_levels
from .result import Segmentation, weighted
from .signatures import Signatures, is_learned, nearest_learned
from .window import covered, find_window, to_image, to_views

METHODS = ("context", "neighbors", "likelihood")

# The logit above which a pixel of an X-ray is taken to show an instrument.
_FOREIGN = 0.5
# A ray with more than this share past the CT's ends is out of the field.
_PAST = 0.95


def segment(
    signatures: Signatures,
    image: Xray | Numbers,
    method: str = "context",
    *,
    foreign: Numbers | None = None,
) -> Segmentation:
    """For each pixel, how likely each clustroid of its signature is, and what tissue that makes.

    It works under jit and vmap. Check the result's `ok`, and use only its `known` pixels.

    Args:
        signatures: From `learn_signatures`.
        image: A DRR of the same CT [rows, columns], or an `Xray` of any exposure, window and
            processing, which is brought back to a DRR's values. Either may have any size. It is
            taken to show the same field of view, unless an X-ray's camera says otherwise.
        method: "likelihood" takes the clusters' weights. "neighbors" weighs them by the paper's
            Eq. 7. "context" asks a network for the path, and favors the clustroids near it.
        foreign: [rows, columns], true or over 0.5 where the image shows something that the CT
            lacks, as from `find_foreign`. Without it, the network marks an X-ray's instruments.
    """
    if method not in METHODS:
        raise ValueError(f"method must be one of {', '.join(METHODS)}, not {method!r}")
    if not isinstance(signatures, Signatures):
        raise TypeError(f"segment takes Signatures first, not {type(signatures).__name__}")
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
    # Three programs, so that the largest, in the middle, compiles once for all sizes and methods.
    reading, is_xray = _read(signatures, image, mask, camera, foreign), mask is not None
    percept = _perceive(signatures.atlas, signatures.network, reading.picture, is_xray)
    return _conclude(signatures, reading, percept, is_xray, method)


@eqx.filter_custom_jvp
def _segment_in_turn(*arguments: Any) -> Segmentation:
    """Under vmap, one image after another: batched, its gathers would take twice as long."""
    return in_turn(_segment)(*arguments)


@_segment_in_turn.def_jvp
def _(primals: Any, tangents: Any) -> tuple[Segmentation, Segmentation]:
    return eqx.filter_jvp(_segment, primals, tangents)


class _Reading(NamedTuple):
    """An image on a DRR's scale of 0 to 1, with what it is known to show, and the same in small."""

    window: Float[Array, "2 2"]
    image: Float[Array, "r c"]
    field: Bool[Array, "r c"]
    known: Bool[Array, "r c"]
    foreign: Bool[Array, "r c"] | None
    picture: Picture


class _Percept(NamedTuple):
    """The network's answer; what `restore` added; the share past the CT's ends; and the match."""

    guess: Prediction
    change: Float[Array, "r c"]
    past: Float[Array, "r c"]
    match: Float[Array, ""]


@jax.jit
def _read(
    signatures: Signatures,
    image: Float[Array, "r c"],
    mask: Bool[Array, "r c"] | None,
    camera: Camera | None,
    foreign: Float[Array, "r c"] | None,
) -> _Reading:
    pixel_bins, trained = signatures.pixel_bins, signatures.camera.shape
    window = find_window(signatures.camera, camera, image.shape)
    field = covered(window, image.shape, trained)
    if mask is None:
        shown = is_learned(signatures, image, nearest_learned(signatures.weights)[pixel_bins(image)])
    else:
        shown = field = field & mask
    given = None if foreign is None else field & (foreign > 0.5)
    known = shown if given is None else shown & ~given
    unmapped, clear = to_views(image, known, window, trained)
    seen = clear if given is None else to_views(image, known | given, window, trained)[1]
    if mask is None:
        mapped = pixel_bins.fraction(image)
    else:
        levels = map_levels(image, known, clear, signatures.atlas, pixel_bins.count)
        mapped = (levels + jnp.float32(0.5)) / pixel_bins.count
    picture = Picture(to_views(mapped, known, window, trained)[0], unmapped, seen, clear)
    return _Reading(window, mapped, field, known, given, picture)


@jax.jit
def _perceive(
    atlas: Atlas, network: Network, picture: Picture, is_xray: Bool[Array, ""] | bool
) -> _Percept:
    is_xray, shape = jnp.asarray(is_xray), picture.image.shape
    restored, located = place(atlas, picture, jnp.ones(len(atlas.maps), bool), is_xray)
    pixels = jnp.arange(picture.image.size, dtype=jnp.int32)
    guess = predict(network, atlas, features_at(pixels, restored, located, is_xray))
    guess = jax.tree.map(lambda part: part.reshape(*shape, *part.shape[1:]), guess)
    change = picture.seen * (restored.image - picture.image)
    return _Percept(guess, change, located.maps.past, located.match)


@eqx.filter_jit
def _conclude(
    signatures: Signatures, reading: _Reading, percept: _Percept, is_xray: bool, method: str
) -> Segmentation:
    bins, (window, image, field, known, foreign, _) = signatures.bins, reading
    guess, match = percept.guess, percept.match
    maps = jnp.stack([guess.error, guess.foreign, percept.change, percept.past], -1)
    error, logit, change, past = jnp.unstack(to_image(maps, window, image.shape), axis=-1)
    levels = nearest_learned(signatures.weights)[signatures.pixel_bins.of_fraction(image + change)]
    if is_xray:
        field &= past < _PAST
        foreign = field & (logit >= _FOREIGN) if foreign is None else foreign
        known &= field & ~foreign

    costs = None
    if method == "neighbors":
        offsets = jnp.sign(OFFSETS) * jnp.maximum(jnp.round(jnp.abs(OFFSETS) / window[1]), 1)
        costs = neighbor_costs(signatures.costs, levels, known, offsets.astype(jnp.int32))
    elif method == "context":
        costs = _distances(guess.points, window, levels, embed(signatures.clustroids, bins))
        costs /= error[..., None]
    probabilities, uncertainty, tissues = _weigh(signatures, method, is_xray, levels, known, costs)
    if method == "context":
        tissues = _unpadded(bins.tissues(unembed(guess.points, bins)), guess.padding * bins.length)
        tissues = known[..., None] * to_image(tissues, window, levels.shape)
    return Segmentation(
        probabilities,
        uncertainty,
        *jnp.unstack(tissues, axis=-1),
        field=field,
        known=known,
        levels=levels,
        match=match / jnp.maximum(signatures.usual_match[int(is_xray)], 1e-3),
        bins=bins,
        table=signatures.clustroids,
        estimate=guess.points if method == "context" else None,
        window=window,
        foreign=jnp.zeros_like(known) if foreign is None else foreign,
    )


def _weigh(
    signatures: Signatures,
    method: str,
    is_xray: bool,
    levels: Int32[Array, "r c"],
    known: Bool[Array, "r c"],
    costs: Float[Array, "r c slots"] | None,
) -> tuple[Float[Array, "r c slots"], Float[Array, "r c"], Float[Array, "r c 3"]]:
    """The probabilities, the uncertainty and the clustroids' expected tissues."""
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
    """From the network's path at each pixel to its clustroids, a row at a time to stay in cache."""

    def row(index: Array) -> Float[Array, "c slots"]:
        own = to_image(points, window.at[0, 0].add(index * window[1, 0]), (1, levels.shape[1]))
        return center_distances(own[0], levels[index], centers)

    return jax.lax.map(row, jnp.arange(len(levels), dtype=jnp.int32))


def _unpadded(tissues: Float[Array, "*n 3"], padding: Float[Array, "*n"]) -> Float[Array, "*n 3"]:
    return tissues.at[..., 0].add(-jnp.clip(padding, 0, tissues[..., 0]))
