"""The rows of `speed.py` with rough cameras, several bones, meshes and real X-rays.

Each function prepares its inputs, and returns the call to time.
"""

from collections.abc import Callable
from functools import partial
from typing import Any

import cases
import jax
import numpy as np
from rough_starts import clicked
from speed_drrs import Job

import jaxfluoro as jf

type Call = Callable[[], Any]


def rough_cameras(ready: jf.Prepared, case: cases.Case) -> Call:
    """The first chest case, with a header's two cameras."""
    return partial(jf.register, ready, cases.nominal("chest")[0], case.starts["far"])


def clicks(ready: jf.Prepared, case: cases.Case) -> Call:
    """The same with exact cameras, three clicks and no start."""
    return partial(jf.register, ready, case.xrays, landmarks=clicked(case, 0))


def triangulation(case: cases.Case) -> Call:
    """The case's targets, from their pixels in both views."""
    cameras = [xray.require_camera() for xray in case.xrays]
    return partial(jf.triangulate, cameras, np.stack([c.project(case.targets) for c in cameras]))


def bent_spine() -> Call:
    """The first bent lumbar spine, with cutting its vertebrae out of the CT."""
    ct, data = cases.bent("lumbar")
    cameras = [jf.Camera.from_matrix(matrix, (384, 384)) for matrix in data["projections"]]
    xrays = [jf.Xray.from_intensity(*view) for view in zip(data["images"][0], cameras, strict=True)]
    start = jf.Pose.from_matrix(data["start"][0])
    return partial(jf.register_bodies, ct, xrays, start, labels=data["labels"])


def warping() -> Call:
    """That CT, with its vertebrae at their true poses."""
    ct, data = cases.bent("lumbar")
    poses = map(jf.Pose.from_matrix, data["truth"][0])
    return partial(jf.warp, ct, dict(zip(data["labels"], poses, strict=True)))


def wrist() -> Call:
    """The radius in both views, from its rough fit."""
    data = jf.datasets.wrist()
    return partial(jf.register, jf.prepare(data.radius), data.xrays, data.pose)


def wrist_bones() -> Call:
    """Its three bones together."""
    volumes, poses = jf.datasets.wrist_bones()
    return partial(jf.register_bodies, jf.prepare_bodies(volumes), jf.datasets.wrist().xrays, poses)


def mesh() -> Call:
    """The knee's femoral component, from its STL file."""
    return partial(jf.read_mesh, jf.datasets.knee().meshes["femur"])


def knee() -> Call:
    """That component in the first pair of frames, with no start."""
    return partial(jf.register, jf.prepare(mesh()()), [run[0] for run in jf.datasets.knee().runs])


def knee_tracking() -> Job:
    """Both components through ten pairs of frames."""
    paths, runs = jf.datasets.knee()
    bodies = jf.prepare_bodies({name: jf.read_mesh(path) for name, path in paths.items()})
    frames = [[run[number] for run in runs] for number in range(10)]
    starts = {name: result.pose for name, result in jf.register_bodies(bodies, frames[0]).items()}
    jax.clear_caches()
    return Job(partial(jf.track, bodies, frames, starts), len(frames))
