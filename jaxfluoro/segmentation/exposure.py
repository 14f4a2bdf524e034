"""Simulated X-rays to train on: what the CT lacks, the exposure, and a device's image processing.

Lengths are fractions of half the image's longer side, and depths are line integrals.
"""

from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Bool, Float

from ..geometry.images import blur
from ..projection.detector import Detector
from .alignment import smooth

# The least and the most of each random number. Where the least is below what makes sense, the
# effect is left out of that share of the images.
_RANGES = {
    # kV, log10 of the photons, scatter, its width, blur.
    "tube": [(60, 120), (4.3, 6), (-0.4, 1.5), (0.08, 0.3), (0.1, 0.7)],
    # The share of the range that saturates, and the radius of a round field.
    "display": [(-0.3, 0.4), (0.8, 1.9)],
    # Gas, then soft tissue: row, column, two radii, depth.
    "blobs": [[(-1, 1), (-1, 1), (0.04, 0.2), (0.04, 0.2), (-0.7, 0)]] * 5
    + [[(-1.2, 1.2), (-1.2, 1.2), (0.4, 1.5), (0.4, 1.5), (-0.3, 0.6)]] * 3,
    # The edges of a table or a headrest: angle, distance from the middle, width, depth.
    "supports": [[(0, 6.283), (0.3, 1.2), (0.03, 0.5), (-0.5, 0.5)]] * 2,
    # A rod, then wires: the tip's row and column, angle, bend, log10 of the radius, depth.
    "tools": [[(-0.8, 0.8), (-0.8, 0.8), (0, 6.283), (0, 0), (-1.8, -1.1), (0.5, 5)]]
    + [[(-0.8, 0.8), (-0.8, 0.8), (0, 6.283), (-0.4, 0.4), (-2.5, -1.9), (0.4, 2)]] * 2,
    # Whether to process at all; log2 of the gray scale's exponent; the contrast that denoising
    # flattens; log2 of the sigma in pixels and the gain of edge enhancement; the same of range
    # compression.
    "processing": [
        (-0.6, 1),
        (-0.7, 0.7),
        (-0.03, 0.05),
        (-0.7, 2),
        (-0.5, 3),
        (3, 5),
        (-0.3, 0.7),
    ],
}
#: The random numbers that one X-ray takes, apart from its noise.
NUMBERS = sum(np.size(part) // 2 for part in _RANGES.values())
_GASES = 5
# An instrument that adds less than this to a pixel's line integral does not spoil it.
_FAINT = 0.15


def simulate_xray(
    drr: Float[Array, "r c"],
    past: Float[Array, "r c"],
    luck: Float[Array, " numbers"],
    noise: Float[Array, "r c"],
) -> tuple[Float[Array, "r c"], Bool[Array, "r c"], Bool[Array, "r c"]]:
    """A random X-ray of a DRR, dense bright; its field; and the pixels under instruments.

    `past` is the share of each ray that lies past the CT's ends. `luck` holds `NUMBERS` random
    numbers from 0 to 1, and `noise` one for each pixel.
    """
    drawn, pixel = _draw(luck), 2 / max(drr.shape)
    (kvp, photons, scatter, *tube), (saturated, radius) = drawn["tube"], drawn["display"]
    y, x = ((np.arange(size, dtype=np.float32) - (size - 1) / 2) * pixel for size in drr.shape)
    y = y[:, None]
    body = jnp.maximum(_continued(drr, past) + _blobs(y, x, *drawn["blobs"]), 0)
    metal = _tools(y, x, pixel, *drawn["tools"])
    whole = body + _supports(y, x, *drawn["supports"]) + metal

    signal = Detector(kvp, 1.0, jnp.maximum(scatter, 0), *tube)(whole, key=None)
    # At these counts photon noise is as good as Gaussian, which is far quicker to draw.
    signal += jnp.sqrt(signal / 10**photons) * 2**0.5 * jax.lax.erf_inv(1.9999 * (noise - 0.5))
    image = -jnp.log(jnp.maximum(signal, 10**-photons))
    image -= image.min()
    image = jnp.maximum(image / (2 * image.mean() + 1e-6) - jnp.maximum(saturated, 0), 0)
    is_processed, *settings = drawn["processing"]
    image = jnp.where(is_processed > 0, _processed(image, *settings), image)
    return image, radius**2 > y**2 + x**2, metal > _FAINT


def _draw(luck: Float[Array, " numbers"]) -> dict[str, Array]:
    """The numbers of `_RANGES`. Those of several objects are [numbers, objects, 1, 1]."""
    ranges = [np.array(part, np.float32) for part in _RANGES.values()]
    low, high = np.concatenate([part.reshape(-1, 2) for part in ranges]).T
    drawn = jnp.split(
        low + (high - low) * luck, np.cumsum([part.size // 2 for part in ranges[:-1]])
    )
    return {
        name: values if part.ndim == 2 else values.reshape(part.shape[:2]).T[..., None, None]
        for name, part, values in zip(_RANGES, ranges, drawn, strict=True)
    }


def _continued(drr: Float[Array, "r c"], past: Float[Array, "r c"]) -> Float[Array, "r c"]:
    """The DRR with anatomy past the CT's ends: as dense as that nearby, with borrowed detail."""
    whole = (past < 0.05).astype(jnp.float32)
    elsewhere = jnp.roll(drr, (len(drr) // 2, drr.shape[1] // 7), (0, 1))
    detail = elsewhere - blur(elsewhere, 4.0)
    return drr + past * (smooth(drr, whole, max(drr.shape) / 12) + detail)


def _blobs(
    y: Any, x: Any, row: Array, column: Array, tall: Array, wide: Array, depth: Array
) -> Any:
    inside = jnp.maximum(1 - ((y - row) / tall) ** 2 - ((x - column) / wide) ** 2, 0)
    # Gas ends at an edge; soft tissue fades out.
    is_gas = np.arange(len(depth))[:, None, None] < _GASES
    return sum(depth * jnp.where(is_gas, jnp.sqrt(inside), inside**2))


def _supports(y: Any, x: Any, angle: Array, distance: Array, width: Array, depth: Array) -> Any:
    """Shells seen edge on: densest at their outer rim, and fading towards the patient."""
    inward = (distance - jnp.cos(angle) * y - jnp.sin(angle) * x) / width
    return sum(jnp.where(inward > 0, jnp.maximum(depth, 0) * jax.lax.rsqrt(1 + 8 * inward), 0))


def _tools(y: Any, x: Any, pixel: float, *tools: Array) -> Any:
    row, column, angle, bend, log_radius, depth = tools
    cos, sin, radius = jnp.cos(angle), jnp.sin(angle), 10**log_radius
    along = cos * (y - row) + sin * (x - column)
    aside = jnp.abs(cos * (x - column) - sin * (y - row) - bend * along**2)
    covered = jnp.clip((radius - aside) / pixel + 0.5, 0, jnp.minimum(1, 2 * radius / pixel))
    return sum(jnp.where(along > 0, depth * covered, 0))


def _processed(image: Float[Array, "r c"], *settings: Array) -> Float[Array, "r c"]:
    """Through a gray scale, edge-preserving denoising, unsharp masking and range compression."""
    exponent, flattened, fine, enhancement, wide, compression = settings
    image = (image + 0.05) ** 2**exponent
    sigmas = jnp.stack([jnp.float32(1), 2**fine, 2**wide])
    near, around, background = jax.lax.map(lambda sigma: blur(image, sigma), sigmas)
    detail = image - near
    denoised = near + detail**3 / (detail**2 + jnp.maximum(flattened, 1e-6) ** 2)
    enhanced = denoised + jnp.maximum(enhancement, 0) * (denoised - around)
    return enhanced - jnp.maximum(compression, 0) * background
