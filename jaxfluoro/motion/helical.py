"""The finite helical axis: any rigid motion is a turn about one line, and a slide along it."""

from typing import final

import equinox as eqx
import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Bool, Float

from ..geometry.linalg import dot, length
from ..geometry.pose import Pose
from .runs import propagated

# Below this many radians, rounding alone decides the axis.
_LEAST_TURN = 1e-5


@final
class HelicalAxis(eqx.Module):
    """A joint's motion as a screw: a turn about one line, and a slide along that line.

    Points and directions are in the parent's anatomical frame. Each `*_error` is a standard error,
    which holds while the angle is several times its own error. With no turn there is no axis, and
    all but the angle are NaN.

    Attributes:
        direction: The axis, as a unit vector. The turn about it is right-handed.
        point: The axis's nearest point to the parent's origin, in mm.
        angle: The turn in degrees, from 0 to 180.
        slide: The translation in mm along `direction`.
        ok: Whether both bodies are ok at both ends of the motion.
    """

    direction: Float[Array, "*batch 3"]
    point: Float[Array, "*batch 3"]
    angle: Float[Array, "*batch"]
    slide: Float[Array, "*batch"]
    direction_error: Float[Array, "*batch 3"]
    point_error: Float[Array, "*batch 3"]
    angle_error: Float[Array, "*batch"]
    slide_error: Float[Array, "*batch"]
    ok: Bool[Array, "*batch"]


def helical_axis(
    start: Pose,
    end: Pose,
    start_covariance: Float[Array, "6 6"],
    end_covariance: Float[Array, "6 6"],
    ok: Bool[Array, ""],
    is_same: Bool[Array, ""],
) -> HelicalAxis:
    """The screw from one pose to another, whose errors are independent unless it `is_same`.

    Each covariance is of the twist about its pose's `shift`.
    """

    def screw(twists: Float[Array, "2 6"]) -> tuple[Array, Array]:
        motion = end.perturb(twists[1], end.shift) @ start.perturb(twists[0], start.shift).inverse()
        turn, shift = jnp.split(motion.log(), 2)
        angle = length(turn)
        safe = jnp.maximum(angle, _LEAST_TURN)
        direction = turn / safe
        slide = dot(direction, shift)
        point = (shift - slide * direction + jnp.cross(direction, shift) / jnp.tan(safe / 2)) / 2
        values = jnp.hstack([direction, point, slide, jnp.degrees(angle)])
        return values, values

    slopes, values = jax.jacfwd(screw, has_aux=True)(jnp.zeros((2, 6), np.float32))
    spread = propagated(slopes[:, 0], start_covariance) + propagated(slopes[:, 1], end_covariance)
    has_axis = (values[7] > np.float32(np.degrees(_LEAST_TURN))) & ~is_same
    # With no turn the angle has no derivative. Its error is then the length of the turn's.
    any_turn = jnp.degrees(jnp.sqrt(jnp.trace((start_covariance + end_covariance)[:3, :3])))
    both = jnp.stack([values, jnp.sqrt(jnp.abs(jnp.diag(spread)))])
    still = jnp.full((2, 8), np.nan, np.float32).at[:, 7].set(jnp.stack([0, any_turn * ~is_same]))
    parts = [(row[:3], row[3:6], row[7], row[6]) for row in jnp.where(has_axis, both, still)]
    return HelicalAxis(*parts[0], *parts[1], ok)
