"""Choosing where the solver starts: at the user's pose, at the landmarks', or at a search's."""

from collections.abc import Sequence
from functools import partial
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import ArrayLike, Bool

from ...control import choose
from ...geometry.eager import library
from ...geometry.landmarks import Landmarks
from ...geometry.pose import Pose
from ...geometry.resection import start_from
from ...geometry.xray import Xray
from ...projection.pyramid import VolumePyramid
from ...stages import stage
from ..candidates import Candidates, best_of, more_confident, single_candidate
from ..refine import Values
from ..region import Region
from ..rough import Placements, limits_of, refines
from ..solve import ALL_LEVELS, FROM_COARSE, ONLY_FINEST, Levels
from .each_view import find_in_each, range_between, stacked, widened
from .hypotheses import NEAR, Search
from .rounds import find

# Cameras that are known to within these degrees, mm and fraction of the focal length are searched
# as if they were exact.
_NEARLY_EXACT = np.array([0.5, 2.0, 0.005], np.float32)
# The mm that are searched about the landmarks' pose: less than halfway to the next vertebra.
_ABOUT_CLICKS = 12.0


class Proposal(NamedTuple):
    """The values to start from, the pyramid levels still to solve at, and the other candidates."""

    values: Values
    levels: Levels
    candidates: Candidates

    @property
    def confidence(self) -> Any:
        """The best candidate's confidence."""
        return self.candidates.confidence


def propose(
    volume: VolumePyramid,
    xrays: Sequence[Xray],
    region: Region,
    start: Pose | None,
    search: Search | None,
    landmarks: Landmarks | None = None,
    is_brief: Bool[ArrayLike, ""] = np.False_,
) -> Proposal:
    """Propose a start, given `register`'s arguments of the same names.

    If `is_brief`, the search gives up after one round in each view.
    """

    def about(start: Pose | None, search: Search | None) -> Proposal:
        return _about(volume, xrays, region, start, search, is_brief)

    if landmarks is None or not landmarks.fix_a_pose or (search is None and start is not None):
        return about(start, search)
    clicked = _start_from(landmarks, [xray.require_camera().exact() for xray in xrays])
    if search is None:
        return about(clicked, None)
    near = about(clicked, Search(search.degrees, min(search.mm, _ABOUT_CLICKS)))
    # A bad click cannot be told from the others if there are only just enough. So if nothing
    # matches near the landmarks' pose, the whole range is searched.
    is_lost = (near.confidence < 1) & library(is_brief).logical_not(is_brief)
    return choose(is_lost, lambda: more_confident(near, about(start, search)), lambda: near)


def unsearched(values: Values, pose: Pose, levels: Levels) -> Proposal:
    """Propose these values of the unknowns as they are. `pose` is the pose that they stand for."""
    return Proposal(values, levels, single_candidate(pose))


def values_at(pose: Pose, xrays: Sequence[Xray]) -> Values:
    """The unknowns' values for this pose, with the cameras as they were given."""
    return _placements(stacked(pose, len(xrays))) if refines(xrays) else pose


def _about(
    volume: VolumePyramid,
    xrays: Sequence[Xray],
    region: Region,
    start: Pose | None,
    search: Search | None,
    is_brief: Any,
) -> Proposal:
    if start is None and search is None:
        raise ValueError("search=None refines a starting pose, so it needs one")
    limits, is_near = limits_of(xrays), np.bool_(search is None)
    if limits is not None and (limits > _NEARLY_EXACT).any():
        search = widened(search or NEAR, limits)
        if len(xrays) > 1:
            ranges = search, range_between(limits)
            candidates, poses = find_in_each(
                volume, xrays, region, start, *ranges, is_brief, is_near
            )
            return Proposal(_placements(poses), ONLY_FINEST, candidates)
    if search is None:
        assert start is not None
        return unsearched(values_at(start, xrays), start, ALL_LEVELS)
    candidates = find(volume, xrays, region, start, search, is_brief, is_near)
    usual, xp = FROM_COARSE if refines(xrays) else ONLY_FINEST, library(candidates)
    # A pose that does not match yet may lie too far off for the finest pyramid level to reach.
    is_short = (xp.asarray(candidates.confidence) < 1) & ~xp.asarray(candidates.is_hopeless)
    levels = jax.tree.map(partial(xp.where, is_short), ALL_LEVELS, usual)
    return Proposal(values_at(best_of(candidates), xrays), levels, candidates)


def _placements(poses: Pose) -> Placements:
    return Placements(poses, jnp.asarray(np.zeros(len(poses.matrix), np.float32)))


_start_from = stage(start_from)
