"""Candidates: the best poses that a search found. `assess` compares the first with the others."""

from typing import Any, NamedTuple

import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Bool, Float

from ..control import choose
from ..geometry.pose import Pose
from ..stages import stage

#: The candidates that a search returns.
CANDIDATES = 4


class Candidates(NamedTuple):
    """Distinct poses, best first.

    Attributes:
        poses: The stacked poses.
        losses: The default objective's loss at each pose, or 0 for one that was not refined.
        mirrored_loss: The loss of the best pose's mirror image. If that is the lower one, the X-ray
            is probably flipped.
        began_in_view: Whether the cameras saw the volume at the search's start.
        is_small: Whether the volume is a small body in the X-rays, such as one bone or an implant.
        confidence: How well the best pose matches, as a multiple of the least that counts as a
            match. It is 0 if another candidate fits about as well.
        is_hopeless: Whether no pose matched better than chance, even at a low resolution. The
            losses are then those of the coarse pyramid level.
    """

    poses: Pose
    losses: Float[Array, "*batch n"]
    mirrored_loss: Float[Array, "*batch"]
    began_in_view: Bool[Array, "*batch"]
    is_small: Bool[Array, "*batch"]
    confidence: Any = np.zeros((), np.float32)
    is_hopeless: Any = np.zeros((), bool)


@stage
def single_candidate(pose: Pose) -> Candidates:
    """The candidates when there was no search: this one pose, with no alternative."""
    poses = Pose(jnp.broadcast_to(pose.matrix, (CANDIDATES, 4, 4)))
    losses = jnp.zeros(CANDIDATES, jnp.float32)
    return Candidates(poses, losses, losses[0], jnp.ones((), bool), jnp.zeros((), bool))


def more_confident[Found: Any](one: Found, other: Found) -> Found:
    """Of two things that have a `confidence`, the one with the higher. A tie goes to the first."""
    return choose(other.confidence > one.confidence, lambda: other, lambda: one)


@stage
def best_of(candidates: Candidates) -> Pose:
    """The best candidate's pose."""
    return Pose(candidates.poses.matrix[0])
