"""Pixels with known paths, which train the network and calibrate the probabilities."""

import functools
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Float, PRNGKeyArray

from ..projection.paths import PathBins
from .atlas import Atlas
from .bins import PixelBins
from .clusters import center_distances
from .context import Examples, Network, predict
from .distance import embed
from .draws import uniform
from .exposure import PARAMETERS, simulate_xray
from .features import Features, Picture, align_and_restore, features_at
from .neighbors import OFFSETS, neighbor_costs
from .posterior import fit_temperature, log_prior
from .restoration import map_histogram
from .signatures import nearest_learned

# The number of pixels that are sampled from each image.
_PIXELS = 4096


class Views(NamedTuple):
    """Rendered training views.

    Attributes:
        drr: The pixel values.
        padding: The mm of padding in each pixel's path.
        points: The embedded paths.
        past: The fraction of each ray's course through the patient that is beyond the ends of the
            CT.
    """

    drr: Float[Array, "*n r c"]
    padding: Float[Array, "*n r c"]
    points: Float[Array, "*n r c inner"]
    past: Float[Array, "*n r c"]


def make_example(
    plan: Any,
    rendered: Views,
    atlas: Atlas,
    bins: PathBins,
    pixel_bins: PixelBins,
    key: PRNGKeyArray,
) -> tuple[Examples, Array, Array]:
    """Simulate one training image, as `_example` describes.

    `plan` holds the index of the view, whether to make an X-ray of it, and a serial number that
    selects the random numbers.
    """
    index, is_xray, number = plan
    view = Views(*(part[index] for part in rendered))
    own = jnp.where(index < len(atlas.maps), index, -1)
    return _example(atlas, bins, pixel_bins, view, own, is_xray, key, number)


def _example(
    atlas: Atlas,
    bins: PathBins,
    pixel_bins: PixelBins,
    view: Views,
    own: Array,
    is_xray: Array,
    key: PRNGKeyArray,
    number: Array,
) -> tuple[Examples, Array, Array]:
    """Sample pixels from a view's DRR, or from a simulated X-ray of it.

    `own` is the view's index in the atlas, or -1. The results are the examples, the gray levels of
    the whole image (-1 outside the field), and the flat indices of the sampled pixels.
    """
    count = len(atlas.maps)
    ends = np.cumsum([1, 1, count, PARAMETERS, view.drr.size]).tolist()
    drawn = jnp.split(uniform(key, number, (ends[-1],)), ends[:-1])
    (sparsity,), (offset,), chances, exposure, noise = drawn

    def xray() -> tuple[Array, ...]:
        image, field, foreign = simulate_xray(
            view.drr, view.past, exposure, noise.reshape(view.drr.shape)
        )
        return map_histogram(image, field, field.astype(jnp.float32), atlas), image, field, foreign

    def drr() -> tuple[Array, ...]:
        field = jnp.ones(view.drr.shape, bool)
        return pixel_bins.fraction(view.drr), view.drr, field, ~field

    image, unmapped, field, foreign = jax.lax.cond(is_xray, xray, drr)
    # A training view is never aligned with itself. Often most other views are withheld too, so that
    # the network also learns about images that are far from all training views.
    kept_fraction = jnp.where(own < 0, 1, 1.5 * sparsity**2)
    views = jnp.arange(count)
    allowed = (views != own) & ((chances < kept_fraction) | (views == (own + 1) % count))
    mask = field.astype(jnp.float32)
    picture, located = align_and_restore(
        atlas, Picture(image, unmapped, mask, mask), allowed, is_xray
    )
    # A large prime stride scatters the sampled pixels over the image.
    spaced = (np.arange(min(_PIXELS, image.size)) * 104729 % image.size).astype(np.int32)
    pixels = (spaced + (offset * image.size).astype(jnp.int32)) % image.size
    truth = (view.points, view.padding / bins.length, field, foreign)
    truth = (part.reshape(image.size, *part.shape[2:])[pixels] for part in truth)
    features = features_at(pixels, picture, located, is_xray)
    levels = pixel_bins.of_fraction(picture.image)
    return Examples(features.stacked(), *truth), jnp.where(field, levels, -1), pixels


@functools.partial(jax.jit, static_argnums=1)
def blank_examples(like: Examples, calls: int) -> Examples:
    """Room for the examples of this many calls, with the shape [pixels, images, ...]."""
    return jax.tree.map(
        lambda part: jnp.zeros_like(
            part, shape=(part.shape[1], calls * len(part), *part.shape[2:])
        ),
        like,
    )


@functools.partial(jax.jit, donate_argnums=0)
def store_examples(examples: Examples, new: Examples, call: int | Array) -> Examples:
    """Write the examples of one call, of shape [images, pixels, ...], into `blank_examples`."""
    return jax.tree.map(
        lambda whole, part: jax.lax.dynamic_update_slice_in_dim(
            whole, part.swapaxes(0, 1), call * len(part), 1
        ),
        examples,
        new,
    )


@jax.jit
def calibrate(
    network: Network,
    atlas: Atlas,
    bins: PathBins,
    clustered: dict[str, Array],
    held_out: Any,
) -> tuple[Float[Array, "2 2"], Float[Array, "2"]]:
    """Fit `Signatures.temperatures` and `Signatures.usual_match` on the held-out views.

    The first half of `held_out` is DRRs, and the second half is simulated X-rays.
    """
    centers = embed(clustered["clustroids"], bins)
    weights, table = clustered["weights"], clustered["costs"]
    learned = nearest_learned(weights)

    def score(one: Any) -> Any:
        examples, masked_levels, pixels = one
        levels = learned[jnp.maximum(masked_levels, 0)]
        from_neighbors = neighbor_costs(table, levels, masked_levels >= 0, jnp.asarray(OFFSETS))
        levels, prediction = levels.ravel()[pixels], predict(network, atlas, examples.inputs)
        own, true = jax.lax.map(
            lambda points: center_distances(points, levels, centers),
            jnp.stack([prediction.points, examples.points]),
        )
        prior = weights[levels]
        return (
            jnp.stack([log_prior(prior, flat) for flat in (False, True)]),
            jnp.stack(
                [
                    from_neighbors.reshape(masked_levels.size, -1)[pixels],
                    own / prediction.error[:, None],
                ]
            ),
            jnp.where(prior > 0, true, jnp.inf).argmin(1).astype(jnp.int32),
            examples.field & ~examples.foreign,
            Features.from_stacked(examples.inputs).match[0],
        )

    def fit(scored: Any) -> Any:
        *both, truth, counted, match = scored
        both = [part.swapaxes(0, 1).reshape(2, truth.size, -1) for part in both]
        fitted = jax.lax.map(
            lambda one: fit_temperature(one[0], one[1], truth.ravel(), counted.ravel()), both
        )
        return fitted, match.mean()

    scored = jax.lax.map(score, held_out)
    return jax.lax.map(fit, jax.tree.map(lambda part: part.reshape(2, -1, *part.shape[1:]), scored))
