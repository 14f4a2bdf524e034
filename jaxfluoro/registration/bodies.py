"""Several bodies, each with a pose of its own."""

import numpy as np

from ..control import take
from .job import DEFAULT_OBJECTIVE, checked_method, checked_xrays
from .multibody.assembly import prepare_bodies
from .multibody.starts import begin
from .multibody.turns import descend_all
from .multibody.visit import Task
from .search import Search


def register_bodies(
    volume,
    xrays,
    pose=None,
    *,
    labels=None,
    search=Search(30, 25),
    joints=1.0,
    objective=DEFAULT_OBJECTIVE,
    solver=None,
    resolution=None,
):
    bodies = prepare_bodies(volume, labels)
    xrays = checked_xrays(xrays, None)
    task = Task(
        bodies,
        objective,
        checked_method(objective, solver, resolution),
        resolution,
        search,
        np.float32(0.3 * joints),
    )
    start, xrays, status = begin(bodies, xrays, pose, {})
    visits, _ = descend_all(task, xrays, start)
    return {key: take(visits, i) for i, key in enumerate(bodies.keys)}, status
