"""Poses and cameras as JSON, typed matrices and ITK transforms."""

import json
from pathlib import Path
from typing import Any

import numpy as np
from jaxtyping import Float

from ..geometry.camera import Camera
from ..geometry.pose import Pose
from ..registration.result import Result
from .calibrations import camera_of_numbers, is_jointtrack, jointtrack_cameras
from .cells import read_text
from .files import PathLike, decoding, existing, naming, replacing
from .space import lps_from
from .storage import load
from .text import read_table
from .transforms import read_transform, write_transform

ITK_SUFFIXES = (".tfm", ".h5", ".mat")
#: The formats that can hold several cameras.
CAMERAS_SUFFIXES = (".json", ".npz")
_LIMITS = ("degrees", "mm", "focal")


def write_pose(path: PathLike, pose: Pose, **notes: Any) -> None:
    """Write a pose as `.json`, or as an ITK transform (`.tfm`, `.h5` or `.mat`).

    In 3D Slicer, apply the transform to the CT: it moves into the cameras' world. As ITK's
    convention demands, the file itself holds the inverse, from that world to the CT.

    Args:
        path: The file. Its suffix chooses the format.
        pose: One pose.
        notes: More entries for the JSON object, such as a score.
    """
    matrix = np.asarray(_one_pose(pose.matrix).matrix, float)
    suffix = Path(path).suffix.lower()
    if suffix == ".json":
        entries = {"world_from_volume": matrix.tolist(), "space": "LPS mm"}
        if any(notes.get(key, value) != value for key, value in entries.items()):
            raise ValueError(f"{path}: a pose is written in LPS mm, and no note can change that")
        _write_json(path, entries | notes)
    elif suffix in ITK_SUFFIXES:
        write_transform(path, np.linalg.inv(matrix))
    else:
        raise ValueError(f"{path}: a pose is written as .json, .tfm, .h5 or .mat")


def read_pose(path: PathLike, *, allow_failed: bool = False) -> Pose:
    """Read a pose: JSON, an ITK transform, a saved pose or result, or a typed 4x4 or 3x4 matrix.

    A matrix in JSON or in text takes the volume's frame to the cameras' world. An ITK transform
    holds the inverse, as `write_pose` explains.

    Args:
        path: The file. A JSON file's `space` may be RAS, and the pose is converted to LPS mm.
        allow_failed: Whether to take the pose of a registration that was not ok.
    """
    path = existing(path)
    suffix = path.suffix.lower()
    with naming(path):
        if suffix == ".npz":
            stored = load(path)
            pose = getattr(stored, "pose", stored)
            if not isinstance(pose, Pose):
                raise ValueError(f"the file holds a {type(stored).__name__}, not a Pose")
            pose = _one_pose(pose.matrix)
            _check_ok(bool(getattr(stored, "ok", True)), allow_failed)
            return pose
        if suffix in ITK_SUFFIXES or read_text(path).startswith("#Insight Transform File"):
            return _one_pose(read_transform(path)).inverse()
        if suffix != ".json":
            return _one_pose(_square(read_table(path)))
        with decoding("a pose in JSON"):
            value = json.loads(read_text(path))
            entries = value if isinstance(value, dict) else {"world_from_volume": value}
            matrix = np.array(entries["world_from_volume"], float)
        _check_ok(_is_ok(entries), allow_failed)
        matrix, lps = _square(matrix), _lps_from_space(entries)
        return _one_pose(lps @ matrix @ np.linalg.inv(lps) if matrix.shape == (4, 4) else matrix)


def write_camera(path: PathLike, camera: Camera) -> None:
    """Write a camera as `.json`."""
    if Path(path).suffix.lower() != ".json":
        raise ValueError(f"{path}: a camera is written as .json")
    _write_json(path, camera_to_json(camera))


def read_camera(path: PathLike, shape: tuple[int, ...] | None = None) -> Camera:
    """Read a camera: JSON, a saved one, a typed 3x4 matrix, a MayaCam or a JointTrack calibration.

    A bare matrix and JointTrack's file need `shape`, the image's (rows, columns). The result of a
    registration to one X-ray gives its refined camera; for more, see `read_cameras`.
    """
    path = existing(path)
    with naming(path):
        if is_jointtrack(path):
            cameras = jointtrack_cameras(path, shape)
            advice = "use read_cameras(path, shape), and write_camera for each"
        elif path.suffix.lower() in CAMERAS_SUFFIXES:
            cameras = read_cameras(path)
            advice = (
                "use read_cameras(path), or write each to a file of its own with jaxfluoro "
                "register --write-camera"
            )
        else:
            return camera_of_numbers(path, shape)
        if len(cameras) > 1:
            raise ValueError(f"the file holds {len(cameras)} cameras; {advice}")
        return cameras[0]


def read_cameras(
    path: PathLike,
    shape: tuple[int, ...] | None = None,
    *,
    frame: int | None = None,
    allow_failed: bool = False,
) -> list[Camera]:
    """Read a registration's refined cameras, one for each X-ray. They go with its pose.

    Args:
        path: The JSON of `jaxfluoro register` or `jaxfluoro track`, or a saved result. A camera's
            own JSON or `.npz` gives that one, and JointTrack's calibration its one or two.
        shape: The images' (rows, columns), which JointTrack's calibration lacks.
        frame: Which frame of a track to take. Other files hold only one instant.
        allow_failed: Whether to take the cameras of a registration that was not ok.
    """
    path = existing(path)
    with naming(path):
        if is_jointtrack(path):
            return jointtrack_cameras(path, shape)
        if path.suffix.lower() == ".npz":
            stored = load(path, (Camera, Result))
            if isinstance(stored, Camera):
                return [stored]
            if stored.status.ndim:
                stored = _frame_of(dict(enumerate(stored)), frame)
            cameras, is_ok = list(stored.cameras), bool(stored.ok)
        else:
            with decoding("JSON"):
                value = json.loads(read_text(path))
            if isinstance(value, list) and all(isinstance(row, dict) for row in value):
                value = _frame_of({row["frame"]: row for row in value if "frame" in row}, frame)
            if not isinstance(value, dict) or "pixel_from_world" in value or "ok" not in value:
                return [camera_from_json(value)]
            with decoding("a registration's JSON"):
                entries = list(value.get("cameras", ()))
            cameras, is_ok = list(map(camera_from_json, entries)), _is_ok(value)
        if not cameras:
            raise ValueError("the file holds a registration without its cameras; register again")
        _check_ok(is_ok, allow_failed, "cameras")
    return cameras


def camera_to_json(camera: Camera) -> dict[str, Any]:
    """A camera as plain values."""
    if camera.matrix.ndim != 2:
        raise ValueError("this takes one camera, not a stack of them")
    matrix = np.asarray(camera.matrix, float).tolist()
    entries = {"pixel_from_world": matrix, "shape": camera.shape, "parallel": camera.is_parallel}
    if camera.limits is not None:
        entries["within"] = dict(zip(_LIMITS, camera.limits, strict=True))
    return entries


def camera_from_json(value: Any) -> Camera:
    """The inverse of `camera_to_json`."""
    with decoding("a camera with 'pixel_from_world' and 'shape'"):
        matrix = np.array(value["pixel_from_world"], float).reshape(3, 4)
        shape = [int(size) for size in value["shape"]]
    with decoding("a camera whose 'within' has 'degrees', 'mm' and 'focal'"):
        limits = [float(value["within"][name]) if value.get("within") else 0 for name in _LIMITS]
    matrix = matrix @ np.linalg.inv(_lps_from_space(value))
    if not value.get("parallel"):
        return Camera.from_matrix(matrix, shape).within(*limits)
    # With the beam's direction as its last row, it passes the same checks as any other camera.
    cone = Camera.from_matrix([*matrix[:2], [*np.cross(*matrix[:2, :3]), 1]], shape)
    return Camera(
        cone.matrix.at[2].set(np.eye(4, dtype=np.float32)[3]), cone.shape, is_parallel=True
    ).within(*limits)


def _frame_of(frames: dict[int, Any], frame: int | None) -> Any:
    if not frames:
        raise ValueError("the file is a list, but neither a camera nor the frames of a track")
    if frame is None and len(frames) > 1:
        raise ValueError("the file holds cameras for several frames; choose one frame")
    if frame is not None and frame not in frames:
        raise ValueError(f"the file holds no cameras for frame {frame}")
    return frames[min(frames) if frame is None else frame]


def _one_pose(matrix: Any) -> Pose:
    if np.shape(matrix) != (4, 4):
        raise ValueError(f"a pose is one 4x4 matrix, not the shape {np.shape(matrix)}")
    return Pose.from_matrix(matrix)


def _square(matrix: Float[np.ndarray, "..."]) -> Float[np.ndarray, "..."]:
    """The 4x4 matrix, if these are its first three rows, or all its numbers in one row."""
    if matrix.shape in ((3, 4), (1, 16)):
        return np.append(matrix, (0, 0, 0, 1))[:16].reshape(4, 4)
    return matrix


def _is_ok(entries: dict[str, Any]) -> bool:
    return entries.get("ok") in (None, True, "true")


def _check_ok(is_ok: bool, allow_failed: bool, part: str = "pose") -> None:
    if not (is_ok or allow_failed):
        raise ValueError(
            f"the file holds a registration that failed (it is not ok); to take its {part} anyway, "
            f"use read_{part}(path, allow_failed=True), or --allow-failed"
        )


def _lps_from_space(entries: dict[str, Any]) -> Float[np.ndarray, "4 4"]:
    return lps_from(str(entries.get("space") or "LPS mm"))


def _write_json(path: PathLike, value: dict[str, Any]) -> None:
    lines = [f"  {json.dumps(key)}: {json.dumps(item)}" for key, item in value.items()]
    with replacing(path) as scratch:
        scratch.write_text("{\n" + ",\n".join(lines) + "\n}\n", encoding="utf-8")
