"""The control points of 3D Slicer's markups, in its `.mrk.json` and `.fcsv` files."""

import csv
import json
import re
import warnings
from typing import NamedTuple

import numpy as np
from jaxtyping import Float

from .files import decoding
from .space import lps_from

_FCSV_HEADER = re.compile(r"^\"?#\s*(Markups fiducial file|Fiducial List file)", re.I | re.M)
_FCSV_COLUMNS = "id,x,y,z,ow,ox,oy,oz,vis,sel,lock,label,desc,associatedNodeID"
# Slicer 5 adds a point's status after the named columns. This one means that it has been placed.
_FCSV_PLACED = "2"


class Listed(NamedTuple):
    """The points of a file in order, with NaN for one that has no position.

    `labels` holds their names, with "" for a point that has none. `lines` holds the index of the
    first point of each line, whose second point follows it.
    """

    labels: list[str]
    values: Float[np.ndarray, "n d"]
    lines: tuple[int, ...] = ()


class _Point(NamedTuple):
    """A control point in the file's own space. One that was never placed has no position."""

    label: str
    position: list[float] | None
    space: str | None
    starts_line: bool = False


def is_markups(name: str, text: str) -> bool:
    """Whether the file of this name and content is one of Slicer's."""
    is_named = name.lower().endswith((".fcsv", ".mrk.json"))
    return is_named or bool(_FCSV_HEADER.search(text)) or (_is_json(text) and '"markups"' in text)


def parse_markups(text: str, space: str | None = None) -> Float[np.ndarray, "n 3"]:
    """The placed points in LPS mm. `space` is for a file that declares none."""
    listed = list_markups(text, space)
    is_open = np.isnan(listed.values[:, 0])
    if is_open.all():
        raise ValueError("the Slicer markups hold no placed points")
    if unplaced := [listed.labels[index] for index in np.flatnonzero(is_open)]:
        warnings.warn(f"points that were never placed are left out: {unplaced}", stacklevel=3)
    return listed.values[~is_open]


def list_markups(text: str, space: str | None = None) -> Listed:
    """All control points in LPS mm, placed or not."""
    points, placed = _json_points(text) if _is_json(text) else _fcsv_points(text), []
    for point in points:
        if point.space is not None and space is not None:
            raise ValueError(f"the file declares its space ({point.space}), so it takes no space=")
        if point.position is None:
            placed.append(np.full(3, np.nan))
            continue
        if len(point.position) != 3 or not np.isfinite(point.position).all():
            raise ValueError(f"the position of {point.label!r} is not three finite numbers")
        if (declared := point.space or space) is None:
            raise ValueError(
                "the file has no '# CoordinateSystem' line; "
                "say which it is with read_points(path, space='LPS') or space='RAS'"
            )
        placed.append(lps_from(declared)[:3, :3] @ point.position)
    lines = tuple(index for index, point in enumerate(points) if point.starts_line)
    return Listed([point.label for point in points], np.reshape(placed, (-1, 3)), lines)


def _is_json(text: str) -> bool:
    return text.lstrip().startswith("{")


def _json_points(text: str) -> list[_Point]:
    points = []
    with decoding("Slicer markups in JSON"):
        for markup in json.loads(text)["markups"]:
            # A unit is its symbol, or a coded entry such as ["um", "UCUM", "micrometer"].
            unit = np.ravel(markup.get("coordinateUnits", "mm"))[0]
            space = f"{markup.get('coordinateSystem', 'LPS')} {unit}"
            controls = markup.get("controlPoints", [])
            is_line = markup.get("type") == "Line" and len(controls) == 2
            for number, point in enumerate(controls, 1):
                status = point.get("positionStatus", "defined" if "position" in point else "")
                position = [float(x) for x in point["position"]] if status == "defined" else None
                label = str(point.get("label", number))
                points.append(_Point(label, position, space, is_line and number == 1))
    return points


def _fcsv_points(text: str) -> list[_Point]:
    entries = re.findall(r"^\"?#\s*([\w ]+?)\s*=\s*(.*?)[\s,\"]*$", text, re.MULTILINE)
    header = {key.lower(): value for key, value in entries}
    columns = [name.strip().lower() for name in header.get("columns", _FCSV_COLUMNS).split(",")]
    if not {"x", "y", "z"} <= set(columns):
        raise ValueError(f"the Slicer markups have the columns {columns}, without x, y and z")
    # Before version 4.11, Slicer wrote RAS, and gave the system as a number or not at all.
    version = re.findall(r"\d+", header.get("markups fiducial file version", ""))
    is_old = "Fiducial List file" in text or [0] < list(map(int, version)) < [4, 11]
    space = header.get("coordinatesystem", "RAS" if is_old else None)
    space = space and {"0": "RAS", "1": "LPS"}.get(space, space)
    points, reader = [], csv.reader(text.splitlines(), skipinitialspace=True)
    with decoding("Slicer markups in CSV"):
        for cells in reader:
            if not any(cell.strip() for cell in cells) or cells[0].startswith("#"):
                continue
            row = dict(zip(columns, cells, strict=False))
            if len(cells) < min(len(columns), columns.index("z") + 2):
                raise ValueError(f"line {reader.line_num} ends early")
            status = "".join(cells[len(columns) :][:1]).strip()
            is_placed = status in ("", _FCSV_PLACED) or not status.isdigit()
            position = [float(row[axis]) for axis in "xyz"] if is_placed else None
            points.append(_Point(row.get("label") or cells[0], position, space))
    return points
