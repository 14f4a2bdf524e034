"""Smoothing a run of poses, by each frame's covariance.

A frame's covariance holds errors that all frames share, which no smoothing removes. So along each
of its principal axes, the run itself tells what share of the variance is jitter, the error that is
new in each frame. Only that share weighs against the motion, and the rest stays in the smoothed
covariance.
"""

import dataclasses
from collections.abc import Mapping
from typing import Any, overload

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Float

from ..control import select, take
from ..geometry.checks import Numbers, checked, is_traced
from ..geometry.linalg import apply, matmul
from ..geometry.pose import Pose
from ..geometry.rotation import vector_from_matrix
from ..registration.result import Result
from .kalman import Model, likelihood_terms, smoothed
from .runs import body_center, carried, checked_times, last_ok, propagated, recentered

#: With fewer frames that are ok, jitter cannot be told from motion.
LEAST_FRAMES = 5
# A turn counts as the mm that it moves a point at this distance.
_MM = np.array([50, 50, 50, 1, 1, 1], np.float32)
# The candidates for the process noise's variance over the jitter's, and for the jitter's share.
_RATIOS = np.logspace(-7, 6, 27, dtype=np.float32)
_SHARES = np.logspace(-8, 0, 161, dtype=np.float32)
# The share is the least whose -2 log(likelihood) is within this much of the best: its 95% bound.
_BOUND = 2.7
# Accelerations follow Student's t with these degrees of freedom, fitted in so many rounds.
_FREEDOM, _ROUNDS = 4.0, 10


@overload
def smooth(
    results: Result, *, times: Numbers | None = None, process_noise: Numbers | None = None
) -> Result: ...
@overload
def smooth[Key](
    results: Mapping[Key, Result],
    *,
    times: Numbers | None = None,
    process_noise: Numbers | None = None,
) -> dict[Key, Result]: ...
def smooth(
    results: Any, *, times: Numbers | None = None, process_noise: Numbers | None = None
) -> Any:
    """Smooth a tracked run, to remove the jitter of its poses from frame to frame.

    A Kalman smoother combines each frame with those before and after it, weighted by their
    covariances. The poses, centers and covariances change; the rest, such as the status, stays. A
    frame that is not ok is ignored, and gets the pose that its neighbors suggest. A run with fewer
    than 5 frames that are ok comes back as it is. This works under jit.

    Args:
        results: From `track`: one run, or one for each body. Each is smoothed alone.
        times: The time of each frame, in any unit. By default, their numbers.
        process_noise: (degrees, mm): the standard deviation by which the velocity changes in one
            unit of time, on each axis. By default it is fitted to the run, and is larger where the
            motion is sudden.
    """
    if isinstance(results, Mapping):
        return {
            key: smooth(run, times=times, process_noise=process_noise)
            for key, run in results.items()
        }
    if not isinstance(results, Result) or results.status.ndim != 1:
        raise ValueError(
            "give a run from track, a Result with one axis of frames, or a dict of them"
        )
    times = checked_times(times, len(results))
    noise = checked("process_noise", (0, 0) if process_noise is None else process_noise, (2,))
    if process_noise is not None and not is_traced(process_noise):
        if np.min(np.asarray(process_noise)) <= 0:
            raise ValueError("process_noise must be two positive numbers: degrees and mm")
    if len(results) < LEAST_FRAMES:
        return results
    return _smooth(results, jnp.asarray(times[1:] - times[:-1], np.float32), noise)


@jax.jit
def _smooth(run: Result, intervals: Float[Array, " steps"], noise: Float[Array, "2"]) -> Result:
    """`smooth` for one run. A `noise` of zero means that the process noise is to be fitted."""
    ok = run.ok & jnp.isfinite(run.covariance).all((1, 2))
    held, point = take(run, last_ok(ok)), body_center(run)
    places = carried(held.pose, point)
    turns = jax.vmap(vector_from_matrix)(matmul(held.pose.rotation[1:], held.pose.rotation[:-1].mT))
    steps = jnp.hstack([turns, places[1:] - places[:-1]])

    # Work along the typical covariance's axes, in its standard deviations and in mean intervals.
    covariances = recentered(held.covariance, places - held.center)
    to_axes, from_axes = _principal_axes(jax.lax.stop_gradient(covariances))
    roots, weights = _roots(jax.lax.stop_gradient(propagated(to_axes, covariances)))
    weights *= ok[:, None, None]
    unit = intervals.mean()
    steps, intervals = apply(to_axes, steps), intervals / unit
    precisions = jnp.where(ok[:, None], jax.lax.rsqrt((roots**2).sum(2)), 0)
    shares, stiffness = _fit(*jax.lax.stop_gradient((steps, intervals, precisions)))
    deviations = jnp.repeat(noise * np.array([np.pi / 180, 1], np.float32), 3) * unit**1.5
    given = jnp.linalg.qr(from_axes / jnp.where(deviations > 0, deviations, 1)[:, None], mode="r")
    accelerations = jnp.where(noise[0] > 0, given, stiffness[..., None] * np.eye(6, dtype="f4"))
    model = Model(steps, intervals, weights * jax.lax.rsqrt(shares)[:, None], accelerations)
    found = smoothed(model, roots * jnp.sqrt(1 - shares))

    twists = apply(from_axes, found.offsets)
    poses = jax.vmap(Pose.perturb)(held.pose, twists, places)
    centers = jnp.where(ok[:, None], held.center, places + twists[:, 3:])

    def at_centers(covariance: Array) -> Array:
        return recentered(propagated(from_axes, covariance), centers - places - twists[:, 3:])

    covariance = at_centers(found.covariances + matmul(found.responses, found.responses.mT))
    views = held.view_covariances
    if views is not None:
        # Rough cameras keep their own jitter, which the pose has now lost.
        moved = jnp.where(ok[:, None, None], matmul(roots * shares, roots.mT), found.covariances)
        rough = recentered(views, (places - held.center)[:, None] * ~ok[:, None, None])
        is_exact = jnp.isclose(_size(views), _size(held.covariance)[:, None], rtol=0.01, atol=0)
        rough += at_centers(moved)[:, None]
        views = jnp.where(is_exact[..., None, None], covariance[:, None], rough)
    changes = {"pose": poses, "center": centers, "covariance": covariance}
    new = dataclasses.replace(run, view_covariances=views, **changes)
    return select(ok.sum() >= LEAST_FRAMES, new, run)


def _fit(
    steps: Float[Array, "steps 6"], intervals: Float[Array, " steps"], weights: Array
) -> tuple[Float[Array, "6"], Float[Array, "steps 6"]]:
    """Each axis's share of jitter, and each step's acceleration weights.

    The axes share a scale for each step's process noise, since an impact is sudden in all of them.
    """

    def improve(scales: Array, _: None) -> tuple[Array, tuple[Array, Array]]:
        each = jax.vmap(_fit_axis, (1, None, 1, None))
        shares, stiffness, squares = each(steps, intervals, weights, scales)
        return (_FREEDOM + scales * squares.sum(0)) / (_FREEDOM + 12), (shares, stiffness.T)

    return take(jax.lax.scan(improve, jnp.ones_like(intervals), length=_ROUNDS)[1], -1)


def _fit_axis(steps: Array, intervals: Array, weights: Array, scales: Array) -> tuple[Array, ...]:
    """One axis's share, acceleration weights and squared accelerations, by marginal likelihood."""

    def model(share: Any, ratio: Array) -> Model:
        each = weights * jax.lax.rsqrt(share), jax.lax.rsqrt(share * ratio * scales)
        return Model(steps[:, None], intervals, *(part[:, None, None] for part in each))

    determinants, squares = jax.vmap(lambda ratio: likelihood_terms(model(1.0, ratio)))(_RATIOS)
    freedom = (weights > 0).sum() - 2
    losses = determinants[:, None] + squares[:, None] / _SHARES + freedom * np.log(_SHARES)
    losses = jnp.where(jnp.isnan(losses), np.inf, losses)
    least = (losses.min(0) <= losses.min() + _BOUND).argmax()
    share = jnp.asarray(_SHARES)[least]
    chosen = model(share, jnp.asarray(_RATIOS)[losses[:, least].argmin()])
    found = smoothed(chosen, jnp.zeros((len(weights), 1, 0), np.float32))
    return share, chosen.acceleration_weights[:, 0, 0], found.accelerations[:, 0]


def _size(covariances: Float[Array, "... 6 6"]) -> Array:
    return (jnp.diagonal(covariances, axis1=-2, axis2=-1) * _MM**2).sum(-1)


def _principal_axes(covariances: Float[Array, "frames 6 6"]) -> tuple[Array, Array]:
    """From twists to coordinates in which the typical covariance is the identity, and back."""
    shares = 1 / _size(covariances)[:, None, None]
    deviations, axes = _deviations(
        (shares * covariances).sum(0) / shares.sum() * np.outer(_MM, _MM)
    )
    return (axes / deviations).T * _MM, axes * deviations / _MM[:, None]


def _roots(covariances: Float[Array, "frames 6 6"]) -> tuple[Array, Array]:
    """The symmetric square roots, and their inverses."""
    deviations, axes = _deviations(covariances)
    deviations = deviations[:, None]
    return matmul(axes * deviations, axes.mT), matmul(axes / deviations, axes.mT)


def _deviations(covariance: Float[Array, "... 6 6"]) -> tuple[Array, Array]:
    """The standard deviations along the principal axes, kept above zero, and the axes."""
    variances, axes = jnp.linalg.eigh(covariance)
    return jnp.sqrt(jnp.maximum(variances, 1e-8 * variances[..., -1:])), axes
