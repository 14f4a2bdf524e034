"""Starting poses for a volume that fills the X-ray, by trying every in-plane shift at once.

The X-ray at one roll and magnification is a *template*. For each direction of the beam through the
volume, all templates are cross-correlated with a DRR twice as wide. One such DRR covers shifts of
half the X-ray's width each way, so a longer range takes several, which are called *tiles*.

All this happens in the beam's frame, whose origin is the source and whose z axis runs through the
middle of the X-ray's window.
"""

import math
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Float, Integer

from ...control import take
from ...geometry.camera import Camera
from ...geometry.images import blur
from ...geometry.linalg import affine, apply, length, matmul, unit
from ...geometry.pose import Pose
from ...geometry.rotation import matrix_from_vector
from ...projection.beam import Beam, cast
from ...projection.pyramid import VolumePyramid
from ...similarity.correlation import high_pass, local_variance
from ...similarity.templates import best_shifts, shifted_spectra, template_spectra
from ...stages import stage
from ..beam_frame import BeamFrame
from ..views import View
from .hypotheses import CHUNK, Hypotheses
from .ranking import Scored

#: The X-ray's side in pixels. At this size, 5 degrees or 10% of scale move its edge by 2 pixels.
SIDE = 40
# The sigmas of the local mean and variance. Fine detail tells one vertebra from the next, and a
# small window keeps an instrument from drowning what lies beside it.
_DETAIL, _WINDOW = 1.25, 1.2
# A feature that is wholly due to the edge of the scan keeps 1 / sqrt(1 + this) of its strength.
_CUT = 30.0
# The sigma, in pixels, over which a feature must run straight to count as a line.
_STRAIGHT = 2.5
_Z = np.array([0, 0, 1], np.float32)
# The shifts, in pixels, at which a template lies wholly inside the DRR.
_SHIFTS = np.indices((SIDE, SIDE), np.float32).reshape(2, -1).T - SIDE // 2


class Placement(NamedTuple):
    """Where the volume is put in the beam.

    Attributes:
        turns: Rotations from the volume's axes to the beam's, one for each direction.
        anchor: The point, in the volume's frame, that lies at the beam's anchor with no shift.
        extent: The corners of a box, as offsets from `anchor` in the volume's frame. The central
            ray is tried anywhere in the ellipsoid that fits into that box.
        reach: How many mm beyond the ellipsoid it is tried as well.
    """

    turns: Float[Array, "directions 3 3"]
    anchor: Float[Array, "3"]
    extent: Float[Array, "8 3"]
    reach: Float[Array, ""]


class Templates(NamedTuple):
    """The X-ray at each roll and depth: the rolls as matrices, and chunks of `template_spectra`."""

    rotations: Float[Array, "templates 3 3"]
    spectra: Float[Array, "chunks waves wide chunk"]


@stage
def correlate(
    volume: VolumePyramid,
    hypotheses: Hypotheses,
    frame: BeamFrame,
    placement: Placement,
    templates: Templates,
) -> Scored:
    """For each direction and template, the pose with the best shift.

    The loss is the negative correlation, and infinite where a hypothesis has not been tried.
    """
    rotations, spectra = templates
    depths, chunks = jnp.asarray(hypotheses.rolls_and_depths)[:, 1], _chunks(hypotheses)
    pixel = frame.width / SIDE
    intrinsics = np.array([[0, 0, SIDE - 0.5, 0], [0, 0, SIDE - 0.5, 0], [0, 0, 1, 0]], np.float32)
    focal = frame.distance / pixel * np.diag(np.array([1, 1, 0, 0], np.float32))[:3]
    camera = Camera(focal + intrinsics, (2 * SIDE, 2 * SIDE))
    grid = volume.grid_for(pixel)

    def add_direction(direction: Any, best: Scored) -> Scored:
        turn = placement.turns[direction]
        extent = apply(turn, placement.extent)[:, :2]
        middle, half = extent.mean(0), extent.std(0) + placement.reach
        low, high = middle - half, middle + half
        # The range is generous, so its outermost part is at first not worth another row of tiles.
        tiles = 2 * half / frame.width
        tiles = jnp.where(hypotheses.is_staggered, jnp.ceil(tiles), jnp.round(tiles))
        tiles = jnp.nan_to_num(tiles).clip(1, 32).astype(jnp.int32)

        def placed(offset: Float[Array, "2"]) -> Float[Array, "4 4"]:
            return affine(turn, jnp.append(-offset, frame.distance) - apply(turn, placement.anchor))

        # For each template, `found` holds the correlation, the shift and the DRR's offset.
        def add_tile(number: Any, found: Float[Array, "chunks chunk 5"]) -> Array:
            place = jnp.stack(jnp.divmod(number, tiles[1])).astype(jnp.int32) - (tiles - 1) / 2
            offset = (middle + place * frame.width).astype(jnp.float32)
            reached = offset + _SHIFTS * pixel
            is_allowed = ((reached >= low - pixel) & (reached <= high + pixel)).all(1)
            beam = cast(grid, camera, placed(offset), whole_slices=True)
            image = shifted_spectra(_drr_features(beam, pixel))

            def add_chunk(chunk: Any, found: Array) -> Array:
                score, index = best_shifts(spectra[chunk], image, is_allowed)
                shift = (jnp.stack(jnp.divmod(index, SIDE), 1) - SIDE // 2) * pixel
                new = jnp.hstack([score[:, None], shift, jnp.broadcast_to(offset, shift.shape)])
                old = found[chunk]
                return found.at[chunk].set(jnp.where(new[:, :1] > old[:, :1], new, old))

            return jax.lax.fori_loop(jnp.int32(0), chunks, add_chunk, found)

        nothing = jnp.broadcast_to(np.array([-1, 0, 0, 0, 0], np.float32), (len(spectra), CHUNK, 5))
        found = jax.lax.fori_loop(jnp.int32(0), tiles[0] * tiles[1], add_tile, nothing)
        found = found.reshape(-1, 5)

        def pose_of(found: Float[Array, "5"], roll: Float[Array, "3 3"], depth: Any) -> Array:
            # Shifting the image is the same as rotating the volume about the source.
            tilt = turn_towards(unit(jnp.append(found[1:3], frame.distance))).T
            world = affine(
                matmul(frame.axes, matmul(roll, tilt)), frame.source + depth * frame.axes[:, 2]
            )
            return matmul(world, placed(found[3:]))

        is_tried = np.arange(len(found)) < hypotheses.template_count
        matrices = jax.vmap(pose_of)(found, rotations, depths)
        new = Scored(Pose(matrices), jnp.where(is_tried, -found[:, 0], jnp.inf))
        return jax.tree.map(lambda whole, row: whole.at[direction].set(row), best, new)

    shape = len(placement.turns), len(depths)
    best = Scored(Pose(jnp.zeros((*shape, 4, 4), jnp.float32)), jnp.full(shape, jnp.inf, "f4"))
    return jax.lax.fori_loop(jnp.int32(0), hypotheses.direction_count, add_direction, best)


def templates_of(view: View, frame: BeamFrame, hypotheses: Hypotheses) -> Templates:
    """The templates of one window. Chunks that the hypotheses do not use are left as zeros."""
    rolls, depths = jnp.asarray(hypotheses.rolls_and_depths).T
    rotations = jax.vmap(matrix_from_vector)(rolls[:, None] * _Z)
    scales = frame.distance / (frame.distance + depths)
    pairs = rotations.reshape(-1, CHUNK, 3, 3), scales.reshape(-1, CHUNK)

    def add(chunk: Any, spectra: Array) -> Array:
        return spectra.at[chunk].set(template_spectra(_resampled(view, frame, *take(pairs, chunk))))

    nothing = jnp.zeros((len(pairs[1]), SIDE + 1, 2 * SIDE, CHUNK), jnp.float32)
    return Templates(rotations, jax.lax.fori_loop(jnp.int32(0), _chunks(hypotheses), add, nothing))


def _chunks(hypotheses: Hypotheses) -> Integer[Array, ""]:
    return -(-jnp.asarray(hypotheses.template_count) // CHUNK)


def _resampled(
    view: View, frame: BeamFrame, rotations: Float[Array, "n 3 3"], scales: Float[Array, " n"]
) -> Float[Array, "n side side"]:
    """The X-ray's features on square pixels in the beam's frame, rolled and scaled."""
    down, across = np.indices((SIDE, SIDE), np.float32) - (SIDE - 1) / 2
    plane = jnp.stack([across, down, 0 * down], axis=-1) * frame.width / SIDE
    world = (
        frame.anchor
        + jax.vmap(apply, (0, None))(matmul(frame.axes, rotations), plane)
        * scales[:, None, None, None]
    )
    images, inside = sampled(view, world, 0.4 * math.sqrt(view.image.size) / SIDE)
    # Dividing by the root of the area makes chance peaks equally high for every template.
    area = inside.sum((1, 2), keepdims=True) + 1
    found = jax.vmap(features)(images, inside)
    return found * jax.vmap(curvedness)(found) / jnp.sqrt(area) / SIDE


def sampled(
    view: View, points: Float[Array, "*n 3"], sigma: float | Float[Array, ""]
) -> tuple[Float[Array, "*n"], Float[Array, "*n"]]:
    """Sample a view's image, blurred by `sigma` pixels, at points of the cameras' world.

    Returns the samples, and weights that are 1 for the points in the unmasked field and else 0.
    """
    pixels, layers = view.camera.project(points), jnp.stack([view.image * view.weight, view.weight])
    image, weight = jax.vmap(
        lambda layer: jax.scipy.ndimage.map_coordinates(layer, [pixels[..., 1], pixels[..., 0]], 1)
    )(blur(layers, sigma))
    return image / jnp.maximum(weight, 0.5), (weight > 0.9).astype(jnp.float32)


def turn_towards(ray: Float[Array, "3"]) -> Float[Array, "3 3"]:
    """The smallest rotation that takes z to a unit vector near it."""
    return matrix_from_vector(jnp.cross(_Z, ray) * (1 + length(ray[:2]) ** 2 / 6))


def features(
    image: Float[Array, "r c"], weight: Float[Array, "r c"], power: float = 0.5
) -> Float[Array, "r c"]:
    """The image's fine detail, divided by a power of its local variance.

    With the default power, the result has unit variance everywhere, so faint anatomy counts as much
    as dense bone. A smaller power lets strong edges count more.
    """
    detail = high_pass(image / jnp.maximum(jnp.abs(image).max(), 1e-30), weight, _DETAIL)
    return detail * local_variance(detail, _WINDOW) ** -power


def curvedness(found: Float[Array, "r c"]) -> Float[Array, "r c"]:
    """A weight, from the structure tensor, that is near 0 on straight lines and near 1 elsewhere.

    The skin, the table and rods are long lines, which would match at any place along them.
    """
    down, across = jnp.gradient(found)
    a, b, c = blur(jnp.stack([down**2, down * across, across**2]), _STRAIGHT)
    return 4 * (a * c - b**2) / ((a + c) ** 2 + 1e-12)


def _drr_features(beam: Beam, pixel: Float[Array, ""]) -> Float[Array, "r c"]:
    """The features of a DRR, without the edges where the scan ends inside the patient.

    The X-ray has no such edges. They are recognized by also appearing in the image of the rays'
    chords, which are their lengths within the grid.
    """
    rays, everywhere = beam.rays(), jnp.ones(beam.camera.shape, jnp.float32)
    chords = beam.image(jnp.maximum(rays.high - rays.low, 0) * beam.mm_per_slice) / pixel
    box = high_pass(chords, everywhere, _DETAIL)
    found = features(beam.image(beam.integral() * beam.mm_per_depth), everywhere)
    # Chords are whole slices, so about one pixel of their detail is rounding.
    explained = blur(found * box, _WINDOW) ** 2 / (blur(box**2, _WINDOW) + 1)
    return found * jax.lax.rsqrt(1 + _CUT * explained)
