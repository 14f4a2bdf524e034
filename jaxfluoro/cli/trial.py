"""Autoscoper's trials for `track`: their starts, and where their results go."""

import argparse
import itertools
import os
from collections.abc import Sequence
from pathlib import Path
from typing import Any

from .. import io
from ..io.autoscoper import Trial
from ..io.given import Given
from . import common, volumes
from .motion import files_of
from .named import refuse
from .starts import TRACK_SUFFIXES, track_of, tracked_rows

_SET_BY_TRIAL = (*volumes.OPTIONS, "body", "bodies", "labels", "joints")
_SET_BY_TRIAL += ("camera", "mask_frame", "encoding", *Given._fields)


def is_trial(path: Path) -> bool:
    """Whether a file's name is that of a trial."""
    return path.suffix.lower() == ".cfg"


def trial_from(arguments: argparse.Namespace) -> Trial:
    """Read the trial, and put its folders, files and starts among the arguments."""
    if arguments.xrays:
        raise ValueError(f"a trial names its own X-rays, so leave out {arguments.xrays[0]}")
    refuse(
        arguments, _SET_BY_TRIAL, "a trial gives its volumes and X-rays whole, so it takes no {}"
    )
    trial = io.read_trial(arguments.volume)
    names = list(trial.volumes)
    saved = sorted(_tracking_folder(arguments).glob("*.tra", case_sensitive=False))
    arguments.xrays = [path for path in trial.paths if path.is_dir()]
    arguments.trial_files = [path for path in trial.paths if not path.is_dir()]
    for path in (file for output in arguments.output or () for file in files_of(output, names)):
        if path.suffix.lower() in TRACK_SUFFIXES and path.expanduser().exists():
            raise ValueError(f"{path} would be overwritten; give --output another name")
    if arguments.pose is None:
        arguments.start = _saved_starts(arguments, names, saved) | arguments.start
    return trial


def default_outputs(
    arguments: argparse.Namespace, names: Sequence[str]
) -> tuple[Path, dict[Path, Sequence[Any]]]:
    """A new folder to write into, and the files of poses in it. The kinematics go there too."""
    stem = arguments.volume.stem
    folders = (Path(f"{stem}_tracked" + (f"_{n}" if n > 1 else "")) for n in itertools.count(1))
    folder = next(folder for folder in folders if not os.path.lexists(folder))
    if not os.access(".", os.W_OK):
        raise PermissionError(f"{folder.absolute()} cannot be made; run this in another folder")
    if len(names) > 1:
        arguments.kinematics = arguments.kinematics or folder / "kinematics.csv"
        arguments.plot = arguments.plot or folder / "kinematics.png"
    tracks = {folder / f"{stem}_{name}.tra": [name] for name in names}
    return folder, {folder / "poses.json": names} | tracks


def advice_on(arguments: argparse.Namespace, name: str) -> str:
    """How to give a start to a volume that was not found without one."""
    path = _tracking_folder(arguments) / f"{arguments.volume.stem}_{name}.tra"
    return (
        "It had no start, and a search alone can miss a bone. In Autoscoper, place it roughly in "
        f"the first frame and save its tracking as {path}, or give --start {name}=FILE. Then run "
        "this again"
    )


def _tracking_folder(arguments: argparse.Namespace) -> Path:
    beside = arguments.volume.expanduser().parent
    return next(beside.glob("Tracking", case_sensitive=False), beside / "Tracking")


def _saved_starts(
    arguments: argparse.Namespace, names: list[str], saved: list[Path]
) -> dict[str, Path]:
    """For each volume, the first of the files named for it or for the trial that has its pose."""
    stem, by_stem = arguments.volume.stem, {path.stem.lower(): path for path in saved}
    starts = {}
    for name in (name for name in names if name not in arguments.start):
        for wanted in (f"{stem}_{name}", name, stem):
            path = by_stem.get(wanted.lower())
            if path is None or (wanted == stem != name and len(io.read_tra(path)) != len(names)):
                continue
            if len(tracked_rows(track_of(path, name, names))):
                starts[name] = path
                print(f"{name} starts from {path}")
                break
        else:
            if saved:
                common.say(
                    "warning",
                    f"{saved[0].parent} holds no pose for {name} in {stem}_{name}.tra, so it is "
                    f"searched for everywhere; for another file, give --start {name}=FILE",
                )
    return starts
