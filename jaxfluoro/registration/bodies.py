"""`register_bodies`: several rigid bodies, each with a pose of its own."""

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

# The default search: how far a joint such as the hip may have turned, and how far that moves the
# middle of a bone.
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
    """Find a pose for each of several bodies, so that together they match the X-rays.

    Use it when joints have moved since the CT, or for separate bones and implants. The bodies
    overlap in an X-ray, so they are rendered into one image, with the rest of the CT, and no body
    is drawn to another's edges. Pixels under instruments that a CT lacks are left out. It works
    under jit and vmap.

    Args:
        volume: A CT with a label map, a dict of volumes and meshes by name, or the result of
            `prepare_bodies`.
        xrays: One or more views. One view hardly fixes a small body's depth. Cameras that have
            limits (`Camera.within`) are refined for all bodies at once, so all poses are in one
            world.
        pose: One starting pose for all bodies, or a dict of them by label value or name. A CT is
            first registered as one rigid whole, with `register`'s default search. A separate volume
            that has no start is searched for everywhere.
        labels: For a CT, the values of its label map that are to move, each as a body of its own.
            In `register`, by contrast, the chosen values move together.
        search: How far to search for a body that fits badly, while the others stay in place.
        landmarks: For a CT, points in its frame, each of which moves with the bone that it lies on.
            Or a dict of `Landmarks` by label value or name, each in the frame of that body's
            volume.
        joints: The stiffness of the springs that hold bones together where they touch in the CT. At
            1, a joint is expected to move by about 4 degrees and 1.5 mm, and its spring gives way
            past three times that. 0 removes the springs.
        objective: As for `register`. It renders one body at a time, so it cannot be one that was
            made for the whole CT, such as `PathEMD`.
        solver: As for `register`.
        resolution: The most pixels along a side of the part of an X-ray that shows one body. By
            default 192, or 96 for a small body in two or more views.

    Returns:
        A dict with a `Result` for each label value or name, each with its own status and
        covariance.
    """
    xrays = checked_xrays(xrays, None, objective)
    bodies = prepare_bodies(volume, labels)
    task = checked_task(bodies, pose, objective, solver, resolution, search, joints)
    task, named = with_landmarks(task, landmarks, xrays)
    message = "register_bodies has no derivative; register has one"
    task, xrays, pose, named = not_differentiable((task, xrays, pose, named), message)
    start, shown = begin(task, xrays, pose, named)
    return task.by_key(descend_all(task, shown, start, xrays)[0])
