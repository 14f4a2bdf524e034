"""Writing DRRs and X-rays with their cameras, and maps as NIfTI.

Every file is made from nothing but the pixels and the geometry, so none can name a patient.
"""

import json
from pathlib import Path
from typing import Any

import numpy as np
from jaxtyping import Float, UInt16

from ..geometry.camera import Camera
from ..geometry.checks import Numbers, checked
from ..geometry.volume import Volume
from ..geometry.xray import Xray
from .dicom import Frame
from .files import PathLike, decoding, replacing
from .nifti import write_nifti
from .pictures import PNG_NOTE, TIFF_NOTE
from .poses import camera_from_json, camera_to_json

# The private block of a DICOM file that holds the note: JSON with the camera and the gray scale.
_GROUP, _CREATOR = 0x0029, "jaxfluoro"


def write_image(path: PathLike, image: Xray | Numbers, camera: Camera | None = None) -> None:
    """Write a DRR or an `Xray`, so that `read_xray` gives it back with its camera.

    Dense is bright in the file. The suffix chooses the format: `.png` and `.dcm` hold 16 bits, and
    `.tif` holds float32.
    """
    xray = image if isinstance(image, Xray) else Xray(image)
    xray = xray if camera is None else xray.with_camera(camera)
    values, mask = np.asarray(xray.image, float), np.asarray(xray.mask)
    suffix = Path(path).suffix.lower()
    if suffix not in (".png", ".tif", ".tiff", ".dcm"):
        raise ValueError(f"{path}: an image is written as .png, .tif or .dcm")
    note: dict[str, Any] = {"jaxfluoro": 1, "slope": 1.0, "intercept": 0.0, "blank": None}
    note["camera"] = xray.camera and camera_to_json(xray.camera)
    low, high = values[mask].min(), values[mask].max()
    if suffix.startswith(".tif"):
        blank = float(np.float32(low - max(abs(low), high - low, 1e-6) / 1000))
        stored = np.where(mask, values, blank).astype(np.float32)
    else:
        blank, first = 0, int(not mask.all())
        note["slope"] = (high - low) / (65535 - first) or 1.0
        note["intercept"] = low - first * note["slope"]
        stored = np.where(mask, np.rint((values - low) / note["slope"]) + first, 0).astype("<u2")
    note["blank"] = None if mask.all() else blank
    with replacing(path) as scratch:
        (_write_dicom if suffix == ".dcm" else _write_picture)(scratch, stored, json.dumps(note))


def note_of(frame: Frame) -> str:
    """The note that `write_image` left in a DICOM file, or ""."""
    if _CREATOR not in frame.dataset.private_creators(_GROUP):
        return ""
    value = frame.dataset.private_block(_GROUP, _CREATOR)[1].value
    return value.decode(errors="replace") if isinstance(value, bytes) else str(value)


def is_note(text: str) -> bool:
    """Whether a file's description is the note of `write_image`."""
    return text.startswith('{"jaxfluoro": 1,')


def from_note(stored: Float[np.ndarray, "r c"], text: str) -> Xray | None:
    """The X-ray that `write_image` wrote, or None if `text` is not its note."""
    if not is_note(text):
        return None
    with decoding("as jaxfluoro wrote it"):
        note = json.loads(text)
        mask = stored != (np.nan if note["blank"] is None else note["blank"])
        image = np.where(mask, stored * note["slope"] + note["intercept"], 0)
    camera = note.get("camera") and camera_from_json(note["camera"])
    return Xray(image, camera, mask)


def write_volume(path: PathLike, volume: Volume) -> None:
    """Write a volume as NIfTI (`.nii` or `.nii.gz`), with its unit and any shear.

    ITK and 3D Slicer take no shear from NIfTI. So the slices of a tilted CT are shifted by whole
    voxels onto a grid with right angles, and `read_volume` shifts them back.
    """
    matrix, air = (
        np.asarray(volume.world_from_voxel, float),
        -1000.0 if volume.unit == "hu" else 0.0,
    )
    write_nifti(path, np.asarray(volume.values), matrix, f"jaxfluoro unit={volume.unit}", air)


def write_maps(path: PathLike, maps: Numbers, *, spacing: Numbers = 1.0) -> None:
    """Write tissue maps [rows, columns] or [rows, columns, n] as NIfTI.

    The voxel (column, row, n) holds each value, so viewers show the maps as slices, the same way up
    as the X-ray. `spacing` is the mm between (rows, columns), or one number for both.
    """
    values = np.asarray(checked("the maps", maps))
    if values.ndim not in (2, 3):
        raise ValueError(f"maps have the shape (rows, columns[, n]), not {values.shape}")
    rows, columns = np.broadcast_to(np.asarray(checked("spacing", spacing)), 2)
    values = np.atleast_3d(values).transpose(1, 0, 2)
    write_nifti(path, values, np.diag([columns, rows, 1.0, 1.0]), "jaxfluoro maps")


def _write_picture(path: Path, stored: np.ndarray, note: str) -> None:
    from PIL import Image, PngImagePlugin

    text = PngImagePlugin.PngInfo()
    text.add_text(PNG_NOTE, note)
    Image.fromarray(stored).save(path, pnginfo=text, tiffinfo={TIFF_NOTE: note})


def _write_dicom(path: Path, stored: UInt16[np.ndarray, "r c"], note: str) -> None:
    import pydicom
    from pydicom import uid

    dataset: Any = pydicom.Dataset()
    dataset.set_pixel_data(stored, "MONOCHROME2", 16, generate_instance_uid=False)
    dataset.SOPClassUID = uid.SecondaryCaptureImageStorage
    for keyword in ("SOPInstanceUID", "SeriesInstanceUID", "StudyInstanceUID"):
        setattr(dataset, keyword, uid.generate_uid(prefix=None))
    required_if_only_empty = (
        "PatientName PatientID PatientBirthDate PatientSex StudyDate StudyTime StudyID "
        "ReferringPhysicianName AccessionNumber SeriesNumber InstanceNumber PatientOrientation"
    )
    dataset.update(dict.fromkeys(required_if_only_empty.split()))
    dataset.Modality, dataset.ConversionType = "OT", "SYN"
    dataset.ImageType = ["DERIVED", "SECONDARY", "DRR"]
    dataset.PixelIntensityRelationship, dataset.PixelIntensityRelationshipSign = "LOG", -1
    dataset.private_block(_GROUP, _CREATOR, create=True).add_new(1, "UT", note)
    dataset.save_as(path, enforce_file_format=True)
