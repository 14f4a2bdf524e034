"""Poses that compete to be the result."""

from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
from jaxtyping import Array, Float, Integer

from ..geometry.camera import Camera
from ..geometry.pose import Pose
from .correlate import beam_frame
from .problem import PROBES
from .views import Region

#: The candidates that a search returns.
CANDIDATES = 4


class Candidates(NamedTuple):
    """Distinct poses and their losses, best first, and the same for the best one's mirror image."""

    poses: Pose
    losses: Float[Array, "*batch n"]
    mirrored: Pose
    mirrored_loss: Float[Array, "*batch"]


@jax.jit
def unrivaled(pose: Pose) -> Candidates:
    """The candidates where nothing was searched."""
    poses = Pose(jnp.broadcast_to(pose.matrix, (CANDIDATES, 4, 4)))
    return Candidates(poses, jnp.zeros(CANDIDATES, jnp.float32), pose, jnp.zeros((), jnp.float32))


def distinct(
    poses: Pose,
    losses: Float[Array, " n"],
    count: int,
    camera: Camera,
    region: Region,
    apart: float,
) -> tuple[Pose, Float[Array, " count"]]:
    """The best poses, less those within `apart` image widths of a better one. Spares lose 0."""
    losses, order = jax.lax.top_k(-losses, min(len(losses), 8 * count))
    matrices = poses.matrix[order]

    def probes(matrix: Float[Array, "4 4"]) -> tuple[Float[Array, "24"], Float[Array, ""]]:
        # Probes at the volume's own depth leave out the distance along the beam.
        pose = Pose(matrix)
        frame = beam_frame(camera, pose.apply(region.center))
        size = jnp.minimum(frame.width, 2 * region.radius)
        return pose.inverse().apply(frame.anchor + PROBES * size / 4).ravel(), size

    places, sizes = jax.vmap(probes)(matrices)

    def take(left: Any, _: None) -> tuple[Any, tuple[Integer[Array, ""], Float[Array, ""]]]:
        index = jnp.argmax(left)
        far = ((places - places[index]) ** 2).sum(1) > len(PROBES) * (apart * sizes[index]) ** 2
        return left & far, (index, jnp.where(left[index], -losses[index], 0))

    chosen, kept = jax.lax.scan(take, losses == losses, length=count)[1]
    return Pose(matrices[chosen]), kept
