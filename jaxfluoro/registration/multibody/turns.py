"""Solving for all the bodies: block coordinate descent on the loss of their summed DRRs.

The bodies take turns: one moves while the others are held, so one compiled program serves any
number of them. The descent takes the most urgent turn that is due, and ends when none is.
"""

import dataclasses
import enum
from collections.abc import Sequence
from functools import partial
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import ArrayLike, Bool, Integer

from ...control import choose, put, repeat, take
from ...geometry.camera import Camera
from ...geometry.checks import is_traced
from ...geometry.eager import library
from ...geometry.pose import Pose
from ...geometry.xray import Xray
from ...stages import is_tracing
from ..assess import BEYOND_DOUBT
from ..candidates import Candidates
from ..job import cameras_of, with_cameras
from ..result import Result, Status
from ..rough import limits_of
from ..search import Proposal
from ..solve import ALL_LEVELS, FROM_COARSE, ONLY_FINEST
from .assembly import MOST_BODIES
from .backdrops import Posture
from .cameras import adjusted
from .task import Task
from .visit import search_for, tissue_pose, visit


class Turn(enum.IntEnum):
    """The kinds of turn, most urgent first."""

    FIRST = 0  # A body descends from its start.
    REFINE = 1  # It is refined again, since the others have moved.
    SHARED = 2  # The tissue and any rough cameras follow the bodies.
    BORROW = 3  # A body that fits badly starts from the pose of a neighbor that fits well.
    SEARCH = 4  # If it still fits badly, it is searched for.


# How often each kind of turn may come.
_MOST_TURNS = np.array([1, 6, 6, 2, 1], np.int32)[:, None]
# The cameras are corrected only if that moves the images by more than this many pixels.
_CAMERAS_STEP = 0.1
# Above this confidence, a body's fit is used to correct the cameras, and its motion counts.
_USEFUL = 0.3
# All bodies are refined again after such a body has moved this many pixels. The second number
# applies when the poses are forecast from earlier frames.
_SLACK = np.array([0.7, 8], np.float32)


class Start(NamedTuple):
    """Where the descent begins.

    Attributes:
        posture: All bodies' poses.
        candidates: Each body's candidate poses so far, stacked.
        is_forecast: Whether the poses follow from earlier frames, and so need less work.
        status: The status of the whole CT's rigid fit, leaving aside that its bones have moved.
        is_anywhere: Which bodies were given no start, if any was.
    """

    posture: Posture
    candidates: Candidates
    is_forecast: Bool[ArrayLike, ""]
    status: Integer[ArrayLike, ""]
    is_anywhere: Any = None


class _State(NamedTuple):
    """The descent so far.

    Attributes:
        posture: All bodies' poses.
        cameras: The cameras that go with them.
        visits: The outcome of each body's last turn that was kept, stacked.
        counts: How many turns of each kind each body has had. Shared turns are counted under the
            first body.
        is_stale: Which bodies were refined before the others moved.
        is_searched: Which bodies are where a search found them.
        moved: The most pixels that anything has moved since the last shared turn.
    """

    posture: Posture
    cameras: list[Camera]
    visits: Any
    counts: Any
    is_stale: Any
    is_searched: Any
    moved: Any


def descend_all(
    task: Task, xrays: Sequence[Xray], start: Start, given: Sequence[Xray]
) -> tuple[Result, Posture]:
    """The bodies' results, stacked, and the posture that they end in.

    A bone that has moved far looks like an instrument, and `xrays` may have it masked. So a body is
    searched for in the X-rays as they were `given`, and is refined in those too if it is found.
    """
    traced = is_traced((task, xrays, start)) or is_tracing()
    start = jax.tree.map(jnp.asarray if traced else np.asarray, start)

    def body(state: _State) -> tuple[_State, None, Any]:
        first = _due(task, start, state).argmax().astype(np.int32)
        kind, index = first // MOST_BODIES, first % MOST_BODIES
        is_far = state.is_searched[index] & (kind == int(Turn.REFINE))
        is_far |= kind == int(Turn.SEARCH)
        shown = choose(is_far, lambda: list(given), lambda: list(xrays))
        shown = with_cameras(shown, state.cameras)
        state = choose(
            kind == int(Turn.SHARED),
            lambda: _shared_turn(task, shown, start, state),
            lambda: _body_turn(task, shown, start, state, kind, index),
        )
        counts = put(state.counts, (kind, index), state.counts[kind, index] + 1)
        state = state._replace(counts=counts)
        return state, None, _due(task, start, state).any()

    counts, none = np.zeros((len(Turn), MOST_BODIES), np.int32), np.zeros(MOST_BODIES, bool)
    first = _State(start.posture, cameras_of(xrays), None, counts, none, none, np.zeros((), "f4"))
    if traced:
        first = jax.tree.map(jnp.asarray, first)
        one = jax.eval_shape(lambda: _body_turn(task, xrays, start, first, *counts[:2, 0]))
        first = first._replace(visits=jax.tree.map(jnp.zeros_like, one.visits))
    last = repeat(body, first, traced=traced)[0]
    visits, xp = take(last.visits, slice(len(task.bodies.keys))), library(last)
    # A failure of the whole CT's fit is every body's status. But if the whole only matched poorly,
    # a body that matches beyond doubt keeps its own.
    keeps_own = (start.status == int(Status.POOR_MATCH)) & (visits.confidence >= BEYOND_DOUBT)
    status = xp.where(keeps_own | (start.status == 0), visits.result.status, start.status)
    rest = Pose(jnp.asarray(xp.broadcast_to(last.posture.tissue, (len(status), 4, 4))))
    rest = None if task.bodies.tissue is None else rest
    results, status = jax.tree.map(jnp.asarray, (visits.result, status))
    return dataclasses.replace(results, status=status, rest=rest), last.posture


def _due(task: Task, start: Start, state: _State) -> Any:
    """Which bodies are due for each kind of turn."""
    xp, counts = library(state), state.counts
    # If the whole CT's fit failed in a way that no body can mend, such as a flipped image, there is
    # no use in trying further.
    may_fit = (start.status == int(Status.OK)) | (start.status == int(Status.POOR_MATCH))
    is_bad = ~_fit_well(state) & may_fit
    is_unsettled = (counts[Turn.SHARED] == 0) | _has_moved(start, state)
    rows = [
        np.ones(MOST_BODIES, bool),
        state.is_stale,
        is_unsettled & (np.arange(MOST_BODIES) == 0),
        is_bad & (counts[Turn.BORROW] < _neighbor_fits(task, state).sum(1)),
        is_bad & (task.search is not None),
    ]
    is_body = np.arange(MOST_BODIES) < len(task.bodies.keys)
    return xp.stack(rows) & is_body & (counts < _MOST_TURNS)


def _has_moved(start: Start, state: _State) -> Any:
    return state.moved > library(start).where(start.is_forecast, _SLACK[1], _SLACK[0])


def _fit_well(state: _State) -> Any:
    if state.visits is None:
        return np.zeros(MOST_BODIES, bool)
    return state.visits.confidence >= 1


def _neighbor_fits(task: Task, state: _State) -> Any:
    """For each body's joints, whether the neighbor there fits well."""
    others, _, is_used = map(library(state).asarray, task.bodies.joints)
    return is_used & library(state).asarray(_fit_well(state))[others]


def _proposal(
    task: Task, xrays: Sequence[Xray], start: Start, state: _State, kind: Any, index: Any
) -> Proposal:
    """Where a body begins this turn."""
    xp, fitting = library(state), _neighbor_fits(task, state)[index]
    tried = state.counts[Turn.BORROW, index] * (kind == int(Turn.BORROW))
    neighbor = xp.asarray(task.bodies.joints.others)[index, (fitting.cumsum() > tried).argmax()]
    borrows = (kind >= int(Turn.BORROW)) & fitting.any()
    # A search's range is about the start, unless a neighbor gives a better one.
    own = xp.where(kind == int(Turn.SEARCH), start.posture.poses, state.posture.poses)[index]
    pose = Pose(jnp.asarray(xp.where(borrows, xp.asarray(state.posture.poses)[neighbor], own)))

    def unsearched() -> Proposal:
        levels = choose(start.is_forecast, lambda: FROM_COARSE, lambda: ALL_LEVELS)
        levels = choose(kind == int(Turn.REFINE), lambda: ONLY_FINEST, lambda: levels)
        is_first = state.visits is None or kind == int(Turn.FIRST)
        candidates = choose(is_first, lambda: start.candidates, lambda: state.visits.candidates)
        return Proposal(pose, levels, jax.tree.map(lambda a: jnp.asarray(a[index]), candidates))

    def searched() -> Proposal:
        search = partial(search_for, task, xrays, state.posture, index)
        is_anywhere = start.is_anywhere is not None and start.is_anywhere[index]
        return choose(is_anywhere, lambda: search(None), lambda: search(pose))

    return choose(task.search is not None and kind == int(Turn.SEARCH), searched, unsearched)


def _body_turn(
    task: Task, xrays: Sequence[Xray], start: Start, state: _State, kind: Any, index: Any
) -> _State:
    posture, visits, xp = state.posture, state.visits, library(state)
    proposal = _proposal(task, xrays, start, state, kind, index)
    is_whole_ok = (start.status == int(Status.OK)) & (task.bodies.whole is not None)
    may_have_jumped = start.is_forecast & (kind == int(Turn.FIRST))
    new = visit(task, xrays, posture, index, proposal, is_whole_ok, may_have_jumped)
    moved, confidence = xp.asarray(new.moved), xp.asarray(new.confidence)
    if visits is None:
        visits = jax.tree.map(lambda leaf: xp.stack([xp.asarray(leaf)] * MOST_BODIES), new)
    # A CT's bone is near its place even if it fits badly, but a separate volume may be anywhere.
    is_near = (confidence > _USEFUL) | (task.bodies.whole is not None)
    is_shown = put(posture.is_shown, index, is_near)
    poses = put(posture.poses, index, new.result.pose.matrix)
    is_searched = state.is_searched[index] | (kind == int(Turn.SEARCH))
    kept = state._replace(
        posture=Posture(poses, is_shown, posture.tissue),
        visits=put(visits, index, new),
        is_stale=put(state.is_stale, index, False),
        is_searched=put(state.is_searched, index, is_searched),
        moved=xp.maximum(state.moved, xp.where(confidence > _USEFUL, moved, 0)),
    )
    is_better = confidence > xp.maximum(visits.confidence[index], _USEFUL)
    is_kept = (kind < int(Turn.BORROW)) | is_better
    return choose(is_kept, lambda: kept, lambda: state._replace(visits=visits))


def _shared_turn(task: Task, xrays: Sequence[Xray], start: Start, state: _State) -> _State:
    xp, posture, cameras = library(state), state.posture, state.cameras
    is_stale = _has_moved(start, state) | (~_fit_well(state) & (state.moved > _SLACK[0]))
    if task.bodies.tissue is not None:
        posture = posture._replace(tissue=tissue_pose(task.bodies, xrays, posture))
    has_stepped = np.False_
    if len(xrays) > 1 and (limits := limits_of(xrays)) is not None:
        is_used = posture.is_shown & (state.visits.confidence > _USEFUL)
        new, step = adjusted(cameras, limits, state.visits.slopes, is_used)
        has_stepped = xp.asarray(step) > _CAMERAS_STEP
        cameras = choose(has_stepped, lambda: new, lambda: state.cameras)
    moved = xp.where(has_stepped, np.float32(np.inf), np.float32(0))
    is_stale |= has_stepped
    return state._replace(posture=posture, cameras=cameras, is_stale=is_stale, moved=moved)
