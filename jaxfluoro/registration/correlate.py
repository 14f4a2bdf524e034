"""Trying every shift at once: starting poses from the correlation of one X-ray with DRRs.

For each direction of the beam through the volume, a DRR twice as wide as the X-ray is correlated
with the X-ray at several rolls and magnifications. All this happens in the beam's frame, whose
origin is the source and whose z runs through the middle of the X-ray's window.
"""

import math
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Float

from ..geometry.camera import Camera
from ..geometry.images import blur
from ..geometry.linalg import affine, apply, length, matmul, unit
from ..geometry.pose import Pose
from ..geometry.rotation import matrix_from_vector
from ..projection.beam import Beam, cast
from ..projection.prepared import Prepared
from ..similarity.correlation import high_pass, local_variance
from ..similarity.templates import matcher
from .views import View

# The X-ray's side in pixels. At this size, 5 degrees or 10% of scale move its edge by 2 pixels.
_SIDE = 40
# The sigmas of the local mean and variance. Fine detail tells one vertebra from the next, and a
# small window keeps an instrument from drowning what lies beside it.
_DETAIL, _WINDOW = 1.25, 1.2
# A parallel beam is searched as a cone beam with its source this many mm away.
_PARALLEL_DISTANCE = 2e4
# A feature that the edge of the scan explains wholly keeps 1 / sqrt(1 + this) of its strength.
_CUT = 30.0
_Z = np.array([0, 0, 1], np.float32)


class BeamFrame(NamedTuple):
    """The beam's axes and source in the world, a distance along it, and the mm per pixel there."""

    axes: Float[Array, "3 3"]
    source: Float[Array, "3"]
    distance: Float[Array, ""]
    pixel: Float[Array, ""]

    @property
    def anchor(self) -> Float[Array, "3"]:
        """The point of the world at that distance."""
        return self.source + self.distance * self.axes[:, 2]

    @property
    def width(self) -> Float[Array, ""]:
        """The mm that the X-ray's window spans at that distance."""
        return self.pixel * _SIDE


class Hypotheses(NamedTuple):
    """What to try.

    Attributes:
        turns: Rotations from the volume's axes to the beam's, one for each direction.
        rolls: Radians about the beam.
        depths: Offsets in mm along the beam.
        anchor: The point of the volume that starts at the beam's anchor.
        outline: Offsets from it. The beam is tried anywhere among them,
        reach: and up to this many mm beyond.
    """

    turns: Float[Array, "directions 3 3"]
    rolls: Float[Array, " rolls"]
    depths: Float[Array, " depths"]
    anchor: Float[Array, "3"]
    outline: Float[Array, "points 3"]
    reach: Float[Array, ""]


def beam_frame(
    camera: Camera, depth_of: Float[Array, "3"] | None, distance: Any = None
) -> BeamFrame:
    """The frame of a camera's middle pixel, at the depth of a point or else at a distance in mm."""
    middle = (np.array(camera.shape[::-1], np.float32) - 1) / 2
    (origin, beside), (direction, aside) = camera.rays(np.stack([middle, middle + (1, 0)]))
    z = unit(direction)
    x = beside - origin + aside - direction
    x = unit(x - z * jnp.sum(x * z))
    if depth_of is not None:
        distance = jnp.sum((depth_of - origin) * z)
    distance = jnp.asarray(distance, jnp.float32)
    if camera.is_parallel:
        origin += (distance - _PARALLEL_DISTANCE) * z
        distance = jnp.float32(_PARALLEL_DISTANCE)
    pixel = camera.pixel_size(origin + distance * z) * math.sqrt(math.prod(camera.shape)) / _SIDE
    return BeamFrame(jnp.stack([x, jnp.cross(z, x), z], axis=1), origin, distance, pixel)


def correlate(
    ready: Prepared, view: View, frame: BeamFrame, tries: Hypotheses
) -> tuple[Pose, Float[Array, " n"]]:
    """For each direction, roll and depth, the pose with the best shift, and its correlation."""
    rolls, depths = (part.ravel() for part in jnp.meshgrid(tries.rolls, tries.depths))
    spins = jax.vmap(matrix_from_vector)(rolls[:, None] * _Z)
    templates = _templates(view, frame, spins, frame.distance / (frame.distance + depths))
    best_shifts = matcher(templates)
    camera = Camera.from_vectors(
        source=np.zeros(3),
        detector=frame.distance * _Z,
        column_step=frame.pixel * np.array([1, 0, 0], np.float32),
        row_step=frame.pixel * np.array([0, 1, 0], np.float32),
        shape=(2 * _SIDE, 2 * _SIDE),
    )
    grid = ready.grid_for(frame.pixel)
    # The shifts, in mm, at which the template lies wholly inside the DRR.
    shifts = (np.indices((_SIDE, _SIDE), np.float32).reshape(2, -1).T - _SIDE // 2) * frame.pixel

    def direction(turn: Float[Array, "3 3"]) -> tuple[Pose, Float[Array, " n"]]:
        outline = apply(turn, tries.outline)[:, :2]
        low, high = outline.min(0) - tries.reach, outline.max(0) + tries.reach
        tiles = jnp.clip(jnp.nan_to_num(jnp.ceil((high - low) / frame.width)), 1, 32).astype(
            jnp.int32
        )

        def placed(offset: Float[Array, "2"]) -> Float[Array, "4 4"]:
            return affine(turn, jnp.append(-offset, frame.distance) - apply(turn, tries.anchor))

        def tile(number: Any, best: Any) -> Any:
            place = jnp.stack(jnp.divmod(number, tiles[1])).astype(jnp.int32) - (tiles - 1) / 2
            offset = ((low + high) / 2 + place * frame.width).astype(jnp.float32)
            allowed = (
                (offset + shifts >= low - frame.pixel) & (offset + shifts <= high + frame.pixel)
            ).all(1)
            features = _drr_features(cast(grid, camera, placed(offset)), frame.pixel)
            score, index = best_shifts(features, allowed)
            shift = shifts[index]
            found = jnp.concatenate(
                [score[:, None], shift, jnp.broadcast_to(offset, shift.shape)], 1
            )
            return jnp.where(found[:, :1] > best[:, :1], found, best)

        nothing = jnp.zeros((len(spins), 5), jnp.float32).at[:, 0].set(-1)
        best = jax.lax.fori_loop(0, tiles.prod(), tile, nothing)

        def pose_of(found: Float[Array, "5"], spin: Float[Array, "3 3"], depth: Any) -> Pose:
            # A shift of the image is a turn about the source.
            ray = unit(jnp.append(found[1:3], frame.distance))
            tilt = matrix_from_vector(jnp.cross(ray, _Z) * (1 + length(ray[:2]) ** 2 / 6))
            world = affine(
                matmul(frame.axes, matmul(spin, tilt)), frame.source + depth * frame.axes[:, 2]
            )
            return Pose(matmul(world, placed(found[3:])))

        return jax.vmap(pose_of)(best, spins, depths), best[:, 0]

    poses, scores = jax.lax.map(direction, tries.turns)
    return Pose(poses.matrix.reshape(-1, 4, 4)), scores.ravel()


def _templates(
    view: View, frame: BeamFrame, spins: Float[Array, "n 3 3"], scales: Float[Array, " n"]
) -> Float[Array, "n side side"]:
    """The X-ray's features on square pixels in the beam's frame, rolled and scaled."""
    down, across = np.indices((_SIDE, _SIDE), np.float32) - (_SIDE - 1) / 2
    plane = jnp.stack([across, down, 0 * down], axis=-1) * frame.pixel
    layers = jnp.stack([view.image * view.weight, view.weight])
    layers = blur(layers, 0.4 * math.sqrt(view.image.size) / _SIDE)

    def one(spin: Float[Array, "3 3"], scale: Float[Array, ""]) -> Float[Array, "side side"]:
        pixels = view.camera.project(frame.anchor + apply(matmul(frame.axes, spin), plane * scale))
        image, weight = jax.vmap(
            lambda layer: jax.scipy.ndimage.map_coordinates(
                layer, [pixels[..., 1], pixels[..., 0]], 1
            )
        )(layers)
        inside = (weight > 0.9).astype(jnp.float32)
        # Dividing by the root of the area makes chance peaks equally high for every template.
        return (
            _features(image / jnp.maximum(weight, 0.5), inside) / jnp.sqrt(inside.sum() + 1) / _SIDE
        )

    return jax.vmap(one)(spins, scales)


def _features(image: Float[Array, "r c"], weight: Float[Array, "r c"]) -> Float[Array, "r c"]:
    """Detail of unit local variance."""
    detail = high_pass(image / jnp.maximum(jnp.abs(image).max(), 1e-30), weight, _DETAIL)
    return detail * jax.lax.rsqrt(local_variance(detail, _WINDOW))


def _drr_features(beam: Beam, pixel: Float[Array, ""]) -> Float[Array, "r c"]:
    """The features of a DRR, without the edges where the scan ends inside the patient.

    Those are the edges that follow the length of the rays within the grid.
    """
    rays, everywhere = beam.rays(), jnp.ones(beam.camera.shape, jnp.float32)
    chords = beam.image(jnp.maximum(rays.high - rays.low, 0) * beam.mm_per_slice) / pixel
    box = high_pass(chords, everywhere, _DETAIL)
    features = _features(beam.image(beam.integral() * beam.mm_per_depth), everywhere)
    # Chords are whole slices, so about one pixel of their detail is rounding.
    explained = blur(features * box, _WINDOW) ** 2 / (blur(box**2, _WINDOW) + 1)
    return features * jax.lax.rsqrt(1 + _CUT * explained)
