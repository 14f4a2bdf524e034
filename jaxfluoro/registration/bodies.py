"""The verb for several bodies, each with a pose of its own."""

from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np

from ..derivatives import not_differentiable
from ..geometry.checks import Numbers
from ..geometry.landmarks import Landmarks
from ..geometry.volume import Volume
from ..geometry.xray import Xray
from ..projection.prepared import Prepared
from .job import DEFAULT_OBJECTIVE, checked_xrays
from .multibody.assembly import Several, prepare_bodies
from .multibody.starts import begin
from .multibody.task import USUAL_JOINTS, Poses, checked_task, with_landmarks
from .multibody.turns import descend_all
from .result import Result
from .search import Search
from .solvers import AbstractSolver
from .terms.objective import AbstractObjective

# How far a joint such as the hip may have turned, and how far that takes a bone's middle.
_JOINT_RANGE = Search(degrees=30, mm=40)


def register_bodies(
    volume: Volume | Prepared | Several,
    xrays: Xray | Sequence[Xray],
    pose: Poses = None,
    *,
    labels: Sequence[Any] | np.ndarray | None = None,
    search: Search | None = _JOINT_RANGE,
    landmarks: Landmarks | Mapping[Any, Landmarks] | None = None,
    joints: Numbers = USUAL_JOINTS,
    objective: AbstractObjective = DEFAULT_OBJECTIVE,
    solver: AbstractSolver | None = None,
    resolution: int | None = None,
) -> dict[Any, Result]:
    """Find the poses at which several bodies together match the X-rays.

    The bodies, and the rest of a CT, are rendered into one image, so each explains the others'
    edges. Pixels under instruments that a CT lacks are left out. It works under jit and vmap.

    Args:
        volume: A CT with a label map, volumes and meshes by name, or what `prepare_bodies` gives.
        xrays: One or more views. One view hardly fixes a small body's depth. Rough cameras are
            refined for all bodies at once, so they lie in one world.
        pose: One start for all, or a start for each. A CT is first registered whole, by
            `register`'s default search. A separate volume with no start is searched everywhere.
        labels: The bodies of a CT.
        search: How far a body that fits badly is searched for, with the others in place.
        landmarks: Those of a CT, which move with the bone that they lie on, or each body's by name.
        joints: How firmly bones that touch in a CT are held together, as a multiple of the usual
            4 degrees and 1.5 mm. The hold gives way past three times those. 0 drops it.
        objective: As for `register`, and so is `solver`.
        resolution: The most pixels along a side of each body's window. By default 192, or 96 for a
            small body in two or more views.

    Returns:
        A result for each label or name, with its own status and covariance.
    """
    xrays = checked_xrays(xrays, None, objective)
    bodies = prepare_bodies(volume, labels)
    task = checked_task(bodies, pose, objective, solver, resolution, search, joints)
    task, named = with_landmarks(task, landmarks, xrays)
    message = "register_bodies has no derivative; register has one"
    task, xrays, pose, named = not_differentiable((task, xrays, pose, named), message)
    start, shown = begin(task, xrays, pose, named)
    return task.by_key(descend_all(task, shown, start, xrays)[0])
