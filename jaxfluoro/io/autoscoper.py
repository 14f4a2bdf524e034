"""Autoscoper's trial files (`.cfg`). The conventions are those of its source code."""

import glob
import warnings
from pathlib import Path, PurePosixPath, PureWindowsPath
from typing import NamedTuple

import numpy as np
from jaxtyping import Float

from ..geometry.volume import Volume
from .cells import numeric_cells, read_text, split_lines, to_numbers
from .files import PathLike, existing, naming
from .numbered import numbered_pictures
from .poses import read_camera
from .run import Run
from .tiff import read_tiff
from .xray import open_run

_KEYS = ("Version", "mayaCam_csv", "CameraRootDir", "VolumeFile", "VolumeFlip", "VoxelSize")


class Trial(NamedTuple):
    """What `read_trial` returns.

    Attributes:
        volumes: The bones by the names of their files, in the trial's order. Each lies in the
            frame that the poses of Autoscoper's `.tra` files move.
        runs: For each camera, its frames. They are decoded when they are indexed.
        paths: All that is read: the trial's file, the calibrations, the folders and the volumes.
    """

    volumes: dict[str, Volume]
    runs: list[Run]
    paths: list[Path]


class _Entry(NamedTuple):
    line: int
    value: str


def read_trial(path: PathLike) -> Trial:
    """Read an Autoscoper trial (`.cfg`, version 1.0 or 1.1), with its flips and voxel sizes.

    Relative paths start at the trial's folder. An absolute path from another machine is looked for
    near the trial, so a study can be moved whole.
    """
    path = existing(path)
    with naming(path):
        entries = _entries(read_text(path))
        calibrations, folders, stacks = (
            [_located(entry, path.absolute().parent) for entry in entries[key]]
            for key in ("mayaCam_csv", "CameraRootDir", "VolumeFile")
        )
        sizes, flips = (list(map(_triple, entries[key])) for key in ("VoxelSize", "VolumeFlip"))
        for entry, size in zip(entries["VoxelSize"], sizes, strict=True):
            if size.min() <= 0:
                raise ValueError(f"line {entry.line}: a voxel's sides must be positive")
        # As in Autoscoper, the nth flip is that of the nth volume, wherever its line stands.
        flips = (flips + [np.zeros(3)] * len(stacks))[: len(stacks)]
        runs = [_run(*pair) for pair in zip(folders, calibrations, strict=True)]
        if len({len(run) for run in runs}) > 1:
            raise ValueError(
                "the cameras' frames are paired in order, so their folders must hold equally "
                f"many, not {[len(run) for run in runs]}"
            )
        bones = zip(_names(stacks), stacks, sizes, flips, strict=True)
        volumes = {name: _volume(stack, size, flip) for name, stack, size, flip in bones}
    return Trial(volumes, runs, [path, *calibrations, *folders, *stacks])


def _entries(text: str) -> dict[str, list[_Entry]]:
    """The values of each key. Other keys only set up Autoscoper's own display and optimizer."""
    found: dict[str, list[_Entry]] = {key.lower(): [] for key in _KEYS}
    for number, line in enumerate(text.splitlines(), 1):
        key, value = [*line.split(maxsplit=1), "", ""][:2]
        found.get(key.lower(), []).append(_Entry(number, value.strip().strip('"')))
    entries = {key: found[key.lower()] for key in _KEYS}
    for key, partner in (("mayaCam_csv", "CameraRootDir"), ("VolumeFile", "VoxelSize")):
        counts = len(entries[key]), len(entries[partner])
        if not counts[0] or counts[0] != counts[1]:
            raise ValueError(
                f"an Autoscoper trial has one or more lines of {key}, and a {partner} for each; "
                f"this file has {counts[0]} and {counts[1]}"
            )
    for entry in entries["Version"]:
        if entry.value.partition(".")[0] != "1":
            raise ValueError(f"line {entry.line}: version {entry.value} is not 1.0 or 1.1")
    return entries


def _triple(entry: _Entry) -> Float[np.ndarray, "3"]:
    """The numbers for x, y and z."""
    cells = [cell for line in split_lines(entry.value) for cell in numeric_cells(line)]
    if len(cells) != 3:
        raise ValueError(f"line {entry.line}: {entry.value!r} is not three numbers, for x, y and z")
    return np.array(to_numbers({entry.line: cells})[entry.line])


def _located(entry: _Entry, folder: Path) -> Path:
    """The file or folder that a line names. As on Windows, the case of its letters is free."""
    if not entry.value:
        raise ValueError(f"line {entry.line} names no path")
    text = entry.value.replace("\\", "/")
    if (folder / text).exists():
        return folder / text
    windows = PureWindowsPath(text)
    if windows.anchor:
        # The longest end of the path that lies in the trial's folder, or in the one above it.
        ends = [windows.parts[start:] for start in range(1, len(windows.parts))]
        places = [(base, end) for end in ends for base in (folder, folder.parent)]
    else:
        places = [(folder, PurePosixPath(text).parts)]
    for base, end in places:
        matches = list(base.glob(glob.escape("/".join(end)), case_sensitive=False))
        if len(matches) == 1:
            return matches[0]
    raise FileNotFoundError(
        f"{entry.value}: no such file or folder; line {entry.line} of the trial in {folder} "
        "names it"
    )


def _run(folder: Path, calibration: Path) -> Run:
    if not folder.is_dir():
        raise ValueError(f"CameraRootDir must be a folder of pictures, but {folder} is a file")
    run = open_run(folder, read_camera(calibration))
    names = [path.name for path in numbered_pictures(folder).values()]
    if names != sorted(names):
        warnings.warn(
            f"{folder}: Autoscoper puts frame 10 before frame 9, so the rows of its .tra files "
            "will not match these frames; pad the numbers in their names with zeros",
            stacklevel=3,
        )
    return run


def _names(stacks: list[Path]) -> list[str]:
    """The files' names without their suffix. One that is taken already gets _2, _3 and so on."""
    stems, names = {path.stem for path in stacks}, []
    for path in stacks:
        numbered = (f"{path.stem}_{number}" for number in range(2, 2 * len(stacks) + 2))
        free = (name for name in numbered if name not in stems and name not in names)
        names.append(next(free) if path.stem in names else path.stem)
    return names


def _volume(path: Path, size: Float[np.ndarray, "3"], flips: Float[np.ndarray, "3"]) -> Volume:
    """A TIFF stack (column, row, page) in the frame where Autoscoper's ray caster samples it.

    The stack fills the box from the origin to (columns, rows, -pages) times the voxel's size.
    Unless they are flipped, columns run along x, rows against y, and pages against z.
    """
    import tifffile

    with naming(path):
        values = np.asarray(read_tiff(path).values)
        with tifffile.TiffFile(path) as file:
            if file.pages.first.tags.valueof("Orientation", 1) != 1:
                raise ValueError(
                    "Autoscoper ignores the TIFF's Orientation tag and other readers obey it, so "
                    "the bone could be mirrored; save the stack without that tag"
                )
        extents = size * values.shape
        steps = size * (1, -1, -1) * np.where(flips, -1, 1)
        matrix = np.diag([*steps, 1.0])
        matrix[:3, 3] = extents * (1, 1, -1) / 2 - steps * (np.array(values.shape) - 1) / 2
        return Volume(values, matrix, "attenuation")
