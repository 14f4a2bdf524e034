"""The shadow of a solid, such as a metal implant.

A millimeter of metal stops most of the beam, so its image is an outline. A DRR that is blurred by
its voxels and then saturated would put that outline too far out, and a larger image looks nearer
the source. Here the beam is stopped first and the blur comes after. The surface's signed distances
tell what share `c` of a pixel the solid covers, and the line integral `t` lies within that share:

    opacity = c * (1 - exp(-t / c))

For a faint material this is the DRR, and for an opaque one the silhouette.
"""

from typing import Any, NamedTuple

import jax.numpy as jnp
from jaxtyping import Array, Float

from ..geometry.camera import Camera
from ..geometry.pose import Pose
from .beam import cast
from .grid import Grid

# A grid of depths starts this many of its voxels outside the surface.
_BAND = 2.0


class Solid(NamedTuple):
    """A pyramid level of a solid's `depths_of`, and the mm of the pixels that it is drawn in."""

    depths: Grid
    pixel_size: Float[Array, ""]

    def opacity(
        self, drr: Float[Array, "rows columns"], camera: Camera, pose: Pose
    ) -> Float[Array, "rows columns"]:
        """The share of each pixel's beam that is stopped, given the solid's DRR."""
        beam = cast(self.depths, camera, pose.matrix, whole_slices=True)
        band = band_of(self.depths.world_from_voxel)
        # A ray's deepest point tells how far inside or outside the outline it passes.
        inside = jnp.clip(
            (beam.image(beam.integral()) - band) / jnp.minimum(self.pixel_size, band), -1, 1
        )
        covered = 0.5 + inside * (0.75 - 0.25 * inside**2)
        return -covered * jnp.expm1(-drr / jnp.maximum(covered, 0.01))


def band_of(world_from_voxel: Any) -> Any:
    """How many mm outside the surface a grid's depths start."""
    xp, axes = world_from_voxel.__array_namespace__(), world_from_voxel[:3, :3]
    return _BAND * xp.cbrt(xp.abs((xp.cross(axes[0], axes[1]) * axes[2]).sum()))


def depths_of(distances: Any, world_from_voxel: Any) -> Any:
    """Signed distances as the marcher reads them: 0 far outside, as in a grid's border."""
    return (distances + band_of(world_from_voxel)).clip(min=0)
