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


class _Point(NamedTuple):
    """A control point in the file's own space. One that was never placed has no position."""

    label: str
    position: list[float] | None
    space: str | None


def is_markups(name: str, text: str) -> bool:
    """Whether the file of this name and content is one of Slicer's."""
    is_named = name.lower().endswith((".fcsv", ".mrk.json"))
    return is_named or bool(_FCSV_HEADER.search(text)) or (_is_json(text) and '"markups"' in text)


def parse_markups(text: str, space: str | None = None) -> Float[np.ndarray, "n 3"]:
    """The placed points in LPS mm. `space` is for a file that declares none."""
    points, placed = _json_points(text) if _is_json(text) else _fcsv_points(text), []
    for point in points:
        if point.space is not None and space is not None:
            raise ValueError(f"the file declares its space ({point.space}), so it takes no space=")
        if point.position is None:
            continue
        if len(point.position) != 3 or not np.isfinite(point.position).all():
            raise ValueError(f"the position of {point.label!r} is not three finite numbers")
        if (declared := point.space or space) is None:
            raise ValueError(
                "the file has no '# CoordinateSystem' line; "
                "say which it is with read_points(path, space='LPS') or space='RAS'"
            )
        placed.append(lps_from(declared)[:3, :3] @ point.position)
    if not placed:
        raise ValueError("the Slicer markups hold no placed points")
    if unplaced := [point.label for point in points if point.position is None]:
        warnings.warn(f"points that were never placed are left out: {unplaced}", stacklevel=3)
    return np.array(placed)


def _is_json(text: str) -> bool:
    return text.lstrip().startswith("{")


def _json_points(text: str) -> list[_Point]:
    points = []
    with decoding("Slicer markups in JSON"):
        for markup in json.loads(text)["markups"]:
            # A unit is its symbol, or a coded entry such as ["um", "UCUM", "micrometer"].
            unit = np.ravel(markup.get("coordinateUnits", "mm"))[0]
            space = f"{markup.get('coordinateSystem', 'LPS')} {unit}"
            for number, point in enumerate(markup.get("controlPoints", []), 1):
                status = point.get("positionStatus", "defined" if "position" in point else "")
                position = [float(x) for x in point["position"]] if status == "defined" else None
                points.append(_Point(str(point.get("label", number)), position, space))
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
