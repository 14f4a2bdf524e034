"""Solving for all the bodies: block coordinate descent on the loss of their summed DRRs.

One body moves at a time, so one compiled program serves any number of them. The descent takes the
most urgent turn that is due, and ends when none is.
"""

import enum
from collections.abc import Sequence
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import ArrayLike, Float

from ...control import choose, put, repeat, take
from ...geometry.camera import Camera
from ...geometry.checks import is_traced
from ...geometry.eager import library
from ...geometry.pose import Pose
from ...geometry.xray import Xray
from ...stages import is_tracing
from ..candidates import Candidates
from ..job import cameras_of, with_cameras
from ..rough import limits_of
from ..search import Proposal
from ..solve import ALL_LEVELS, ONLY_FINEST, Levels
from .assembly import MOST_BODIES
from .backdrops import Posture
from .cameras import adjusted
from .visit import Task, Visit, search_for, tissue_pose, visit


class Turn(enum.IntEnum):
    """The kinds of turn, most urgent first."""

    FIRST = 0  # A body descends from its start.
    REFINE = 1  # It is refined again, since the others have moved.
    SHARED = 2  # The tissue and any rough cameras follow the bodies.
    BORROW = 3  # A body that fits badly starts from the pose of a neighbor that fits well.
    SEARCH = 4  # If it still fits badly, it is searched for.


# How often each kind of turn may come.
_MOST_TURNS = np.array([1, 6, 6, 2, 1], np.int32)[:, None]
# A step of the cameras is taken if it is this many pixels long,
_CAMERAS_STEP = 0.1
# and it is made for the bodies that have this confidence.
_USEFUL = 0.3


class Start(NamedTuple):
    """Where the descent begins.

    Attributes:
        posture: All bodies' poses.
        candidates: Each one's rivals so far, stacked.
        levels: The pyramid levels of their first turn.
        slack: How many pixels a body may move before all are refined again.
    """

    posture: Posture
    candidates: Candidates
    levels: Levels
    slack: Float[ArrayLike, ""]


class _State(NamedTuple):
    """The descent so far.

    Attributes:
        posture: All bodies' poses,
        cameras: and the cameras that go with them.
        visits: Each body's best, stacked.
        counts: The turns of each kind that each body has had. Shared ones count as the first's.
        is_stale: Which bodies were refined before the others moved.
        moved: The most pixels that anything has moved since the last shared turn.
    """

    posture: Posture
    cameras: list[Camera]
    visits: Any
    counts: Any
    is_stale: Any
    moved: Any


def descend_all(task: Task, xrays: Sequence[Xray], start: Start) -> tuple[Visit, Posture]:
    """Each body's last visit, stacked, and the posture that they end in."""
    traced = is_traced((task, xrays, start)) or is_tracing()

    def body(state: _State) -> tuple[_State, None, Any]:
        kind, index = divmod(
            _due(task, start, state).argmax().astype(np.int32), np.int32(MOST_BODIES)
        )
        shown = with_cameras(xrays, state.cameras)
        state = choose(
            kind == int(Turn.SHARED),
            lambda: _shared_turn(task, shown, start, state),
            lambda: _body_turn(task, shown, start, state, kind, index),
        )
        state = state._replace(
            counts=put(state.counts, (kind, index), state.counts[kind, index] + 1)
        )
        return state, None, _due(task, start, state).any()

    counts, is_stale = np.zeros((len(Turn), MOST_BODIES), np.int32), np.zeros(MOST_BODIES, bool)
    first = _State(start.posture, cameras_of(xrays), None, counts, is_stale, np.zeros((), "f4"))
    if traced:
        first = jax.tree.map(jnp.asarray, first)
        one = jax.eval_shape(lambda: _body_turn(task, xrays, start, first, *counts[:2, 0]))
        first = first._replace(visits=jax.tree.map(jnp.zeros_like, one.visits))
    last = repeat(body, first, traced=traced)[0]
    return take(last.visits, slice(len(task.bodies.keys))), last.posture


def _due(task: Task, start: Start, state: _State) -> Any:
    """Which bodies are due for each kind of turn."""
    xp, counts = library(state), state.counts
    is_bad = ~_fit_well(state)
    is_unsettled = (counts[Turn.SHARED] == 0) | (state.moved > start.slack)
    rows = [
        np.ones(MOST_BODIES, bool),
        state.is_stale,
        is_unsettled & (np.arange(MOST_BODIES) == 0),
        is_bad & (counts[Turn.BORROW] < _lenders(task, state).sum(1)),
        is_bad & (task.search is not None),
    ]
    is_body = np.arange(MOST_BODIES) < len(task.bodies.keys)
    return xp.stack(rows) & is_body & (counts < _MOST_TURNS)


def _fit_well(state: _State) -> Any:
    if state.visits is None:
        return np.zeros(MOST_BODIES, bool)
    return state.visits.confidence >= 1


def _lenders(task: Task, state: _State) -> Any:
    """For each body's joints, whether the neighbor there fits well."""
    others, _, is_used = map(library(state).asarray, task.bodies.joints)
    return is_used & library(state).asarray(_fit_well(state))[others]


def _body_turn(
    task: Task, xrays: Sequence[Xray], start: Start, state: _State, kind: Any, index: Any
) -> _State:
    posture, xp = state.posture, library(state)
    lenders = _lenders(task, state)[index]
    joint = (
        lenders.cumsum() > state.counts[Turn.BORROW, index] * (kind == int(Turn.BORROW))
    ).argmax()
    is_retry = kind >= int(Turn.BORROW)
    lender = xp.where(
        is_retry & lenders.any(), xp.asarray(task.bodies.joints.others)[index, joint], index
    )
    # A search's range is about the start, unless a neighbor gives a better one.
    is_anew = (kind == int(Turn.SEARCH)) & (lender == index)
    pose = Pose(jnp.asarray(xp.where(is_anew, start.posture.poses, posture.poses)[lender]))

    def unsearched() -> Proposal:
        each = start.levels, ONLY_FINEST, ONLY_FINEST, ALL_LEVELS, ALL_LEVELS
        levels = Levels(*(xp.asarray(xp.stack(ends)[kind]) for ends in zip(*each, strict=True)))
        rivals = (
            start.candidates
            if state.visits is None
            else choose(
                kind == int(Turn.FIRST), lambda: start.candidates, lambda: state.visits.candidates
            )
        )
        return Proposal(
            pose, levels, jax.tree.map(lambda leaf: jnp.asarray(xp.asarray(leaf)[index]), rivals)
        )

    is_search = task.search is not None and kind == int(Turn.SEARCH)
    proposal = choose(is_search, lambda: search_for(task, xrays, posture, index, pose), unsearched)
    new, visits = visit(task, xrays, posture, index, proposal), state.visits
    if visits is None:
        visits = jax.tree.map(lambda leaf: xp.stack([xp.asarray(leaf)] * MOST_BODIES), new)
    kept = state._replace(
        posture=posture._replace(poses=put(posture.poses, index, new.result.pose.matrix)),
        visits=put(visits, index, new),
        is_stale=put(state.is_stale, index, False),
        moved=xp.maximum(state.moved, xp.asarray(new.moved)),
    )
    is_better = xp.asarray(new.confidence) > xp.maximum(visits.confidence[index], _USEFUL)
    return choose(~is_retry | is_better, lambda: kept, lambda: state._replace(visits=visits))


def _shared_turn(task: Task, xrays: Sequence[Xray], start: Start, state: _State) -> _State:
    xp, posture, cameras = library(state), state.posture, state.cameras
    is_stale = (state.moved > start.slack) | (~_fit_well(state) & (state.moved > 1))
    if task.bodies.tissue is not None:
        posture = posture._replace(tissue=tissue_pose(task.bodies, xrays, posture))
    has_stepped = np.False_
    if len(xrays) > 1 and (limits := limits_of(xrays)) is not None:
        is_used = posture.is_shown & (state.visits.confidence > _USEFUL)
        new, step = adjusted(cameras, limits, state.visits.slopes, is_used)
        has_stepped = xp.asarray(step) > _CAMERAS_STEP
        cameras = choose(has_stepped, lambda: new, lambda: state.cameras)
    moved = xp.where(has_stepped, np.float32(np.inf), np.float32(0))
    return _State(posture, cameras, state.visits, state.counts, is_stale | has_stepped, moved)
