"""The arguments that `register_bodies` and `track` share for several bodies, checked."""

from collections import OrderedDict
from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, ArrayLike, Float, Integer

from ...control import take
from ...geometry.checks import Numbers, checked, is_traced
from ...geometry.eager import library
from ...geometry.landmarks import Landmarks
from ...geometry.linalg import length
from ...geometry.pose import Pose
from ...geometry.xray import Xray
from ...projection.pyramid import Outline
from ...stages import stage
from ..job import checked_landmarks, checked_method, is_default
from ..result import Result
from ..search import Search
from ..solvers import AbstractSolver
from ..terms.clicks import ClicksTerm
from ..terms.objective import AbstractObjective
from .assembly import Bodies, unpacked

#: One pose for all bodies, or poses for some of them.
type Poses = Pose | Mapping[Any, Pose] | None
#: The default of `joints`.
USUAL_JOINTS = 1.0
# A body's window holds only a part of the image's evidence, so its springs are weakened to match.
_STIFFNESS = np.float32(0.3)
# A landmark of a CT moves with the nearest body within this many mm.
_ON_A_BODY = 10.0


class Task(NamedTuple):
    """The arguments that stay the same from one frame to the next.

    Attributes:
        bodies: The bodies that are registered.
        objective: The measure of mismatch.
        solver: The optimizer.
        resolution: The most pixels along a side of a body's window, or None to choose by its size.
        search: How far to search for a body that fits badly.
        stiffness: The stiffness of the joints' springs.
        clicks: The landmarks' term, if there are any.
        owners: For each landmark, the index of the body that it moves with, or -1.
    """

    bodies: Bodies
    objective: AbstractObjective
    solver: AbstractSolver
    resolution: int | None
    search: Search | None
    stiffness: Float[ArrayLike, ""]
    clicks: ClicksTerm | None = None
    owners: Integer[ArrayLike, " points"] | None = None

    def by_key(self, results: Result, axis: int = 0) -> dict[Any, Result]:
        """Each body's part of results whose bodies lie along this axis."""
        results = jax.tree.map(library(results).asarray, results)
        return {
            key: jax.tree.map(jnp.asarray, take(results, (slice(None),) * axis + (index,)))
            for index, key in enumerate(self.bodies.keys)
        }


def checked_task(
    bodies: Bodies,
    poses: Poses,
    objective: AbstractObjective,
    solver: AbstractSolver | None,
    resolution: int | None,
    search: Search | None,
    joints: Numbers,
) -> Task:
    """The task for `register_bodies`' arguments of these names."""
    joints = checked("joints", joints, ())
    if not is_traced(joints) and joints < 0:
        raise ValueError(f"joints is a stiffness from 0 up, not {joints}")
    if isinstance(poses, Mapping):
        missing = [key for key in bodies.keys if key not in poses]
        if missing and bodies.whole is not None:
            raise ValueError(
                f"there is no starting pose for the labels {missing}; each label value that "
                "moves as a body needs one"
            )
        if missing and (strangers := [key for key in poses if key not in bodies.keys]):
            raise ValueError(f"the starts name {strangers}, but the bodies are {list(bodies.keys)}")
    for pose in poses.values() if isinstance(poses, Mapping) else [poses]:
        if pose is not None and not (isinstance(pose, Pose) and pose.matrix.ndim == 2):
            raise TypeError("each start must be one Pose; of a result, take result.pose")
    solver = checked_method(objective, solver, resolution)
    if not is_default(objective):  # That suits any volume, so no body need be copied for it.
        _check_objective(objective, bodies)
    return Task(bodies, objective, solver, resolution, search, _STIFFNESS * joints)


def _check_objective(objective: AbstractObjective, bodies: Bodies) -> None:
    """The objective renders each body on its own, so it must suit each, and not the whole CT."""
    for key, body in zip(bodies.keys, unpacked(bodies), strict=True):
        try:
            objective.check(body)
        except ValueError as error:
            raise ValueError(
                f"the objective must suit each body, and does not suit {key!r}: {error}"
            ) from error


def with_landmarks(
    task: Task, landmarks: Landmarks | Mapping[Any, Landmarks] | None, xrays: Sequence[Xray]
) -> tuple[Task, dict[Any, Landmarks]]:
    """The task with each body's clicks, and the landmarks by name. A CT's have the key None."""
    if landmarks is None:
        return task, {}
    keys = task.bodies.keys
    if isinstance(landmarks, Mapping) and (strangers := [k for k in landmarks if k not in keys]):
        raise ValueError(f"the landmarks name {strangers}, but the bodies are {list(keys)}")
    if not isinstance(landmarks, Mapping) and task.bodies.whole is None:
        raise ValueError("separate volumes need their landmarks by name, as {name: Landmarks}")
    given = landmarks if isinstance(landmarks, Mapping) else {None: landmarks}
    named: dict[Any, Any] = {key: checked_landmarks(one, xrays) for key, one in given.items()}
    xp = library(named)
    joined = Landmarks(
        xp.concatenate([one.points for one in named.values()]),
        xp.concatenate([one.pixels for one in named.values()], axis=1),
    )
    clicks = ClicksTerm.of(joined)
    if isinstance(landmarks, Mapping):
        owners = [keys.index(key) for key, one in named.items() for _ in range(len(one.points))]
        owners = np.resize(np.array(owners, np.int32), np.shape(clicks.points)[0])
    else:
        owners = _nearest_bodies(task.bodies.parts.outline, clicks.points)
    # JAX sorts the keys of an ordinary dict, and None cannot be sorted with names.
    return task._replace(clicks=clicks, owners=owners), OrderedDict(named | {None: joined})


@stage
def _nearest_bodies(outlines: Outline, points: Float[ArrayLike, "n 3"]) -> Integer[Array, " n"]:
    """The index of the body that each point in the CT's frame lies on, or -1."""

    def gaps(outline: Outline) -> Float[Array, " n"]:
        mass, places = outline.masses()
        each = length(places - jnp.asarray(points)[:, None])
        return jnp.where(mass > 0.2 * mass.max(), each, jnp.inf).min(1)

    found = jax.lax.map(gaps, outlines)
    return jnp.where(found.min(0) < _ON_A_BODY, found.argmin(0), -1).astype(jnp.int32)
