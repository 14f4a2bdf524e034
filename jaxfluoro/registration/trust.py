"""Whether to believe a pose, and how far.

The evidence is always the default objective's, whichever one found the pose.
"""

import math
from dataclasses import replace

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Bool, Float

from ..geometry.images import blur
from ..geometry.linalg import length, matmul
from ..geometry.pose import Pose
from .candidates import Candidates
from .objectives import LocalNCC
from .problem import Linearization
from .refine import Scene
from .result import History, Result, Status
from .solvers import damped
from .views import View

# On the simulated cases at 256 pixels a side, right poses score above 0.23 and false optima below
# 0.13. Both rise in smaller images, by about this power of the side.
_LEAST_SCORE, _SIDE, _SMALLER = 0.16, 256, 0.6
# A score this many times the least is beyond any false optimum, so a search may stop at it.
_PLAIN = 1.5
# A distinct pose with this share of the best one's score makes the result ambiguous.
_RIVAL = 0.85
# A pose has not converged if another Gauss-Newton step would move the image by this many pixels.
_MOST_STEP = 0.7
# The tiles' scatter misses what neighboring tiles share; real errors run this much larger.
_SPREAD = 1.25
# Blurring by two pixels leaves 2% of the variance of white noise, and most of that of anatomy.
_LEAST_STRUCTURE = 0.05


@jax.jit
def judge(
    scene: Scene, pose: Pose, found: Linearization, candidates: Candidates, history: History
) -> Result:
    """The result for a pose, given the default objective's linearization there."""
    # Each tile pulls the pose its own way. At the optimum the pulls cancel, and their scatter
    # measures the error without any model of the noise.
    hessian = damped(found.hessians.sum(0), 1e-5)
    pulls = jax.scipy.linalg.solve(hessian, found.gradients.reshape(-1, 6).T, assume_a="pos").T
    twists = _SPREAD * matmul(pulls, scene.basis.T * scene.views.step.mean())
    covariance = jnp.sum(twists[:, :, None] * twists[:, None], axis=0)

    # A small body matches in fewer windows, but also by chance in fewer.
    coverage = jnp.mean(found.drrs != 0, (1, 2), jnp.float32)
    size = jnp.sqrt(jnp.maximum(coverage, 0.01))
    scores, rivals = score_of(found.losses / size), score_of(candidates.losses / size.mean())
    least = _least_score(scene)
    faults = {
        Status.BLANK: jax.vmap(_is_blank)(scene.views.image, scene.views.weight).any(),
        Status.OUT_OF_VIEW: ~(coverage > 0).all(),
        Status.MIRRORED: score_of(candidates.mirrored_loss / size.mean())
        > jnp.maximum(rivals[0], least),
        Status.POOR_MATCH: ~(scores.min() > least)
        | jax.vmap(_is_inverted)(scene.views, found.drrs).any(),
        Status.AMBIGUOUS: rivals[1] > _RIVAL * rivals[0],
        Status.NOT_CONVERGED: ~(length(pulls.sum(0)) < _MOST_STEP),
    }
    codes = [np.int32(status) for status in faults]
    status = jnp.select(list(faults.values()), codes, np.int32(Status.OK))
    return Result(
        pose, status, scores.min(), covariance, scene.center, history, candidates.poses, rivals
    )


def is_plain(result: Result, scene: Scene) -> Bool[Array, ""]:
    """Whether more searching could not change the result."""
    is_right = result.ok & (result.score > _PLAIN * _least_score(scene))
    return is_right | (result.status == int(Status.BLANK))


def _least_score(scene: Scene) -> float:
    return _LEAST_SCORE * (_SIDE / math.sqrt(math.prod(scene.views.camera.shape))) ** _SMALLER


def score_of(loss: Float[Array, "*n"]) -> Float[Array, "*n"]:
    """The correlation that, in every window alike, would give the default objective this loss."""
    emphasis = LocalNCC().emphasis
    return jnp.clip(-jnp.expm1(emphasis * loss) / emphasis, 0, 1)


def _is_inverted(view: View, drr: Float[Array, "r c"]) -> Bool[Array, ""]:
    """Whether the negative of the DRR, shifted a little, matches better than the DRR does.

    Fine detail correlates with its own negative a few pixels away, so an inverted X-ray has optima.
    """
    images = jnp.stack([view.image, drr / jnp.maximum(jnp.abs(drr).max(), 1e-30)])
    both = jax.vmap(lambda image: LocalNCC().prepare(replace(view, image=image)))(images)
    first, second = jnp.fft.rfft2(both.detail * both.gain)
    products = jnp.fft.irfft2(first * second.conj(), drr.shape)
    return -products.min() > products[0, 0]


def _is_blank(image: Float[Array, "r c"], weight: Float[Array, "r c"]) -> Bool[Array, ""]:
    centered = weight * (image - jnp.sum(weight * image) / weight.sum())
    variance = jnp.mean(centered**2)
    # The image's peak is one, so a smaller variance than this is rounding.
    return ~(
        (jnp.mean(blur(centered, 2.0) ** 2) > _LEAST_STRUCTURE * variance) & (variance > 1e-10)
    )
