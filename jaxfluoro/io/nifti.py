"""NIfTI files. nibabel is imported on first use, so its types appear as `Any`.

ITK would drop a sheared sform, turn NaN into 0 and fill a truncated file with zeros.
"""

import json
import re
import warnings
from pathlib import Path
from typing import Any

import numpy as np
from jaxtyping import Float, Shaped

from ..geometry.volume import check_size
from .files import PathLike, decoding, replacing
from .grids import Grid, squeezed
from .shear import unsheared
from .space import LPS_FROM_RAS

SUFFIXES = (".nii", ".nii.gz", ".hdr", ".img", ".img.gz")
# The code of a form that gives the scanner's own coordinates.
_SCANNER = 1
# How the header extension starts that holds the grid of a sheared volume.
_NOTE = b'{"jaxfluoro sheared grid"'


def read_nifti(path: Path, form: str | None) -> Grid:
    """The file's voxels, placed by "sform" or "qform", or by default as ITK chooses."""
    import nibabel

    with decoding("NIfTI"):
        image: Any = nibabel.load(path, mmap=False)
    shape, header = squeezed(image.shape), image.header
    with decoding("NIfTI"):
        values = np.asarray(image.dataobj).reshape(shape)
    if "sform_code" not in header:
        raise ValueError("an Analyze file does not tell left from right; convert it to NIfTI")
    if form is not None and (form not in ("sform", "qform") or not header[f"{form}_code"]):
        raise ValueError(f"form must be 'sform' or 'qform', and set in the file; {form!r} is not")
    if header["sform_code"] or header["qform_code"]:
        with decoding("NIfTI"):
            matrix = LPS_FROM_RAS @ getattr(header, f"get_{form or _default_form(header)}")()
    else:
        matrix = _from_pixdim(image)
    if matrix is not None:
        matrix[:3] *= {1: 1e3, 3: 1e-3}.get(int(header["xyzt_units"]) % 8, 1)  # meters, microns
        values, matrix = _with_shear_restored(values, matrix, header)
    written = re.fullmatch(rb"jaxfluoro unit=(hu|attenuation)", header["descrip"].item())
    return Grid(values, matrix, written and written[1].decode(), is_own=written is not None)


def write_nifti(
    path: PathLike,
    values: Float[np.ndarray, "i j k"],
    world_from_voxel: Float[np.ndarray, "4 4"],
    about: str,
    air: float = 0.0,
) -> None:
    """Write voxels on a grid without shear, the only kind that ITK takes from NIfTI."""
    from nibabel.nifti1 import Nifti1Extension, Nifti1Image

    if not str(path).lower().endswith((".nii", ".nii.gz")):
        raise ValueError(f"{path}: NIfTI is written as .nii or .nii.gz")
    grid, stored = unsheared(values.shape, world_from_voxel), values
    if grid.shape != values.shape:
        check_size("the volume without its shear", grid.shape)
        stored = np.full(grid.shape, air, values.dtype)
        stored[grid.indices] = values
    image: Any = Nifti1Image(stored, LPS_FROM_RAS @ grid.world_from_voxel)
    image.set_sform(image.affine, _SCANNER)
    image.set_qform(image.affine, _SCANNER, update_affine=False)
    image.header.set_xyzt_units("mm")
    image.header["descrip"] = about
    if not np.allclose(grid.world_from_voxel, world_from_voxel, rtol=0, atol=1e-6):
        note = {"jaxfluoro sheared grid": world_from_voxel.tolist(), "shape": values.shape}
        extension = Nifti1Extension("comment", json.dumps(note).encode())
        image.header.extensions.append(extension)
    with replacing(path) as scratch:
        image.to_filename(scratch)


def _default_form(header: Any) -> str:
    """The form that ITK uses, except that a sform may have shear."""
    if not (header["sform_code"] and header["qform_code"]):
        return "sform" if header["sform_code"] else "qform"
    sform, qform = header.get_sform(), header.get_qform()
    if _is_same_but_for_shear(sform, qform):
        return "sform"
    # The qform's voxel size is pixdim. A sform of another code leads into some other image's space.
    axes = sform[:3, :3] / header["pixdim"][1:4]
    is_rigid = np.allclose(axes.T @ axes, np.eye(3), atol=2e-3)
    is_scanners = is_rigid and header["sform_code"] == _SCANNER
    turn = np.abs(np.linalg.solve(qform, sform))
    if not is_scanners and np.allclose(turn, np.eye(4), atol=2e-3):
        # Here ITK's choice turns on rounding, and a wrong one would swap left and right.
        raise ValueError(
            "the NIfTI's sform and qform disagree in the direction of an axis; "
            "choose with form='sform' or form='qform'"
        )
    form, other = ("sform", "qform") if is_scanners else ("qform", "sform")
    warnings.warn(
        f"the NIfTI's sform and qform disagree. Its {form} is used, as in ITK and 3D Slicer; "
        f"form={other!r} chooses the other",
        stacklevel=5,
    )
    return form


def _is_same_but_for_shear(
    sform: Float[np.ndarray, "4 4"], qform: Float[np.ndarray, "4 4"]
) -> bool:
    """Whether the qform, which cannot hold shear, is as near to the sform as writers make it."""
    if np.abs(sform - qform)[:3, 3].max() > 0.01 * np.linalg.norm(qform[:3, :3], axis=0).min():
        return False
    lengths, sizes = (np.linalg.norm(form[:3, :3], axis=0) for form in (sform, qform))
    if not lengths.all():
        return False
    axes = sform[:3, :3] / lengths
    shear = np.abs(axes.T @ axes - np.eye(3)).max()
    # Shear turns an axis by up to its own size. The voxel's size may be given along the normal.
    is_parallel = np.abs(axes - qform[:3, :3] / sizes).max() <= 2e-3 + 1.5 * shear
    ratios = sizes / lengths
    return bool(is_parallel and 0.999 - shear**2 <= ratios.min() and ratios.max() <= 1.001)


def _from_pixdim(image: Any) -> Float[np.ndarray, "4 4"] | None:
    """The grid of a file with neither form. On loading, nibabel turns a size of 0 into 1."""
    holder = image.file_map.get("header", image.file_map["image"])
    with holder.get_prepare_fileobj("rb") as file:
        sizes = np.abs(type(image.header).from_fileobj(file, check=False)["pixdim"][1:4])
    return np.diag([*sizes, 1.0]) if (sizes > 0).all() else None


def _with_shear_restored(
    values: Shaped[np.ndarray, "i j k"], matrix: Float[np.ndarray, "4 4"], header: Any
) -> tuple[Shaped[np.ndarray, "a b c"], Float[np.ndarray, "4 4"]]:
    """The sheared volume that `write_nifti` was given, unless another program changed its grid."""
    for extension in header.extensions:
        if extension.get_code() == 6 and extension.get_content().startswith(_NOTE):  # a comment
            with decoding("as jaxfluoro wrote it"):
                sheared, shape = json.loads(extension.get_content()).values()
                check_size("the volume", shape)
                grid = unsheared(tuple(shape), np.array(sheared))
            if grid.shape == values.shape and np.allclose(grid.world_from_voxel, matrix, atol=1e-4):
                padding = np.ones(values.shape, bool)
                padding[grid.indices] = False
                if np.unique(values[padding]).size <= 1:
                    return values[grid.indices], np.array(sheared)
    return values, matrix
