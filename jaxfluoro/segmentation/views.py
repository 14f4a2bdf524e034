"""Random views about a viewpoint, to learn from and to test on."""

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

# A camera's matrix does not say where its detector is. As on a C-arm, it is taken to be this many
# times as far from the source as the patient.
_MAGNIFICATION = 1.5
# Multiples of these, modulo 1, spread the C-arm's angles evenly: the plastic number's powers.
_STRIDES = np.array([0.75487767, 0.56984029], np.float32)


@final
class ViewRange(eqx.Module):
    """How far views stray from a viewpoint.

    By default the patient may lie 10 degrees and 15 mm off. `ViewRange.paper()` holds them still.

    Attributes:
        source: The radius in mm of the ball that the source moves in.
        tilt: The most degrees that the detector turns about each axis, through its center.
        degrees: The most that the patient turns about each axis, through the point in view.
        mm: The most that the patient shifts along each axis.
        primary: The most degrees that the C-arm turns about the patient's long axis, either way.
        secondary: The most degrees that it turns towards the head or the feet.
        isocenter: The point that it turns about, in the camera's world. By default, that in view.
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
            raise ValueError("a range of views takes sizes from 0 up, and a tilt of at most 45")
        if primary > 180 or secondary > 90:
            raise ValueError(
                "a C-arm turns at most 180 degrees (primary) and 90 (secondary) each way"
            )
        if isocenter is not None:
            isocenter = tuple(np.asarray(checked("isocenter", isocenter, (3,))).tolist())
        self.isocenter = isocenter

    @classmethod
    def paper(cls) -> "ViewRange":
        """The range of Russakoff et al.: the source and the detector move, but not the patient."""
        return cls(degrees=0, mm=0)

    @property
    def sizes(self) -> tuple[float, float, float, float, float, float]:
        """The attributes from `source` to `secondary`."""
        return self.source, self.tilt, self.degrees, self.mm, self.primary, self.secondary

    def scaled(self, factor: float | int) -> "ViewRange":
        """This range, `factor` times as large. The paper's far views come from twice its range."""
        *moves, primary, secondary = (factor * size for size in self.sizes)
        return ViewRange(*moves, primary=primary, secondary=secondary, isocenter=self.isocenter)


def evened(view_range: ViewRange) -> ViewRange:
    """The range to learn from. Where the C-arm turns, it takes over most of the patient's turns.

    Its views are then far apart. This spreads them evenly, and keeps them upright enough to be
    aligned with any image.
    """
    source, tilt, degrees, mm, primary, secondary = view_range.sizes
    if not (primary or secondary):
        return view_range
    taken = 0.7 * degrees
    angles = {"primary": min(primary + taken, 180), "secondary": min(secondary + taken, 90)}
    return ViewRange(source, tilt, degrees - taken, mm, **angles, isocenter=view_range.isocenter)


def sample_views(
    camera: Camera,
    center: Numbers,
    count: int = 80,
    view_range: ViewRange | None = None,
    *,
    key: PRNGKeyArray,
    head: Numbers = (0.0, 0.0, 1.0),
) -> Camera:
    """A stack of `count` cameras to `vmap` over, uniform in the range about `camera`.

    The patient's motion is folded into them, so the volume keeps its pose. A parallel beam has no
    source to move, and tilts whole.

    Args:
        camera: The viewpoint.
        center: The middle of the volume in the camera's world. The point in view is the nearest to
            it on the central ray.
        count: The number of views.
        view_range: By default `ViewRange()`.
        key: The source of randomness.
        head: The direction of the patient's head in the camera's world, for the C-arm's angles.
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
    target, reach = origin + depth * direction, _MAGNIFICATION * depth
    pivot, head = target if isocenter is None else isocenter, unit(head)
    # Where the beam runs along the patient, the image's rows stand in for the C-arm's second axis.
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
            across, down = apply(tilted[:3, :3], reach * camera.ray_matrices()[1].T[:2])
            moved = Camera.from_vectors(
                source=origin + sizes[0] * jnp.cbrt(jnp.abs(radius)) * unit(ball),
                detector=origin + reach * direction,
                column_step=across,
                row_step=down,
                shape=camera.shape,
            )
        matrix = functools.reduce(matmul, motions, moved.matrix)
        return Camera(matrix, camera.shape, camera.is_parallel)

    random = jax.random.uniform(key, (count, 4, 3), jnp.float32, -1, 1)
    angles = (random[0, 0, :2] + np.arange(count, dtype=np.float32)[:, None] * _STRIDES) % 1
    return jax.vmap(view)(random, 2 * angles - 1)
