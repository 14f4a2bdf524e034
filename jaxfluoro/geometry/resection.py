"""A pose from landmarks alone: perspective-n-point for any number of views.

Damped Gauss-Newton on the reprojection errors runs from a fixed set of rotations. Each run begins
with least squares on all clicks but one, and ends with a Cauchy loss on them all, so some runs
never follow a bad click. Each view's clicks may share an offset, since cameras can disagree.
"""

from collections.abc import Sequence
from typing import Any, NamedTuple

import equinox as eqx
import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Bool, Float

from .camera import Camera
from .landmarks import Landmarks
from .linalg import affine, apply, dot, length, matmul, transform
from .pose import Pose
from .rotation import matrix_from_quaternion, matrix_from_vector
from .triangulation import split_missing, stacked_matrices

_STARTS = 192
# The Cauchy loss's scale: a share of the image's longer side, and the fewest pixels.
_TOLERANCE, _LEAST_TOLERANCE = 0.02, 4.0
# The weight of the prior that a view's offset is zero, where a click weighs 1.
_OFFSET_PRIOR = 0.03
# Each iteration's damping, and whether it is robust. The early damping steadies the depth, which
# one view hardly fixes.
_DAMPING = np.concatenate([np.geomspace(0.1, 1e-5, 12), np.full(8, 1e-5)]).astype(np.float32)
_IS_ROBUST = np.arange(len(_DAMPING)) >= 14


class _Clicks(NamedTuple):
    """Landmarks about their centroid. Pixels and matrices are in units of the tolerance."""

    points: Float[Array, "n 3"]
    pixels: Float[Array, "views n 2"]
    seen: Bool[Array, "views n"]
    matrices: Float[Array, "views 3 4"]


class _Fit(NamedTuple):
    """A rotation about the centroid, where the centroid goes, and each view's offset."""

    rotation: Float[Array, "3 3"]
    place: Float[Array, "3"]
    offsets: Float[Array, "views 1 2"]


@eqx.filter_jit
def start_from(landmarks: Landmarks, cameras: Sequence[Camera]) -> Pose:
    """The pose that projects the landmarks' points, in the volume's frame, nearest their clicks.

    It means something only if `landmarks.fix_a_pose`. One parallel beam shows no depth, so the
    points' centroid keeps its own. In one view, coplanar points fit about as well when tilted the
    other way, and noisy clicks may favor that pose. The pose has no derivative.
    """
    landmarks, cameras = jax.lax.stop_gradient((landmarks, cameras))
    matrices = stacked_matrices(cameras, len(landmarks.pixels))
    pixels, seen = split_missing(landmarks.pixels)
    centroid = _mean(landmarks.points, seen.any(0).astype(np.float32))[0]
    points = landmarks.points - centroid
    radius = jnp.sqrt(_mean(points**2, seen.any(0).astype(np.float32)).sum()) + 1e-6
    guess = _guess(cameras, pixels, seen, centroid, radius)
    tolerances = [max(_TOLERANCE * max(camera.shape), _LEAST_TOLERANCE) for camera in cameras]
    tolerances = np.array(tolerances, np.float32)[:, None, None]
    clicks = _Clicks(points, pixels / tolerances, seen, matrices.at[:, :2].divide(tolerances))

    def descend(quaternion: Float[Array, "4"], number: Array) -> tuple[_Fit, Float[Array, ""]]:
        kept = seen & (jnp.cumsum(seen).reshape(seen.shape) != number % (seen.sum() + 1))

        def iterate(fit: _Fit, settings: Any) -> tuple[_Fit, None]:
            return _step(clicks, fit, kept, radius, *settings), None

        fit = _Fit(matrix_from_quaternion(quaternion), guess, jnp.zeros_like(pixels[:, :1]))
        fit, _ = jax.lax.scan(iterate, fit, (_DAMPING, _IS_ROBUST))
        return fit, _loss(clicks, fit)

    fits, losses = jax.vmap(descend)(_quaternions(), jnp.arange(_STARTS))
    best = jnp.argmin(losses)
    rotation = fits.rotation[best]
    return Pose(affine(rotation, fits.place[best] - apply(rotation, centroid)))


def _quaternions() -> Float[Array, "starts 4"]:
    """Evenly spread rotations: Alexa's super-Fibonacci spiral."""
    index = np.arange(_STARTS) + 0.5
    radii = np.sqrt([index / _STARTS, 1 - index / _STARTS])
    angles = 2 * np.pi * index / np.array([[2**0.5], [1.533751168755204]])
    return jnp.asarray(np.vstack([radii * np.sin(angles), radii * np.cos(angles)]).T, np.float32)


def _mean(
    values: Float[Array, "*views n k"], weights: Float[Array, "*views n"], prior: float = 1e-9
) -> Float[Array, "*views 1 k"]:
    """The weighted mean over the points, shrunk by a `prior` weight on zero."""
    weights = weights[..., None]
    return (weights * values).sum(-2, keepdims=True) / (weights.sum(-2, keepdims=True) + prior)


def _guess(
    cameras: Sequence[Camera],
    pixels: Float[Array, "views n 2"],
    seen: Bool[Array, "views n"],
    centroid: Float[Array, "3"],
    radius: Float[Array, ""],
) -> Float[Array, "3"]:
    """The centroid's place: behind the clicks, at the depth where they have the points' size."""
    places, weights = [], seen.astype(np.float32)
    for camera, view, weight in zip(cameras, pixels, weights, strict=True):
        origins, directions = camera.rays(view)
        origin, direction = _mean(origins, weight)[0], _mean(directions, weight)[0]
        if camera.is_parallel:
            depth = dot(centroid - origin, direction)
        else:
            spread = jnp.sqrt(_mean((directions - direction) ** 2, weight).sum())
            depth = (2 / 3) ** 0.5 * radius / jnp.maximum(spread, 1e-4)
        places.append(origin + depth * direction)
    # One click has no spread.
    return _mean(jnp.stack(places), jnp.maximum(weights.sum(1) - 1, 0) ** 2)[0]


def _project(
    clicks: _Clicks, fit: _Fit
) -> tuple[Float[Array, "n 3"], Float[Array, "views n 2"], Float[Array, "views n 1"]]:
    """The turned points, and their pixels and depths."""
    turned = apply(fit.rotation, clicks.points)
    scaled = jax.vmap(transform, (0, None))(clicks.matrices, turned + fit.place)
    # A point behind the source lands far from its click.
    depths = jnp.maximum(scaled[..., 2:], 1e-3)
    return turned, scaled[..., :2] / depths, depths


def _loss(clicks: _Clicks, fit: _Fit) -> Float[Array, ""]:
    errors = _project(clicks, fit)[1] - clicks.pixels - fit.offsets
    loss = jnp.sum(jnp.log1p(jnp.sum(errors**2, -1)), where=clicks.seen)
    loss += _OFFSET_PRIOR * jnp.sum(fit.offsets**2)
    return jnp.where(jnp.isnan(loss), jnp.inf, loss)


def _step(
    clicks: _Clicks,
    fit: _Fit,
    kept: Bool[Array, "views n"],
    radius: Float[Array, ""],
    damping: Float[Array, ""],
    is_robust: Bool[Array, ""],
) -> _Fit:
    """One step on the twist, with turns in mm at `radius`. The offsets are eliminated."""
    turned, pixels, depths = _project(clicks, fit)
    errors, linear = pixels - clicks.pixels, clicks.matrices[:, None, :, :3]
    cauchy = clicks.seen / (1 + jnp.sum((errors - fit.offsets) ** 2, -1))
    weights = jnp.where(is_robust, cauchy, kept)
    slopes = (linear[..., :2, :] - pixels[..., None] * linear[..., 2:, :]) / depths[..., None]
    # The Jacobian with the errors as a seventh column, so that one product gives both sides.
    rows = [jnp.cross(turned[:, None] / radius, slopes), slopes, errors[..., None]]
    rows = jnp.concatenate(rows, -1).reshape(*weights.shape, 14)
    means = _mean(rows, weights, _OFFSET_PRIOR)
    normal = matmul((weights[..., None] * rows).reshape(-1, 7).T, (rows - means).reshape(-1, 7))
    scale = jnp.sum(weights[..., None, None] * slopes**2) / 2 + 1e-20
    damped = normal[:6, :6] / scale + damping * np.eye(6, dtype=np.float32)
    step = -jnp.linalg.solve(damped, normal[:6, 6] / scale)
    # At most a radian and a few radii at a time.
    step /= jnp.maximum(1, jnp.maximum(length(step[:3]), length(step[3:]) / 4) / radius)
    offsets = dot(means.reshape(-1, 1, 2, 7), jnp.append(step, 1))
    rotation = matmul(matrix_from_vector(step[:3] / radius), fit.rotation)
    return _Fit(rotation, fit.place + step[3:], offsets)
