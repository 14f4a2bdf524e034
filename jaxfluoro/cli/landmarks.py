"""The options for landmarks."""

import argparse
from collections.abc import Sequence
from pathlib import Path
from typing import Any

from .. import io
from ..geometry.landmarks import Landmarks
from .named import by_key


def add_landmarks(parser: argparse.ArgumentParser) -> None:
    """Add `--landmarks` and `--clicks`."""
    about = (
        "Landmarks are points of the volume that you have clicked in the X-rays. Three points in "
        "two views, or four in one, give the starting pose. Each file holds 3D Slicer's markups or "
        "a table. Points and clicks are matched by their names, or else by their order."
    )
    add = parser.add_argument_group("landmarks", about).add_argument
    add("--landmarks", type=Path, metavar="FILE", help="x, y and z in the volume's frame")
    add(
        "--clicks",
        type=_file_or_none,
        action="append",
        metavar="FILE",
        help="the pixels at which an X-ray shows the landmarks. Give it once for each X-ray, with "
        "'none' for one without clicks (default, for one X-ray: the column and row in the table of "
        "--landmarks)",
    )


def landmarks_from(arguments: argparse.Namespace) -> Landmarks | None:
    """The landmarks of `add_landmarks`, if there are any."""
    points, clicks, count = arguments.landmarks, arguments.clicks or [], len(arguments.xrays)
    if points is None:
        if clicks:
            raise ValueError("--clicks are on the points of --landmarks; give those")
        return None
    if not clicks and count == 1:
        try:
            return io.read_landmarks(points, [points])
        except ValueError as error:
            io.read_points(points)  # A fault in the points themselves needs no advice on clicks.
            raise ValueError(
                f"give --clicks, or a table with column and row beside x, y and z ({error})"
            ) from error
    if len(clicks) != count:
        raise ValueError(
            f"--clicks is given {len(clicks)} times for {count} X-rays; give it once for each, "
            "with 'none' for one without clicks"
        )
    return io.read_landmarks(points, clicks, arguments.xrays)


def add_body_landmarks(group: Any) -> None:
    """Add `--body-landmarks`."""
    group.add_argument(
        "--body-landmarks",
        type=Path,
        nargs="+",
        action="append",
        metavar=("NAME", "FILE"),
        help="one body's name or label, its file of landmarks, and a file of clicks for each X-ray",
    )


def body_landmarks_from(arguments: argparse.Namespace, keys: Sequence[Any]) -> Any:
    """The landmarks of `add_body_landmarks` by key, if there are any."""
    given = {str(name): files for name, *files in arguments.body_landmarks or ()}
    if len(given) < len(arguments.body_landmarks or ()) or not all(given.values()):
        raise ValueError("give --body-landmarks once for a body: its name, and then its files")
    found = {}
    for key, (points, *clicks) in by_key("--body-landmarks", given, keys).items():
        clicks = [_file_or_none(str(path)) for path in clicks]
        own = argparse.Namespace(landmarks=points, clicks=clicks, xrays=arguments.xrays)
        found[key] = landmarks_from(own)
    return found or None


def _file_or_none(text: str) -> Path | None:
    return None if text == "none" else Path(text)
