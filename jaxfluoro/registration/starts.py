"""The search's starting poses: which directions, rolls and places are tried in one view."""

import math
from typing import Any, final

import equinox as eqx
import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Float

from ..geometry.camera import Camera
from ..geometry.linalg import length, matmul
from ..geometry.pose import Pose
from ..geometry.rotation import matrix_from_vector
from ..projection.prepared import Prepared
from .correlate import BeamFrame, Hypotheses, beam_frame, correlate
from .views import ROOM, Region, View, level_shape

# Degrees between the directions, and between the rolls, that are tried.
_SPACING = 10.0
# With no start: the source's usual distance in mm, the offsets tried about it, and the most degrees
# that the beam leans towards head or feet.
_USUAL_DISTANCE, _USUAL_OFFSETS, _LEAN = 750.0, (-150.0, 0.0, 190.0), 50.0
# The side in pixels of the windows that are correlated.
_SIDE = 96
# Windows on a small body are this share of their side apart, and at least 1/6 of the field.
_OVERLAP, _MOST_WINDOWS = 0.7, 6


@final
class Search(eqx.Module):
    """How far off the start may be: up to `degrees` about, and `mm` along, each axis."""

    degrees: float = eqx.field(static=True, default=20.0, converter=float)
    mm: float = eqx.field(static=True, default=40.0, converter=float)

    def __check_init__(self) -> None:
        if not (0 <= self.degrees <= 180 and 0 <= self.mm <= 1000):
            raise ValueError(
                f"search 0 to 180 degrees and 0 to 1000 mm, not {self.degrees} and {self.mm}"
            )


def scored_starts(
    ready: Prepared,
    view: View,
    start: Pose | None,
    search: Search,
    point: Float[Array, "3"],
    region: Region,
    core: Float[Array, ""],
) -> tuple[Pose, Float[Array, " n"]]:
    """Correlate over the view: all at once, or for a small body in overlapping windows."""
    low, high = view.field()
    shape = np.array(level_shape([view.camera.shape], _SIDE), np.float32)
    whole = ((high - low) / shape).max()
    step = ROOM * 2 * core / view.camera.pixel_size(point) / jnp.sqrt(shape.prod())
    is_small = step < _OVERLAP * whole
    step = jnp.where(is_small, jnp.maximum(step, whole / _MOST_WINDOWS), whole)
    spare = jnp.maximum(high - low - step * shape, 0)
    counts = (
        jnp.ceil(jnp.nan_to_num(spare / (_OVERLAP * step * shape)) - 0.01).astype(jnp.int32) + 1
    )

    @jax.jit
    def window(number: Any) -> tuple[Pose, Float[Array, " n"]]:
        place = jnp.stack(jnp.divmod(number, counts[1])) - (counts - 1) / 2
        middle = (low + high) / 2 + place.astype(jnp.float32) * spare / jnp.maximum(counts - 1, 1)
        size = int(shape[0]), int(shape[1])
        part = view.window(middle - step * (shape - 1) / 2, jnp.stack([step, step]), size)
        frame = beam_frame(part.camera, point)
        if start is None:
            tries = _everywhere(ready, region)
        else:
            tries = _about(start, search, frame, point)
            # The windows cover a small body's range, so each looks for it near its own middle.
            tries = tries._replace(
                anchor=jnp.where(is_small, start.inverse().apply(point), tries.anchor),
                reach=jnp.where(is_small, 0.45 * frame.width, tries.reach),
            )
        return correlate(ready, part, frame, tries)

    def better(number: Any, best: Any) -> Any:
        poses, scores = window(number)
        wins = scores > best[1]
        return Pose(jnp.where(wins[:, None, None], poses.matrix, best[0].matrix)), jnp.maximum(
            scores, best[1]
        )

    nothing = window.eval_shape(jnp.int32(0))
    nothing = jax.tree.map(lambda part: jnp.full(part.shape, -1, part.dtype), nothing)
    return jax.lax.fori_loop(jnp.int32(0), counts.prod(dtype=jnp.int32), better, nothing)


def _about(start: Pose, search: Search, frame: BeamFrame, pivot: Float[Array, "3"]) -> Hypotheses:
    """Turns about two axes at once tilt the beam by up to root 2 as much; so do shifts move it."""
    most = math.radians(min(180.0, math.sqrt(2) * search.degrees + _SPACING / 4))
    height, around = _spiral(math.cos(most), 1.0)
    tilts = np.arccos(height)[:, None] * np.stack([np.cos(around), np.sin(around), 0 * around], 1)
    turns = jax.vmap(matrix_from_vector)(jnp.asarray(tilts, jnp.float32))
    anchor = start.inverse().apply(frame.anchor)
    mm = math.sqrt(2) * search.mm
    return Hypotheses(
        matmul(turns, matmul(frame.axes.T, start.rotation)),
        _evenly(most, math.radians(_SPACING)),
        _evenly(min(mm, _USUAL_DISTANCE / 2), _USUAL_DISTANCE / 7),
        anchor,
        jnp.zeros((1, 3), jnp.float32),
        mm + 2 * math.sin(most / 2) * length(pivot - frame.anchor) + frame.pixel,
    )


def _everywhere(ready: Prepared, region: Region) -> Hypotheses:
    height, around = _spiral(-math.sin(math.radians(_LEAN)), math.sin(math.radians(_LEAN)))
    x = np.stack([-np.sin(around), np.cos(around), 0 * around], 1)
    z = np.sqrt(1 - height**2)[:, None] * np.cross(x, (0, 0, 1)) + height[:, None] * (0, 0, 1)
    outline = jnp.clip(ready.corners, region.center - region.radius, region.center + region.radius)
    return Hypotheses(
        jnp.asarray(np.stack([x, np.cross(z, x), z], 1), jnp.float32),
        _evenly(math.pi, math.radians(_SPACING)),
        jnp.array(_USUAL_OFFSETS, jnp.float32),
        region.center,
        outline - region.center,
        jnp.zeros((), jnp.float32),
    )


def _spiral(low: float, high: float) -> tuple[Float[np.ndarray, " n"], Float[np.ndarray, " n"]]:
    """The heights and azimuths of Fibonacci points on a band of the unit sphere."""
    count = math.ceil(2 * math.pi * (high - low) / math.radians(_SPACING) ** 2)
    number = np.arange(count)
    return high - (high - low) * (number + 0.25) / count, number * math.pi * (3 - math.sqrt(5))


def _evenly(most: float, spacing: float) -> Float[Array, " n"]:
    """The middles of equal cells, about `spacing` wide, that cover -most to most."""
    count = max(1, round(2 * most / spacing))
    return jnp.asarray(((np.arange(count) + 0.5) * 2 / count - 1) * most, jnp.float32)


def crossing(cameras: Camera) -> Float[Array, "3"]:
    """Where the views' middle rays meet; if they hardly cross, at the usual distance along them."""
    frames = jax.vmap(lambda camera: beam_frame(camera, None, _USUAL_DISTANCE))(cameras)
    beams = frames.axes[:, :, 2]
    anchors = frames.source + frames.distance[:, None] * beams
    weights = jnp.eye(3, dtype=jnp.float32) - 0.999 * beams[:, :, None] * beams[:, None]
    return jnp.linalg.solve(weights.sum(0), matmul(weights, anchors[..., None]).sum(0))[:, 0]
