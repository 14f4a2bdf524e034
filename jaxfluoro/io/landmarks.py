"""Clicks on X-rays, from 3D Slicer or from a table, and their pairing with points of the CT."""

import re
import warnings
from collections.abc import Sequence
from pathlib import Path

import numpy as np
from jaxtyping import Float

from ..geometry.landmarks import Landmarks
from ..geometry.summary import point, sides
from .cells import read_text, split_lines
from .dicom import is_dicom
from .files import PathLike, decoding, existing, naming
from .labeled import list_table
from .markups import Listed, is_markups, list_markups
from .points import list_points
from .text import header_of


def read_clicks(path: PathLike, image: PathLike | None = None) -> Float[np.ndarray, "n 2"]:
    """Read one X-ray's clicks as (column, row), in the file's order, with NaN for a missing one.

    Args:
        path: A table with the columns column and row (or x and y), in pixels from 0; a click with
            empty cells is missing. Or 3D Slicer's markups, where an unplaced point is missing.
        image: The X-ray's file. Markups need it, since they are in mm where ITK places the image.
    """
    return _list_clicks(path, image).values


def read_landmarks(
    points: PathLike, clicks: Sequence[PathLike | None], images: Sequence[PathLike] | None = None
) -> Landmarks:
    """Read points in the CT's frame and their clicks in each X-ray, for `register`.

    Clicks are matched to points by name (Slicer's "label") where both files have names, and else by
    order. Names that only count the points, as Slicer's `F-1` and `F_1-1` do, give way to order if
    none match.

    Args:
        points: A file that `read_points` takes.
        clicks: For each X-ray, a file that `read_clicks` takes, or None if it has no clicks.
        images: The X-rays' files, which Slicer's markups need.
    """
    if isinstance(clicks, str) or not clicks or (images is not None and len(images) != len(clicks)):
        raise ValueError("give a list with a file of clicks for each X-ray, and as many images")
    listed = list_points(points)
    pixels = np.full((len(clicks), len(listed.labels), 2), np.nan)
    for view, path in enumerate(clicks):
        if path is not None:
            clicked = _list_clicks(path, images[view] if images else None)
            with naming(path):
                pixels[view] = _matched(clicked, listed.labels)
    is_open = np.isnan(listed.values[:, 0])
    if lost := np.flatnonzero(is_open & np.isfinite(pixels).any((0, 2))).tolist():
        names = [listed.labels[index] or index + 1 for index in lost]
        warnings.warn(f"clicks on points that {points} lacks are left out: {names}", stacklevel=2)
    return Landmarks(listed.values[~is_open], pixels[:, ~is_open])


def _list_clicks(path: PathLike, image: PathLike | None) -> Listed:
    text = read_text(path)
    with naming(path):
        if is_markups(Path(path).name, text):
            listed = list_markups(text)
        else:
            listed = list_table(text, _columns(text))
        if listed.values.shape[1] == 2:
            return listed
        if image is None:
            raise ValueError("these clicks are in mm; give the X-ray's file to place them on")
        return listed._replace(values=_pixels_on(existing(image), listed))


def _columns(text: str) -> tuple[str, ...]:
    """Pixels by either pair of names, or else mm, as in a table that Slicer exports."""
    lines = split_lines(text)
    for names in (("column", "row"), ("x", "y", "z"), ("x", "y")):
        try:
            header = header_of(lines, names)[0]
        except ValueError:  # The header has only some of these names.
            continue
        if header is None:
            continue
        title = header.line.cells[header.places[0]].lower()
        if names == ("x", "y") and ("mm" in title or header.factors != [1, 1]):
            raise ValueError(f"clicks are in pixels, but the table's title is {title!r}")
        return names
    return "column", "row"


def _pixels_on(image: Path, listed: Listed) -> Float[np.ndarray, "n 2"]:
    """The pixels of points in LPS mm, on an image where ITK, and so Slicer, places it."""
    import SimpleITK as sitk
    from PIL import ExifTags, Image

    reader = sitk.ImageFileReader()
    reader.SetFileName(str(image))
    with naming(image), decoding("an image that ITK reads"):
        reader.ReadImageInformation()
    if not is_dicom(image):
        with Image.open(image) as picture:
            if picture.getexif().get(ExifTags.Base.Orientation, 1) != 1:
                raise ValueError(
                    f"{image} has an orientation tag, which ITK and viewers read differently; "
                    "save it as a PNG, and click on that"
                )
    count, size = reader.GetDimension(), np.array(reader.GetSize())
    axes = np.eye(3)
    axes[:count, :count] = np.reshape(reader.GetDirection(), (count, count)) * reader.GetSpacing()
    origin, size = (*reader.GetOrigin(), 0)[:3], np.append(size, 1)[:3]
    indices = (listed.values - origin) @ np.linalg.inv(axes).T
    is_off = (np.abs(indices - (size - 1) / 2) > size / 2 + 1e-3).any(1)
    if is_off.any():
        first = int(is_off.argmax())
        raise ValueError(
            f"the point {listed.labels[first] or first + 1!r} is not on {image}: at ITK's spacing "
            f"of {sides(reader.GetSpacing()[:2])} mm, its column, row and slice are "
            f"{point(indices[first])}. Was it placed on this image?"
        )
    return indices[:, :2]


def _matched(clicked: Listed, labels: list[str]) -> Float[np.ndarray, "n 2"]:
    """The clicks in the order of the points, which have these labels."""
    # A spreadsheet may end in empty rows.
    is_placed = np.isfinite(clicked.values[:, 0])
    rows = [row for row, label in enumerate(clicked.labels) if label or is_placed[row]]
    theirs, ours = ([x.strip().casefold() for x in names] for names in (clicked.labels, labels))
    named, given = [theirs[row] for row in rows], [label for label in ours if label]
    is_by_order = not (any(named) and given) or theirs == ours
    if is_by_order or (set(named).isdisjoint(given) and (_counts(named) or _counts(given))):
        if len(theirs) < len(ours) or max(rows, default=0) >= len(ours):
            raise ValueError(
                f"there are {len(theirs)} clicks for {len(ours)} points, and no labels to match "
                "them by; label both alike, or leave a missing click empty"
            )
        return clicked.values[: len(ours)]
    pixels = np.full((len(ours), 2), np.nan)
    for row in rows:
        label = theirs[row]
        if label not in given:
            raise ValueError(f"the click {clicked.labels[row]!r} is none of the points {labels}")
        if max(named.count(label), given.count(label)) > 1:
            raise ValueError(f"several points or clicks are labeled {clicked.labels[row]!r}")
        pixels[ours.index(label)] = clicked.values[row]
    return pixels


def _counts(labels: list[str]) -> bool:
    """Whether the labels are numbers, or Slicer's own: one name, a dash and a number."""
    prefix = "".join(next(iter(labels), "").rpartition("-")[:2])
    return all(re.fullmatch(re.escape(prefix) + r"\d+", label) for label in labels)
