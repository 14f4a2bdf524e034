"""Searching when the cameras are only roughly known.

No single pose then fits all the views, so each is searched alone. The first view in which the match
is beyond doubt becomes the reference, and the others are searched in a small range about its pose.
"""

import dataclasses
from collections.abc import Sequence
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import ArrayLike, Bool, Float

from ...control import choose, repeat, retry, staged, take
from ...geometry.checks import is_traced
from ...geometry.pose import Pose
from ...geometry.xray import Xray
from ...projection.pyramid import VolumePyramid
from ...stages import stage
from ..assess import BEYOND_DOUBT
from ..candidates import Candidates, best_of
from ..region import Region
from .hypotheses import USUAL_DISTANCE, Search
from .rounds import find

# The degrees and mm by which a pose from one view may be off, most of all in depth.
_ONE_VIEW = (3, 15)


def widened(search: Search, limits: Float[np.ndarray, "views 3"]) -> Search:
    """The search's range, widened by the most that any one of the cameras may be off."""
    degrees, mm, focal = limits.max(0)
    mm = np.hypot(mm, focal * USUAL_DISTANCE)
    return Search(min(search.degrees + degrees, 180), min(search.mm + mm, 1000))


@staged
def find_in_each(
    volume: VolumePyramid,
    xrays: Sequence[Xray],
    region: Region,
    start: Pose | None,
    search: Search,
    between: Search,
    is_brief: Bool[ArrayLike, ""],
    is_near: Bool[ArrayLike, ""],
) -> tuple[Candidates, Pose]:
    """The candidates of the reference view, and each view's best pose, stacked.

    `between` is the range of one view's pose about another's, from `range_between`. `find` explains
    the flags.
    """
    count, traced = len(xrays), is_traced((volume, xrays, start))

    def search_view(index: Any, _: Any) -> tuple[Candidates, Any]:
        view = [_chosen(xrays, index)]
        return find(volume, view, region, start, search, is_brief, is_near), index

    def better(index: Any, kept: Any, new: Any) -> tuple[Any, Any]:
        kept = choose(new[0].confidence > kept[0].confidence, lambda: new, lambda: kept)
        return kept, (kept[0].confidence < BEYOND_DOUBT) & (index + 1 < count)

    candidates, reference = retry(search_view, better, traced=traced)
    best = best_of(candidates)

    def search_other(state: Any) -> tuple[Any, None, Any]:
        number, poses = state
        index = (reference + number) % count
        found = find(volume, [_chosen(xrays, index)], region, best, between, is_brief, np.True_)
        return (number + 1, _put(poses, index, best_of(found))), None, number + 1 < count

    return candidates, repeat(search_other, (np.int32(1), stacked(best, count)), traced=traced)[0][
        1
    ]


def range_between(limits: Float[np.ndarray, "views 3"]) -> Search:
    """How far apart the poses of two views may be."""
    return widened(widened(Search(*_ONE_VIEW), limits), limits)


@stage
def stacked(pose: Pose, count: int) -> Pose:
    """The same pose for each view."""
    return Pose(jnp.broadcast_to(pose.matrix, (count, 4, 4)))


@stage
def _put(poses: Pose, index: Any, pose: Pose) -> Pose:
    return Pose(poses.matrix.at[index].set(pose.matrix))


def _chosen(xrays: Sequence[Xray], index: Any) -> Xray:
    """One of the X-rays. For a traced index, all are first padded to one shape."""
    if not is_traced(index):
        return xrays[index]
    rows, columns = np.max([xray.image.shape for xray in xrays], axis=0).tolist()

    def padded(xray: Xray) -> Xray:
        spare = (0, rows - xray.image.shape[0]), (0, columns - xray.image.shape[1])
        camera = dataclasses.replace(xray.require_camera().exact(), shape=(rows, columns))
        return Xray(jnp.pad(xray.image, spare), camera, jnp.pad(xray.mask, spare))

    return take(jax.tree.map(lambda *leaves: jnp.stack(leaves), *map(padded, xrays)), index)
