"""Slabs: a volume summed into a few thick slices, for rendering many nearby poses.

The slabs are partial DRRs, one for each range of depth. They form a small volume whose axes are
depth, row and column. That frame is projective, so rays stay straight in it and the same marcher
reads it.
"""

import math
from typing import final

import equinox as eqx
import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Bool, Float

from ..geometry.camera import Camera
from ..geometry.linalg import apply, length, matmul, unit
from ..geometry.pose import Pose
from ..geometry.volume import Volume
from .beam import cast, mm_per_depth, ray_matrix
from .grid import Grid, reach_of
from .march import march
from .pixelwise import Vectors, at_pixels, pixels_of, pixelwise
from .prepared import Prepared, prepare
from .samples import Rays

# Slabs stand in for the volume while rays turn by less than this within it.
_DEGREES = 2.0


@final
class Slabs(eqx.Module):
    """What `build_slabs` returns. `render` takes it in place of the volume.

    Attributes:
        layers: The attenuation of each slab, summed over its depth in mm, after a layer of zeros.
        layer_from_volume: The projective map from a point of the volume to (layer, row, column).
        deeper: The unit vector along which depth grows, in the volume's frame.
        central_ray: Two points of the volume on the central ray: the middle one, and a deeper one.
    """

    layers: Float[Array, "*batch count rows columns"]
    layer_from_volume: Float[Array, "*batch 4 4"]
    deeper: Float[Array, "*batch 3"]
    central_ray: Float[Array, "*batch 2 3"]

    def covers(self, camera: Camera, pose: Pose) -> Bool[Array, ""]:
        """Whether this view is within 2 degrees of the slabs' own, and inside their margin."""
        middle, beyond = pose.apply(self.central_ray)
        new, old = unit(camera.rays(camera.project(middle))[1]), unit(beyond - middle)
        rows, columns = camera.shape
        corners = [jnp.array([0, 0, 1, 1.0], jnp.float32) * (columns - 1)]
        corners.append(jnp.array([0, 1, 0, 1.0], jnp.float32) * (rows - 1))
        ends = jnp.array(_ends(self.layers, at_pixels(self._ray_matrix(camera, pose), corners)))
        limits = np.array(self.layers.shape[1:], np.float32)[:, None, None] - 1
        return (length(new - old) < math.radians(_DEGREES)) & ((ends >= 0) & (ends <= limits)).all()

    def project(self, camera: Camera, pose: Pose) -> Float[Array, "rows columns"]:
        """The DRR. Use `render`, which compiles this."""
        pixels = pixels_of(camera.shape)
        total = pixelwise(_sum, self.layers, self._ray_matrix(camera, pose), pixels)
        deeper = matmul(apply(pose.rotation, self.deeper)[None], camera.ray_matrices()[1])
        stretch = mm_per_depth(camera, pixels) / jnp.abs(at_pixels(deeper, pixels)[0])
        return (total * stretch).reshape(camera.shape)

    def _ray_matrix(self, camera: Camera, pose: Pose) -> Float[Array, "8 3"]:
        return ray_matrix(camera, matmul(self.layer_from_volume, pose.inverse().matrix))


def _ends(layers: Float[Array, "count rows columns"], parts: Vectors) -> list[Vectors]:
    """The row and column where homogeneous origins and directions meet the two outer slabs."""
    o_layer, *origin, o_w = parts[:4]
    d_layer, *direction, d_w = parts[4:]
    scale = jax.lax.reciprocal(o_w * d_layer - d_w * o_layer)
    return [
        [(o * (d_layer - k * d_w) - d * (o_layer - k * o_w)) * scale for k in (1, len(layers) - 1)]
        for o, d in zip(origin, direction, strict=True)
    ]


def _sum(layers: Float[Array, "count rows columns"], parts: Vectors) -> Float[Array, " rays"]:
    count, lines = len(layers) - 1, []
    for pair, size in zip(_ends(layers, parts), layers.shape[1:], strict=True):
        # Past the margin the slabs repeat their edge.
        first, last = (jnp.clip(end, 1e-3, size - 1.001) for end in pair)
        slope = (last - first) * (1 / (count - 1))
        lines += [first - slope, slope]
    x, dx, y, dy = lines
    grid = Grid(
        layers.ravel(), layers.shape, jnp.eye(4, dtype=jnp.float32), count, reach_of(layers.shape)
    )
    return march(grid, Rays(x, dx, y, dy, low=0.5, high=count + 0.5, axis=0, is_whole=True))


def build_slabs(
    volume: Volume | Prepared,
    camera: Camera,
    pose: Pose | None = None,
    *,
    count: int = 16,
    margin: int | None = None,
) -> Slabs:
    """Sum the volume along this view's rays into `count` slabs, for the price of a few DRRs.

    The slabs hold the camera's field and `margin` more pixels on each side, by default an eighth of
    the longer side. They give an approximate DRR wherever `slabs.covers(camera, pose)`, and are
    differentiable in the pose and the camera, but not in the voxels.
    """
    margin = max(camera.shape) // 8 if margin is None else margin
    if count < 2 or margin < 0:
        raise ValueError(f"slabs need count >= 2 and margin >= 0, not {count} and {margin}")
    ready = prepare(volume)
    return _build(ready, camera, Pose.identity() if pose is None else pose, count, margin)


@eqx.filter_jit
def _build(ready: Prepared, camera: Camera, pose: Pose, count: int, margin: int) -> Slabs:
    return slabs_of(ready.grid, ready.corners, camera, pose, count, margin)


def no_slabs(batch: tuple[int, ...], shape: tuple[int, int], count: int, margin: int) -> Slabs:
    """Stacked zeros in the shape of `slabs_of` for a camera of `shape`. They cover no view."""
    shapes = (count + 1, *_widened(shape, margin)), (4, 4), (3,), (2, 3)
    return Slabs(*(jnp.asarray(np.zeros((*batch, *each), np.float32)) for each in shapes))


def _widened(shape: tuple[int, int], margin: int) -> list[int]:
    return [size + 2 * margin + 1 for size in shape]


def slabs_of(
    grid: Grid, corners: Float[Array, "8 3"], camera: Camera, pose: Pose, count: int, margin: int
) -> Slabs:
    """The slabs of one grid, whose contents lie within `corners`."""
    camera, pose = jax.lax.stop_gradient((camera, pose))
    # Half a pixel off the camera's own rays, interpolation is smooth around the present pose.
    shape = _widened(camera.shape, margin)
    wide = camera.crop((-margin - 0.5, -margin - 0.5), shape)
    column, row, weight = wide.normalized
    depth = jnp.append(wide.direction, 0) if wide.is_parallel else weight
    depths = jnp.sum(pose.apply(corners) * depth[:3], axis=1) + depth[3]
    near, far = depths.min(), depths.max()
    fractions = np.arange(count + 1, dtype=np.float32) / count
    one = np.array([0, 0, 0, 1], np.float32)
    if wide.is_parallel:
        cuts = near + (far - near) * fractions
        fraction = (depth - near * one) / (far - near)
    else:
        # Planes are evenly spaced in 1 / depth, which must stay finite with the source inside.
        far = jnp.maximum(far, 1.0)
        near = jnp.clip(near, far / 8, far * 0.999)
        cuts = 1 / (1 / near + (1 / far - 1 / near) * fractions)
        fraction = (depth - near * one) * far / (far - near)
    layer = count * fraction + weight / 2
    # The outer slabs take all that lies beyond them.
    cuts = cuts.at[0].add(-1e6).at[-1].add(1e6)

    beam = cast(grid, wide, pose.matrix)
    ranges = jnp.stack([cuts[:-1], cuts[1:]], axis=1)
    layers = jax.lax.map(lambda depths: beam.image(beam.integral(depths)), ranges)

    origin, direction = wide.rays((np.array(shape[::-1], np.float32) - 1) / 2)
    volume_from_world = pose.inverse()
    return Slabs(
        jnp.pad(layers, ((1, 0), (0, 0), (0, 0))),
        matmul(jnp.stack([layer, row, column, weight]), pose.matrix),
        apply(volume_from_world.rotation, wide.direction),
        volume_from_world.apply(origin + direction * jnp.stack([(near + far) / 2, far])[:, None]),
    )
