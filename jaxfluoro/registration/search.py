"""The search: from a range of poses to the best one and its rivals.

It works in rounds. Each takes more of one view's starts through three sizes of image, and the
search ends at the first round whose winner is plainly right.
"""

import dataclasses
import functools
import math
from typing import Any, NamedTuple

import equinox as eqx
import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Bool, Float, Integer

from ..devices import in_turn
from ..geometry.camera import Camera
from ..geometry.linalg import affine, apply, matmul
from ..geometry.pose import Pose
from ..geometry.xray import Xray
from ..projection.prepared import Prepared
from .candidates import CANDIDATES, Candidates, distinct
from .contest import Winner, decide
from .correlate import beam_frame
from .descent import descend
from .objectives import LocalNCC
from .pivot import core_radius, is_in_view, pivot
from .problem import make_problem, step_basis
from .result import Status
from .solvers import GaussNewton
from .starts import Search, crossing, scored_starts
from .views import Region, View, level_shape, windows

# The side in pixels of the X-rays that are searched.
_SIDE = 192
# The steps of each descent, and the poses that go on from the rough level to the close one.
_STEPS, _KEPT = 12, 16
# The most batches of starts, for each root of the number of hypotheses and in all.
_EFFORT, _MOST_BATCHES = 1 / 3, 40
# Each round tries this many times as many starts as the one before.
_GROWTH = 6
# Starts, and then settled poses, that are nearer than these shares of the image count as one.
_APART_STARTS, _APART = 0.05, 0.02
# In the first round, a pose goes on to the close level if it has this share of the best one's loss.
_PROMISING = 0.6
# In images this small, the default windows would each reach an instrument.
_OBJECTIVE = LocalNCC(detail=1.5, window=2.0)


class _Level(NamedTuple):
    """A side in pixels, and how many poses descend together at it."""

    side: int
    batch: int


_ROUGH, _CLOSE = _Level(32, 16), _Level(64, 4)


class _Round(NamedTuple):
    """The rounds so far, the starts of each view, the best rough poses, and the last winner."""

    number: Integer[Array, ""]
    starts: Pose
    kept: tuple[Pose, Float[Array, " kept"]]
    winner: Winner


@eqx.filter_jit
@in_turn
def find(
    ready: Prepared,
    xrays: list[Xray],
    start: Pose | None,
    search: Search,
    region: Region,
    target: Float[Array, "3"] | None,
) -> Winner:
    """Search about `start`, or everywhere if there is none."""
    core = jnp.minimum(core_radius(ready), region.radius)
    if start is None:
        views = windows(xrays, Pose.identity(), Region(region.center, core + jnp.inf), _SIDE)
        point = crossing(views.camera)
    else:
        views = windows(xrays, start, Region(region.center, region.radius + search.mm), _SIDE)
        point = pivot(ready, views.camera, start, target)
    first = jax.tree.map(lambda leaf: leaf[0], views)
    frame = beam_frame(first.camera, point)
    settle = functools.partial(_settle, ready, target, core, frame.anchor)

    @jax.jit
    def starts_of(view: View) -> Pose:
        poses, scores = scored_starts(ready, view, start, search, point, region, core)
        count = _ROUGH.batch * round(np.clip(_EFFORT * math.sqrt(scores.size), 2, _MOST_BATCHES))
        poses = distinct(poses, -scores, count, view.camera, region, _APART_STARTS)[0]
        return poses if start is None else _first(start.matrix, poses)

    no_starts = starts_of.eval_shape(first).matrix
    ends = _round_ends(len(no_starts))

    def play(last: _Round) -> _Round:
        # Each view is searched alone, since a wrong depth in one is a wrong place in another.
        effort, index = jnp.divmod(last.number, len(xrays))
        view = jax.tree.map(lambda leaf: leaf[index], views)
        starts = jax.lax.cond(
            effort == 0, lambda: starts_of(view), lambda: Pose(last.starts.matrix[index])
        )
        alone = jax.tree.map(lambda leaf: leaf[None], view)
        found = settle(alone, _ROUGH, starts, ends[effort], ends[effort + 1])
        if len(xrays) > 1:
            poses = distinct(found[0], found[1], _KEPT, view.camera, region, _APART)[0]
            found = settle(views, _ROUGH, poses, 0, _KEPT)
        poses, losses = jax.tree.map(lambda *parts: jnp.concatenate(parts), found, last.kept)
        kept = poses, losses = distinct(poses, losses, _KEPT, first.camera, region, _APART)

        mirrored = _mirrored(ready, views.camera, Pose(poses.matrix[0]), frame.axes[:, 2], target)
        count = jnp.where(effort == 0, 1 + jnp.sum(losses < _PROMISING * losses[0]), _KEPT)
        poses, losses = settle(views, _CLOSE, _first(mirrored, poses), 0, count)
        best = distinct(
            Pose(poses.matrix[1:]), losses[1:], CANDIDATES, first.camera, region, _APART
        )
        candidates = Candidates(*best, Pose(poses.matrix[0]), losses[0])
        winner = decide(ready, xrays, candidates, region, target)
        return _Round(
            last.number + 1, Pose(last.starts.matrix.at[index].set(starts.matrix)), kept, winner
        )

    def goes_on(last: _Round) -> Bool[Array, ""]:
        return ~last.winner.is_plain & (last.number < (len(ends) - 1) * len(xrays))

    def blank(*shape: int) -> Pose:
        return Pose(jnp.broadcast_to(jnp.eye(4, dtype=jnp.float32), (*shape, 4, 4)))

    nobody = Candidates(
        blank(CANDIDATES), jnp.zeros(CANDIDATES, jnp.float32), blank(), jnp.zeros((), jnp.float32)
    )
    nothing = _Round(
        jnp.int32(0),
        blank(len(xrays), len(no_starts)),
        (blank(_KEPT), jnp.ones(_KEPT, jnp.float32)),
        jax.tree.map(jnp.zeros_like, decide.eval_shape(ready, xrays, nobody, region, target)),
    )
    winner = jax.lax.while_loop(goes_on, play, nothing).winner
    if start is None:
        return winner
    # The search may have dragged the volume into view, to no avail.
    status = winner.result.status
    is_lost = (status == int(Status.POOR_MATCH)) & ~is_in_view(
        ready, [xray.require_camera() for xray in xrays], start
    )
    status = jnp.where(is_lost, int(Status.OUT_OF_VIEW), status)
    return winner._replace(result=dataclasses.replace(winner.result, status=status))


def _round_ends(count: int) -> Integer[Array, " ends"]:
    """How many of `count` starts have been tried before each round, and after the last."""
    ends = [0, _ROUGH.batch]
    while ends[-1] < count:
        ends.append(count if 2 * _GROWTH * ends[-1] > count else _GROWTH * ends[-1])
    return jnp.array(ends, jnp.int32)


def _first(matrix: Float[Array, "4 4"], poses: Pose) -> Pose:
    """The poses with this one put before them, and the last dropped."""
    return Pose(jnp.concatenate([matrix[None], poses.matrix[:-1]]))


def _mirrored(
    ready: Prepared,
    cameras: Camera,
    pose: Pose,
    beam: Float[Array, "3"],
    target: Float[Array, "3"] | None,
) -> Float[Array, "4 4"]:
    """The pose reflected along the beam, which casts almost the same image.

    If that fits better, the camera's handedness is wrong.
    """
    middle = pivot(ready, cameras, pose, target)
    flip = jnp.eye(3, dtype=jnp.float32) - 2 * jnp.outer(beam, beam)
    return matmul(affine(flip, middle - apply(flip, middle)), pose.matrix)


def _settle(
    ready: Prepared,
    target: Float[Array, "3"] | None,
    core: Float[Array, ""],
    anchor: Float[Array, "3"],
    views: View,
    level: _Level,
    poses: Pose,
    begin: Any,
    end: Any,
) -> tuple[Pose, Float[Array, " n"]]:
    """Descend from the batches that hold the poses `begin` to `end`. The others lose 0."""
    shape = level_shape([views.camera.shape], level.side)
    solver = GaussNewton(max_steps=_STEPS)

    def around(center: Float[Array, "3"]) -> View:
        return jax.vmap(lambda view: view.around(center, core, shape))(views)

    # All poses read the same level of the volume, so that they are marched together.
    usual = around(anchor)
    sizes = jax.vmap(lambda camera: camera.pixel_size(anchor))(usual.camera)
    basis = step_basis(usual, anchor)

    def one(pose: Pose) -> tuple[Pose, Float[Array, ""]]:
        center = pivot(ready, views.camera, pose, target)
        problem = make_problem(_OBJECTIVE, ready, around(center), center, basis)
        last = descend(dataclasses.replace(problem, pixel_sizes=sizes), solver, pose).last
        return last.pose, jnp.nan_to_num(last.loss)

    def batch(number: Any, found: Any) -> Any:
        new = jax.vmap(one)(Pose(found[0].matrix[number]))
        return jax.tree.map(lambda whole, part: whole.at[number].set(part), found, new)

    batches = poses.matrix.reshape(-1, level.batch, 4, 4)
    last = jnp.minimum(-(-end // level.batch), len(batches)).astype(jnp.int32)
    found = Pose(batches), jnp.zeros_like(batches[..., 0, 0])
    found = jax.lax.fori_loop(jnp.int32(begin // level.batch), last, batch, found)
    return Pose(found[0].matrix.reshape(-1, 4, 4)), found[1].ravel()
