"""The sandwich estimate of a pose's covariance, from the gradients of the images' tiles.

At the optimum the tiles' gradients cancel. Their scatter measures the error, with no model of the
noise.
"""

import jax
from jaxtyping import Array, Float

from ...geometry.linalg import product
from ..solvers.gauss_newton import damped

# The tiles' scatter misses what neighboring tiles share; real errors run this much larger.
_SPREAD = 1.25


def tile_steps(
    hessian: Float[Array, "size size"], gradients: Float[Array, "views each size"]
) -> Float[Array, "tiles size"]:
    """Each tile's part of the next Gauss-Newton step."""
    factor = jax.scipy.linalg.cho_factor(damped(hessian, 1e-5), lower=True)
    return -jax.scipy.linalg.cho_solve(factor, gradients.reshape(-1, len(hessian)).T).T


def covariance_of(
    steps: Float[Array, "tiles size"], twist_from_step: Float[Array, "6 size"]
) -> Float[Array, "6 6"]:
    """The covariance of the twist, from `tile_steps`."""
    twists = _SPREAD * product(steps, twist_from_step.T)
    return product(twists.T, twists)
