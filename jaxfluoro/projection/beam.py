"""From a camera and a pose to rays among a grid's slices."""

from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Bool, Float, Shaped

from ..geometry.camera import Camera
from ..geometry.linalg import invert_affine, matmul
from .grid import Grid, cyclic
from .march import march
from .pixelwise import Vectors, at_pixels, pixels_of, pixelwise
from .samples import Rays

# A depth in mm past any volume. Infinity would make the derivatives NaN.
_FAR = 1e9
_ORIGIN_PLUS_DIRECTION = np.tile(np.eye(3, dtype=np.float32), 2)
# How near in memory the next voxel is along each axis, and weights that count all three alike.
_NEAR_AND_ALL = np.array([[0, 1, 16], [1, 1, 1]], np.float32)


class Beam(NamedTuple):
    """A camera's rays through a grid, in the order that reads memory best.

    `matrix` takes (column, row, 1) to a ray's origin and direction in voxels. With `whole_slices`,
    a source inside the grid counts its own slice fully or not at all, which halves the program.
    """

    grid: Grid
    camera: Camera
    matrix: Float[Array, "6 3"]
    by_column: Bool[Array, ""]
    whole_slices: bool

    @property
    def pixels(self) -> Vectors:
        """Each ray's column and row."""
        return pixels_of(self.camera.shape, self.by_column)

    @property
    def mm_per_depth(self) -> Float[Array, " rays"]:
        """The length of each ray in one mm of depth."""
        return mm_per_depth(self.camera, self.pixels)

    @property
    def mm_per_slice(self) -> Float[Array, " rays"]:
        """The length of ray that one sample stands for."""
        return self.mm_per_depth * self._traced()[1]

    def rays(self) -> Rays:
        """The rays, which never reach behind the source."""
        return self._traced()[0]

    def integral(self, depths: Any = None) -> Float[Array, " rays"]:
        """The voxels integrated over depth in mm, or between two `depths`; or their peak."""
        is_whole = self.whole_slices and depths is None

        def along(data: Any, parts: Vectors) -> Float[Array, " rays"]:
            rays, depth_per_slice = _trace(data[0], parts, *data[1:])
            rays = _to_whole_slices(rays) if is_whole else rays
            return march(data[0], rays) * (1 if data[0].takes_peak else depth_per_slice)

        near, far = (self._start, _FAR) if depths is None else jnp.maximum(depths, self._start)
        return pixelwise(along, (self.grid, near, far), self.matrix, self.pixels)

    def image(self, values: Shaped[Array, "rays *more"]) -> Shaped[Array, "rows columns *more"]:
        """Put each ray's values at its pixel."""
        (rows, columns), more = self.camera.shape, values.shape[1:]
        turned = values.reshape(columns, rows, *more).swapaxes(0, 1)
        return jnp.where(self.by_column, turned, values.reshape(rows, columns, *more))

    def _traced(self) -> tuple[Rays, Float[Array, " rays"]]:
        return _trace(self.grid, at_pixels(self.matrix, self.pixels), self._start, _FAR)

    @property
    def _start(self) -> float:
        return -_FAR if self.camera.is_parallel else 0.0


def cast(
    grid: Grid, camera: Camera, pose_matrix: Float[Array, "4 4"], *, whole_slices: bool = False
) -> Beam:
    """Send each pixel's ray through the grid, moved by the pose."""
    voxel_from_world = invert_affine(matmul(pose_matrix, grid.world_from_voxel))
    matrix = ray_matrix(camera, voxel_from_world[:3])
    # Consecutive rays should step along the voxels' last axis, or failing that the middle one.
    squares = matmul(jnp.asarray(_ORIGIN_PLUS_DIRECTION), matrix) ** 2
    sums = matmul(jnp.asarray(_NEAR_AND_ALL), squares)
    return Beam(
        grid, camera, matrix, sums[0, 1] * sums[1, 0] > sums[0, 0] * sums[1, 1], whole_slices
    )


def ray_matrix(camera: Camera, matrix: Float[Array, "n 4"]) -> Float[Array, "2*n 3"]:
    """The map from (column, row, 1) to a ray's origin, then its direction, after `matrix`."""
    last_rows = np.array([[[0, 0, 1]], [[0, 0, 0]]], np.float32)
    homogeneous = jnp.concatenate([jnp.stack(camera.ray_matrices()), last_rows], axis=1)
    return matmul(matrix, homogeneous).reshape(-1, 3)


def mm_per_depth(camera: Camera, pixels: Vectors) -> Float[Array, " rays"]:
    """The length of each pixel's ray in one mm of depth."""
    return jnp.sqrt(sum(part**2 for part in at_pixels(camera.ray_matrices()[1], pixels)))


def _trace(grid: Grid, parts: Vectors, near: Any, far: Any) -> tuple[Rays, Float[Array, " rays"]]:
    """Rays from origins and directions in voxels, and the depth that each gains in a slice."""
    i, j, k = (jnp.abs(part) for part in parts[3:])
    axis = jnp.where(i >= jnp.maximum(j, k), 0, jnp.where(j >= k, 1, 2)).astype(jnp.int32)
    start, *across = cyclic(parts[:3], axis)
    speed, *drifts = cyclic(parts[3:], axis)
    last, *limits = grid.last(axis)

    per_slice = jax.lax.reciprocal(speed)
    first, final, lines = jnp.ones_like(start), last - 1, []
    for position, drift, limit in zip(across, drifts, limits, strict=True):
        slope = drift * per_slice
        intercept = position - start * slope
        lines += [intercept, slope]
        intercept, slope = jax.lax.stop_gradient((intercept, slope))
        run = 1 / jnp.where(jnp.abs(slope) < 1e-12, 1e-12, slope)
        crossings = -intercept * run, (limit - intercept) * run
        first = jnp.maximum(first, jnp.ceil(jnp.minimum(*crossings)))
        final = jnp.minimum(final, jnp.floor(jnp.maximum(*crossings)))

    ends = start + speed * near, start + speed * far
    low = jnp.maximum(jnp.minimum(first, last) - 0.5, jnp.where(speed > 0, *ends))
    high = jnp.minimum(jnp.maximum(final, 0) + 0.5, jnp.where(speed > 0, *ends[::-1]))
    x, dx, y, dy = lines
    return Rays(x, dx, y, dy, low, high, axis), jnp.abs(per_slice)


def _to_whole_slices(rays: Rays) -> Rays:
    low, high = jax.lax.stop_gradient((rays.low, rays.high))
    return rays._replace(low=jnp.floor(low) + 0.5, high=jnp.ceil(high) - 0.5, is_whole=True)
