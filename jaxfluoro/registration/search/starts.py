"""The search's starting poses for one view: the hypotheses whose DRRs correlate best with it."""

from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, ArrayLike, Float, Integer

from ...control import choose, take
from ...geometry.linalg import length, matmul, product
from ...geometry.pose import Pose
from ...geometry.rotation import matrix_from_vector
from ...projection.pyramid import Outline, VolumePyramid
from ...stages import stage
from ..beam_frame import BeamFrame, beam_frame
from ..region import Region
from .correlate import SIDE, Placement, correlate, templates_of
from .hypotheses import Hypotheses
from .ranking import STARTS, Scored, distinct, with_first
from .small_bodies import Range, small_body_starts
from .survey import Survey

# The side in pixels of the window that is correlated.
_WINDOW = 96
# Starts that are nearer than this fraction of the image's width count as one.
_APART = 0.05
# The width in mm, at the patient, of the narrowest and the widest field that is expected.
_FIELDS = (100.0, 440.0)
# A small body is looked for at up to this many depths, each this many times the one before.
_MOST_DEPTHS, _DEPTH_STEP = 10, 1.17
# A volume that fills this fraction of its box is a whole CT, whose z runs along the patient.
_FILLED = 0.3
# A body reaches this many standard deviations from its center of mass, as a uniform ball does.
_BODY_SPREAD = 2.24


def add_starts(
    volume: VolumePyramid,
    survey: Survey,
    region: Region,
    start: Pose | None,
    hypotheses: Hypotheses,
    index: Integer[ArrayLike, ""],
    starts: Pose,
) -> Pose:
    """Find the best starts of view `index`, and put them in its row of `starts` [views, STARTS]."""
    where = volume.outline, survey, region, start, hypotheses, index

    def small() -> Pose:
        return _put(
            small_body_starts(volume, survey, region, hypotheses, _range(*where), index),
            start,
            index,
            starts,
        )

    def large() -> Pose:
        found = correlate(volume, *_window_to_correlate(*where))
        return _put(_best_starts(found, survey, region, index), start, index, starts)

    return choose(volume.depths is not None or survey.is_small, small, large)


@stage
def _put(poses: Pose, start: Pose | None, index: Integer[ArrayLike, ""], starts: Pose) -> Pose:
    poses = poses if start is None else with_first(start, poses)
    return Pose(starts.matrix.at[index].set(poses.matrix))


@stage
def _window_to_correlate(
    outline: Outline,
    survey: Survey,
    region: Region,
    start: Pose | None,
    hypotheses: Hypotheses,
    index: Integer[ArrayLike, ""],
) -> tuple[Any, ...]:
    """The arguments of `correlate`, for a volume that fills the view."""
    view = take(survey.views, index)
    low, high = view.field()
    step = (high - low) / _WINDOW
    view = view.window(low + step / 2, step, (_WINDOW, _WINDOW))
    frame, extent = beam_frame(view.camera, survey.point), jnp.zeros((8, 3), jnp.float32)
    turns = _turns(start, hypotheses, frame)
    if start is None:
        extent = _extent(outline, region)
        placement = Placement(turns, region.center, extent, jnp.zeros((), jnp.float32))
        count = jnp.where(_is_whole(outline), hypotheses.upright_count, hypotheses.direction_count)
        hypotheses = hypotheses._replace(direction_count=count)
    else:
        # A rotation about the pivot also moves the point in the middle of the beam. That is
        # independent of the shift, so the two add as a root sum of squares.
        swing = 2 * jnp.sin(hypotheses.most_turn / 2) * length(survey.point - frame.anchor)
        reach = jnp.hypot(hypotheses.most_shift, swing) + frame.width / SIDE
        anchor = start.inverse().apply(frame.anchor)
        placement = Placement(turns, anchor, extent, jnp.asarray(reach))
    return hypotheses, frame, placement, templates_of(view, frame, hypotheses)


@stage
def _best_starts(
    found: Scored,
    survey: Survey,
    region: Region,
    index: Integer[ArrayLike, ""],
) -> Pose:
    scored = Scored(Pose(found.poses.matrix.reshape(-1, 4, 4)), found.losses.ravel())
    return distinct(scored, STARTS, take(survey.frames, index), region, _APART).poses


@stage
def _range(
    outline: Outline,
    survey: Survey,
    region: Region,
    start: Pose | None,
    hypotheses: Hypotheses,
    index: Integer[ArrayLike, ""],
) -> Range:
    """Where a small body may be.

    With one view and no start, the depths are all those at which the field has a usual width.
    """
    frame = take(survey.frames, index)
    mass, points = outline.masses()
    anchor = jnp.where(region.has_target, region.target, product(mass / mass.sum(), points))
    reach, shift = np.float32(np.inf), frame.width / 2
    if start is not None:
        anchor, shift = start.inverse().apply(survey.point), hypotheses.most_shift
        reach = shift + length(survey.point - frame.anchor)
    near, far = jnp.maximum(frame.distance - shift, frame.distance / 2), frame.distance + shift
    if start is None and len(survey.views.image) == 1 and not survey.views.camera.is_parallel:
        widths = (
            jnp.maximum(_FIELDS[0], 1.5 * region.core),
            jnp.maximum(_FIELDS[1], 3 * region.core),
        )
        near, far = (frame.distance * width / frame.width for width in widths)
    count = jnp.clip(
        jnp.round(jnp.log(far / near) / np.float32(np.log(_DEPTH_STEP))), 1, _MOST_DEPTHS
    )
    depths = near * (far / near) ** ((np.arange(_MOST_DEPTHS, dtype=np.float32) + 0.5) / count)
    turns = _turns(start, hypotheses, frame)
    return Range(turns, hypotheses.direction_count, anchor, depths, count.astype(jnp.int32), reach)


def _turns(start: Pose | None, hypotheses: Hypotheses, frame: BeamFrame) -> Float[Array, "n 3 3"]:
    """The rotation from the volume's axes to the beam's, for each direction."""
    polar, azimuth = jnp.asarray(hypotheses.directions).T
    if start is not None:
        tilts = polar[:, None] * jnp.stack([jnp.cos(azimuth), jnp.sin(azimuth), 0 * azimuth], 1)
        return matmul(jax.vmap(matrix_from_vector)(tilts), matmul(frame.axes.T, start.rotation))
    x = jnp.stack([-jnp.sin(azimuth), jnp.cos(azimuth), 0 * azimuth], 1)
    up = np.array([0, 0, 1], np.float32)
    z = jnp.sin(polar)[:, None] * jnp.cross(x, up) + jnp.cos(polar)[:, None] * up
    return jnp.stack([x, jnp.cross(z, x), z], 1)


def _extent(outline: Outline, region: Region) -> Float[Array, "8 3"]:
    """The box that the X-ray may be centered on: its corners' offsets from the region's center.

    Unless the user chose a target, the box leaves out the air around the patient.
    """
    mass, points = outline.masses()
    mass /= mass.sum() + 1e-30
    middle = product(mass, points)
    half = _BODY_SPREAD * jnp.sqrt(product(mass, (points - middle) ** 2))
    half = jnp.where(region.has_target, jnp.inf, half)
    corners = jnp.clip(outline.corners, middle - half, middle + half)
    return jnp.clip(corners - region.center, -region.radius, region.radius)


def _is_whole(outline: Outline) -> Any:
    """Whether the volume is a whole CT, and not a part that was cut from one."""
    mass, edges = outline.masses()[0], outline.corners[np.array([1, 2, 4])] - outline.corners[0]
    filled = mass.sum() ** 2 / (mass**2).sum() * outline.voxel_sizes[-1] ** 3
    return filled > _FILLED * length(edges).prod()
