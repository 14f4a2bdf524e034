"""Fitting a camera to known points, and decomposing one. Both run in NumPy, outside jit."""

from collections.abc import Sequence
from typing import Any

import numpy as np
from jaxtyping import Float

from .camera import Camera
from .checks import Numbers, checked

# Past this share of the image's side, errors are wrong pairs and not noise.
_WORST_FIT = 0.02


def calibrate(points: Numbers, pixels: Numbers, shape: Sequence[Any]) -> Camera:
    """Fit a camera to points of known position, such as a phantom's beads, and their pixels.

    A direct linear transform (DLT) starts a least-squares fit of the source, the detector's
    orientation, two focal lengths and the principal point. The image may be mirrored.

    Args:
        points: Six or more points [n, 3] in mm, not all in one plane. The frame that they are in
            becomes the camera's world.
        pixels: Where the image shows them, as [n, (column, row)].
        shape: The image's (rows, columns).
    """
    world = np.asarray(checked("points", points, (None, 3)), float)
    image = np.asarray(checked("pixels", pixels, (len(world), 2)), float)
    if len(np.unique(world, axis=0)) < 6:
        raise ValueError("calibration needs at least 6 different points")
    extents = np.linalg.svd(world - world.mean(0), compute_uv=False)
    if extents[2] <= 0.01 * extents[0]:
        raise ValueError("the points lie in one plane, which leaves the camera undetermined")
    if not np.ptp(image, axis=0).all():
        raise ValueError("the pixels lie on one line, which leaves the camera undetermined")
    matrix, errors = _refine(_linear_fit(world, image), world, image)
    error = np.sqrt(np.mean(errors**2) * 2)
    if not error <= _WORST_FIT * max(shape):
        raise ValueError(
            f"no camera fits these pairs: the best is off by {error:.3g} pixels. Check that points "
            "and pixels are in the same order"
        )
    return Camera.from_matrix(matrix, shape)


def decompose(
    matrix: Float[np.ndarray, "3 4"],
) -> tuple[Float[np.ndarray, "3 3"], Float[np.ndarray, "3 3"], Float[np.ndarray, "3"]]:
    """K, R and the source of a camera matrix `K R (x - source)`.

    K is upper triangular with a positive diagonal that ends in 1. The rows of R are the directions
    of growing column, row and depth; for a mirrored camera its determinant is -1.
    """
    turn, triangle = np.linalg.qr(matrix[::-1, :3].T)
    intrinsics, axes = triangle.T[::-1, ::-1], turn.T[::-1]
    signs = np.sign(np.diag(intrinsics))
    intrinsics, axes = intrinsics * signs, signs[:, None] * axes
    return intrinsics / intrinsics[2, 2], axes, -np.linalg.solve(matrix[:, :3], matrix[:, 3])


def _linear_fit(
    world: Float[np.ndarray, "n 3"], image: Float[np.ndarray, "n 2"]
) -> Float[np.ndarray, "3 4"]:
    """The direct linear transform, on coordinates scaled to unit size (Hartley and Zisserman)."""

    def scaling(points: Float[np.ndarray, "n d"]) -> Float[np.ndarray, "d+1 d+1"]:
        middle = points.mean(0)
        matrix = np.diag([*np.ones(len(middle)), np.std(points - middle)])
        matrix[:-1, -1] = -middle
        return matrix / matrix[-1, -1]

    from_world, from_image = scaling(world), scaling(image)
    x, u = _homogeneous(world) @ from_world.T, _homogeneous(image) @ from_image.T
    equations = np.block([[x, 0 * x, -u[:, :1] * x], [0 * x, x, -u[:, 1:2] * x]])
    _, sizes, solutions = np.linalg.svd(equations, full_matrices=False)
    if sizes[-2] < 1e-5 * sizes[0]:
        raise ValueError("the points leave the camera undetermined: too few lie off their plane")
    matrix = np.linalg.inv(from_image) @ solutions[-1].reshape(3, 4) @ from_world
    return matrix * np.sign(matrix[2] @ _homogeneous(world).mean(0))


def _refine(
    start: Float[np.ndarray, "3 4"],
    world: Float[np.ndarray, "n 3"],
    image: Float[np.ndarray, "n 2"],
) -> tuple[Float[np.ndarray, "3 4"], Float[np.ndarray, " m"]]:
    """Gauss-Newton on the errors in pixels, with the detector's rows square to its columns."""
    intrinsics, axes, source = decompose(start)

    def matrix(values: Float[np.ndarray, "10"]) -> Float[np.ndarray, "3 4"]:
        fx, fy, cx, cy = values[:4]
        cross = np.cross(np.eye(3), values[4:7])
        turn = np.linalg.solve(np.eye(3) - cross, np.eye(3) + cross)  # Cayley's rotation
        linear = np.array([[fx, 0, cx], [0, fy, cy], [0, 0, 1]]) @ turn @ axes
        return np.column_stack([linear, -linear @ values[7:]])

    def errors(values: Float[np.ndarray, "10"]) -> Float[np.ndarray, " m"]:
        scaled = _homogeneous(world) @ matrix(values).T
        return (scaled[:, :2] / scaled[:, 2:] - image).ravel()

    values = np.array([*np.diag(intrinsics)[:2], *intrinsics[:2, 2], 0, 0, 0, *source])
    for _ in range(30):
        slopes = [errors(values + step) - errors(values - step) for step in 1e-4 * np.eye(10)]
        step = np.linalg.lstsq(np.transpose(slopes) / 2e-4, -errors(values))[0]
        trials = [values + share * step for share in (0, 1, 0.3, 0.1, 0.01)]
        values = min(trials, key=lambda trial: np.sum(errors(trial) ** 2))
    return matrix(values), errors(values)


def _homogeneous(points: Float[np.ndarray, "n d"]) -> Float[np.ndarray, "n d+1"]:
    return np.column_stack([points, np.ones(len(points))])
