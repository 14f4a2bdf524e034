"""Cameras as text: a bare matrix, XMALab's MayaCam 1 and 2, and JointTrack's calibrations."""

import re
from pathlib import Path

import numpy as np
from jaxtyping import Float

from ..geometry.camera import Camera
from .cells import read_text
from .text import parse_rows

_JOINTTRACK = re.compile(r"\W*JTA?_INTCALIB(_BIPLANE)?\b", re.IGNORECASE)


def camera_of_numbers(path: Path, shape: tuple[int, ...] | None) -> Camera:
    """The camera of a MayaCam file or a bare matrix, told apart by the lengths of their rows."""
    rows = list(parse_rows(read_text(path)).values())
    lengths, numbers = [len(row) for row in rows], np.concatenate(rows)
    if lengths[:7] == [2] + [3] * 6 and numbers.size == 23:
        size, intrinsics, rotation, shift = np.split(numbers, (2, 11, 20))
        size = (int(size[1]), int(size[0]))
        return Camera.from_intrinsics(intrinsics.reshape(3, 3), rotation.reshape(3, 3), shift, size)
    if lengths == [3] * 5:
        return _mayacam_1(numbers.reshape(5, 3))
    if lengths not in ([4, 4, 4], [12]):
        raise ValueError(
            f"a camera is three rows of four numbers, but the file has rows of {lengths[:12]}"
        )
    if shape is None:
        raise ValueError("a bare camera matrix needs the image's shape (rows, columns)")
    return Camera.from_matrix(numbers.reshape(3, 4), shape)


def is_jointtrack(path: Path) -> bool:
    """Whether a file opens with the keyword of JointTrack's calibrations."""
    is_other = path.suffix.lower() in (".json", ".npz")
    return not is_other and _JOINTTRACK.match(read_text(path)) is not None


def jointtrack_cameras(path: Path, shape: tuple[int, ...] | None) -> list[Camera]:
    """The one or two cameras of a JointTrack calibration. The world is the first camera's frame."""
    keyword = _JOINTTRACK.match(text := read_text(path))
    assert keyword is not None
    numbers = np.concatenate(list(parse_rows(text[keyword.end() :]).values()))
    count = 20 if keyword[1] else 4
    if len(numbers) != count:
        raise ValueError(f"{keyword[0].strip()} takes {count} numbers, not {len(numbers)}")
    if shape is None:
        raise ValueError("JointTrack's calibration needs the image's shape (rows, columns)")
    views = [(numbers[:4], np.eye(3), np.zeros(3))]
    if keyword[1]:
        axes = numbers[11:].reshape(3, 3)
        if not np.allclose(axes @ axes.T, np.eye(3), atol=2e-3):
            raise ValueError("the last nine numbers, the second camera's axes, are not orthonormal")
        views.append((numbers[4:8], axes, numbers[8:11]))
    cameras = []
    for (distance, right, up, pitch), axes, source in views:
        if min(distance, pitch) <= 0:
            raise ValueError(
                f"the principal distance and the pixel's size must be positive, not {distance:g} "
                f"and {pitch:g}"
            )
        center = (shape[1] - 1) / 2 + right / pitch, (shape[0] - 1) / 2 - up / pitch
        cameras.append(_looking_along_minus_z(distance / pitch, center, axes, source, shape))
    return cameras


def _mayacam_1(rows: Float[np.ndarray, "5 3"]) -> Camera:
    """The camera of a MayaCam 1 file. As in Autoscoper, its film plane and scale are not used."""
    from scipy.spatial.transform import Rotation

    source, degrees, _, (right, up, depth), (_, *size) = rows
    if depth == 0 or any(side < 0 or side % 1 for side in size):
        raise ValueError(
            "five rows of three numbers are read as MayaCam 1, whose fourth row must end in the "
            "focal length, and whose fifth in the image's width and height"
        )
    width, height = (int(side) or 1024 for side in size)
    axes = Rotation.from_euler("xyz", degrees, degrees=True).as_matrix()
    # The principal point counts from 1, and from the bottom left.
    return _looking_along_minus_z(-depth, (right - 1, height - up), axes, source, (height, width))


def _looking_along_minus_z(
    focal: float,
    center: tuple[float, float],
    axes: Float[np.ndarray, "3 3"],
    source: Float[np.ndarray, "3"],
    shape: tuple[int, ...],
) -> Camera:
    """A camera whose own x is to the right and y up. `axes` has its x, y and z as columns."""
    linear = np.array([[focal, 0, -center[0]], [0, -focal, -center[1]], [0, 0, -1]]) @ axes.T
    return Camera.from_matrix(np.column_stack([linear, -linear @ source]), shape)
