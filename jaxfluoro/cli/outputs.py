"""Checks on a command's outputs, made before any work."""

import argparse
import os
from pathlib import Path

from ..io.inputs import is_part_of, is_same_file


def check_outputs(arguments: argparse.Namespace, *names: str) -> None:
    """Refuse the outputs of these options that cannot be written, or would overwrite other files.

    Every other path among the arguments is an input. So are the files that belong to it, such as
    the slices in a folder.
    """
    paths = [(name, path) for name, value in vars(arguments).items() for path in _paths_in(value)]
    for index, (name, path) in enumerate(paths):
        if name not in names:
            continue
        advice = f"give --{name.replace('_', '-')} another name"
        for option, other in paths[:index] + paths[index + 1 :]:
            if is_same_file(path, other):
                raise ValueError(f"{path} would be overwritten; {advice}")
            if option not in names and is_part_of(path, other):
                harm = "would be overwritten, and is" if path.expanduser().exists() else "would be"
                raise ValueError(f"{path} {harm} part of the input {other}; {advice}")
        target = path.expanduser().resolve()
        if not target.parent.is_dir():
            raise FileNotFoundError(f"{path}: the folder to write into does not exist")
        if not os.access(target.parent, os.W_OK):
            raise PermissionError(f"{path}: the folder to write into is read-only")
        if target.exists() and not target.is_file():
            raise ValueError(f"{path}: this is not a plain file, so it cannot be replaced")


def check_suffix(path: Path | None, *suffixes: str) -> None:
    """Refuse an output in a format that cannot be written."""
    if path is not None and not path.name.lower().endswith(suffixes):
        raise ValueError(f"{path}: the name must end in {' or '.join(suffixes)}")


def _paths_in(value: object) -> list[Path]:
    if isinstance(value, dict | list):
        parts = value.values() if isinstance(value, dict) else value
        return [path for part in parts for path in _paths_in(part)]
    return [value] if isinstance(value, Path) else []
