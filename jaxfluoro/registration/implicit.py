"""The derivative of a registered pose, by the implicit function theorem.

At the optimum the loss's gradient g is zero, and stays so when the X-rays or the objective change.
So the pose moves by the step -H^-1 dg, where H is the loss's Hessian. How the solver got there
plays no part.
"""

import dataclasses
from typing import Any

import equinox as eqx
import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Float

from ..geometry.linalg import apply
from ..projection.pyramid import VolumePyramid
from .refine import Scene, Values
from .solvers.gauss_newton import damped
from .terms.objective import AbstractObjective

# The Hessian is a central difference of gradients, this many pixels to each side. Gauss-Newton's
# approximation is too rough for a derivative, and DRRs have no second derivative.
_STEP = 0.1


@eqx.filter_custom_jvp
def optimum(
    images: Float[Array, "views rows columns"],
    objective: AbstractObjective,
    volume: VolumePyramid,
    scene: Scene,
    pose: Values,
) -> Values:
    """The identity on `pose`, with the derivative of a minimum by `images` and `objective`."""
    return pose


@optimum.def_jvp
def _optimum_jvp(primals: Any, tangents: Any) -> tuple[Values, Values]:
    if not primals[1].needs.smooth:
        raise NotImplementedError(
            "register has no derivative with this objective: discrete histograms and exact "
            'histogram matching have no gradient. Use parzen=True and mapping="smooth"'
        )
    return primals[-1], _pose_change(*primals, *tangents[:2])


@eqx.filter_jit
def _pose_change(
    images: Float[Array, "views rows columns"],
    objective: AbstractObjective,
    volume: VolumePyramid,
    scene: Scene,
    pose: Values,
    *changes: Any,
) -> Values:
    def gradient(images: Any, objective: Any, step: Float[Array, " size"]) -> Float[Array, " size"]:
        views = dataclasses.replace(scene.views, image=images)
        problem = scene._replace(views=views).problem(volume, objective)
        return jax.grad(lambda step: problem.loss(problem.move(pose, step)))(step)

    problem = scene.problem(volume, objective)
    axes = _STEP * np.eye(problem.size, dtype=np.float32)
    slopes = jax.lax.map(lambda step: gradient(images, objective, step), np.vstack([axes, -axes]))
    hessian = jnp.subtract(*jnp.split(slopes, 2)) / (2 * _STEP)
    inverse = jnp.linalg.inv(damped((hessian + hessian.T) / 2, 1e-6))

    no_step = jnp.zeros(problem.size, jnp.float32)
    if not jax.tree.leaves(changes):
        return jax.tree.map(jnp.zeros_like, pose)
    change = eqx.filter_jvp(lambda a, b: gradient(a, b, no_step), (images, objective), changes)[1]
    return jax.jvp(lambda step: problem.move(pose, step), (no_step,), (-apply(inverse, change),))[1]
