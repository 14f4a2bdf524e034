"""A view's own axes, whose z runs from the source through the middle of the image."""

import math
from typing import Any, NamedTuple

import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Float

from ..geometry.camera import Camera
from ..geometry.linalg import dot, unit

# A parallel beam is searched as a cone beam with its source this many mm away.
_PARALLEL_DISTANCE = 2e4


class BeamFrame(NamedTuple):
    """A beam's own coordinate frame.

    Attributes:
        axes: As columns, in the cameras' world. The third runs along the beam.
        source: The X-ray source, in the cameras' world.
        distance: The mm from the source to the depth of interest.
        width: The side in mm of a square as large as the image, at that depth.
    """

    axes: Float[Array, "*batch 3 3"]
    source: Float[Array, "*batch 3"]
    distance: Float[Array, "*batch"]
    width: Float[Array, "*batch"]

    @property
    def anchor(self) -> Float[Array, "3"]:
        """The point on the central ray at `distance`, in the cameras' world."""
        return self.source + self.distance * self.axes[:, 2]


def beam_frame(
    camera: Camera, depth_of: Float[Array, "3"] | None, distance: Any = None
) -> BeamFrame:
    """A camera's beam frame, at the depth of a point of the world or else at `distance` mm."""
    middle = (np.array(camera.shape[::-1], np.float32) - 1) / 2
    (origin, beside), (direction, aside) = camera.rays(np.stack([middle, middle + (1, 0)]))
    z = unit(direction)
    x = beside - origin + aside - direction
    x = unit(x - z * dot(x, z))
    if depth_of is not None:
        distance = dot(depth_of - origin, z)
    distance = jnp.asarray(distance, jnp.float32)
    if camera.is_parallel:
        origin += (distance - _PARALLEL_DISTANCE) * z
        distance = jnp.float32(_PARALLEL_DISTANCE)
    width = camera.pixel_size(origin + distance * z) * math.sqrt(math.prod(camera.shape))
    return BeamFrame(jnp.stack([x, jnp.cross(z, x), z], axis=1), origin, distance, width)
