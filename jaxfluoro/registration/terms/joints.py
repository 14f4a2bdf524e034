"""The term that holds a body weakly to the neighbors that it touches in the CT."""

from typing import Any, final

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Float

from ...geometry.pose import Pose
from ..pyramid import Level
from .base import AbstractMeasurements, robust

# A joint's usual turn about each axis in radians, and its slip along each in mm.
_USUAL = np.repeat(np.array([np.radians(4), 1.5], np.float32), 3)


@final
class JointsTerm(AbstractMeasurements):
    """Springs between bones. They give way, so a joint that has moved far is not held back.

    Attributes:
        others: The neighbors' poses, stacked.
        points: Where the body touches each neighbor, in the CT's frame.
        stiffness: The stiffness of each spring, as a multiple of the usual.
    """

    others: Pose
    points: Float[Array, "*batch joints 3"]
    stiffness: Float[Array, "*batch joints"]

    def errors(self, unknowns: Any, values: Pose, level: Level) -> Float[Array, " n"]:
        twists = jax.vmap(lambda other, point: (other.inverse() @ values).log(point))(
            self.others, self.points
        )
        return (jnp.sqrt(self.stiffness)[:, None] * robust(twists / _USUAL)).ravel()
