"""How well each view's DRR matches its X-ray, compared with what chance would give."""

from dataclasses import replace
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, ArrayLike, Bool, Float

from ...geometry.eager import library
from ...geometry.images import blur
from ...stages import stage
from ..terms.base import Fit
from ..terms.correlation import LocalNCC
from ..views import View
from . import constants

# The side of a tile, and how far it is shifted, in pixels.
_TILE, _REACH = 24, 8
_SHIFTS = np.hypot(*(np.indices((2 * _REACH + 1,) * 2, np.float32) - _REACH)).ravel()


class Match(NamedTuple):
    """What is measured of each view.

    Attributes:
        score: The typical local correlation.
        coverage: The share of the field that the DRR covers.
        significance: The correlation, divided by its standard deviation over all shifts of the DRR.
        agreement: The share of the DRR's detail that lies in tiles which fit no better at any small
            shift.
        moved: The share that lies in tiles which clearly fit better two or more pixels away.
        motion: The pixels by which the parts of the image may have moved against one another.
        swell: The magnification that looks most like all edges lying a pixel outward.
        is_blank: Whether the X-ray is flat, or only noise.
        is_inverted: Whether the DRR's negative, at some shift, fits better than the DRR. Fine
            detail correlates with its own negative a few pixels away, so an inverted X-ray has
            false optima.
    """

    score: Float[ArrayLike, "*batch views"]
    coverage: Float[ArrayLike, "*batch views"]
    significance: Float[ArrayLike, "*batch views"]
    agreement: Float[ArrayLike, "*batch views"]
    moved: Float[ArrayLike, "*batch views"]
    motion: Float[ArrayLike, "*batch views"]
    swell: Float[ArrayLike, "*batch views"]
    is_blank: Bool[ArrayLike, "*batch views"]
    is_inverted: Bool[ArrayLike, "*batch views"]


def match_of(views: View, fit: Fit) -> Match:
    """The match of stacked views."""
    parts = _details(views, fit.drrs)
    xp = library(parts, fit.losses)
    xrays, drrs, contrast, pixels, coverage, structure, swell = map(xp.asarray, parts)
    # Strong edges of the DRR stand out from the X-ray's noise, so they count more.
    drrs = drrs * xp.sqrt(contrast)
    whole, energy = correlations(xrays, drrs), (drrs**2).sum((1, 2)) + 1e-20
    chance = xp.sqrt((whole**2).sum((1, 2)) / xp.maximum(pixels, 1) + 1e-20)
    # As in Student's t, the variance that the DRR explains does not count as noise.
    explained = whole[:, 0, 0] ** 2 / (energy * (xrays**2 * (drrs != 0)).sum((1, 2)) + 1e-20)
    significance = whole[:, 0, 0] / chance / xp.sqrt(xp.maximum(1 - explained, 0.01))
    agreement, moved, motion = _by_tile(
        xrays, drrs / xp.sqrt(energy)[:, None, None], chance / xp.sqrt(energy)
    )
    # A small body covers fewer of the local windows, so its loss is scaled up.
    score = score_of(xp.asarray(fit.losses) / xp.sqrt(xp.maximum(coverage, 0.01)))
    faults = ~(structure > constants.LEAST_STRUCTURE), -whole.min((1, 2)) > whole[:, 0, 0]
    return Match(score, coverage, significance, agreement, moved, motion, swell, *faults)


def correlations(first: Any, second: Any) -> Any:
    """The sum of the images' product, for each circular shift of the second."""
    fft = library(first, second).fft
    return fft.irfft2(fft.rfft2(first) * fft.rfft2(second).conj(), first.shape[-2:])


def score_of(loss: Any) -> Any:
    """The correlation that, in every window alike, would give the default objective this loss."""
    xp, emphasis = library(loss), LocalNCC().emphasis
    return xp.clip(-xp.expm1(emphasis * xp.asarray(loss)) / emphasis, 0, 1)


def _by_tile(xrays: Any, drrs: Any, chance: Any) -> tuple[Any, Any, Any]:
    """`agreement`, `moved` and `motion`, from DRRs of unit energy and their chance correlation."""
    xp, side = library(xrays, drrs), xrays.shape[-1]
    spare = -side % _TILE

    def tiles(images: Any, margin: int) -> Any:
        ends = (spare // 2 + margin, spare - spare // 2 + margin)
        padded, width = xp.pad(images, ((0, 0), ends, ends)), _TILE + 2 * margin
        lines = np.arange(0, side, _TILE, dtype=np.int32)[:, None] + np.arange(
            width, dtype=np.int32
        )
        return padded[:, lines][..., lines].swapaxes(2, 3).reshape(len(images), -1, width, width)

    parts, width = tiles(drrs, 0), 2 * _REACH + 1
    padded = xp.pad(parts, ((0, 0), (0, 0), (0, 2 * _REACH), (0, 2 * _REACH)))
    surfaces = correlations(tiles(xrays, _REACH), padded)[..., :width, :width]
    surfaces, shares = surfaces.reshape(*parts.shape[:2], -1), (parts**2).sum((2, 3))
    best = surfaces.max(-1)
    # An edge fits anywhere along itself, so the least shift that fits about as well counts.
    fits = surfaces >= constants.STAYED * best[..., None]
    shifts = xp.where(fits, _SHIFTS, np.float32(_REACH)).min(-1)
    clear = shares * (best > constants.TILE_SIGNIFICANCE * chance[:, None] * xp.sqrt(shares))
    kept = surfaces[..., len(_SHIFTS) // 2] / xp.maximum(best, 1e-20)
    agrees = xp.clip(0.5 + (kept - constants.STAYED) / (2 - 2 * constants.STAYED), 0, 1)
    agreement = (shares * agrees).sum(1)
    # Tiles that are too faint to show where they went still lower the agreement.
    seen = xp.sqrt((clear * shifts**2).sum(1) / (clear.sum(1) + 1e-6))
    unseen = constants.UNSEEN_MOTION * xp.maximum(1 - agreement / constants.USUAL_AGREEMENT, 0)
    return agreement, (clear * (shifts >= 2)).sum(1), xp.maximum(seen, unseen)


@stage
def _details(views: View, drrs: Float[Array, "views r c"]) -> tuple[Array, ...]:
    """For each view: both images' fine detail at unit local variance, and the DRR's contrast.

    Then the number of unmasked pixels, `coverage`, the share of the X-ray's variance that a blur
    leaves, and `swell`.
    """

    def one(view: View, drr: Float[Array, "r c"]) -> tuple[Array, ...]:
        images = jnp.stack([view.image, drr / jnp.maximum(jnp.abs(drr).max(), 1e-30)])
        both = jax.vmap(lambda image: LocalNCC().prepare(replace(view, image=image)))(images)
        details, pixels = both.detail * both.gain, view.weight.sum()
        coverage = (view.weight * (drr != 0)).sum() / jnp.maximum(pixels, 1)
        centered = view.weight * (view.image - jnp.sum(view.weight * view.image) / pixels)
        # The image's peak is one, so a smaller variance than this is rounding.
        structure = jnp.mean(blur(centered, 2.0) ** 2) / (jnp.mean(centered**2) + 1e-9)
        swell = _swell(images[1], details[1], blur(details[0] * details[1], LocalNCC().window))
        return *details, 1 / both.gain[1], pixels, coverage, structure, swell

    return jax.vmap(one)(views, drrs)


def _swell(
    drr: Float[Array, "r c"], detail: Float[Array, "r c"], correlation: Float[Array, "r c"]
) -> Float[Array, ""]:
    """The magnification that looks most like every edge lying one pixel further out.

    It is a least-squares fit, and tells how much an error in the edges biases the depth. For a lone
    bone or an implant, it is about 1 / its radius in pixels. In a whole CT the edges face all ways,
    and it is near zero.
    """

    def slopes(image: Float[Array, "r c"]) -> Float[Array, "2 r-2 c-2"]:
        return jnp.stack([image[2:, 1:-1] - image[:-2, 1:-1], image[1:-1, 2:] - image[1:-1, :-2]])

    uphill, change = slopes(drr), slopes(detail) * jnp.maximum(correlation[1:-1, 1:-1], 0)
    places, weight = np.indices(change.shape[1:], np.float32), (change**2).sum(0)
    middle = (weight * places).sum((1, 2), keepdims=True) / (weight.sum() + 1e-20)
    swollen = -(change * uphill).sum(0) * jax.lax.rsqrt((uphill**2).sum(0) + 1e-20)
    is_outline = jnp.minimum(4 * blur(jnp.float32(drr < 0.02), LocalNCC().window), 1)[1:-1, 1:-1]
    swollen *= jnp.maximum(is_outline, constants.INNER_SWELL)
    magnified = (change * (places - middle)).sum(0)
    return (swollen * magnified).sum() / ((magnified**2).sum() + 1e-20)
