"""Poses that compete to be the result: what a search returns, and what `assess` weighs."""

from typing import Any, NamedTuple

import jax.numpy as jnp
import numpy as np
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
        mirrored_loss: That of the best one's mirror image.
        began_in_view: Whether the cameras saw the volume at the search's start.
        is_small: Whether the volume is a small body in the X-rays.
        confidence: The best one's, as `assess.confidence_of` gives it.
    """

    poses: Pose
    losses: Float[Array, "*batch n"]
    mirrored_loss: Float[Array, "*batch"]
    began_in_view: Bool[Array, "*batch"]
    is_small: Bool[Array, "*batch"]
    confidence: Any = np.zeros((), np.float32)


@stage
def single_candidate(pose: Pose) -> Candidates:
    """The candidates where nothing was searched."""
    poses = Pose(jnp.broadcast_to(pose.matrix, (CANDIDATES, 4, 4)))
    losses = jnp.zeros(CANDIDATES, jnp.float32)
    return Candidates(poses, losses, losses[0], jnp.ones((), bool), jnp.zeros((), bool))


@stage
def best_of(candidates: Candidates) -> Pose:
    """The first pose."""
    return Pose(candidates.poses.matrix[0])
