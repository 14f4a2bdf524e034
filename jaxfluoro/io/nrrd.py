"""NRRD and MetaImage files. SimpleITK decodes them, but ignores units and invents a spacing."""

import re
from collections.abc import Sequence
from pathlib import Path

import numpy as np
from jaxtyping import Float

from .files import decoding
from .grids import Grid, squeezed
from .segments import merge_segments, segments_of
from .space import millimeters

SUFFIXES = (".nrrd", ".nhdr", ".mha", ".mhd")


def read_nrrd(path: Path, segments: Sequence[str] | None, is_labels: bool) -> Grid:
    """The file's voxels. As labels, the layers of a Slicer segmentation become one map."""
    import SimpleITK as sitk

    reader = sitk.ImageFileReader()
    reader.SetFileName(str(path))
    with decoding(f"a {path.suffix} volume"):
        reader.ReadImageInformation()
    shape, layers = squeezed(reader.GetSize()), reader.GetNumberOfComponents()
    described = segments_of({key: reader.GetMetaData(key) for key in reader.GetMetaDataKeys()})
    is_segmentation = bool(described) or path.name.lower().endswith(".seg.nrrd")
    if segments is not None and not is_segmentation:
        raise ValueError("the file is not a Slicer segmentation, so it takes no segments=")
    if layers > 1 and not (is_segmentation and is_labels):
        hint = "; read the layers of a Slicer segmentation with read_labels" * is_segmentation
        raise ValueError(f"the volume has {layers} values in each voxel{hint}")
    with decoding(f"a {path.suffix} volume"):
        stored = sitk.GetArrayFromImage(reader.Execute()).reshape(*shape[::-1], layers).T
    values = merge_segments(stored, described, segments) if layers > 1 or segments else stored[0]
    header, matrix = _header(path), np.eye(4)
    matrix[:3, :3] = np.reshape(reader.GetDirection(), (reader.GetDimension(), -1))[:3, :3]
    matrix[:3, 3] = reader.GetOrigin()[:3]
    if not _has_spacing(header):
        return Grid(values, placement=matrix)
    matrix[:3, :3] *= reader.GetSpacing()[:3]
    units = header.get("spaceunits") or header.get("units") or header.get("distanceunits", "")
    return Grid(values, _scale(units) @ matrix)


def _header(path: Path) -> dict[str, str]:
    """The header's fields, by their names in lower case and without spaces."""
    fields, is_nrrd = {}, path.suffix.lower() in (".nrrd", ".nhdr")
    with path.open("rb") as file:
        for line in file:
            name, _, value = line.decode(errors="replace").partition(": " if is_nrrd else "=")
            name = "".join(name.lower().split())
            fields[name] = value.strip()
            if name == ("" if is_nrrd else "elementdatafile"):
                break
    return fields


def _has_spacing(header: dict[str, str]) -> bool:
    """Whether the header gives a step along three axes."""
    steps = re.findall(r"\([^)]*\)", header.get("spacedirections", ""))
    for name in ("spacings", "elementspacing", "elementsize"):
        steps = steps or header.get(name, "").split()
    if "axismins" in header and "axismaxs" in header:
        steps = steps or header["axismins"].split()
    return sum("nan" not in step.lower() for step in steps) >= 3


def _scale(units: str) -> Float[np.ndarray, "4 4"]:
    """The matrix to mm from the header's units: none, one for all axes, or one for each."""
    names = [name for name in re.findall(r"[^\s\"]+", units) if name not in ("?", "???")][:3]
    if len(names) == 2:
        raise ValueError(f"the header gives units for only two axes: {units}")
    return np.diag([*np.broadcast_to([millimeters(name) for name in names or ["mm"]], 3), 1.0])
