"""Following several bodies through a run."""

from collections.abc import Iterator
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import ArrayLike, Float

from ...control import choose, put, select
from ...geometry.eager import library
from ...geometry.pose import Pose
from ...geometry.xray import Xray
from ...stages import is_tracing
from ..branches import is_found, on_one_branch
from ..result import Result, Status
from ..rough import refines
from ..runs import follow_all, forecast
from ..views import may_have_twin
from .assembly import MOST_BODIES
from .starts import begin, no_candidates
from .task import Poses, Task
from .turns import Start, descend_all


class _Carry(NamedTuple):
    """What one frame hands to the next.

    Attributes:
        start: The next frame's start.
        last: Each body's last trusted pose.
        is_fresh: For each body, whether that pose is from the last frame.
    """

    start: Start
    last: Float[ArrayLike, "bodies 4 4"]
    is_fresh: Any


def track_bodies(
    task: Task, first: list[Xray], rest: Iterator[list[Xray]], poses: Poses
) -> dict[Any, Result]:
    """Each body's results over a run."""
    start = begin(task, first, poses, {})[0]
    carry = _Carry(start, start.posture.poses, np.zeros(MOST_BODIES, bool))
    results = task.by_key(follow_all(_follow, task, carry, first, rest), axis=1)
    if not may_have_twin(task.bodies.parts.depths is not None, len(first)):
        return results
    for index, (key, result) in enumerate(results.items()):
        results[key] = select(task.bodies.is_mesh[index], on_one_branch(result), result)
    return results


def _follow(task: Task, carry: _Carry, xrays: list[Xray]) -> tuple[_Carry, Result]:
    xp, start, count = jnp if is_tracing() else library(carry), carry.start, len(task.bodies.keys)

    def anew() -> tuple[Start, list[Xray]]:
        poses = map(Pose, jnp.asarray(start.posture.poses)[:count])
        new, shown = begin(task, xrays, dict(zip(task.bodies.keys, poses, strict=True)), {})
        return new._replace(is_anywhere=start.is_anywhere), shown

    # Rough cameras may have moved, and a CT whose rigid fit failed is tried again.
    is_due = refines(xrays) or (task.bodies.whole is not None and start.status != int(Status.OK))
    start, shown = choose(is_due, anew, lambda: (start, xrays))
    results, posture = descend_all(task, shown, start, xrays)

    has_twin = may_have_twin(xp.asarray(task.bodies.is_mesh)[:count], len(xrays))
    found = is_found(xp.asarray(results.status), has_twin)
    found = put(np.zeros(MOST_BODIES, bool), slice(count), found)
    last = xp.where(found[:, None, None], posture.poses, carry.last)
    before = xp.where((found & carry.is_fresh)[:, None, None], carry.last, last)
    poses = forecast(last, before, xp.asarray(task.bodies.parts.outline.corners).mean(1))
    posture = posture._replace(poses=poses)
    is_anywhere = None if start.is_anywhere is None else start.is_anywhere & ~found
    following = Start(posture, no_candidates(xp), np.True_, start.status, is_anywhere)
    return _Carry(jax.tree.map(xp.asarray, following), last, found), results
