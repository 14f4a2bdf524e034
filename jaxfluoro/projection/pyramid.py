"""A prepared volume whose shapes are data, so that one compiled program serves many patients.

Only the length of the buffer is known while tracing, and that is one of a few size classes.
"""

from typing import NamedTuple

import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Float, Integer

from ..geometry.linalg import dot, transform
from .grid import Grid
from .solids import Solid

#: The pyramid ends when no side is longer than this.
COARSEST = 24
# The buffers' lengths. The first three hold a CT of 512 x 512 x 16, 155 and 635 voxels.
_SIZE_CLASSES = [size * 2**20 for size in (6, 48, 192, 384, 768, 1536)]
# One part in this many of a buffer stays empty, as room for a sample's four voxels.
_ROOM = 32
# A pyramid level serves pixels down to this fraction of its voxel's size.
_FINEST_PIXEL = 0.8


class Outline(NamedTuple):
    """Where a volume's matter lies. The fields are those of `Prepared`, and alike for all sizes."""

    corners: Float[Array, "*batch 8 3"]
    overview: Float[Array, "*batch side side side"]
    grid_frames: Float[Array, "*batch levels 4 4"]

    @property
    def voxel_sizes(self) -> Float[Array, " levels"]:
        """The side in mm of a cube as large as each pyramid level's voxel."""
        axes = self.grid_frames[:, :3, :3]
        return jnp.cbrt(jnp.abs(dot(jnp.cross(axes[:, 0], axes[:, 1]), axes[:, 2])))

    def masses(self) -> tuple[Float[Array, " n"], Float[Array, "n 3"]]:
        """The absolute attenuation in each voxel of `overview`, and its place in the volume."""
        indices = 1 + np.indices(self.overview.shape, np.float32).reshape(3, -1).T
        return jnp.abs(self.overview).ravel(), transform(self.grid_frames[-1], jnp.asarray(indices))


class VolumePyramid(NamedTuple):
    """A prepared volume's buffer, the shape and offset of each pyramid level, and its outline.

    A mesh also has `depths`, as in `Prepared`.
    """

    voxels: Float[Array, "*batch size"]
    layout: Integer[Array, "*batch levels 4"]
    outline: Outline
    depths: Float[Array, "*batch size"] | None = None

    def grid_for(self, pixel_size: Float[Array, ""]) -> Grid:
        """The coarsest pyramid level that pixels of this size (mm) hardly resolve."""
        is_fine_enough = _FINEST_PIXEL * self.outline.voxel_sizes[1:] <= pixel_size
        level = is_fine_enough.sum(dtype=jnp.uint32)
        layout, frame = self.layout[level], self.outline.grid_frames[level]
        return Grid(self.voxels, layout[:3], frame, None, self.voxels.size // _ROOM, layout[3])

    def solid_for(self, pixel_size: Float[Array, ""]) -> Solid | None:
        """The same pyramid level of a mesh's depths."""
        if self.depths is None:
            return None
        grid = self.grid_for(pixel_size)._replace(voxels=self.depths, takes_peak=True)
        return Solid(grid, pixel_size)


def buffer_length(used: int, reach: int) -> int:
    """The size class for this many voxels, of which a sample's lie up to `reach` apart."""
    least = max(used + used // (_ROOM - 1) + 1, reach * _ROOM)
    if least > _SIZE_CLASSES[-1]:
        raise ValueError("the volume is too large for so few voxels along its first axis")
    return next(size for size in _SIZE_CLASSES if size >= least)
