"""Simulated X-rays for training, with objects that the CT lacks, noise and image processing.

Lengths are fractions of half the image's longer side. The depth of an object is the line integral
that it adds.
"""

from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Bool, Float

from ..geometry.images import blur
from ..projection.detector import Detector
from .alignment import smooth

# The range (minimum, maximum) of each random parameter. Some ranges extend past the values that
# make sense, such as below 0. A draw from that part leaves the effect out of the image.
_RANGES = {
    # The voltage in kV, log10 of the photon count, the scatter ratio, the scatter's width, and the
    # blur.
    "tube": [(60, 120), (4.3, 6), (-0.4, 1.5), (0.08, 0.3), (0.1, 0.7)],
    # The fraction of the gray scale that saturates, and the radius of a circular field.
    "display": [(-0.3, 0.4), (0.8, 1.9)],
    # Five pockets of gas, then three masses of soft tissue: row, column, two radii, depth.
    "blobs": [[(-1, 1), (-1, 1), (0.04, 0.2), (0.04, 0.2), (-0.7, 0)]] * 5
    + [[(-1.2, 1.2), (-1.2, 1.2), (0.4, 1.5), (0.4, 1.5), (-0.3, 0.6)]] * 3,
    # The edges of a table or a headrest: angle, distance from the middle, width, depth.
    "supports": [[(0, 6.283), (0.3, 1.2), (0.03, 0.5), (-0.5, 0.5)]] * 2,
    # A rod, then wires: the tip's row and column, angle, bend, log10 of the radius, depth.
    "tools": [[(-0.8, 0.8), (-0.8, 0.8), (0, 6.283), (0, 0), (-1.8, -1.1), (0.5, 5)]]
    + [[(-0.8, 0.8), (-0.8, 0.8), (0, 6.283), (-0.4, 0.4), (-2.5, -1.9), (0.4, 2)]] * 2,
    # Processing is applied if the first is positive. The others are log2 of the gamma; the contrast
    # that denoising removes; log2 of the sigma in pixels, and the gain, of edge enhancement; and
    # the same two for dynamic range compression.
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
#: The number of random parameters of one X-ray, not counting its noise.
PARAMETERS = sum(np.size(part) // 2 for part in _RANGES.values())
_GASES = 5
# A pixel counts as foreign only if an instrument adds more than this to its line integral.
_MIN_DEPTH = 0.15


def simulate_xray(
    drr: Float[Array, "r c"],
    past: Float[Array, "r c"],
    uniforms: Float[Array, " numbers"],
    noise: Float[Array, "r c"],
) -> tuple[Float[Array, "r c"], Bool[Array, "r c"], Bool[Array, "r c"]]:
    """Simulate a random X-ray from a DRR.

    It returns the image (dense is bright), the mask of its field, and the pixels under instruments.
    `past` is the fraction of each ray that is beyond the ends of the CT. `uniforms` holds
    `PARAMETERS` random numbers from 0 to 1, and `noise` holds one for each pixel.
    """
    drawn, pixel = _draw(uniforms), 2 / max(drr.shape)
    (kvp, photons, scatter, *tube), (saturated, radius) = drawn["tube"], drawn["display"]
    y, x = ((np.arange(size, dtype=np.float32) - (size - 1) / 2) * pixel for size in drr.shape)
    y = y[:, None]
    body = jnp.maximum(_extended(drr, past) + _blobs(y, x, *drawn["blobs"]), 0)
    metal = _tools(y, x, pixel, *drawn["tools"])
    whole = body + _supports(y, x, *drawn["supports"]) + metal

    signal = Detector(kvp, 1.0, jnp.maximum(scatter, 0), *tube)(whole, key=None)
    # At these counts, Poisson noise is nearly Gaussian, and Gaussian noise is much faster to draw.
    signal += jnp.sqrt(signal / 10**photons) * 2**0.5 * jax.lax.erf_inv(1.9999 * (noise - 0.5))
    image = -jnp.log(jnp.maximum(signal, 10**-photons))
    image -= image.min()
    image = jnp.maximum(image / (2 * image.mean() + 1e-6) - jnp.maximum(saturated, 0), 0)
    is_processed, *settings = drawn["processing"]
    image = jnp.where(is_processed > 0, _processed(image, *settings), image)
    return image, radius**2 > y**2 + x**2, metal > _MIN_DEPTH


def _draw(uniforms: Float[Array, " numbers"]) -> dict[str, Array]:
    """Scale random numbers to `_RANGES`. A list of objects gives [parameters, objects, 1, 1]."""
    ranges = [np.array(part, np.float32) for part in _RANGES.values()]
    low, high = np.concatenate([part.reshape(-1, 2) for part in ranges]).T
    drawn = jnp.split(
        low + (high - low) * uniforms, np.cumsum([part.size // 2 for part in ranges[:-1]])
    )
    return {
        name: values if part.ndim == 2 else values.reshape(part.shape[:2]).T[..., None, None]
        for name, part, values in zip(_RANGES, ranges, drawn, strict=True)
    }


def _extended(drr: Float[Array, "r c"], past: Float[Array, "r c"]) -> Float[Array, "r c"]:
    """The DRR with made-up anatomy beyond the ends of the CT.

    That anatomy is as dense as the real one nearby, and its detail is copied from elsewhere.
    """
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
    """Tables and headrests, as shells seen edge on: densest at the rim, and fading inward."""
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
    """Apply gamma, edge-preserving denoising, unsharp masking and dynamic range compression."""
    exponent, flattened, fine, enhancement, wide, compression = settings
    image = (image + 0.05) ** 2**exponent
    sigmas = jnp.stack([jnp.float32(1), 2**fine, 2**wide])
    near, around, background = jax.lax.map(lambda sigma: blur(image, sigma), sigmas)
    detail = image - near
    denoised = near + detail**3 / (detail**2 + jnp.maximum(flattened, 1e-6) ** 2)
    enhanced = denoised + jnp.maximum(enhancement, 0) * (denoised - around)
    return enhanced - jnp.maximum(compression, 0) * background
