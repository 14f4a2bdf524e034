"""Cameras and poses to and from DiffDRR, nanodrr, RTK and OpenCV, none of which is imported.

Those tools keep the volume still and move the camera. So each `to_*` folds the pose into the
camera, each `from_*` gives a camera whose world is the CT's frame, and `pose_between` turns such a
camera back into a pose.
"""

from collections.abc import Sequence
from typing import Any

import numpy as np
from jaxtyping import Float

from ..geometry.calibration import decompose
from ..geometry.camera import Camera
from ..geometry.checks import Numbers, checked
from ..geometry.pose import Pose
from .space import LPS_FROM_RAS

_REORIENT = {
    "AP": np.array([[1.0, 0, 0], [0, 0, -1], [0, 1, 0]]),
    "PA": np.array([[1.0, 0, 0], [0, 0, 1], [0, 1, 0]]),
    None: np.eye(3),
}
_RAS = LPS_FROM_RAS[:3, :3]


def pose_between(camera: Camera, moved: Camera) -> Pose:
    """The pose at which `camera` sees the CT just as `moved` sees it at the identity pose."""
    (intrinsics, axes, source), (other, other_axes, other_source) = _parts(camera), _parts(moved)
    if np.abs(intrinsics - other).max() > 1e-3 * intrinsics[0, 0]:
        raise ValueError("the cameras differ in focal length or principal point, so no pose fits")
    turn = axes.T @ other_axes
    return Pose.from_matrix(_affine(turn, source - turn @ other_source))


def to_opencv(camera: Camera, pose: Pose | None = None) -> dict[str, np.ndarray]:
    """`cameraMatrix`, `rvec` and `tvec` for `cv2.projectPoints`, on points in the CT's frame.

    A mirrored camera, as every image shown from the detector's side has, gets a negative `fx`.
    """
    intrinsics, axes, source = _parts(camera, pose)
    signs = np.array([np.sign(np.linalg.det(axes)), 1, 1])
    turn = signs[:, None] * axes
    vector = np.asarray(Pose.from_matrix(_affine(turn, np.zeros(3))).log()[:3], float)
    return {"cameraMatrix": intrinsics * signs, "rvec": vector, "tvec": -turn @ source}


def from_opencv(
    cameraMatrix: Numbers, rvec: Numbers, tvec: Numbers, shape: Sequence[Any]
) -> Camera:
    """The camera of OpenCV's parameters, for an undistorted image of (rows, columns)."""
    turn = Pose.exp([*np.asarray(checked("rvec", np.ravel(np.asarray(rvec)), (3,))), 0, 0, 0])
    return Camera.from_intrinsics(cameraMatrix, turn.rotation, np.ravel(np.asarray(tvec)), shape)


def to_nanodrr(camera: Camera, pose: Pose | None = None) -> dict[str, np.ndarray]:
    """`k_inv` [3, 3] and `rt_inv` [4, 4] for `nanodrr.drr.render`, which wants them batched."""
    intrinsics, axes, source = _parts(camera, pose)
    intrinsics[:2, 2] += 0.5
    return {"k_inv": np.linalg.inv(intrinsics), "rt_inv": _affine(_RAS @ axes.T, _RAS @ source)}


def from_nanodrr(k_inv: Any, rt_inv: Any, shape: Sequence[Any]) -> Camera:
    """The camera of nanodrr's matrices, for an image of (rows, columns)."""
    intrinsics, frame = np.linalg.inv(_matrix("k_inv", k_inv, 3)), _matrix("rt_inv", rt_inv, 4)
    intrinsics[:2, 2] -= 0.5
    return Camera.from_matrix(intrinsics @ np.linalg.inv(LPS_FROM_RAS @ frame)[:3], shape)


def to_diffdrr(
    camera: Camera,
    pose: Pose | None = None,
    *,
    sdd: float | int,
    center: Numbers,
    orientation: str | None = "AP",
) -> tuple[dict[str, Any], Float[np.ndarray, "4 4"]]:
    """The keywords of `diffdrr.drr.DRR`, and the matrix for its `RigidTransform`.

    Args:
        camera: The view.
        pose: Where the volume sits in the camera's world.
        sdd: The depth in mm at which to put the detector. DiffDRR's rays end there.
        center: The point of the CT's frame, in LPS, that `diffdrr.data.read` moved to the origin:
            `volume.center`, or (0, 0, 0) with `center_volume=False`.
        orientation: As given to `diffdrr.data.read`.
    """
    intrinsics, axes, source = _parts(camera, pose)
    reorient = _reorient(orientation)
    is_reversed = bool(np.linalg.det(axes) * np.linalg.det(reorient) > 0)
    signs = np.array([-1.0 if is_reversed else 1.0, -1, 1])
    pitch = sdd / np.diag(intrinsics)[:2]
    offset = signs[:2] * pitch * ((np.array(camera.shape[::-1]) - 1) / 2 - intrinsics[:2, 2])
    lengths = zip(("sdd", "delx", "dely", "x0", "y0"), (sdd, *pitch, *offset), strict=True)
    keywords: dict[str, Any] = {name: float(value) for name, value in lengths}
    keywords |= {"height": camera.shape[0], "width": camera.shape[1], "reverse_x_axis": is_reversed}
    shift = _RAS @ (source - np.asarray(checked("center", center, (3,))))
    return keywords, _affine(_RAS @ (axes.T * signs) @ reorient.T, shift)


def from_diffdrr(
    matrix: Any,
    *,
    center: Numbers,
    sdd: float | int,
    height: int,
    delx: float | int,
    width: int | None = None,
    dely: float | int | None = None,
    x0: float | int = 0.0,
    y0: float | int = 0.0,
    reverse_x_axis: bool = True,
    orientation: str | None = "AP",
) -> Camera:
    """The camera of a DiffDRR pose's `matrix` and the keywords of its `DRR`; see `to_diffdrr`."""
    frame = LPS_FROM_RAS @ _matrix("the pose's matrix", matrix, 4)
    axes = frame[:3, :3] @ _reorient(orientation)
    source = frame[:3, 3] + np.asarray(checked("center", center, (3,)))
    return Camera.from_vectors(
        source=source,
        detector=source + axes @ (x0, y0, sdd),
        column_step=axes[:, 0] * (-delx if reverse_x_axis else delx),
        row_step=-axes[:, 1] * (dely or delx),
        shape=(height, width or height),
    )


def to_rtk(
    camera: Camera, pose: Pose | None = None, *, sdd: float | int
) -> tuple[list[list[float]], list[float]]:
    """The four vectors for RTK's `AddProjection`, and the spacing of its image, with origin 0.

    They are the source, the first pixel, and the directions of growing column and row, in the CT's
    frame. `sdd` is the depth in mm at which to put the detector; RTK's rays end there.
    """
    intrinsics, axes, source = _parts(camera, pose)
    corner = source + sdd * axes.T @ np.linalg.inv(intrinsics)[:, 2]
    return np.array([source, corner, *axes[:2]]).tolist(), (sdd / np.diag(intrinsics)[:2]).tolist()


def from_rtk(geometry: Any, projections: Any, index: int = 0) -> Camera:
    """The camera of one view of an RTK geometry, on the grid of the ITK image `projections`."""
    frame = geometry.GetProjectionCoordinatesToFixedSystemMatrix(index)
    frame = np.array([[frame(row, column) for column in range(4)] for row in range(3)])
    if (
        geometry.GetRadiusCylindricalDetector()
        or not geometry.GetSourceToDetectorDistances()[index]
    ):
        raise ValueError("only RTK's cone beam on a flat detector can be converted")
    columns, rows = list(projections.GetLargestPossibleRegion().GetSize())[:2]
    corner, right, below = (
        frame @ (*list(projections.TransformIndexToPhysicalPoint([*pixel, 0]))[:2], 0, 1)
        for pixel in ((0, 0), (1, 0), (0, 1))
    )
    right, below = right - corner, below - corner
    return Camera.from_vectors(
        source=list(geometry.GetSourcePosition(index))[:3],
        detector=corner + (columns - 1) / 2 * right + (rows - 1) / 2 * below,
        column_step=right,
        row_step=below,
        shape=(rows, columns),
    )


def _parts(
    camera: Camera, pose: Pose | None = None
) -> tuple[Float[np.ndarray, "3 3"], Float[np.ndarray, "3 3"], Float[np.ndarray, "3"]]:
    if camera.is_parallel:
        raise ValueError("a parallel beam has no source, so it cannot be converted")
    moved = np.eye(4) if pose is None else np.asarray(pose.matrix, float)
    intrinsics, axes, source = decompose(np.asarray(camera.matrix, float) @ moved)
    shear = abs(intrinsics[0, 1] / intrinsics[1, 1]) * camera.shape[0] / 2
    if shear > 0.1:
        raise ValueError(
            f"the camera's rows are not square to its columns (by {shear:.2g} pixels at the edge), "
            "which the other tools cannot express"
        )
    intrinsics[0, 1] = 0
    return intrinsics, axes, source


def _reorient(orientation: str | None) -> Float[np.ndarray, "3 3"]:
    if orientation not in _REORIENT:
        raise ValueError(f"orientation must be 'AP', 'PA' or None, not {orientation!r}")
    return _REORIENT[orientation]


def _matrix(name: str, value: Any, size: int) -> Float[np.ndarray, "n n"]:
    """One matrix, from an array or a tensor that may be a batch of one."""
    value = value.tolist() if hasattr(value, "tolist") else value
    return np.asarray(checked(name, np.squeeze(value), (size, size)), float)


def _affine(linear: Float[np.ndarray, "3 3"], shift: Float[np.ndarray, "3"]) -> np.ndarray:
    return np.vstack([np.column_stack([linear, shift]), (0, 0, 0, 1)])
