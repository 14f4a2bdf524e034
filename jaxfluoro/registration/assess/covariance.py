"""The covariance of a pose.

Each view alone gives the pose, with an error that has these parts:

- Noise: the sandwich estimate from the gradients of the image's tiles, which needs no noise model.
- Bias that all pixels share: a shift of the whole image, and a swelling of all edges, which looks
  like a change of depth.
- Misfit that the image shows: parts that have moved, a focal length that is clearly wrong, and the
  step that the solver left untaken.
- The camera's own error, as far as its limits allow one.

The views are then combined as independent measurements.
"""

from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, ArrayLike, Float

from ...geometry.linalg import dot, length, product
from ...stages import stage
from ..beam_frame import beam_frame
from ..refine import Scene
from ..rough import at_limits
from ..solvers.gauss_newton import damped
from ..terms.base import Linearization
from ..unknowns import FOCAL_STEP
from ..views import View
from . import constants


class Errors(NamedTuple):
    """The predicted errors of a solution, from the derivatives there.

    Attributes:
        covariance: The covariance of the twist about the pivot.
        view_covariances: The same relative to each refined camera.
        disagreement: The most standard deviations by which one view alone would move the pose.
        next_step: The pixels by which another Gauss-Newton step would move the images.
    """

    covariance: Float[Array, "6 6"]
    view_covariances: Float[Array, "views 6 6"]
    disagreement: Float[Array, ""]
    next_step: Float[Array, ""]


@stage
def errors_of(
    scene: Scene,
    found: Linearization,
    motion: Any,
    swell: Float[ArrayLike, " views"],
    limits: Float[ArrayLike, "views 3"],
) -> Errors:
    """The errors of a solution. `swell` and the largest `motion` are from its `Match`."""
    assert found.fit is not None
    pixel, basis, count = scene.views.step.mean(), scene.twist_from_step, len(scene.views.image)
    # Steps of this basis are scaled alike, so float32 can invert their covariances.
    step_from_twist = jnp.linalg.inv(basis)

    def spread(*deviations: Array) -> Array:
        steps = product(jnp.concatenate(deviations), step_from_twist.T)
        return product(steps.T, steps)

    def one(view: View, own: Array, tiles: Array, hessian: Array, *more: Any) -> tuple[Array, ...]:
        (swell, limits), frame = more, beam_frame(view.camera, scene.center)
        # The twists that shift the image by a pixel, and that magnify it by one.
        shifts = jnp.pad(frame.axes.T[:2], ((0, 0), (3, 0))) * view.camera.pixel_size(scene.center)
        depth = jnp.pad(scene.center - frame.source, (3, 0))[None] * (not view.camera.is_parallel)
        twists = product(_steps(hessian[:6, :6], tiles[:, :6]), pixel * own.T)
        usual = spread(
            constants.SPREAD * (twists - twists.mean(0)),
            constants.SHARED_SHIFT * shifts,
            constants.SHARED_SHIFT / 2 / view.side * depth,
            constants.SHARED_SWELL * swell * depth,
            constants.SHARED_MOTION * pixel * basis.T,
        )
        measured = usual + spread(motion * shifts, motion / view.side * depth)
        if view.camera.is_parallel:
            # Such a view says nothing of the depth. A larger deviation would swamp the others in
            # float32, so a quarter of the image's width stands for "unknown".
            measured += spread(jnp.pad(frame.axes[:, 2] * frame.width / 4, (3, 0))[None])
        if count == 1:
            focal = _wrong_focal(hessian, tiles, pixel) if len(hessian) == 7 else 0
            measured += spread(focal * depth, twists.sum(0)[None])
        # Errors that are spread evenly between limits have a third of the limits' square.
        leeway = spread(at_limits(view.camera, scene.center, limits)[:6].T / 3**0.5)
        step = product(step_from_twist, twists.sum(0))
        return measured, leeway, jnp.sqrt(dot(step, jnp.linalg.solve(usual, step)))

    own = jnp.stack([basis] * count) if scene.leeway is None else scene.leeway.bases[:, :6, :6]
    parts = scene.views, own, found.fit.tile_gradients, found.fit.hessians, swell, limits
    measured, leeway, disagreement = jax.vmap(one)(*parts)
    total, relative = (measured + leeway)[0], measured
    if count > 1:
        information = jnp.linalg.inv(measured + leeway)
        total, gain = jnp.linalg.inv(information.sum(0)), product(measured, information)
        relative = product(gain, leeway) + product(product(gain, total), gain.mT)

    def of_twists(covariance: Array) -> Array:
        return product(product(basis, (covariance + covariance.mT) / 2), basis.T)

    next_step = length(_steps(found.hessian, found.gradient[None])[0])
    return Errors(
        of_twists(total), of_twists(relative), disagreement.max() * (count > 1), next_step
    )


def _steps(hessian: Float[Array, "n n"], tiles: Float[Array, "tiles n"]) -> Float[Array, "tiles n"]:
    """Each tile's part of the next Gauss-Newton step."""
    factor = jax.scipy.linalg.cho_factor(damped(hessian, 1e-5), lower=True)
    return -jax.scipy.linalg.cho_solve(factor, tiles.T).T


def _wrong_focal(
    hessian: Float[Array, "7 7"], tiles: Float[Array, "tiles 7"], pixel: Float[Array, ""]
) -> Float[Array, ""]:
    """The focal length's relative error, if the perspective clearly shows one, and else 0."""
    shares = _steps(hessian, tiles)[:, 6] * FOCAL_STEP * pixel
    is_significant = jnp.abs(shares.sum()) > constants.MOST_DISAGREEMENT * length(
        shares - shares.mean()
    )
    return jnp.where(is_significant, shares.sum(), np.float32(0))
