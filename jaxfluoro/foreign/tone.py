"""The tone curve from a DRR to its X-ray: beam hardening, scatter, gamma and saturation in one."""

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Bool, Float

from ..geometry.linalg import product
from .filters import TINY, differences, has_differences, shrink, typical_size

# The curve is fitted on pixels of 3 to 4 mm, where neither misalignment nor sharpening matters.
_SIDE = 64
_SEGMENTS = 8
_ITERATIONS = 8
# How strongly the slopes of neighboring segments are tied, as a share of all the data's weight.
_STIFFNESS = np.float32(0.003)
_BENDS = np.diff(np.eye(_SEGMENTS, dtype=np.float32), axis=0)


def match_tone(
    image: Float[Array, "r c"], drr: Float[Array, "r c"], mask: Bool[Array, "r c"]
) -> tuple[Float[Array, "r c"], Float[Array, "r c"]]:
    """The X-ray on the scale of the DRR, and the DRR through the X-ray's tone curve on that scale.

    The curve is piecewise linear. It is fitted robustly to the images' gradients, where an
    instrument spoils only its outline, and shading only a little. The scale is its usual slope.
    If the X-ray does not rise with the DRR, both results are 0.
    """
    (small_image, small_drr), inside = shrink(jnp.stack([image, drr]), mask, _SIDE)
    high = jnp.where(inside, small_drr, 0).max()
    low = jnp.where(inside, small_drr, high).min()
    knots = low + (high - low) * np.linspace(0, 1, _SEGMENTS + 1, dtype=np.float32)
    starts, ends = knots[:-1].at[0].set(-np.inf), knots[1:].at[-1].set(np.inf)

    def segments(values: Float[Array, "a b"]) -> Float[Array, "segments a b"]:
        return jnp.clip(values, starts[:, None, None], ends[:, None, None])

    design = jnp.moveaxis(differences(segments(small_drr)), 1, 0).reshape(_SEGMENTS, -1)
    seen, valid = differences(small_image).ravel(), has_differences(inside).ravel()
    rise = design.sum(0)
    # The steepest gradients would rule the fit, and those where the CT ends are in no X-ray.
    leverage = valid / (rise**2 + (2 * typical_size(rise, valid)) ** 2 + TINY)

    def refit(_: Array, slopes: Float[Array, " segments"]) -> Float[Array, " segments"]:
        error = seen - product(slopes, design)
        scale = typical_size(error, valid) + TINY
        weighted = design * leverage / (1 + (error / scale) ** 2)
        normal = product(weighted, design.T)
        ties = _BENDS.T @ _BENDS + np.float32(1e-3) * np.eye(_SEGMENTS, dtype=np.float32)
        normal += (_STIFFNESS * jnp.trace(normal) + TINY) * ties
        return jnp.maximum(jnp.linalg.solve(normal, product(weighted, seen)), 0)

    first = typical_size(seen, valid) / (typical_size(rise, valid) + TINY)
    slopes = jax.lax.fori_loop(0, _ITERATIONS, refit, jnp.full(_SEGMENTS, first))
    # Each segment counts by the contrast that it shows, so air and saturated parts do not.
    shown = slopes * (leverage * design**2).sum(1)
    gain = (shown * slopes).sum() / (shown.sum() + TINY)
    scale = jnp.where(gain > 0, 1 / gain, 0)
    return scale * image, scale * (slopes[:, None, None] * segments(drr)).sum(0)
