"""Starting poses for a small body, such as one bone or an implant.

The body's DRR along each direction is a small template, which is looked for at every place and roll
in the X-ray. One view tells little about depth. So if there is a second, each match then slides
along its ray to where that view shows the body too.
"""

from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, ArrayLike, Float, Integer

from ...control import take
from ...geometry.camera import Camera
from ...geometry.linalg import affine, apply, dot, length, matmul, product, unit
from ...geometry.pose import Pose
from ...geometry.rotation import matrix_from_vector
from ...projection.pyramid import VolumePyramid
from ...similarity import rings
from ...stages import stage
from ..beam_frame import BeamFrame
from ..region import Region
from ..unknowns import Projector
from ..views import View
from .correlate import features, sampled, turn_towards
from .hypotheses import Hypotheses
from .ranking import STARTS, Scored, distinct
from .survey import Survey

# The side in pixels of the plane on which the X-ray is searched. It bounds the time.
_PLANE = 192
# Directions are tried this many at a time.
_CHUNK = 52
# Starts that are nearer than this fraction of the body's size count as one.
_APART = 0.11
# The distances, in pixels, by which a match may slide along its ray.
_SLIDES = np.arange(-40, 41, dtype=np.float32)
# The fraction of the beam's intensity that reaches even the darkest pixel as scatter, and the gain
# that brings a mesh's features to about the same scale as a CT's.
_SCATTER, _GAIN = 0.02, 3.0
_Z = np.array([0, 0, 1], np.float32)


class Range(NamedTuple):
    """Where the body may be in one view.

    Attributes:
        turns: Rotations from the volume's axes to the beam's, one for each direction.
        turn_count: How many of them are used.
        anchor: The point, in the volume's frame, that lies in the middle of the templates.
        depths: The distances from the source that are tried, in mm.
        depth_count: How many of them are used.
        reach: How many mm the anchor may lie from the central ray, or from those depths.
    """

    turns: Float[Array, "directions 3 3"]
    turn_count: Integer[ArrayLike, ""]
    anchor: Float[Array, "3"]
    depths: Float[Array, " depths"]
    depth_count: Integer[ArrayLike, ""]
    reach: Float[ArrayLike, ""]


@stage
def small_body_starts(
    volume: VolumePyramid,
    survey: Survey,
    region: Region,
    hypotheses: Hypotheses,
    within: Range,
    index: Integer[ArrayLike, ""],
) -> Pose:
    """The `STARTS` best starts that view `index` gives, best first."""
    view, frame = take((survey.views, survey.frames), index)
    turns = jnp.resize(within.turns, (-(-len(within.turns) // _CHUNK), _CHUNK, 3, 3))
    is_mesh = volume.depths is not None
    # The templates of a long bone show only a part of it, so that it is more pixels wide in them.
    usual = jnp.sqrt(region.core * region.radius) / (rings.RADIUS - 1)

    def add_depth(number: Any, best: Float[Array, "chunks rolls chunk 4"]) -> Array:
        depth = within.depths[number]
        plane = _plane_of(view, frame, depth, usual, is_mesh)
        found = _correlate(volume, plane, turns, within)
        return jnp.where(found[..., :1] > best[..., :1], found, best)

    nothing = jnp.full((len(turns), len(rings.ROLLS), _CHUNK, 4), -1, jnp.float32)
    best = jax.lax.fori_loop(jnp.int32(0), within.depth_count, add_depth, nothing)
    best, turns = best.swapaxes(0, 1).reshape(len(rings.ROLLS), -1, 4), turns.reshape(-1, 3, 3)
    is_tried = np.arange(len(turns), dtype=np.int32) < within.turn_count
    is_tried &= np.abs(rings.ROLLS)[:, None] <= hypotheses.most_turn + 0.05
    scores, order = jax.lax.top_k(jnp.where(is_tried, best[..., 0], -1).ravel(), 16 * STARTS)

    def pose_of(number: Integer[Array, ""]) -> Pose:
        roll, direction = jnp.divmod(number, len(turns))
        place = best[roll, direction, 1:]
        spin = matmul(
            turn_towards(unit(place)), matrix_from_vector(jnp.asarray(rings.ROLLS)[roll] * _Z)
        )
        turn = matmul(frame.axes, matmul(spin, turns[direction]))
        return Pose(
            affine(turn, frame.source + apply(frame.axes, place) - apply(turn, within.anchor))
        )

    found = distinct(Scored(jax.vmap(pose_of)(order), -scores), STARTS, frame, region, _APART)
    if len(survey.views.image) == 1:
        return found.poses
    following = (jnp.asarray(index) + 1) % len(survey.views.image)
    other, beside = take((survey.views, survey.frames), following)
    plane = _plane_of(other, beside, beside.distance, usual, is_mesh)
    poses, gains = jax.vmap(lambda pose: _slide(volume, plane, frame, within, pose))(found.poses)
    return take(poses, jnp.argsort(found.losses - gains))


class _Plane(NamedTuple):
    """An X-ray's features on square pixels across the beam, with a margin for the templates.

    Attributes:
        features: The X-ray's `features`.
        is_seen: Which pixels lie in the X-ray's field.
        camera: The camera of these pixels.
        frame: The beam frame, at the depth where the body is looked for.
        pixel: The size of a pixel at that depth, in mm.
    """

    features: Float[Array, "side side"]
    is_seen: Any
    camera: Camera
    frame: BeamFrame
    pixel: Float[Array, ""]


def _plane_of(
    view: View, frame: BeamFrame, depth: Any, pixel: Float[Array, ""], is_mesh: bool
) -> _Plane:
    width = frame.width * depth / frame.distance
    pixel = jnp.maximum(pixel, 1.1 * width / (_PLANE - rings.SIDE))
    frame = frame._replace(distance=depth, width=width)
    intrinsics = jnp.diag(jnp.stack([depth / pixel, depth / pixel, 1])).at[:2, 2].set(_PLANE / 2)
    linear = matmul(intrinsics, frame.axes.T)
    camera = Camera(affine(linear, -apply(linear, frame.source))[:3], (_PLANE, _PLANE))
    down, across = np.indices((_PLANE, _PLANE), np.float32) - _PLANE / 2
    points = frame.anchor + apply(frame.axes[:, :2], jnp.stack([across, down], -1) * pixel)
    image, weight = sampled(view, points, 0.4 * pixel / view.camera.pixel_size(frame.anchor))
    if is_mesh:
        # Metal has the strongest edges of all in line integrals. Normalizing the contrast only in
        # part keeps that clue.
        found = _GAIN * features(-jnp.log(1 + _SCATTER - image), weight, 0.25)
    else:
        found = features(image, weight)
    return _Plane(found, weight > 0, camera, frame, pixel)


def _template(
    volume: VolumePyramid, plane: _Plane, pose: Pose, anchor: Float[Array, "3"]
) -> Float[Array, "side side"]:
    """The features of the body's DRR, centered on `anchor`, a point in the volume's frame."""
    corner = plane.camera.project(pose.apply(anchor))[::-1] - rings.RADIUS
    camera = plane.camera.crop(corner, (rings.SIDE, rings.SIDE))
    drr = Projector.of(volume, camera, plane.pixel)(pose)
    # Strong edges stand out from the X-ray's clutter, so they count more.
    return features(drr, jnp.ones_like(drr), 0.25)


def _correlate(
    volume: VolumePyramid, plane: _Plane, turns: Float[Array, "chunks chunk 3 3"], within: Range
) -> Float[Array, "chunks rolls chunk 4"]:
    """For each direction and roll: the best correlation, then the anchor in the beam's frame."""
    frame, chunks = plane.frame, -(-jnp.asarray(within.turn_count) // _CHUNK)

    def add_templates(chunk: Any, templates: Array) -> Array:
        def one(turn: Float[Array, "3 3"]) -> Float[Array, "side side"]:
            turn = matmul(frame.axes, turn)
            pose = Pose(affine(turn, frame.anchor - apply(turn, within.anchor)))
            return _template(volume, plane, pose, within.anchor)

        found = rings.harmonics(jax.vmap(one)(turns[chunk]))
        return templates.at[chunk].set(found / (length(found.reshape(-1, _CHUNK).T) + 1e-20))

    shape = jax.eval_shape(rings.harmonics, plane.features[None, : rings.SIDE, : rings.SIDE]).shape
    templates = jnp.zeros((len(turns), *shape[:2], _CHUNK), jnp.float32)
    templates = jax.lax.fori_loop(jnp.int32(0), chunks, add_templates, templates)

    offsets = np.abs(np.arange(_PLANE, dtype=np.float32) - _PLANE / 2)
    is_near = offsets <= jnp.minimum(within.reach / plane.pixel + 1, _PLANE / 2 - rings.RADIUS - 1)
    is_allowed = plane.is_seen & is_near[:, None] & is_near
    lines = jnp.stack([is_allowed.any(1), is_allowed.any(0)])
    size = np.array(rings.BLOCK, np.int32)
    low = lines.argmax(1).astype(jnp.int32)
    blocks = -((low + lines[:, ::-1].argmax(1).astype(jnp.int32) - _PLANE) // size) * lines.any()
    image, is_allowed = (jnp.pad(a, (0, max(rings.BLOCK))) for a in (plane.features, is_allowed))

    def add_block(number: Any, best: Array) -> Array:
        corner = low + size * jnp.stack(jnp.divmod(number, blocks[1]))
        block = rings.block_at(image, corner - rings.RADIUS)
        is_here = jax.lax.dynamic_slice(is_allowed, corner, rings.BLOCK).ravel()

        def add_chunk(chunk: Any, best: Array) -> Array:
            scores, places = rings.best_places(block, templates[chunk], is_here)
            row, column = jnp.divmod(places, size[1])
            new = jnp.stack([scores, corner[1] + column, corner[0] + row]).astype(jnp.float32)
            return best.at[chunk].set(jnp.where(scores > best[chunk, 0], new, best[chunk]))

        return jax.lax.fori_loop(jnp.int32(0), chunks, add_chunk, best)

    nothing = jnp.full((len(turns), 3, len(rings.ROLLS), _CHUNK), -1, jnp.float32)
    best = jax.lax.fori_loop(jnp.int32(0), blocks[0] * blocks[1], add_block, nothing)
    best = jnp.moveaxis(best, 1, -1)
    across = (best[..., 1:] - _PLANE / 2) * plane.pixel
    return jnp.concatenate([best[..., :1], across, frame.distance + 0 * best[..., :1]], -1)


def _slide(
    volume: VolumePyramid, plane: _Plane, first: BeamFrame, within: Range, pose: Pose
) -> tuple[Pose, Float[Array, ""]]:
    """Slide a pose along the first view's ray to where it best fits `plane`, from another view.

    Returns the new pose and its correlation with that plane.
    """
    point = pose.apply(within.anchor)
    shifts = _SLIDES[:, None] * plane.pixel * unit(point - first.source)
    template = _template(volume, plane, pose, within.anchor).ravel()
    corners = jnp.round(plane.camera.project(point + shifts)[:, ::-1]).astype(jnp.int32)
    patches = jax.vmap(
        lambda corner: jax.lax.dynamic_slice(
            plane.features,
            corner - rings.RADIUS,
            (rings.SIDE, rings.SIDE),
            allow_negative_indices=False,
        )
    )(corners)
    scores = product(patches.reshape(len(shifts), -1), template) / (length(template) + 1e-20)
    is_allowed = plane.is_seen[*corners.clip(0, _PLANE - 1).T]
    is_allowed &= (
        jnp.abs(dot(point + shifts - first.anchor, first.axes[:, 2])) <= within.reach + plane.pixel
    )
    scores = jnp.where(is_allowed, scores, 0) - 1e-4 * np.abs(_SLIDES)
    return Pose(pose.matrix.at[:3, 3].add(shifts[scores.argmax()])), scores.max()
