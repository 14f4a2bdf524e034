"""Checking a pose against the next vertebra or rib, where the anatomy repeats.

A solver can settle on the wrong one of several similar bones, and the match there still looks good.
One correlation of the first X-ray with a wider DRR finds the shifts at which the anatomy repeats,
and those that correlate nearly as well as the pose are refined.

If only a part of the volume was registered, by labels or a radius, its true place may lie outside
the X-ray. The check then asks whether another part of the volume explains the same pixels better.
A part that settles on its neighbor turns and moves in depth to fit it, which hides the repeats. So
they are also looked for with the start's rotation and depth.
"""

from collections.abc import Sequence
from typing import Any, NamedTuple

import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, ArrayLike, Bool, Float

from ...control import choose, repeat, staged, take
from ...geometry.camera import Camera
from ...geometry.eager import library
from ...geometry.pose import Pose
from ...geometry.xray import Xray
from ...projection.pyramid import VolumePyramid
from ...projection.render import project
from ...stages import stage
from ..assess import Assessment
from ..assess.match import correlations, score_of
from ..pyramid import windows
from ..refine import refine, scene_at
from ..region import Region
from ..solve import ALL_LEVELS
from ..terms.correlation import LocalNCC
from ..views import View
from .correlate import features
from .refinement import RANKING_SOLVER

#: The most repeats of a pose that are refined.
REPEATS = 3
# The X-ray is resampled to this many pixels a side. The DRR is twice as wide, and reaches at least
# this many mm past the X-ray on each side.
_SIDE, _REACH = 64, 75.0
# A shift is refined if its correlation is this fraction of the one with no shift. Parallax lowers
# an exact repeat's fraction to under a half, and a whole CT that does not repeat reaches a fifth.
_CLOSE = 0.3
# Peaks that are nearer to each other than this many pixels count as one.
_APART = 6
# Shifts that differ by less than this many mm lead to the same repeat.
_SAME = 10.0


class Repeats(NamedTuple):
    """Stacked poses at the repeats, and their scores divided by the checked pose's.

    An entry where no repeat was found has a relative score of 0.
    """

    poses: Pose
    relative_scores: Float[ArrayLike, "*batch repeats"]


@staged
def find_repeats(
    volume: VolumePyramid,
    is_part: bool,
    xrays: Sequence[Xray],
    region: Region,
    pose: Pose,
    start: Pose | None,
    canvas: int,
    verdict: Assessment,
    is_wanted: Bool[ArrayLike, ""],
) -> Repeats:
    """Find and refine the repeats of a pose that was assessed on a canvas of this size.

    If `is_part`, only `region` was registered, and `volume` is the whole volume. Unless the check
    `is_wanted`, nothing is computed and no repeat is returned.
    """
    xp, center = library(verdict, pose, start, is_wanted), verdict.center
    traced = xp is not np

    # The poses to shift: the checked one, itself for each repeat, and then the start.
    bases = xp.stack([xp.asarray(pose.matrix)] * (REPEATS + 1))
    if is_part and start is not None:
        aligned = _aligned(start, pose, center, xrays[0].require_camera())
        bases = xp.concatenate([bases, aligned[None]])

    def look() -> tuple[Any, Any]:
        radius = xp.asarray(region.radius) + np.float32(0 if is_part else _REACH)
        views = windows(xrays, pose, region.center, radius, canvas)

        def peaks_at(matrix: Any) -> tuple[Any, Any]:
            *images, steps = _compared(volume, views, center, Pose(jnp.asarray(matrix)))
            shifts, heights = _peaks(*map(xp.asarray, images))
            return (shifts[..., None] * xp.asarray(steps)).sum(1), heights

        if len(bases) == REPEATS + 1:
            return peaks_at(bases[0])
        pairs = zip(peaks_at(bases[0]), peaks_at(bases[-1]), strict=True)
        return tuple(xp.concatenate([own, other[1:2]]) for own, other in pairs)

    count = len(bases)
    nothing = np.zeros((count, 3), np.float32), np.zeros(count, np.float32)
    shifts, heights = choose(is_wanted, look, lambda: nothing)
    order = xp.argsort(xp.where(np.arange(count) == 0, -np.inf, -heights), stable=True)
    shifts, heights = shifts[order], heights[order]
    starts = bases[order] + xp.pad(shifts[..., None], ((0, 0), (0, 1), (3, 0)))
    last = (heights[1:] > xp.maximum(_CLOSE * heights[0], 0)).sum(dtype=np.int32)

    # If a part was registered, the whole volume has no loss on these pixels yet. It is then first
    # refined with no shift, to have something to compare the repeats with.
    def refine_next(state: Any) -> tuple[Any, None, Any]:
        number, matrices, losses = state
        moved = Pose(jnp.asarray(starts[number]))
        ball = _same_pixels(region, center, pose, moved) if is_part else region
        near = scene_at(volume.outline, xrays, ball, moved, canvas)
        found = refine(volume, near, LocalNCC(), RANKING_SOLVER, ALL_LEVELS)
        is_this = np.arange(count) == number
        matrices = xp.where(is_this[:, None, None], xp.asarray(found.values.matrix), matrices)
        losses = xp.where(is_this, xp.asarray(found.loss), losses)
        return (number + 1, matrices, losses), None, number < last

    first = (
        np.int32(not is_part),
        starts,
        xp.asarray(verdict.loss) * np.eye(count, dtype="f4")[0],
    )
    _, matrices, losses = choose(
        last > 0, lambda: repeat(refine_next, first, traced=traced)[0], lambda: first
    )
    poses, scores = Pose(jnp.asarray(matrices[1:])), score_of(losses)
    # A repeat that has kept less than half of its shift has slid back to the pose itself.
    moves, shifts = pivot_moves(poses, pose, pose, center), shifts[1:]
    is_apart = (moves * shifts).sum(1) > (shifts**2).sum(1) / 2
    shares = is_apart * scores[1:] / xp.maximum(scores[0], 1e-6)
    # The pose and the start may lead to one repeat, which is then listed once.
    is_same = ((shifts[:, None] - shifts) ** 2).sum(-1) < _SAME**2
    ranks = xp.argsort(xp.argsort(-shares, stable=True))
    return Repeats(poses, shares * ~(is_same & (ranks < ranks[:, None])).any(1))


def pivot_moves(
    others: Pose, reference: Pose, pose: Pose, center: Float[ArrayLike, "3"]
) -> Float[ArrayLike, "n 3"]:
    """The mm from where `reference` puts the pivot to where each of the stacked `others` does.

    The pivot is the point of the volume that `pose` puts at `center`. Both `center` and the result
    are in the cameras' world.
    """
    xp = library(others, reference, pose, center)
    matrix = xp.asarray(pose.matrix)
    point = (matrix[:3, :3].T * (xp.asarray(center) - matrix[:3, 3])).sum(-1)
    changes = xp.asarray(others.matrix) - xp.asarray(reference.matrix)
    return (changes[:, :3, :3] * point).sum(-1) + changes[:, :3, 3]


def _aligned(start: Pose, pose: Pose, center: Float[ArrayLike, "3"], camera: Camera) -> Any:
    """The matrix of `start`, shifted across the beam until its pivot lies over that of `pose`."""
    xp = library(start, pose, center, camera)
    stack = Pose(jnp.asarray(xp.asarray(pose.matrix)[None]))
    move = xp.asarray(pivot_moves(stack, start, pose, center))[0]
    beam = xp.asarray(camera.direction)
    across = move - beam * (move * beam).sum()
    return xp.asarray(start.matrix) + xp.pad(across[:, None], ((0, 1), (3, 0)))


@stage
def _compared(
    volume: VolumePyramid, views: View, center: Float[ArrayLike, "3"], pose: Pose
) -> tuple[Float[Array, "side side"], Float[Array, "wide wide"], Float[Array, "2 3"]]:
    """The `features` of the first view and of a wider DRR, and the size of their pixels.

    The size is two vectors in the cameras' world: one pixel down and one across, at the depth of
    `center`, which is in that world too.
    """
    view = take(views, 0)
    low, high = view.field()
    step = jnp.maximum((high - low) / _SIDE, 2 * _REACH / _SIDE / view.camera.pixel_size(center))
    small = view.window((low + high - step * (_SIDE - 1)) / 2, step, (_SIDE, _SIDE))
    camera = small.camera.crop((-_SIDE / 2, -_SIDE / 2), (2 * _SIDE, 2 * _SIDE))
    drr = project(volume.grid_for(camera.pixel_size(center)), camera, pose, whole_slices=True)
    origins, directions = (part[:, 1::-1].T for part in camera.ray_matrices())
    depth = jnp.sum(camera.normalized[2] * jnp.append(center, 1))
    images = features(small.image, small.weight), features(drr, jnp.ones_like(drr))
    return *images, origins + depth * directions


def _peaks(
    xray: Float[ArrayLike, "side side"], drr: Float[ArrayLike, "wide wide"]
) -> tuple[Any, Any]:
    """The zero shift and then the best other shifts, as (down, across), with their correlations."""
    xp, half = library(xray, drr), _SIDE // 2
    surface = correlations(xp.pad(xray, half), drr)
    highest = surface
    for axis in (0, 1):
        highest = xp.stack([xp.roll(highest, shift, axis) for shift in (-1, 0, 1)]).max(0)
    surface = xp.roll(xp.where(surface < highest, -np.inf, surface), (half, half), (0, 1))
    surface = surface[: _SIDE + 1, : _SIDE + 1].ravel()
    places = np.indices((_SIDE + 1, _SIDE + 1), np.float32).reshape(2, -1).T - half
    shifts, heights = [np.zeros(2, np.float32)], [highest[0, 0]]
    for _ in range(REPEATS - 1):
        surface = xp.where(xp.abs(places - shifts[-1]).max(1) > _APART, surface, -np.inf)
        shifts.append(xp.asarray(places)[surface.argmax()])
        heights.append(surface.max())
    # A repeat on one side suggests one on the other, which the curve of a spine may have hidden.
    shifts.insert(2, -shifts[1])
    heights.insert(2, heights[1])
    return xp.stack(shifts), xp.stack(heights)


@stage
def _same_pixels(region: Region, center: Float[ArrayLike, "3"], pose: Pose, moved: Pose) -> Region:
    """The region of the volume that, at the pose `moved`, lies where `region` does at `pose`.

    `center` is the pivot in the cameras' world.
    """
    points = moved.inverse().apply(jnp.stack([pose.apply(region.center), center]))
    return region._replace(center=points[0], target=points[1], has_target=jnp.ones((), bool))
