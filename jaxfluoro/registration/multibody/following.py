"""Following several bodies through a run."""

from collections.abc import Iterator
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import ArrayLike, Float

from ...control import choose, put
from ...geometry.eager import library
from ...geometry.pose import Pose
from ...geometry.xray import Xray
from ...stages import is_tracing
from ..branches import is_trusted, on_one_branch
from ..result import Result, Status
from ..rough import refines
from ..runs import follow_all, forecast
from .starts import begin, no_rivals
from .task import Poses, Task
from .turns import Start, descend_all


class _Carry(NamedTuple):
    """The next frame's start, and each body's last trusted pose."""

    start: Start
    last: Float[ArrayLike, "bodies 4 4"]
    is_fresh: Any


def track_bodies(
    task: Task, first: list[Xray], rest: Iterator[list[Xray]], poses: Poses
) -> dict[Any, Result]:
    """Each body's results over a run."""
    start = begin(task, first, poses, {})[0]
    carry = _Carry(start, start.posture.poses, np.zeros(len(start.posture.is_shown), bool))  # pyright: ignore
    results = task.by_key(follow_all(_follow, task, carry, first, rest), axis=1)
    if len(first) > 1 or task.bodies.parts.depths is None:
        return results
    return {
        key: choose(
            task.bodies.is_mesh[index], lambda r=result: on_one_branch(r), lambda r=result: r
        )
        for index, (key, result) in enumerate(results.items())
    }


def _follow(task: Task, carry: _Carry, xrays: list[Xray]) -> tuple[_Carry, Result]:
    xp, start, count = jnp if is_tracing() else library(carry), carry.start, len(task.bodies.keys)

    def anew() -> tuple[Start, list[Xray]]:
        poses = [Pose(jnp.asarray(start.posture.poses[index])) for index in range(count)]  # pyright: ignore
        return begin(task, xrays, dict(zip(task.bodies.keys, poses, strict=True)), {})

    # Rough cameras may have moved, and a CT whose rigid fit failed is tried again.
    is_due = refines(xrays) or (task.bodies.whole is not None and start.status != int(Status.OK))
    start, xrays = choose(is_due, anew, lambda: (start, xrays))
    results, posture = descend_all(task, xrays, start)

    is_mesh = xp.asarray(task.bodies.is_mesh)[:count] & (len(xrays) == 1)
    status = xp.asarray(results.status)
    is_found = xp.where(is_mesh, is_trusted(status), status == int(Status.OK))
    is_found = put(np.zeros(len(carry.is_fresh), bool), slice(count), is_found)
    last = xp.where(is_found[:, None, None], posture.poses, carry.last)
    before = xp.where((is_found & carry.is_fresh)[:, None, None], carry.last, last)
    poses = forecast(last, before, xp.asarray(task.bodies.parts.outline.corners).mean(1))
    posture = posture._replace(poses=poses)
    following = Start(posture, no_rivals(xp), np.True_, start.status)
    return _Carry(jax.tree.map(xp.asarray, following), last, is_found), results
