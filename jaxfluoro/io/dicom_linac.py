"""The camera of an RT image, through the coordinate systems of IEC 61217."""

from contextlib import suppress
from typing import Any

import numpy as np
from jaxtyping import Float

from ..geometry.camera import Camera
from .dicom import Frame
from .dicom_patient import about, facing, letters_of, patient_from_table
from .given import Given, are_same_angle, cone_beam, first, missing, positive, spacing_of

# The image's right and down in the receptor's system, in the beam's eye view.
_BEAMS_EYE = np.array([[1.0, 0, 0], [0, -1, 0]])


def linac_camera(frame: Frame, shape: tuple[int, int], given: Given) -> Camera | str:
    """The camera, in the patient's LPS, or else what is missing."""
    sdd = first(given.sdd, positive(frame, "RTImageSID"))
    sod = first(given.sod, positive(frame, "RadiationMachineSAD"))
    spacing, cosines = spacing_of(frame, given), _cosines(frame)
    lying = patient_from_table(frame, given.position)
    letters = None if given.orientation is None else letters_of(frame, given)
    gantry, pitch = _gantry_and_pitch(frame, given, lying)
    couch = _angle(frame, "PatientSupportAngle", 0.0)
    needs = {
        "RTImageSID (sdd)": sdd,
        "RadiationMachineSAD (sod)": sod,
        "ImagePlanePixelSpacing (spacing)": spacing,
        "GantryAngle (gantry or primary)": gantry,
        "GantryPitchAngle (secondary)": pitch,
        "PatientSupportAngle (camera)": couch,
        "PatientPosition (position)": lying,
        "RTImageOrientation (camera)": cosines,
    }
    if lying is None or spacing is None or cosines is None or missing(needs):
        return missing(needs)
    couch += frame.number("TableTopEccentricAngle") or 0
    _check_position_matters(frame, given, couch)
    patient_from_gantry = lying @ about(2, -couch) @ about(1, gantry) @ about(0, pitch)
    patient_from_receptor = patient_from_gantry @ about(2, frame.number("XRayImageReceptorAngle"))
    shift = first(frame.numbers("XRayImageReceptorTranslation", 3), np.zeros(3))
    center = patient_from_gantry @ (shift[0], shift[1], sod - sdd)
    center += patient_from_receptor @ _center(frame, cosines, spacing, shape)
    axes = cosines @ patient_from_receptor.T
    if letters is not None:
        axes = facing(letters, np.eye(2), axes, given)[0] @ axes
    isocenter = first(given.isocenter, frame.numbers("IsocenterPosition", 3), np.zeros(3))
    source = isocenter + sod * patient_from_gantry[:, 2]
    return cone_beam(source, isocenter + center, axes, spacing, shape)


def _angle(frame: Frame, keyword: str, default: float | None = None) -> Any:
    """An angle of the machine, or None if the exposures of one frame were made at several."""
    stated = frame.stated(keyword)
    if stated == [None]:
        return default
    with suppress(TypeError, ValueError):
        return float(stated[0]) if are_same_angle(stated) else None
    return None


def _gantry_and_pitch(
    frame: Frame, given: Given, lying: Float[np.ndarray, "3 3"] | None
) -> tuple[Any, Any]:
    """The gantry's two angles. A C-arm's angles give them as if the couch were not turned."""
    if given.gantry is not None and given.primary is not None:
        raise ValueError("gantry and primary are two ways to give one angle; give only one")
    gantry = first(given.gantry, given.primary, _angle(frame, "GantryAngle"))
    pitch = first(given.secondary, _angle(frame, "GantryPitchAngle", 0.0))
    if lying is None or (given.primary is None and given.secondary is None):
        return gantry, pitch
    head_first = lying[2, 1]  # 1, or -1 for feet first
    if not head_first:
        raise ValueError(
            "primary and secondary are the gantry's angles only for a patient who lies head or "
            "feet first; give gantry"
        )
    if given.primary is not None:
        to_source = lying.T @ about(2, given.primary) @ (0, 1, 0)
        gantry = np.degrees(np.arctan2(to_source[0], to_source[2]))
    return gantry, pitch if given.secondary is None else head_first * given.secondary


def _check_position_matters(frame: Frame, given: Given, couch: Any) -> None:
    """Refuse a position that corrects the header's, only for `primary` to undo the correction."""
    stated, lying = patient_from_table(frame, None), patient_from_table(frame, given.position)
    if given.primary is None or stated is None or lying is None or np.array_equal(stated, lying):
        return
    gantry_axis = about(2, -couch)[:, 1]
    if np.allclose(stated @ gantry_axis, lying @ gantry_axis):
        raise ValueError(
            f"position {given.position!r} would change nothing, since primary is measured about "
            "the patient; give gantry in place of primary, or leave position out"
        )


def _cosines(frame: Frame) -> Float[np.ndarray, "2 3"] | None:
    """The image's right and down in the receptor's system."""
    cosines = frame.numbers("RTImageOrientation", 6)
    if cosines is None:
        return None if frame.word("RTImagePlane") == "NON_NORMAL" else _BEAMS_EYE
    cosines = cosines.reshape(2, 3)
    return cosines if np.allclose(cosines @ cosines.T, np.eye(2), atol=0.02) else None


def _center(
    frame: Frame,
    cosines: Float[np.ndarray, "2 3"],
    spacing: Float[np.ndarray, "2"],
    shape: tuple[int, int],
) -> Float[np.ndarray, "3"]:
    """The image's middle in the receptor's system."""
    position = frame.numbers("RTImagePosition", 2)
    if position is None:
        return np.zeros(3)
    corner = np.append(position, 0)
    # A plane that leans is placed first, and then turned about the origin (PS3.3 C.8.8.2.7).
    if frame.word("RTImagePlane") == "NON_NORMAL" or np.abs(cosines[:, 2]).max() > 1e-3:
        corner = _BEAMS_EYE @ corner @ cosines
    return corner + ((np.array(shape) - 1) / 2 * spacing)[::-1] @ cosines
