"""Checks on a command's outputs, made before any work."""

import argparse
from pathlib import Path

from ..io.inputs import is_part_of, is_same_file


def check_outputs(arguments: argparse.Namespace, *names: str) -> None:
    """Refuse the outputs of these options if they would overwrite an input, or one another.

    Every other path among the arguments is an input, with all the files that it stands for.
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
        if not path.expanduser().resolve().parent.is_dir():
            raise FileNotFoundError(f"{path}: the folder to write into does not exist")


def check_suffix(path: Path | None, *suffixes: str) -> None:
    """Refuse an output in a format that cannot be written."""
    if path is not None and not path.name.lower().endswith(suffixes):
        raise ValueError(f"{path}: the name must end in {' or '.join(suffixes)}")


def _paths_in(value: object) -> list[Path]:
    if isinstance(value, dict | list):
        parts = value.values() if isinstance(value, dict) else value
        return [path for part in parts for path in _paths_in(part)]
    return [value] if isinstance(value, Path) else []
