"""Correcting rough cameras for all the bodies at once, so that they lie in one world.

A camera's correction moves every body's image in that view alike. Each body's pose adapts to the
correction, so the poses are eliminated from the Gauss-Newton system, as in bundle adjustment.
"""

import dataclasses
from collections.abc import Sequence
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, ArrayLike, Bool, Float

from ...geometry.camera import Camera
from ...geometry.linalg import product
from ...geometry.pose import Pose
from ...stages import stage
from ..refine import Scene
from ..rough import TIGHTEST, at_limits
from ..solvers.gauss_newton import damped
from ..terms.base import PER_VARIANCE, Fit


class Slopes(NamedTuple):
    """Each view's gradient and Hessian for a body's step, which is a twist about `center`."""

    gradients: Float[ArrayLike, "*batch views 6"]
    hessians: Float[ArrayLike, "*batch views 6 6"]
    twist_from_step: Float[ArrayLike, "*batch 6 6"]
    center: Float[ArrayLike, "*batch 3"]


@stage
def slopes_of(scene: Scene, fit: Fit) -> Slopes:
    """The slopes of a fit in a scene."""
    basis = scene.twist_from_step * scene.views.step.mean()
    return Slopes(fit.tile_gradients.sum(1)[:, :6], fit.hessians[:, :6, :6], basis, scene.center)


@stage
def adjusted(
    cameras: Sequence[Camera],
    limits: Float[ArrayLike, "views 3"],
    slopes: Slopes,
    is_used: Bool[ArrayLike, " bodies"],
) -> tuple[list[Camera], Float[Array, ""]]:
    """The cameras after one Gauss-Newton step, and that step's size in pixels."""
    count, weights = len(cameras), jnp.asarray(is_used, jnp.float32)
    middle = product(weights, slopes.center) / jnp.maximum(weights.sum(), 1)
    # Errors that are spread evenly between limits have a third of the limits' square.
    leeways = jnp.stack(
        [
            at_limits(camera, middle, jnp.maximum(own, TIGHTEST))[:6, :6] / 3**0.5
            for camera, own in zip(cameras, limits, strict=True)  # pyright: ignore
        ]
    )

    def reduced(gradients: Array, hessians: Array, basis: Array, center: Array) -> Any:
        swing = jnp.cross(np.eye(3, dtype=np.float32), center - middle).T
        about_center = jnp.eye(6, dtype=jnp.float32).at[3:, :3].set(swing)
        steps = product(product(jnp.linalg.inv(basis), about_center), leeways)
        coupled = product(hessians, steps).swapaxes(0, 1).reshape(6, -1)
        own = jax.scipy.linalg.block_diag(*product(product(steps.mT, hessians), steps))
        follows = jnp.linalg.solve(damped(hessians.sum(0), 1e-6), coupled).T
        gradient = product(gradients[:, None], steps).ravel() - product(follows, gradients.sum(0))
        return gradient, own - product(follows, coupled), jnp.trace(hessians.sum(0)) / 6

    parts = jax.vmap(reduced)(*map(jnp.asarray, slopes))
    gradient, hessian, usual = (
        jnp.tensordot(weights, jnp.nan_to_num(a), 1, precision="highest") for a in parts
    )
    prior = 2 * PER_VARIANCE * np.eye(6 * count, dtype=np.float32)
    step = -jnp.linalg.solve(hessian + prior, gradient)
    twists = product(leeways, step.reshape(count, 6, 1))[..., 0]

    def corrected(camera: Camera, twist: Float[Array, "6"]) -> Camera:
        matrix = product(camera.matrix, Pose.exp(twist, middle).matrix)
        return camera if camera.limits is None else dataclasses.replace(camera, matrix=matrix)

    pixels = jnp.sqrt(jnp.abs(product(step, gradient)) / (usual + 1e-20))
    return [corrected(*pair) for pair in zip(cameras, twists, strict=True)], pixels
