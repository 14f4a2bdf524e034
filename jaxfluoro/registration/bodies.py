"""Several labeled bodies, each with a pose of its own."""

from collections.abc import Mapping, Sequence
from typing import Any

from ..geometry.pose import Pose
from ..geometry.volume import Volume
from ..geometry.xray import Xray
from ..projection.prepared import Prepared, prepare
from .job import checked_xrays, with_cameras
from .register import register
from .result import Result
from .rough import refines
from .search import Search

# How far a body may have moved against its neighbors: less than halfway to the next vertebra.
_APART = Search(degrees=10, mm=8)


def register_bodies(
    volume: Volume | Prepared,
    xrays: Xray | Sequence[Xray],
    pose: Pose | Mapping[int, Pose] | None = None,
    *,
    labels: Sequence[int],
    search: Search | None = _APART,
    **options: Any,
) -> dict[int, Result]:
    """Register each of `labels` alone against the same X-rays.

    Args:
        volume: With a label map.
        xrays: One or more views. One view hardly fixes a small body's depth. Rough cameras are
            refined once, with the whole volume, so that all bodies lie in one world.
        pose: A start for each label. Given one pose or none, the whole volume is registered first,
            by `register`'s default search, and each body starts from there.
        labels: The bodies.
        search: How far each body may be from its start.
        **options: `objective`, `solver` and `resolution`, as for `register`.
    """
    if isinstance(pose, Mapping) and (missing := [label for label in labels if label not in pose]):
        raise ValueError(f"there is no starting pose for the labels {missing}")
    ready, xrays = prepare(volume), checked_xrays(xrays, None)
    if not isinstance(pose, Mapping) or refines(xrays):
        whole = register(ready, xrays, pose[labels[0]] if isinstance(pose, Mapping) else pose)
        pose = pose if isinstance(pose, Mapping) else dict.fromkeys(labels, whole.pose)
        if refines(xrays):
            xrays = with_cameras(xrays, [camera.exact() for camera in whole.cameras])
    return {
        label: register(ready, xrays, pose[label], labels=label, search=search, **options)
        for label in labels
    }
