"""The options for landmarks."""

import argparse
from pathlib import Path

from .. import io
from ..geometry.landmarks import Landmarks


def add_landmarks(parser: argparse.ArgumentParser) -> None:
    """Add `--landmarks` and `--clicks`."""
    about = (
        "Three points in two views, or four in one, give the start. Each file is 3D Slicer's "
        "markups or a table. Points are matched by label, or else by order."
    )
    add = parser.add_argument_group("landmarks", about).add_argument
    add("--landmarks", type=Path, metavar="FILE", help="points of the volume: x, y and z")
    add(
        "--clicks",
        type=_file_or_none,
        action="append",
        metavar="FILE",
        help="where an X-ray shows them; once for each X-ray, with 'none' for one without clicks "
        "(default, for one X-ray: the column and row in the table of --landmarks)",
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


def _file_or_none(text: str) -> Path | None:
    return None if text == "none" else Path(text)
