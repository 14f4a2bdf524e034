"""Volumes and label maps from files."""

import os
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import numpy as np
from jaxtyping import Float

from ..geometry.checks import Numbers, checked
from ..geometry.volume import Labels, Volume, check_size
from . import nifti, nrrd, tiff
from .files import PathLike, decoding, existing, naming
from .grids import Grid
from .series import find_series
from .stacking import stack_slices
from .units import dicom_unit, infer_unit, parse_unit

# The options that only some formats take. Whether `spacing` applies depends on the header.
_OPTIONS = {"series": ("DICOM", "TIFF"), "form": ("NIfTI",), "segments": ("NRRD or MetaImage",)}


def read_volume(
    source: PathLike | np.ndarray,
    *,
    unit: str | None = None,
    spacing: Numbers | None = None,
    series: str | int | None = None,
    form: str | None = None,
    labels: PathLike | Labels | None = None,
) -> Volume:
    """Read a CT or another volume into LPS millimeters. An option that cannot apply is refused.

    Args:
        source: A NIfTI, NRRD or MetaImage file; a folder of DICOM files, or one multi-frame file; a
            TIFF stack, as one file or a folder of slices; a `.npy` file; or an array.
        unit: "hu", "hu+1024" (or another offset) or "attenuation". By default it is told from the
            header and the values, and a `ValueError` asks for it if they leave doubt.
        spacing: The mm between voxels, for a TIFF stack (column, row, page), an array (i, j, k), or
            a file whose header lacks it. Unless the header says otherwise, the first voxel is put
            at the origin, and the axes along x, y and z.
        series: The number or UID of the series to read, in a DICOM folder with several. In a TIFF
            hyperstack, the number of the time point or channel, from 1.
        form: "sform" or "qform", for a NIfTI whose two forms disagree. By default, ITK's choice.
        labels: A label map on any grid: a file, or what `read_labels` returns. If that file does
            not give the size of its voxels, `spacing` applies to it too.
    """
    if labels is not None and not isinstance(labels, str | os.PathLike | Labels):
        raise TypeError(
            "labels here is the label map: its file, or what read_labels returns. To choose some "
            "of its values, pass labels=[...] to register or register_bodies"
        )
    chosen = None if unit is None else parse_unit(unit)
    source = source if isinstance(source, np.ndarray) else existing(source)
    with naming("the array" if isinstance(source, np.ndarray) else source):
        grid = _read(source, spacing, series=series, form=form)
        matrix = _placed(grid, spacing)
        unit, offset = chosen or (infer_unit(np.asarray(grid.values), grid.unit, grid.is_own), 0)
        values = grid.values - np.float32(offset) if offset else grid.values
        volume = Volume(values, matrix, unit)
    if labels is None or isinstance(labels, Labels):
        return volume if labels is None else volume.with_labels(labels)
    with naming(path := existing(labels)):
        is_nifti = _format(path, spacing) == "NIfTI"
        grid = _read(path, spacing, is_labels=True, form=form if is_nifti else None)
        matrix = _placed(grid, spacing if grid.world_from_voxel is None else None)
        return volume.with_labels(Labels(grid.values, matrix))


def read_labels(
    path: PathLike,
    *,
    spacing: Numbers | None = None,
    series: str | int | None = None,
    form: str | None = None,
    segments: Sequence[str] | None = None,
) -> Labels:
    """Read a label map from any file that `read_volume` takes, or from Slicer's `.seg.nrrd`.

    Args:
        path: The file or folder.
        spacing: As for `read_volume`.
        series: As for `read_volume`.
        form: As for `read_volume`.
        segments: The names of the segments to read from a `.seg.nrrd`; by default, all. Where two
            overlap, the later one gets the voxel.
    """
    segments = [segments] if isinstance(segments, str) else segments
    if segments is not None and not segments:
        raise ValueError("segments must name at least one segment")
    with naming(path := existing(path)):
        grid = _read(path, spacing, is_labels=True, series=series, form=form, segments=segments)
        return Labels(grid.values, _placed(grid, spacing))


def _format(source: Path | np.ndarray, spacing: Numbers | None) -> str:
    if isinstance(source, np.ndarray):
        return "array"
    for name, suffixes in (
        ("NIfTI", nifti.SUFFIXES),
        ("NRRD or MetaImage", nrrd.SUFFIXES),
        ("TIFF", tiff.SUFFIXES),
        ("NumPy", ".npy"),
    ):
        if source.name.lower().endswith(suffixes) and source.is_file():
            return name
    slices = tiff.slices_in(source)
    is_stack = slices and (spacing is not None or len(slices) == len(list(source.glob("[!.]*"))))
    return "TIFF folder" if is_stack else "DICOM"


def _read(source: Any, spacing: Numbers | None, is_labels: bool = False, **options: Any) -> Grid:
    """The voxels of a path or an array, after checking that each of the options applies."""
    kind = _format(source, spacing)
    for name, value in options.items():
        if value is not None and kind not in _OPTIONS[name]:
            raise ValueError(f"{name}= is for {' and '.join(_OPTIONS[name])}, not for this {kind}")
    match kind:
        case "array":
            check_size("the volume", source.shape)
            grid = Grid(source)
        case "NumPy":
            with decoding("a NumPy array"):
                mapped = np.load(source, mmap_mode="r")
            check_size("the volume", mapped.shape)
            grid = Grid(np.array(mapped))
        case "NIfTI":
            grid = nifti.read_nifti(source, options.get("form"))
        case "NRRD or MetaImage":
            grid = nrrd.read_nrrd(source, options.get("segments"), is_labels)
        case "TIFF":
            grid = tiff.read_tiff(source, options.get("series"))
            # ImageJ's calibration is often left at a default, so the caller's spacing replaces it.
            grid = grid if spacing is None else Grid(grid.values)
        case "TIFF folder":
            grid = tiff.read_slices(tiff.slices_in(source))
        case _:
            slices = find_series(source, options.get("series"))
            grid = Grid(*stack_slices(slices), dicom_unit([one.frame for one in slices]))
    size, dtype = grid.values.size, grid.values.dtype
    if dtype.kind not in "biuf" or size == 0:
        raise ValueError(f"the volume must hold real numbers, not {size} of {dtype}")
    return grid


def _placed(grid: Grid, spacing: Numbers | None) -> Float[np.ndarray, "4 4"]:
    """`world_from_voxel`, from either the file or the caller's spacing."""
    if grid.world_from_voxel is not None:
        if spacing is not None:
            raise ValueError("the file places its own voxels, so it takes no spacing=")
        return grid.world_from_voxel
    if spacing is None:
        raise ValueError(
            "the size of the voxels is not given; pass spacing=(x, y, z) in mm "
            "(on the command line, --voxel-size)"
        )
    step = np.asarray(checked("spacing", spacing), float).ravel()
    if step.size not in (1, 3) or step.min() <= 0:
        raise ValueError(f"spacing must be one or three positive numbers, not {step.tolist()}")
    matrix = np.diag([*np.broadcast_to(step, 3), 1.0])
    return matrix if grid.placement is None else grid.placement @ matrix
