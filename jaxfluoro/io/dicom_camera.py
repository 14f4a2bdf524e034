"""The camera of a DICOM frame, and the world that it is in."""

from collections.abc import Sequence
from typing import Literal

from ..geometry.camera import Camera
from .dicom import Frame
from .dicom_carm import carm_camera
from .dicom_linac import linac_camera
from .dicom_positioner import positioner_of
from .given import Given, are_same_angle

#: Where a camera's world has its origin: see `world_of`.
type World = Literal["isocenter", "table", "volume"]

# The tag that each angle stands for.
_LINAC = {"gantry": "GantryAngle", "primary": "GantryAngle", "secondary": "GantryPitchAngle"}
_CARM = {"primary": "PositionerPrimaryAngle", "secondary": "PositionerSecondaryAngle"}
# The arguments of `Camera.within` by modality. A linac is checked against its isocenter, and a
# radiograph's tube and detector are placed by hand. Any other modality is taken for a C-arm's.
_CARM_LIMITS = (2, 10, 0.01)
_LIMITS = {"RTIMAGE": (0.5, 2, 0.005)} | dict.fromkeys(("DX", "CR", "MG", "IO"), (5, 30, 0.03))


def camera_of(frame: Frame, shape: tuple[int, int], given: Given, is_alone: bool) -> Camera | str:
    """The frame's camera or, if it has none, the tags that are missing.

    `is_alone` says that no other frame of the file is read with the same arguments. An argument
    that cannot apply to the frame is a `ValueError`.
    """
    if _is_linac(frame):
        return linac_camera(frame, shape, given)
    return carm_camera(frame, shape, given, is_alone)


def limits_of(frame: Frame) -> tuple[float, float, float]:
    """How well this modality's tags give the camera, as the arguments of `Camera.within`."""
    return _LIMITS.get(frame.word("Modality"), _CARM_LIMITS)


def origin_of(frame: Frame, given: Given) -> World:
    """Where the world of `camera_of` has its origin."""
    if _is_linac(frame):
        is_placed = given.isocenter is not None or frame.numbers("IsocenterPosition", 3) is not None
        return "volume" if is_placed else "isocenter"
    # In CR, as in XA, the distance to the patient ends at the center of the field of view.
    ends_at_table = frame.word("Modality") in ("DX", "MG", "IO")
    return "table" if ends_at_table and not frame.get("DistanceSourceToIsocenter") else "isocenter"


def differ_in(frames: Sequence[Frame], argument: str) -> bool:
    """Whether the frames state different angles, all of which this argument would replace."""
    tags = [
        _LINAC if _is_linac(frame) else _CARM if positioner_of(frame) == "CARM" else {}
        for frame in frames
    ]
    angles = [f.number(t[argument]) for f, t in zip(frames, tags, strict=True) if argument in t]
    return not are_same_angle([angle for angle in angles if angle is not None])


def _is_linac(frame: Frame) -> bool:
    return frame.word("Modality") == "RTIMAGE"
