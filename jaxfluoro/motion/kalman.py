"""A Kalman smoother for positions whose acceleration is white noise.

It is the square-root information form, which needs no prior and stays accurate in float32. A state
is the offset from the frame's measured position, then the velocity, so long runs lose no digits.
"""

from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax.scipy.linalg import solve_triangular
from jaxtyping import Array, Float

from ..geometry.linalg import product


class Model(NamedTuple):
    """A run in `d` dimensions. Each `*_weights` matrix turns its errors into unit white noise.

    Attributes:
        steps: The change of the measured position from each frame to the next.
        intervals: The time that each step takes.
        weights: The weights of the measurements. Zero for a frame that has none.
        acceleration_weights: The weights of the change in velocity over unit time, for each step.
    """

    steps: Float[Array, "steps d"]
    intervals: Float[Array, " steps"]
    weights: Float[Array, "frames d d"]
    acceleration_weights: Float[Array, "steps d d"]


class Smoothed(NamedTuple):
    """The posterior.

    Attributes:
        offsets: From each measured position to the smoothed one.
        covariances: The covariances of the smoothed positions.
        responses: How they move with each column of the `biases`.
        accelerations: The expected square of each step's whitened process noise, from 2 terms.
    """

    offsets: Float[Array, "frames d"]
    covariances: Float[Array, "frames d d"]
    responses: Float[Array, "frames d columns"]
    accelerations: Float[Array, "steps d"]


def likelihood_terms(model: Model) -> tuple[Float[Array, ""], Float[Array, ""]]:
    """The log-determinant and the sum of squares in -2 log(marginal likelihood).

    Terms that do not depend on the process noise are left out.
    """
    size = 2 * model.steps.shape[1]
    last, (factors, process) = _filter(model, jnp.zeros((*model.weights.shape[:2], 0), np.float32))

    def log_diagonal(matrices: Array) -> Array:
        return jnp.log(jnp.abs(jnp.diagonal(matrices, axis1=-2, axis2=-1)))

    each = log_diagonal(factors[:, :size, :size]) - log_diagonal(process[..., size:-1])
    determinant = each.sum() + log_diagonal(last[:, :size]).sum()
    return 2 * determinant, jnp.sum(factors[:, 2 * size, 2 * size] ** 2)


def smoothed(model: Model, biases: Float[Array, "frames d columns"]) -> Smoothed:
    """The posterior, and its response to each column of `biases` added to the measurements."""
    d = model.steps.shape[1]
    size, identity = 2 * d, np.eye(2 * d, dtype=np.float32)
    last, (factors, process) = _filter(model, biases)

    def back(later: tuple[Array, Array], step: tuple[Array, Array]) -> tuple:
        (means, covariance), (factor, rows) = later, step
        solved = solve_triangular(factor[:, :size], jnp.hstack([identity, factor[:, size:]]))
        root, gain, own = jnp.split(solved, [size, 2 * size], axis=1)
        earlier = own - product(gain, means)
        spread = product(root, root.T) + product(product(gain, covariance), gain.T)
        before, after = rows[:, :size], rows[:, size:-1]
        misfit = product(before, earlier[:, 0]) + product(after, means[:, 0]) - rows[:, -1]
        through = after - product(before, gain)
        doubt = (product(before, root) ** 2 + product(through, covariance) * through).sum(1)
        squares = (misfit**2 + jnp.maximum(doubt, 0)).reshape(2, d).sum(0)
        return (earlier, spread), (earlier[:d], spread[:d, :d], squares)

    solved = solve_triangular(last[:, :size], jnp.hstack([identity, last[:, size:]]))
    end = solved[:, size:], product(solved[:, :size], solved[:, :size].T)
    means, spreads, squares = jax.lax.scan(back, end, (factors[:, :size], process), reverse=True)[1]
    means = jnp.concatenate([means, end[0][None, :d]])
    spreads = jnp.concatenate([spreads, end[1][None, :d, :d]])
    return Smoothed(means[..., 0], spreads, means[..., 1:], squares)


def _filter(model: Model, biases: Array) -> tuple[Array, tuple[Array, Array]]:
    """The last state's triangular equations, then each step's factor and process equations.

    A step's columns are the earlier state, the later one, and the right-hand sides.
    """
    d, count = biases.shape[1:]
    size = 2 * d
    measured = jnp.concatenate(
        [jnp.pad(model.weights, ((0, 0), (0, 0), (0, d + 1))), product(model.weights, biases)], -1
    )

    def advance(known: Array, step: tuple[Array, ...]) -> tuple[Array, tuple[Array, Array]]:
        change, dt, weights, seen = step
        # The cubic's term, then the change in velocity: the two are independent.
        cubic = jnp.stack([-1, -dt / 2, 1, -dt / 2]) * jnp.sqrt(12 / dt**3)
        terms = jnp.stack([cubic, np.array([0, -1, 0, 1], np.float32) * jax.lax.rsqrt(dt)])
        wanted = jnp.pad(-cubic[2] * product(weights, change), (0, d))
        process = jnp.column_stack([jnp.kron(terms, weights), wanted])
        rows = [
            jnp.pad(process, ((0, 0), (0, count))),
            jnp.hstack([known[:, :size], jnp.zeros((size, size), np.float32), known[:, size:]]),
            jnp.pad(seen, ((0, 0), (size, 0))),
        ]
        factor = jnp.linalg.qr(jnp.concatenate(rows), mode="r")
        return factor[size : 2 * size, size:], (factor, process)

    first = jnp.pad(measured[0], ((0, d), (0, 0)))
    steps = model.steps, model.intervals, model.acceleration_weights, measured[1:]
    return jax.lax.scan(advance, first, steps)
