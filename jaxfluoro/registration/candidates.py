"""Poses that compete to be the result: what a search returns, and what `assess` weighs."""

from typing import NamedTuple

import jax.numpy as jnp
from jaxtyping import Array, Bool, Float

from ..geometry.pose import Pose
from ..stages import stage

#: The candidates that a search returns.
CANDIDATES = 4


class Candidates(NamedTuple):
    """Distinct poses, best first.

    Attributes:
        poses: Stacked.
        losses: The default objective's. It is 0 for a pose that was not refined.
        mirrored: The best one's mirror image.
        mirrored_loss: Its loss.
        began_in_view: Whether the cameras saw the volume at the search's start.
    """

    poses: Pose
    losses: Float[Array, "*batch n"]
    mirrored: Pose
    mirrored_loss: Float[Array, "*batch"]
    began_in_view: Bool[Array, "*batch"]


@stage
def single_candidate(pose: Pose) -> Candidates:
    """The candidates where nothing was searched."""
    poses = Pose(jnp.broadcast_to(pose.matrix, (CANDIDATES, 4, 4)))
    losses = jnp.zeros(CANDIDATES, jnp.float32)
    return Candidates(poses, losses, pose, jnp.zeros((), jnp.float32), jnp.ones((), bool))
