"""Random views around a viewpoint, for training and for testing."""

import functools
from typing import final

import equinox as eqx
import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Float, PRNGKeyArray

from ..geometry.camera import Camera
from ..geometry.checks import Numbers, checked
from ..geometry.linalg import apply, matmul, unit
from ..geometry.pose import Pose

# A camera's matrix does not say where its detector is. The detector is assumed to be this many
# times as far from the source as the patient is, which is typical of a C-arm.
_MAGNIFICATION = 1.5
# Multiples of these, modulo 1, cover the C-arm's two angles evenly (the R2 low-discrepancy
# sequence, from the inverse powers of the plastic number).
_STRIDES = np.array([0.75487767, 0.56984029], np.float32)


@final
class ViewRange(eqx.Module):
    """How far random views may be from a viewpoint.

    By default the patient may be rotated by 10 degrees and shifted by 15 mm on each axis. With
    `ViewRange.paper()` the patient does not move.

    Attributes:
        source: The radius in mm of the ball in which the source moves.
        tilt: The largest rotation of the detector about each axis through its center, in degrees.
        degrees: The largest rotation of the patient about each axis. The pivot is the point on the
            central ray that is nearest to the center of the volume.
        mm: The largest shift of the patient along each axis.
        primary: The largest rotation of the C-arm about the patient's long axis, either way, in
            degrees.
        secondary: The largest rotation of the C-arm toward the head or the feet, in degrees.
        isocenter: The point that the C-arm rotates about, in the camera's world. The default is the
            patient's pivot.
    """

    source: float = eqx.field(static=True)
    tilt: float = eqx.field(static=True)
    degrees: float = eqx.field(static=True)
    mm: float = eqx.field(static=True)
    primary: float = eqx.field(static=True, default=0.0)
    secondary: float = eqx.field(static=True, default=0.0)
    isocenter: tuple[float, ...] | None = eqx.field(static=True, default=None)

    def __init__(
        self,
        source: float | int = 25.0,
        tilt: float | int = 5.0,
        degrees: float | int = 10.0,
        mm: float | int = 15.0,
        *,
        primary: float | int = 0.0,
        secondary: float | int = 0.0,
        isocenter: Numbers | None = None,
    ) -> None:
        self.source, self.tilt, self.degrees, self.mm = map(float, (source, tilt, degrees, mm))
        self.primary, self.secondary = float(primary), float(secondary)
        if not all(0 <= size < np.inf for size in self.sizes) or tilt > 45:
            raise ValueError(
                "the limits of a ViewRange must be finite and not negative, and tilt must be at "
                "most 45 degrees"
            )
        if primary > 180 or secondary > 90:
            raise ValueError("primary must be at most 180 degrees, and secondary at most 90")
        if isocenter is not None:
            isocenter = tuple(np.asarray(checked("isocenter", isocenter, (3,))).tolist())
        self.isocenter = isocenter

    @classmethod
    def paper(cls) -> "ViewRange":
        """The range of Russakoff et al.: the source and the detector move, but not the patient."""
        return cls(degrees=0, mm=0)

    @property
    def sizes(self) -> tuple[float, float, float, float, float, float]:
        """The limits (source, tilt, degrees, mm, primary, secondary)."""
        return self.source, self.tilt, self.degrees, self.mm, self.primary, self.secondary

    def scaled(self, factor: float | int) -> "ViewRange":
        """This range with every limit multiplied by `factor`. The paper's far views use 2."""
        *moves, primary, secondary = (factor * size for size in self.sizes)
        return ViewRange(*moves, primary=primary, secondary=secondary, isocenter=self.isocenter)


def training_range(view_range: ViewRange) -> ViewRange:
    """The range to train on. If the C-arm rotates, it replaces most of the patient's rotation.

    The views of a rotating C-arm are far apart. Its angles are sampled evenly, unlike the
    patient's, and do not rotate the image in its plane, so any image has a training view that it
    can be aligned with.
    """
    source, tilt, degrees, mm, primary, secondary = view_range.sizes
    if not (primary or secondary):
        return view_range
    moved_degrees = 0.7 * degrees
    angles = {
        "primary": min(primary + moved_degrees, 180),
        "secondary": min(secondary + moved_degrees, 90),
    }
    return ViewRange(
        source, tilt, degrees - moved_degrees, mm, **angles, isocenter=view_range.isocenter
    )


def sample_views(
    camera: Camera,
    center: Numbers,
    count: int = 80,
    view_range: ViewRange | None = None,
    *,
    key: PRNGKeyArray,
    head: Numbers = (0.0, 0.0, 1.0),
) -> Camera:
    """A stack of `count` cameras to `vmap` over, drawn uniformly from the range around `camera`.

    The patient's motion is applied to the cameras instead, so the volume keeps its pose. A parallel
    beam has no source to move, so the whole beam is tilted.

    Args:
        camera: The viewpoint.
        center: The center of the volume, in the camera's world. The patient rotates about the
            nearest point to it on the central ray.
        count: The number of views.
        view_range: The default is `ViewRange()`.
        key: A JAX random key.
        head: The direction of the patient's head in the camera's world, which defines the C-arm's
            angles.
    """
    view_range = view_range or ViewRange()
    center, head = checked("center", center, (3,)), checked("head", head, (3,))
    sizes, isocenter = checked("the range", view_range.sizes), view_range.isocenter
    isocenter = None if isocenter is None else checked("isocenter", isocenter)
    return _sample(camera, center, count, sizes, isocenter, head, key)


@eqx.filter_jit
def _sample(
    camera: Camera,
    center: Float[Array, "3"],
    count: int,
    sizes: Float[Array, "6"],
    isocenter: Float[Array, "3"] | None,
    head: Float[Array, "3"],
    key: PRNGKeyArray,
) -> Camera:
    origin, direction = camera.rays((np.array(camera.shape[::-1], np.float32) - 1) / 2)
    depth = jnp.sum((center - origin) * direction) / jnp.sum(direction**2)
    target, detector_depth = origin + depth * direction, _MAGNIFICATION * depth
    pivot, head = target if isocenter is None else isocenter, unit(head)
    # If the beam runs along the patient's long axis, the direction of the image's rows serves as
    # the axis of the secondary angle.
    side = unit(jnp.cross(head, unit(direction)) + 1e-4 * unit(camera.matrix[0, :3]))

    def view(random: Float[Array, "4 3"], angles: Float[Array, "2"]) -> Camera:
        (radius, height, around), (tilt, turn, shift) = random[0], sizes[1:4, None] * random[1:]
        ring = jnp.sqrt(1 - height**2)
        ball = jnp.stack([ring * jnp.cos(jnp.pi * around), ring * jnp.sin(jnp.pi * around), height])
        primary, secondary = sizes[4:] * angles
        turns = jnp.stack(
            [tilt, turn + camera.is_parallel * tilt, secondary * side, primary * head]
        )
        twists = jnp.pad(jnp.radians(turns), ((0, 0), (0, 3))).at[1, 3:].set(shift)
        poses = jax.vmap(Pose.exp)(twists, jnp.stack([target, target, pivot, pivot]))
        tilted, *motions = jnp.unstack(poses.matrix)
        moved = camera
        if not camera.is_parallel:
            across, down = apply(tilted[:3, :3], detector_depth * camera.ray_matrices()[1].T[:2])
            moved = Camera.from_vectors(
                source=origin + sizes[0] * jnp.cbrt(jnp.abs(radius)) * unit(ball),
                detector=origin + detector_depth * direction,
                column_step=across,
                row_step=down,
                shape=camera.shape,
            )
        matrix = functools.reduce(matmul, motions, moved.matrix)
        return Camera(matrix, camera.shape, camera.is_parallel)

    random = jax.random.uniform(key, (count, 4, 3), jnp.float32, -1, 1)
    angles = (random[0, 0, :2] + np.arange(count, dtype=np.float32)[:, None] * _STRIDES) % 1
    return jax.vmap(view)(random, 2 * angles - 1)
