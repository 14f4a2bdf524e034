"""Writing displacement fields for ITK and 3D Slicer."""

from pathlib import Path
from typing import Any

import numpy as np

from ..motion.warping import DisplacementField
from .files import PathLike, replacing
from .space import LPS_FROM_RAS

_SUFFIXES = (".nrrd", ".nii", ".nii.gz", ".h5")


def write_field(path: PathLike, field: DisplacementField) -> None:
    """Write a `displacement_field` as an ITK transform, which resamples the CT as `warp` does.

    A `.nrrd`, `.nii` or `.nii.gz` file holds the field as an image of vectors. A `.h5` file holds
    the same motion in two parts: the rigid base pose, and the small field that is left.
    """
    import SimpleITK as sitk

    name = Path(path).name.lower()
    if not name.endswith(_SUFFIXES):
        raise ValueError(f"{path}: a displacement field is written as {', '.join(_SUFFIXES)}")
    if not isinstance(field, DisplacementField) or field.values.ndim != 4:
        raise TypeError("give one field, from displacement_field")
    values, grid = np.asarray(field.values), np.asarray(field.world_from_voxel, float)
    if name.endswith((".nii", ".nii.gz")):
        return _write_nifti(path, values, grid)
    with replacing(path) as scratch:
        # ITK chooses the format by a suffix in lower case, and misses a write that is cut short.
        written = scratch.with_name(name)
        try:
            if name.endswith(".h5"):
                base = np.asarray(field.base.matrix, float)
                sitk.WriteTransform(_in_two_parts(values, grid, base), str(written))
                sitk.ReadTransform(str(written))
            else:
                sitk.WriteImage(_image(values.transpose(2, 1, 0, 3), grid), str(written))
        except RuntimeError as error:
            raise OSError(f"{path}: the field was not written; is the disk full?") from error
        written.replace(scratch)


def _write_nifti(path: PathLike, values: np.ndarray, grid: np.ndarray) -> None:
    """As the standard's displacements, which are in RAS. SimpleITK reads those but writes none."""
    from nibabel.nifti1 import Nifti1Image

    axes = grid[:3, :3] / np.linalg.norm(grid[:3, :3], axis=0)
    if np.abs(axes.T @ axes - np.eye(3)).max() > 1e-4:
        raise ValueError(f"{path}: ITK takes no sheared grid from NIfTI; write .nrrd or .h5")
    in_ras = values[:, :, :, None] * LPS_FROM_RAS.diagonal()[:3].astype(np.float32)
    image: Any = Nifti1Image(in_ras, LPS_FROM_RAS @ grid)
    image.set_sform(image.affine, "scanner")
    image.set_qform(image.affine, "scanner", update_affine=False)
    image.header.set_xyzt_units("mm")
    image.header.set_intent("displacement vector")
    with replacing(path) as scratch:
        image.to_filename(scratch)


def _image(values: np.ndarray, grid: np.ndarray) -> Any:
    """The ITK image of vectors [k, j, i, 3]."""
    import SimpleITK as sitk

    image, spacing = sitk.GetImageFromArray(values, True), np.linalg.norm(grid[:3, :3], axis=0)
    image.SetSpacing(spacing.tolist())
    image.SetDirection((grid[:3, :3] / spacing).ravel().tolist())
    image.SetOrigin(grid[:3, 3].tolist())
    return image


def _in_two_parts(values: np.ndarray, grid: np.ndarray, base: np.ndarray) -> Any:
    """The transform that undoes the base pose, and then displaces within the CT."""
    import SimpleITK as sitk

    undo, left = np.linalg.inv(base), values.transpose(2, 1, 0, 3).astype(float, order="C")
    rigid = (grid - undo @ grid)[:3]
    j, i = np.indices(left.shape[1:3])[..., None]
    for k, plane in enumerate(left):
        plane += i * rigid[:, 0] + j * rigid[:, 1] + k * rigid[:, 2] + rigid[:, 3]
    first = sitk.AffineTransform(undo[:3, :3].ravel().tolist(), undo[:3, 3].tolist())
    # A composite applies its last transform first.
    return sitk.CompositeTransform(
        [sitk.DisplacementFieldTransform(_image(left, undo @ grid)), first]
    )
