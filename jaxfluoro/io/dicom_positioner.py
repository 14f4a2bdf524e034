"""Which way the beam and the detector point, for each PositionerType."""

from typing import Any, NamedTuple

import numpy as np
from jaxtyping import Float

from .dicom import Frame
from .dicom_patient import about, patient_from_table
from .given import Given, are_same_angle, first

# The primary angle of each view position. The last four are a quadruped's.
_VIEWS = {"PA": 0.0, "AP": 180.0, "LL": 90.0, "RL": -90.0}
_VIEWS |= {"DV": 0.0, "VD": 180.0, "RT_LEL": 90.0, "LE_RTL": -90.0}
_NAMES = ("Primary", "Secondary")


class View(NamedTuple):
    """What a positioner's tags say of one frame. Each view is three rows: right, down and beam.

    Attributes:
        axes: The beam, and a detector square to it, as seen from behind the detector.
        start: The same at the first frame, which PatientOrientation describes.
        tilt: The degrees that a column tilts the beam toward the head, over a horizontal detector.
        needs_letters: Whether nothing but PatientOrientation tells how the image is turned.
    """

    axes: Float[np.ndarray, "3 3"]
    start: Float[np.ndarray, "3 3"]
    tilt: Any = 0.0
    needs_letters: bool = False


def positioner_of(frame: Frame) -> str:
    """The PositionerType, or the only one that a file without that tag can have, or ""."""
    modality = frame.word("Modality")
    is_named_radiograph = modality == "CR" and frame.word("ViewPosition") in _VIEWS
    usual = {"MG": "MAMMOGRAPHIC", "PX": "PANORAMIC", "DX": "", "IO": ""}.get(modality, "CARM")
    return frame.word("PositionerType") or ("" if is_named_radiograph else usual)


def view_of(frame: Frame, given: Given, is_alone: bool) -> tuple[View | None, dict[str, Any]]:
    """The frame's view, and the values that it needs, by "Tag (argument)".

    `is_alone` says that no other frame of the file is read with the same arguments.
    """
    if given.position is not None and not _has_isocenter_system(frame):
        raise ValueError(
            "position applies only to an RT image, and to Enhanced XA with an isocenter reference "
            "system: other angles are measured about the patient, however they lie"
        )
    kind = positioner_of(frame)
    if kind == "MAMMOGRAPHIC" and given.primary is None and given.secondary is None:
        return _mammographic(frame)
    stated: list[Any] = [None, None]
    if kind == "CARM":
        stated[:] = (frame.number(f"Positioner{name}Angle") for name in _NAMES)
    is_named_view = stated[0] is None and frame.word("ViewPosition") in _VIEWS
    if is_named_view:
        stated[:] = _VIEWS[frame.word("ViewPosition")], stated[1] or 0.0
    tilt = frame.number("ColumnAngulationPatient")
    is_tilted = bool(tilt or frame.number("ColumnAngulation"))
    is_tilted &= frame.word("PositionerType") in ("COLUMN", "")
    if is_tilted:  # ColumnAngulation is measured on the table, not on the patient.
        stated[1] = tilt
    angles = [first(given.primary, stated[0]), first(given.secondary, stated[1])]
    turns = [_turns(frame, name) if kind == "CARM" else (0.0, 0.0) for name in _NAMES]
    for axis, angle in enumerate((given.primary, given.secondary)):
        if turns[axis] is None and angle is not None and is_alone:
            turns[axis] = (0.0, 0.0)  # With no increments, the angle is that of this frame.
    whose = "" if kind == "CARM" else " of a C-arm"
    secondary = "ColumnAngulationPatient" if is_tilted else f"PositionerSecondaryAngle{whose}"
    up = _up(frame, given)
    needs = {
        f"PositionerPrimaryAngle{whose} (primary)": angles[0],
        f"{secondary} (secondary)": angles[1],
        "PositionerPrimaryAngleIncrement (primary, for one frame)": turns[0],
        "PositionerSecondaryAngleIncrement (secondary, for one frame)": turns[1],
        "PatientPosition (position)": up,
    }
    if up is None or any(value is None for value in needs.values()):
        return None, needs
    start, axes = (_carm(*np.add(angles, turn)) for turn in np.transpose(np.array(turns)))
    if _has_isocenter_system(frame):
        roll = about(2, -(frame.number("PositionerIsocenterDetectorRotationAngle") or 0))
        start, axes = (roll @ _upright(view, up) for view in (start, axes))
    needs_letters = (is_named_view and given.primary is None) or kind == "MAMMOGRAPHIC"
    return View(axes, start, angles[1] if is_tilted else 0.0, needs_letters), needs


def _carm(primary: Any, secondary: Any) -> Float[np.ndarray, "3 3"]:
    """The right, down and beam of `Camera.carm`."""
    frontal = np.array([[1.0, 0, 0], [0, 0, -1], [0, -1, 0]])
    return frontal @ (about(2, primary) @ about(0, -secondary)).T


def _upright(
    view: Float[np.ndarray, "3 3"], up: Float[np.ndarray, "3"]
) -> Float[np.ndarray, "3 3"]:
    """The view, turned about its beam until the direction `up` points up in the image."""
    right = np.cross(up, view[2])
    if (size := np.linalg.norm(right)) < 1e-6:
        return view
    return np.array([right / size, np.cross(right / size, view[2]), view[2]])


def _turns(frame: Frame, name: str) -> Any:
    """The degrees to add to an angle at the first frame and at this one, or None if unknown."""
    if "PerFrameFunctionalGroupsSequence" in frame.dataset:
        return 0.0, 0.0  # Each frame states its own angles.
    both = {n: frame.numbers(f"Positioner{n}AngleIncrement") for n in _NAMES}
    if (offsets := both[name]) is None:
        is_untold = all(offsets is None for offsets in both.values())
        is_moving = frame.word("PositionerMotion") == "DYNAMIC"
        return None if is_untold and is_moving and frame.index else (0.0, 0.0)
    if offsets.size == 1:
        return 0.0, offsets[0] * frame.index
    is_whole = offsets.size == frame.number("NumberOfFrames")
    return (offsets[0], offsets[frame.index]) if is_whole else None


def _has_isocenter_system(frame: Frame) -> bool:
    return frame.number("PositionerIsocenterDetectorRotationAngle") is not None


def _up(frame: Frame, given: Given) -> Float[np.ndarray, "3"] | None:
    """The direction in the patient that a detector which is not rotated shows at its top.

    Enhanced XA measures that rotation from the room's long axis, Z (PS3.3 C.8.19.6.13.1). The
    room's and the table's axes are X to the table's left, Y down and Z to its head.
    """
    yaw, tilt, cradle = (
        frame.number(f"Table{name}Angle") or 0.0
        for name in ("HorizontalRotation", "HeadTilt", "CradleTilt")
    )
    lying = patient_from_table(frame, given.position)
    if lying is None and are_same_angle([0, yaw, tilt]):
        lying = patient_from_table(frame, "HFS")  # As in plain XA, the head is taken to be up.
    if lying is None:
        return None
    x, y, z = (about(1, yaw) @ about(0, tilt) @ about(2, -cradle))[2]
    is_past_the_pole = abs(frame.number("PositionerIsocenterSecondaryAngle") or 0) > 90
    return lying @ (x, z, -y) * (-1 if is_past_the_pole else 1)


def _mammographic(frame: Frame) -> tuple[View | None, dict[str, Any]]:
    """The angles place the source, from above a standing patient (PS3.3 C.8.11.7)."""
    primary, secondary = (frame.number(f"Positioner{name}Angle") for name in _NAMES)
    to_left = {"CC": 1, "CW": -1}.get(frame.word("PositionerPrimaryAngleDirection"))
    if primary is not None and primary % 180 == 0:
        to_left = 1
    needs = {
        "PositionerPrimaryAngle (primary and secondary)": primary,
        "PositionerPrimaryAngleDirection (primary and secondary)": to_left if primary else 1,
    }
    if primary is None or to_left is None:
        return None, needs
    axes = _carm(0, -90) @ (about(1, to_left * primary) @ about(0, -(secondary or 0))).T
    return View(axes, axes, needs_letters=True), needs
