"""Cameras: where each point of the world falls on a detector."""

import dataclasses
import operator
from collections.abc import Sequence
from typing import Any, final

import equinox as eqx
import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Float

from .checks import Numbers, check_invertible, check_single, checked, is_traced
from .linalg import apply, invert, length, matmul, transform, unit
from .pose import checked_points
from .summary import opaque, point, sides, single

#: The most rows or columns that a detector may have.
MAX_SIDE = 16384
# The widest limits that `within` takes.
_WIDEST = (30, 200, 0.3)


@final
class Camera(eqx.Module):
    """The geometry of one X-ray: where each point of the cameras' world falls on the detector.

    Build one with `carm`, `from_vectors`, `from_intrinsics`, `from_matrix` or `parallel`. Every
    point and vector that a camera takes or returns is in the cameras' world, in mm.

    Attributes:
        matrix: Takes (x, y, z, 1) to (column, row, 1) times a depth that is positive in front of
            the source. It may have any positive scale, and either handedness, since an image may be
            mirrored. Whole coordinates are pixel centers. For a parallel beam, its last row is (0,
            0, 0, 1).
        shape: The detector's (rows, columns).
        is_parallel: Whether the rays are parallel, instead of spreading from a source.
        limits: How far the camera may be off, as the arguments of `within`. It is None for an exact
            camera.
    """

    matrix: Float[Array, "*batch 3 4"]
    shape: tuple[int, int] = eqx.field(static=True)
    is_parallel: bool = eqx.field(static=True, default=False)
    limits: tuple[float, float, float] | None = eqx.field(static=True, default=None)

    @classmethod
    def from_matrix(cls, matrix: Numbers, shape: Sequence[Any]) -> "Camera":
        """From a [3, 4] projection matrix and the detector's (rows, columns)."""
        matrix = checked("a camera's matrix", matrix, (3, 4))
        if not is_traced(matrix) and not np.asarray(matrix)[2, :3].any():
            raise ValueError(
                "this camera matrix has no source; for a parallel beam use Camera.parallel"
            )
        check_invertible("the camera's matrix", matrix)
        return cls(matrix, _checked_shape(shape))

    @classmethod
    def from_intrinsics(
        cls, intrinsics: Numbers, rotation: Numbers, translation: Numbers, shape: Sequence[Any]
    ) -> "Camera":
        """From the intrinsic matrix K [3, 3], a rotation R [3, 3] and a translation t [3].

        As in OpenCV, a point x of the cameras' world falls on the pixel K (R x + t).
        """
        rotation = checked("rotation", rotation, (3, 3))
        translation = checked("translation", translation, (3,))
        extrinsics = jnp.concatenate([rotation, translation[:, None]], axis=1)
        return cls.from_matrix(matmul(checked("intrinsics", intrinsics, (3, 3)), extrinsics), shape)

    @classmethod
    def from_vectors(
        cls,
        *,
        source: Numbers,
        detector: Numbers,
        column_step: Numbers,
        row_step: Numbers,
        shape: Sequence[Any],
    ) -> "Camera":
        """From the positions of the source and the detector, in the cameras' world (mm).

        Args:
            source: The X-ray source.
            detector: The center of the detector.
            column_step: The vector from a pixel's center to that of the next column.
            row_step: The vector from a pixel's center to that of the next row.
            shape: The detector's (rows, columns).
        """
        shape = _checked_shape(shape)
        vectors = _vectors(
            source=source, detector=detector, column_step=column_step, row_step=row_step
        )
        source, detector, column_step, row_step = vectors
        axes = jnp.stack([column_step, row_step, detector - source], axis=1)
        check_invertible("the frame of column_step, row_step and detector - source", axes)
        return cls(_cone(axes, source, _middle(shape)), shape)

    @classmethod
    def parallel(
        cls,
        *,
        direction: Numbers,
        detector: Numbers,
        column_step: Numbers,
        row_step: Numbers,
        shape: Sequence[Any],
    ) -> "Camera":
        """A parallel beam along `direction`. The other arguments are those of `from_vectors`.

        It has no source, so its rays are whole lines.
        """
        shape = _checked_shape(shape)
        direction, detector, column_step, row_step = _vectors(
            direction=direction, detector=detector, column_step=column_step, row_step=row_step
        )
        axes = jnp.stack([column_step, row_step, direction], axis=1)
        check_invertible("the frame of column_step, row_step and direction", axes)
        linear = invert(axes).at[2].set(0)
        offset = _middle(shape) - apply(linear, detector)
        return cls(jnp.concatenate([linear, offset[:, None]], axis=1), shape, is_parallel=True)

    @classmethod
    def carm(
        cls,
        *,
        sdd: Numbers,
        sod: Numbers,
        shape: Sequence[Any],
        spacing: Numbers,
        primary: Numbers = 0.0,
        secondary: Numbers = 0.0,
        isocenter: Numbers = (0.0, 0.0, 0.0),
    ) -> "Camera":
        """A C-arm, with DICOM's angles and the image as shown: seen from the detector, head up.

        Args:
            sdd: The distance from the source to the detector, in mm.
            sod: The distance from the source to the isocenter, in mm.
            shape: The detector's (rows, columns).
            spacing: The mm on the detector between (rows, columns), or one number for both.
            primary: The degrees by which the detector is turned about the patient's long axis. 0 is
                in front of the patient, and +90 is to their left (LAO).
            secondary: The degrees by which the detector is tilted toward the head (cranial).
            isocenter: The point that the C-arm turns about, in the cameras' world (LPS mm).
        """
        shape = _checked_shape(shape)
        spacing = checked("spacing", spacing)
        spacing = checked("spacing", [spacing] * 2 if spacing.ndim == 0 else spacing, (2,))
        distances = checked("(sdd, sod)", [sdd, sod], (2,))
        for name, values in (("sdd and sod", distances), ("spacing", spacing)):
            if not is_traced(values) and np.asarray(values).min() <= 0:
                raise ValueError(f"{name} must be positive, not {np.asarray(values).tolist()}")
        degrees = checked("(primary, secondary)", [primary, secondary], (2,))
        isocenter = checked("isocenter", isocenter, (3,))
        return cls(_carm(distances, degrees, isocenter, spacing, _middle(shape)), shape)

    def within(self, degrees: float = 2.0, mm: float = 10.0, focal: float = 0.01) -> "Camera":
        """This camera, marked as known only within limits.

        A C-arm sags and its header is rounded, so several views seldom agree on one pose.
        `register` corrects such a camera within its limits, and includes the remaining doubt in the
        covariance. The defaults suit a camera from a C-arm's DICOM header.

        Args:
            degrees: How far it may be turned about each axis, around what it looks at.
            mm: How far it may be shifted along each axis.
            focal: How far its focal length, or its pixel spacing, may be off, as a fraction: 0.01
                is 1%.
        """
        limits = float(degrees), float(mm), float(focal)
        if not all(0 <= limit <= most for limit, most in zip(limits, _WIDEST, strict=True)):
            raise ValueError(
                "a camera's limits are 0 to {:g} degrees, 0 to {:g} mm and 0 to {:g} of the focal "
                "length, not {:g}, {:g} and {:g}".format(*_WIDEST, *limits)
            )
        return dataclasses.replace(self, limits=limits if any(limits) else None)

    def exact(self) -> "Camera":
        """This camera without limits, so that `register` takes it as it is."""
        return self.within(0, 0, 0)

    @property
    def normalized(self) -> Float[Array, "3 4"]:
        """`matrix`, scaled so that its last row gives the depth in mm (1 for a parallel beam)."""
        check_single("camera", self.matrix)
        if self.is_parallel:
            return self.matrix
        matrix = self.matrix / jax.lax.stop_gradient(jnp.abs(self.matrix[2, :3]).max())
        return matrix / length(matrix[2, :3])

    @property
    def source(self) -> Float[Array, "3"]:
        """The X-ray source, in the cameras' world (mm)."""
        if self.is_parallel:
            raise ValueError("a parallel beam has no source")
        return self.rays(jnp.zeros(2, jnp.float32))[0]

    @property
    def direction(self) -> Float[Array, "3"]:
        """The unit vector along which depth grows: the principal ray of a cone beam."""
        if self.is_parallel:
            return unit(jnp.cross(self.matrix[0, :3], self.matrix[1, :3]))
        return self.normalized[2, :3]

    def project(self, points: Numbers) -> Float[Array, "*n 2"]:
        """The pixel (column, row) of each point [..., 3] in the cameras' world."""
        check_single("camera", self.matrix)
        scaled = transform(self.matrix, checked_points(points))
        return scaled[..., :2] / scaled[..., 2:]

    def rays(self, pixels: Numbers) -> tuple[Float[Array, "*n 3"], Float[Array, "*n 3"]]:
        """The `origin` and `direction` of the ray through each pixel [..., (column, row)].

        Its points are `origin + depth * direction`, in the cameras' world.
        """
        pixels = checked("pixels", pixels)
        homogeneous = jnp.concatenate([pixels, jnp.ones_like(pixels[..., :1])], axis=-1)
        origins, directions = (apply(part, homogeneous) for part in self.ray_matrices())
        return origins, directions

    def ray_matrices(self) -> tuple[Float[Array, "3 3"], Float[Array, "3 3"]]:
        """The matrices that take (column, row, 1) to the origin and to the direction of `rays`."""
        matrix = self.normalized
        last = np.array([0, 0, 1], np.float32)
        if self.is_parallel:
            inverse = invert(jnp.asarray(matrix)[:, :3].at[2].set(self.direction))
            corner = -apply(inverse[:, :2], matrix[:2, 3])
            return inverse.at[:, 2].set(corner), self.direction[:, None] * last
        inverse = invert(matrix[:, :3])
        return -apply(inverse, matrix[:, 3])[:, None] * last, inverse

    def pixel_size(self, point: Numbers) -> Float[Array, ""]:
        """The size of a pixel in mm, at the depth of a `point` [3] in the cameras' world.

        It is the side of a square with the pixel's area.
        """
        matrix = self.normalized
        depth = transform(matrix, checked("point", point, (3,)))[2]
        per_area = jnp.sum(jnp.cross(matrix[0, :3], matrix[1, :3]) * self.direction)
        return jnp.abs(depth) / jnp.sqrt(jnp.abs(per_area))

    def crop(self, corner: Numbers, shape: Sequence[Any]) -> "Camera":
        """The camera of a part of the image, whose first pixel is at `corner` (row, column)."""
        return self.window(corner, (1.0, 1.0), shape)

    def resize(self, shape: Sequence[Any]) -> "Camera":
        """The same field of view, divided into another number of (rows, columns)."""
        step = np.divide(self.shape, _checked_shape(shape))
        return self.window((step - 1) / 2, step, shape)

    def window(self, corner: Numbers, step: Numbers, shape: Sequence[Any]) -> "Camera":
        """The camera whose pixel (row, column) is this one's `corner + step * (row, column)`."""
        corner, step = checked("corner", corner, (2,)), checked("step", step, (2,))
        matrix = _window(self.matrix, corner, step)
        return dataclasses.replace(self, matrix=matrix, shape=_checked_shape(shape))

    def __repr__(self) -> str:
        matrix = single(self.matrix, 2)
        if matrix is None:
            return opaque("Camera", self.matrix, 2)
        pixels = f"{sides(self.shape)} pixels"
        if self.limits is not None:
            pixels += ", within {:g} degrees, {:g} mm and {:.1%}".format(*self.limits)
        if self.is_parallel or not np.isfinite(matrix).all():
            return f"Camera({pixels}, {'parallel beam' if self.is_parallel else 'not finite'})"
        source = -np.linalg.pinv(matrix[:, :3].astype(float)) @ matrix[:, 3]
        return f"Camera({pixels}, source at {point(source)} mm)"


def _checked_shape(shape: Sequence[Any]) -> tuple[int, int]:
    if len(shape) != 2 or not all(1 <= size <= MAX_SIDE for size in shape):
        raise ValueError(f"shape must be (rows, columns), each from 1 to {MAX_SIDE}, not {shape}")
    return operator.index(shape[0]), operator.index(shape[1])


def _vectors(**named: Numbers) -> list[Float[Array, "3"]]:
    return [checked(name, vector, (3,)) for name, vector in named.items()]


def _middle(shape: tuple[int, int]) -> Float[np.ndarray, "3"]:
    """(column, row, 1) of the detector's center."""
    return np.array([(shape[1] - 1) / 2, (shape[0] - 1) / 2, 1], np.float32)


@jax.jit
def _cone(
    axes: Float[Array, "3 3"], source: Float[Array, "3"], middle: Float[Array, "3"]
) -> Float[Array, "3 4"]:
    """The matrix, scaled to depths in mm, of a column step, a row step and the central ray."""
    linear = invert(axes)
    linear = linear.at[:2].add(middle[:2, None] * linear[2]) / length(linear[2])
    return jnp.concatenate([linear, -apply(linear, source)[:, None]], axis=1)


@jax.jit
def _carm(
    distances: Float[Array, "2"],
    degrees: Float[Array, "2"],
    isocenter: Float[Array, "3"],
    spacing: Float[Array, "2"],
    middle: Float[Array, "3"],
) -> Float[Array, "3 4"]:
    sin, cos = jnp.sin(jnp.radians(degrees)), jnp.cos(jnp.radians(degrees))
    beam = jnp.stack([sin[0] * cos[1], -cos[0] * cos[1], sin[1]])
    right = jnp.stack([cos[0], sin[0], jnp.zeros_like(sin[0])])
    down = jnp.cross(right, beam)
    axes = jnp.stack([spacing[1] * right, spacing[0] * down, distances[0] * beam], axis=1)
    return _cone(axes, isocenter - distances[1] * beam, middle)


@jax.jit
def _window(
    matrix: Float[Array, "3 4"], corner: Float[Array, "2"], step: Float[Array, "2"]
) -> Float[Array, "3 4"]:
    return matrix.at[:2].set((matrix[:2] - corner[::-1, None] * matrix[2]) / step[::-1, None])
