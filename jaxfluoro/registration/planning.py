"""Where points of a registered volume appear in the X-rays, and how uncertain that is."""

from collections.abc import Sequence
from typing import NamedTuple

import equinox as eqx
import jax
import jax.numpy as jnp
from jaxtyping import Array, Float

from ..geometry.camera import Camera
from ..geometry.linalg import matmul, transform
from ..geometry.pose import Pose

#: The radius, in standard deviations, that holds 95% of a normal distribution in the plane.
RADIUS_95 = 2.448


class Projection(NamedTuple):
    """Points projected into each view. A point behind a view's source is NaN in that view.

    Attributes:
        pixels: The (column, row) of each point.
        covariances: The covariance of each point's (column, row), in square pixels.
    """

    pixels: Float[Array, "*points 2"]
    covariances: Float[Array, "*points 2 2"]

    def ellipses(self) -> tuple[Float[Array, "*points 2"], Float[Array, "*points"]]:
        """The 95% ellipses: their (long, short) semi-axes in pixels, and the long one's angle.

        The angle is in degrees, from growing columns towards growing rows.
        """
        across, both, down = (self.covariances[..., i, j] for i, j in ((0, 0), (0, 1), (1, 1)))
        mean, excess = (across + down) / 2, jnp.hypot((across - down) / 2, both)
        variances = jnp.maximum(jnp.stack([mean + excess, mean - excess], -1), 0)
        angles = jnp.arctan2(2 * both, across - down) / 2
        return RADIUS_95 * jnp.sqrt(variances), jnp.degrees(angles)


@eqx.filter_jit
def project_points(
    points: Float[Array, "*n 3"],
    center: Float[Array, "3"],
    cameras: Sequence[Camera],
    covariances: Float[Array, "views 6 6"] | None,
) -> Projection:
    """Project points into each view, and propagate the pose's uncertainty to their pixels.

    `points` and `center` are in the cameras' world. `covariances` has, for each view, the
    covariance of the pose's twist about `center`.
    """
    if not cameras or covariances is None:
        raise ValueError(
            "this result has no cameras, since an earlier release saved it. Register again, or "
            "use camera.project(result.pose.apply(points)) for the pixels alone"
        )

    def in_view(camera: Camera, covariance: Float[Array, "6 6"]) -> tuple[Array, Array]:
        slopes = jax.jacfwd(lambda twist: camera.project(Pose.exp(twist, center).apply(points)))(
            jnp.zeros(6, jnp.float32)
        )
        in_front = transform(camera.matrix, points)[..., 2:] > 0
        return (
            jnp.where(in_front, camera.project(points), jnp.nan),
            jnp.where(in_front[..., None], matmul(matmul(slopes, covariance), slopes.mT), jnp.nan),
        )

    views = [in_view(*view) for view in zip(cameras, covariances, strict=True)]
    return Projection(*(jnp.stack(parts) for parts in zip(*views, strict=True)))
