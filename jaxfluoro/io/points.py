"""Points of a volume, from 3D Slicer or from a table."""

from pathlib import Path

import numpy as np
from jaxtyping import Float

from .cells import read_text
from .files import PathLike, naming
from .markups import is_markups, parse_markups
from .space import lps_from
from .text import parse_table


def read_points(path: PathLike, *, space: str | None = None) -> Float[np.ndarray, "n 3"]:
    """Read points into LPS mm, in the file's order.

    Args:
        path: 3D Slicer's markups (`.mrk.json` or `.fcsv`), in LPS or RAS; or a table with the
            columns x, y and z, or with Slicer's r, a, s or l, p, s.
        space: "LPS" or "RAS", for a file that does not say. A table is in LPS by default.
    """
    text = read_text(path)
    with naming(path):
        if is_markups(Path(path).name, text):
            return parse_markups(text, space)
        points, header = parse_table(text, ("x", "y", "z"))
        if space is not None and header is not None and header.has_space:
            raise ValueError("the header declares the points' space, so the file takes no space=")
        return points @ lps_from(space or "LPS")[:3, :3]
