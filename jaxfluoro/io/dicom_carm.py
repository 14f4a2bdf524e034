"""The camera of a C-arm, a column or a mammography unit (XA, RF, DX, CR, MG), or of a picture."""

from typing import Any

import numpy as np
from jaxtyping import Float

from ..geometry.camera import Camera
from .dicom import Frame
from .dicom_patient import about, facing, has_letters, letters_of
from .dicom_positioner import View, positioner_of, view_of
from .given import Given, cone_beam, first, missing, positive, spacing_of

_LETTERS = "PatientOrientation (orientation)"


def carm_camera(frame: Frame, shape: tuple[int, int], given: Given, is_alone: bool) -> Camera | str:
    """The camera, with the patient's LPS axes, or else what is missing."""
    if given.gantry is not None:
        raise ValueError("gantry applies only to an RT image; give primary and secondary")
    (sdd, sod), spacing = _distances(frame, given), spacing_of(frame, given)
    (view, angles), letters = view_of(frame, given, is_alone), letters_of(frame, given)
    if positioner_of(frame) == "PANORAMIC":
        return "a panoramic X-ray is swept, so it has no single source"
    rotated = _field_of_view(frame)
    needs_letters = has_letters(frame) or (view is not None and view.needs_letters)
    needs = {
        "DistanceSourceToDetector (sdd)": sdd,
        "DistanceSourceToPatient (sod)": sod,
        "ImagerPixelSpacing (spacing)": spacing,
        **angles,
        _LETTERS: letters if needs_letters else (),
        "FieldOfViewRotation (camera)": rotated,
    }
    if view is None or spacing is None or rotated is None or missing(needs):
        return missing(needs)
    if sod > sdd:
        return f"the patient (sod, {sod:g} mm) lies beyond the detector (sdd, {sdd:g} mm)"
    shown = rotated
    if letters is not None:
        shown, is_decided = facing(letters, rotated, view.start[:2], given)
        if view.needs_letters and not is_decided:
            return missing({_LETTERS: None})
    axes, beam = _detector(frame, view, shown), view.axes[2]
    if frame.get("DistanceSourceToIsocenter"):
        sdd = sdd / np.cos(np.radians(view.tilt))  # Enhanced images measure square to the detector.
    source = first(given.isocenter, np.zeros(3)) - sod * beam
    center = source + sdd * beam - _central_ray(frame, shape, spacing, rotated, axes) @ axes
    return cone_beam(source, center, axes, spacing, shape)


def _distances(frame: Frame, given: Given) -> tuple[Any, Any]:
    """From the source to the detector, and to the origin."""
    sdd = first(given.sdd, positive(frame, "DistanceSourceToDetector", "RTImageSID"))
    tags = ("DistanceSourceToIsocenter", "DistanceSourceToPatient", "RadiationMachineSAD")
    sod = first(given.sod, positive(frame, *tags))
    if (ratio := positive(frame, "EstimatedRadiographicMagnificationFactor")) and ratio > 1:
        sdd, sod = first(sdd, sod and sod * ratio), first(sod, sdd and sdd / ratio)
    return sdd, sod


def _field_of_view(frame: Frame) -> Float[np.ndarray, "2 2"] | None:
    """The stored image's (right, down), from the detector's: turned clockwise, then flipped."""
    quarters, rest = divmod(round(frame.number("FieldOfViewRotation") or 0), 90)
    turned = np.linalg.matrix_power(np.array([[0.0, -1], [1, 0]]), quarters % 4)
    flip = -1 if frame.word("FieldOfViewHorizontalFlip") == "YES" else 1
    return None if rest else turned * [[flip], [1]]


def _detector(
    frame: Frame, view: View, shown: Float[np.ndarray, "2 2"]
) -> Float[np.ndarray, "2 3"]:
    """The stored image's right and down, on a detector that may lean from square to the beam.

    The detector's angles are the beam's longitude and latitude about the detector's normal, toward
    the stored image's last column and first row (PS3.3 C.8.7.5.1.4).
    """
    primary, secondary = (frame.number(f"Detector{name}Angle") for name in ("Primary", "Secondary"))
    if not primary and not secondary:
        return shown @ (about(0, view.tilt) @ view.axes)[:2]
    square = np.vstack([shown @ view.axes[:2], view.axes[2]])
    return (about(1, primary) @ about(0, secondary) @ square)[:2]


def _central_ray(
    frame: Frame,
    shape: tuple[int, int],
    spacing: Float[np.ndarray, "2"],
    rotated: Float[np.ndarray, "2 2"],
    axes: Float[np.ndarray, "2 3"],
) -> Float[np.ndarray, "2"]:
    """The mm (right, down) from the image's middle to where the central ray falls."""
    size = (spacing * shape)[::-1]
    if positioner_of(frame) == "MAMMOGRAPHIC":  # It falls on the middle of the chest wall's edge.
        posterior = axes[:, 1]
        return np.sign(posterior) * size / 2 * (np.arange(2) == np.abs(posterior).argmax())
    tags = ("PositionOfIsocenterProjection", "FieldOfViewOrigin", "DetectorElementSpacing")
    isocenter, origin, element = (frame.numbers(tag, 2) for tag in tags)
    if isocenter is None or origin is None or element is None:
        return np.zeros(2)
    return rotated @ (((isocenter - origin + 0.5) * element)[::-1] - np.abs(rotated).T @ size / 2)
