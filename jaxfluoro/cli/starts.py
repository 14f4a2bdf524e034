"""Reading poses: one, or one for each body, also from the files that `track` writes."""

import argparse
import json
import warnings
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import numpy as np

from .. import io
from ..geometry.pose import Pose
from ..io.cells import read_text
from ..io.files import decoding, existing, naming
from .named import by_key

#: The formats that hold a pose for each frame.
TRACK_SUFFIXES = (".tra", ".jts", ".jtak", ".jtap")


def add_pose(parser: argparse.ArgumentParser, purpose: str) -> None:
    """Add `--pose`; `purpose` opens its help."""
    about = f"{purpose}, as JSON, an ITK transform, a 4x4 matrix, .tra or .jts"
    parser.add_argument("--pose", type=Path, metavar="FILE", help=about)
    about = "take --pose even from a registration that was not ok"
    parser.add_argument("--allow-failed", action="store_true", help=about)


def pose_from(arguments: argparse.Namespace) -> Pose | None:
    """The pose of `add_pose`, if one was given."""
    if arguments.pose is None and arguments.allow_failed:
        raise ValueError("--allow-failed is about the file of --pose; give one")
    return arguments.pose and _read(arguments, arguments.pose, None, [None])


def starts_from(arguments: argparse.Namespace, keys: Sequence[Any]) -> Pose | dict[Any, Any] | None:
    """Several bodies' starts, from `--start` and else from `--pose`: one for all, or by key."""
    own, shared = by_key("--start", arguments.start, keys), arguments.pose
    if not own and (shared is None or not _holds_several(shared)):
        return pose_from(arguments)
    paths = {key: own.get(key, shared) for key in keys}
    return {key: _read(arguments, path, key, keys) for key, path in paths.items() if path}


def track_of(path: Path, key: Any, keys: Sequence[Any]) -> Pose:
    """A body's pose in each frame, from a file with one body, or with all in their order."""
    tracks = io.read_tra(path) if path.suffix.lower() == ".tra" else [io.read_jts(path)]
    if len(tracks) not in (1, len(keys)):
        raise ValueError(
            f"{path} holds {len(tracks)} volumes, but the command has {len(keys)}; save each "
            "volume's poses in a file of its own"
        )
    return tracks[keys.index(key) % len(tracks)]


def tracked_rows(track: Pose) -> np.ndarray:
    """The frames that have a pose."""
    return np.flatnonzero(np.isfinite(np.asarray(track.matrix)).all((1, 2)))


def _read(arguments: argparse.Namespace, path: Path, key: Any, keys: Sequence[Any]) -> Pose:
    """One body's pose. From a file of many frames, it is the one nearest to the first frame."""
    poses: dict[Any, np.ndarray]
    if path.suffix.lower() in TRACK_SUFFIXES:
        track = track_of(path, key, keys)
        matrices = np.asarray(track.matrix)
        poses, count = {int(row): matrices[row] for row in tracked_rows(track)}, len(matrices)
    elif rows := _json_rows(path):
        name = None if key is None else str(key)
        if not any(_name_in(row) for row in rows):
            name = None
        rows = [row for row in rows if _name_in(row) == name]
        if not rows:
            lack = "several bodies, not one" if name is None else f"no body {name}"
            raise ValueError(f"{path} holds {lack}")
        with naming(path), decoding("the JSON of track or bodies"):
            poses = {
                row.get("frame"): np.array(row["world_from_volume"], float)
                for row in rows
                if row["ok"] or arguments.allow_failed
            }
        count = None
    else:
        return io.read_pose(path, allow_failed=arguments.allow_failed)
    if not poses:
        advice = "" if count else " that is ok; --allow-failed takes one that is not"
        raise ValueError(f"{path} holds no pose{'' if key is None else f' for {key}'}{advice}")
    first = (getattr(arguments, "frame", None) or [0])[0]
    first = 0 if isinstance(first, str) else first % count if count and first < 0 else first
    nearest = min(poses, key=lambda frame: abs((frame or 0) - first))
    if nearest not in (None, first):
        warnings.warn(
            f"{path} has no pose for frame {first}, so that of frame {nearest} is taken",
            stacklevel=1,
        )
    with naming(path):
        return Pose.from_matrix(poses[nearest])


def _holds_several(path: Path) -> bool:
    if path.suffix.lower() == ".tra":
        return len(io.read_tra(path)) > 1
    return any(_name_in(row) for row in _json_rows(path))


def _json_rows(path: Path) -> list[dict[str, Any]]:
    """The entries of the JSON of `track` or `bodies`. Any other file has none."""
    if path.suffix.lower() != ".json":
        return []
    text = read_text(existing(path))
    with naming(path), decoding("a pose in JSON"):
        value = json.loads(text)
    return [row for row in value if isinstance(row, dict)] if isinstance(value, list) else []


def _name_in(row: dict[str, Any]) -> str | None:
    name = row.get("name", row.get("label"))
    return None if name is None else str(name)
