"""Points of a volume, from 3D Slicer or from a table."""

from pathlib import Path

import numpy as np
from jaxtyping import Float

from .cells import read_text
from .files import PathLike, naming
from .labeled import list_table
from .markups import Listed, is_markups, list_markups, parse_markups
from .space import lps_from
from .text import parse_table


def read_points(path: PathLike, *, space: str | None = None) -> Float[np.ndarray, "n 3"]:
    """Read points into LPS mm, in the file's order.

    They stay in the frame that they were placed in. Points placed on a CT are in that volume's
    frame, as `Landmarks` and `Result.target_error` take them.

    Args:
        path: 3D Slicer's markups (`.mrk.json` or `.fcsv`), in LPS or RAS; or a table with the
            columns x, y and z, or with Slicer's r, a, s or l, p, s.
        space: "LPS" or "RAS", for a file that does not say. A table is in LPS by default.
    """
    text = read_text(path)
    with naming(path):
        if is_markups(Path(path).name, text):
            return parse_markups(text, space)
        points, header, _ = parse_table(text, ("x", "y", "z"))
        if space is not None and header is not None and header.has_space:
            raise ValueError("the header declares the points' space, so the file takes no space=")
        return points @ lps_from(space or "LPS")[:3, :3]


def read_plan(path: PathLike) -> dict[str, Float[np.ndarray, "ends 3"]]:
    """Read a surgical plan: points [1, 3] and trajectories [(entry, target), 3], by name.

    The file is one that `read_points` takes, and the points are in LPS mm, in the frame of the CT
    that they were planned on. A line of Slicer's markups is a trajectory from its first point to
    its second, and so are two points with the same name. Points without a name are numbered from 1.
    """
    listed, plan = list_points(path), {}
    labels = [label or str(number) for number, label in enumerate(listed.labels, 1)]
    for first in listed.lines:
        labels[first] = labels[first + 1] = " to ".join(dict.fromkeys(labels[first : first + 2]))
    for label in dict.fromkeys(labels):
        points = listed.values[[other == label for other in labels]]
        if len(points) > 2:
            raise ValueError(
                f"{path}: {len(points)} points are labeled {label!r}; a trajectory has two"
            )
        if np.isnan(points).any():
            raise ValueError(f"{path}: a point of {label!r} has no position")
        plan[label] = points
    return plan


def list_points(path: PathLike) -> Listed:
    """The points of `read_points` with their names, and those that have no position too."""
    text = read_text(path)
    with naming(path):
        is_slicers = is_markups(Path(path).name, text)
        listed = list_markups(text) if is_slicers else list_table(text, ("x", "y", "z"))
        if np.isnan(listed.values).all():
            raise ValueError("the file holds no placed points")
    return listed
