"""Between DRRs and X-rays: simulated X-rays to train on, and the way back to a DRR's values."""

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Bool, Float, Int32, PRNGKeyArray

from ..projection.detector import Detector
from ..similarity.mapping import match_histogram
from .atlas import Atlas
from .bins import PixelBins

# The levels that an X-ray is quantized into before it is mapped.
_LEVELS = 2048

# The least and the most of each random number. Lengths are fractions of half the image's side, and
# depths are line integrals. The tube: kV, log10 of the photons, scatter, its width, blur.
_TUBE = [(60, 120), (4.3, 6), (0.1, 1.5), (0.08, 0.3), (0.1, 0.7)]
# The display: the share of the range that saturates, and the radius of a round field.
_DISPLAY = [(-0.15, 0.4), (0.8, 1.9)]
# Gas, then soft tissue, that the CT lacks: row, column, two radii, depth.
_BLOBS = [[(-1, 1), (-1, 1), (0.04, 0.2), (0.04, 0.2), (-0.7, 0)]] * 5 + [
    [(-1.2, 1.2), (-1.2, 1.2), (0.4, 1.5), (0.4, 1.5), (-0.3, 0.6)]
] * 3
# A rod, then wires: the tip's row and column, angle, bend, log10 of the radius, depth.
_TOOLS = [[(-0.8, 0.8), (-0.8, 0.8), (0, 6.283), (0, 0), (-1.8, -1.1), (0.5, 5)]] + [
    [(-0.8, 0.8), (-0.8, 0.8), (0, 6.283), (-0.4, 0.4), (-2.5, -1.9), (0.4, 2)]
] * 2
# An instrument that adds less than this to a pixel's line integral does not spoil it.
_FAINT = 0.15


def simulate_xray(
    drr: Float[Array, "r c"], key: PRNGKeyArray
) -> tuple[Float[Array, "r c"], Bool[Array, "r c"], Bool[Array, "r c"]]:
    """A random X-ray of a DRR as line integrals, its field, and the pixels under instruments."""
    ranges = [np.array(part, np.float32) for part in (_TUBE, _DISPLAY, _BLOBS, _TOOLS)]
    low, high = np.concatenate([part.reshape(-1, 2) for part in ranges]).T
    luck, noise = jax.random.split(key)
    drawn = jax.random.uniform(luck, low.shape, jnp.float32, low, high)
    drawn = jnp.split(drawn, np.cumsum([part.size // 2 for part in ranges[:-1]]))
    (kvp, photons, *tube), (saturated, radius) = drawn[:2]
    blobs, tools = (drawn[i].reshape(ranges[i].shape[:2]).T[..., None, None] for i in (2, 3))
    pixel = 2 / max(drr.shape)
    y, x = ((np.arange(size, dtype=np.float32) - (size - 1) / 2) * pixel for size in drr.shape)
    y = y[:, None]

    inside = 1 - ((y - blobs[0]) / blobs[2]) ** 2 - ((x - blobs[1]) / blobs[3]) ** 2
    # Gas ends at an edge; soft tissue fades out.
    shape = jnp.where(
        np.arange(len(_BLOBS))[:, None, None] < 5, jnp.sqrt(jnp.abs(inside)), inside**2
    )
    body = jnp.maximum(drr + sum(jnp.where(inside > 0, blobs[4] * shape, 0)), 0)

    cos, sin, width = jnp.cos(tools[2]), jnp.sin(tools[2]), 10 ** tools[4]
    along = cos * (y - tools[0]) + sin * (x - tools[1])
    aside = jnp.abs(cos * (x - tools[1]) - sin * (y - tools[0]) - tools[3] * along**2)
    covered = jnp.clip((width - aside) / pixel + 0.5, 0, jnp.minimum(1, 2 * width / pixel))
    metal = jnp.asarray(sum(jnp.where(along > 0, tools[5] * covered, 0)))

    signal = Detector(kvp, 1.0, *tube)(body + metal, key=None)
    # At these counts photon noise is as good as Gaussian, which is far quicker to draw.
    signal += jnp.sqrt(signal / 10**photons) * jax.random.normal(noise, drr.shape, jnp.float32)
    image = -jnp.log(jnp.maximum(signal, 10**-photons))
    floor = image.min() + 2 * saturated * (image.mean() - image.min())
    return jnp.maximum(image, floor), radius**2 > y**2 + x**2, metal > _FAINT


def map_levels(
    image: Float[Array, "r c"],
    mask: Bool[Array, "r c"],
    seen: Float[Array, "rows columns"],
    atlas: Atlas,
    count: int,
) -> Int32[Array, "r c"]:
    """An X-ray's pixels as bins of DRR values, by Liao's Eq. 8.

    The training histogram is that of the part of the views that the X-ray has `seen`.
    """
    ends = jnp.where(mask, image, jnp.inf).min(), jnp.where(mask, image, -jnp.inf).max()
    levels = PixelBins(*ends, _LEVELS)(image)
    observed = jnp.zeros(_LEVELS, jnp.int32).at[levels].add(mask)
    views = atlas.maps[:, 1::3, 1::3, 0].astype(jnp.float32)
    weights = jnp.broadcast_to(seen[1::3, 1::3] + 1e-4, views.shape)
    learned = PixelBins(jnp.float32(0), jnp.float32(1), count)(views)
    return match_histogram(observed, jnp.zeros(count, jnp.float32).at[learned].add(weights))[levels]
