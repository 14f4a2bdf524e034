"""The tone curve, which maps the values of a DRR to those of its X-ray.

This one curve models beam hardening, scatter, display gamma and saturation together.
"""

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Bool, Float

from ..geometry.linalg import product
from .filters import TINY, differences, downsample, has_differences, robust_magnitude

# The curve is fitted on pixels of 3 to 4 mm, where neither misalignment nor sharpening matters.
_SIDE = 64
_SEGMENTS = 8
_ITERATIONS = 8
# The penalty on slope changes between neighboring segments, relative to the weight of all the data.
_STIFFNESS = np.float32(0.003)
_SLOPE_CHANGES = np.diff(np.eye(_SEGMENTS, dtype=np.float32), axis=0)


def match_tone(
    image: Float[Array, "r c"], drr: Float[Array, "r c"], mask: Bool[Array, "r c"]
) -> tuple[Float[Array, "r c"], Float[Array, "r c"]]:
    """Fit the tone curve, and return the X-ray and the tone-mapped DRR, both in the DRR's units.

    The curve is piecewise linear. It is fitted robustly to the gradients of the images, because
    there an instrument affects only its outline, and shading has little effect. Both results are
    divided by the curve's typical slope. If the X-ray does not increase with the DRR, both are 0.
    """
    (small_image, small_drr), inside = downsample(jnp.stack([image, drr]), mask, _SIDE)
    high = jnp.where(inside, small_drr, 0).max()
    low = jnp.where(inside, small_drr, high).min()
    knots = low + (high - low) * np.linspace(0, 1, _SEGMENTS + 1, dtype=np.float32)
    starts, ends = knots[:-1].at[0].set(-np.inf), knots[1:].at[-1].set(np.inf)

    def segments(values: Float[Array, "a b"]) -> Float[Array, "segments a b"]:
        return jnp.clip(values, starts[:, None, None], ends[:, None, None])

    design = jnp.moveaxis(differences(segments(small_drr)), 1, 0).reshape(_SEGMENTS, -1)
    observed, valid = differences(small_image).ravel(), has_differences(inside).ravel()
    rise = design.sum(0)
    # Steep gradients get less weight. They would dominate the fit, and those at the ends of the CT
    # appear in no X-ray.
    leverage = valid / (rise**2 + (2 * robust_magnitude(rise, valid)) ** 2 + TINY)

    def refit(_: Array, slopes: Float[Array, " segments"]) -> Float[Array, " segments"]:
        error = observed - product(slopes, design)
        scale = robust_magnitude(error, valid) + TINY
        weighted = design * leverage / (1 + (error / scale) ** 2)
        normal = product(weighted, design.T)
        penalty = _SLOPE_CHANGES.T @ _SLOPE_CHANGES + np.float32(1e-3) * np.eye(
            _SEGMENTS, dtype=np.float32
        )
        normal += (_STIFFNESS * jnp.trace(normal) + TINY) * penalty
        return jnp.maximum(jnp.linalg.solve(normal, product(weighted, observed)), 0)

    first = robust_magnitude(observed, valid) / (robust_magnitude(rise, valid) + TINY)
    slopes = jax.lax.fori_loop(0, _ITERATIONS, refit, jnp.full(_SEGMENTS, first))
    # Each segment is weighted by the contrast that it contributes, which leaves out air and
    # saturated regions.
    contrast = slopes * (leverage * design**2).sum(1)
    gain = (contrast * slopes).sum() / (contrast.sum() + TINY)
    scale = jnp.where(gain > 0, 1 / gain, 0)
    return scale * image, scale * (slopes[:, None, None] * segments(drr)).sum(0)
