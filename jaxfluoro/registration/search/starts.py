"""The search's starting poses in one view: the hypotheses that correlate best with it."""

from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, ArrayLike, Bool, Float, Integer

from ...control import repeat, take
from ...geometry.checks import is_traced
from ...geometry.linalg import length, matmul
from ...geometry.pose import Pose
from ...geometry.rotation import matrix_from_vector
from ...projection.pyramid import Outline, VolumePyramid
from ...stages import stage
from ..beam_frame import BeamFrame, beam_frame
from ..region import Region
from ..views import ROOM, View
from .correlate import SIDE, Placement, correlate, templates_of, untried
from .hypotheses import Hypotheses
from .ranking import Scored, distinct, with_first
from .survey import Survey

#: The most starts that one view gets.
MOST_STARTS = 640
# The side in pixels of the windows that are correlated.
_WINDOW = 96
# Windows on a small body are this share of their side apart, and at least 1/6 of the field.
_OVERLAP, _MOST_WINDOWS = 0.7, 6
# Starts that are nearer than this share of the image count as one.
_APART = 0.05


def add_starts(
    volume: VolumePyramid,
    survey: Survey,
    region: Region,
    start: Pose | None,
    hypotheses: Hypotheses,
    count: Integer[ArrayLike, ""],
    index: Integer[ArrayLike, ""],
    starts: Pose,
) -> Pose:
    """`starts` [views, MOST_STARTS], with the `count` best of view `index` put in their row."""

    def add_window(state: tuple[Any, Scored]) -> tuple[tuple[Any, Scored], None, Any]:
        number, best = state
        *window, following, goes_on = _window_to_correlate(
            volume.outline, survey, region, start, hypotheses, index, number
        )
        return (following, correlate(volume, hypotheses, best, *window)), None, goes_on

    first = np.int32(0), untried(hypotheses)
    found = repeat(add_window, first, traced=is_traced(survey))[0][1]
    return _best_starts(found, survey, region, start, count, index, starts)


@stage
def _window_to_correlate(
    outline: Outline,
    survey: Survey,
    region: Region,
    start: Pose | None,
    hypotheses: Hypotheses,
    index: Integer[ArrayLike, ""],
    number: Any,
) -> tuple[Any, ...]:
    """What `correlate` needs of one window, the next one's number, and whether there is one."""
    view, count, is_small = _cut(take(survey.views, index), survey.point, region.core, number)
    frame = beam_frame(view.camera, survey.point)
    if start is None:
        placement = _anywhere(outline, region, hypotheses)
    else:
        placement = _near(start, hypotheses, frame, survey.point, is_small)
    return frame, placement, templates_of(view, frame, hypotheses), number + 1, number + 1 < count


@stage
def _best_starts(
    found: Scored,
    survey: Survey,
    region: Region,
    start: Pose | None,
    count: Integer[ArrayLike, ""],
    index: Integer[ArrayLike, ""],
    starts: Pose,
) -> Pose:
    scored = Scored(Pose(found.poses.matrix.reshape(-1, 4, 4)), found.losses.ravel())
    poses = distinct(scored, MOST_STARTS, take(survey.frames, index), region, _APART, count).poses
    poses = poses if start is None else with_first(start, poses)
    return Pose(starts.matrix.at[index].set(poses.matrix))


def _cut(
    view: View, point: Float[Array, "3"], core: Float[Array, ""], number: Any
) -> tuple[View, Integer[Array, ""], Bool[Array, ""]]:
    """The window of this number, how many there are, and whether the body is small.

    One window shows the whole field. A small body would have too few pixels in that, so it is
    looked for in several that overlap.
    """
    low, high = view.field()
    whole = (high - low) / _WINDOW
    # The share of the field's side that a window spans.
    share = ROOM * 2 * core / view.camera.pixel_size(point) / view.side
    is_small = share < _OVERLAP
    step = whole * jnp.where(is_small, jnp.maximum(share, 1 / _MOST_WINDOWS), 1)
    spare = jnp.maximum(high - low - step * _WINDOW, 0)
    gaps = jnp.ceil(jnp.nan_to_num(spare / (_OVERLAP * step * _WINDOW)) - 0.01).astype(jnp.int32)
    place = jnp.stack(jnp.divmod(number, gaps[1] + 1)).astype(jnp.float32) - gaps / 2
    middle = (low + high) / 2 + place.astype(jnp.float32) * spare / jnp.maximum(gaps, 1)
    window = view.window(middle - step * (_WINDOW - 1) / 2, step, (_WINDOW, _WINDOW))
    return window, (gaps[0] + 1) * (gaps[1] + 1), is_small


def _near(
    start: Pose, hypotheses: Hypotheses, frame: BeamFrame, point: Float[Array, "3"], is_small: Any
) -> Placement:
    polar, azimuth = jnp.asarray(hypotheses.directions).T
    tilts = polar[:, None] * jnp.stack([jnp.cos(azimuth), jnp.sin(azimuth), 0 * azimuth], 1)
    turns = matmul(jax.vmap(matrix_from_vector)(tilts), matmul(frame.axes.T, start.rotation))
    swing = 2 * jnp.sin(hypotheses.most_turn / 2) * length(point - frame.anchor)
    # The windows cover a small body's range, so each looks for it near its own middle.
    return Placement(
        turns,
        start.inverse().apply(jnp.where(is_small, point, frame.anchor)),
        jnp.zeros((8, 3), jnp.float32),
        jnp.where(is_small, 0.45 * frame.width, hypotheses.most_shift + swing + frame.width / SIDE),
    )


def _anywhere(outline: Outline, region: Region, hypotheses: Hypotheses) -> Placement:
    polar, azimuth = jnp.asarray(hypotheses.directions).T
    x = jnp.stack([-jnp.sin(azimuth), jnp.cos(azimuth), 0 * azimuth], 1)
    up = np.array([0, 0, 1], np.float32)
    z = jnp.sin(polar)[:, None] * jnp.cross(x, up) + jnp.cos(polar)[:, None] * up
    extent = jnp.clip(outline.corners - region.center, -region.radius, region.radius)
    turns = jnp.stack([x, jnp.cross(z, x), z], 1)
    return Placement(turns, region.center, extent, jnp.zeros((), jnp.float32))
