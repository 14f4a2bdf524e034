"""The volumes and poses that a figure is given, as one list of bodies."""

import itertools
from collections.abc import Mapping
from typing import Any, NamedTuple

import numpy as np

from ..geometry.pose import Pose
from ..geometry.volume import LabelChoice, Volume
from ..projection.prepared import Prepared, prepare
from ..projection.pyramid import VolumePyramid
from ..registration.multibody.assembly import Bodies, Several, by_kind, prepare_bodies
from ..registration.result import Result

# These are bright on gray, and neighbors in the list differ clearly.
_COLORS = ("#ffb000", "#00d0ff", "#ff4fa3", "#7dff5a", "#b48cff", "#ff5a36", "#fff04d", "#3d7bff")

type Volumes = Volume | Prepared | Several
type Poses = Pose | Result | Mapping[Any, Pose | Result] | None


class Placed(NamedTuple):
    """A body, and the pose that takes it to the cameras' world. None is the identity."""

    body: VolumePyramid
    pose: Any


def prepared(volumes: Volumes, poses: Poses, labels: LabelChoice | None) -> Prepared | Bodies:
    """The volumes, ready to render. With a dict of poses, a CT is cut into those labels."""
    is_one = isinstance(volumes, Volume | Prepared)
    if is_one and not isinstance(poses, Mapping):
        return prepare(volumes, labels)
    if labels is not None:
        raise ValueError(
            "labels= selects the part of one volume that is drawn at one pose; with several "
            "bodies, the keys of the dict of poses select them"
        )
    return prepare_bodies(volumes, list(poses) if is_one else None)  # pyright: ignore


def placed_bodies(
    volumes: Volumes, poses: Poses, labels: LabelChoice | None = None
) -> dict[Any, Placed]:
    """Each body that has a pose, by its name or label. A single volume has the key None."""
    bodies = prepared(volumes, poses, labels)
    if isinstance(bodies, Prepared):
        return {None: Placed(bodies.pyramid, _pose_of(poses))}
    if not isinstance(poses, Mapping):
        poses = dict.fromkeys(bodies.keys, poses)  # pyright: ignore
    assert isinstance(poses, Mapping)
    if unknown := [key for key in poses if key not in bodies.keys]:
        raise ValueError(f"the poses name {unknown}, but the bodies are {list(bodies.keys)}")
    return {
        key: Placed(
            by_kind(bodies.parts, bodies.is_mesh, np.int32(index), lambda body: body),
            _pose_of(poses[key]),
        )
        for index, key in enumerate(bodies.keys)
        if key in poses
    }


def colors_of(keys: Any, color: str | Mapping[Any, str] | None = None) -> dict[Any, str]:
    """A color for each body. `color` is one for all of them, or replaces those that it names."""
    colors = dict(zip(keys, itertools.cycle([color] if isinstance(color, str) else _COLORS)))
    return colors | dict(color if isinstance(color, Mapping) else {})


def _pose_of(pose: Any) -> Any:
    return pose.pose if isinstance(pose, Result) else pose
