"""Whether to believe a pose, and how far.

The evidence is always the default objective's, whichever one found the pose.
"""

from typing import NamedTuple

from jaxtyping import Array, Bool, Float, Integer

from ...stages import stage
from ..candidates import Candidates
from ..refine import Scene
from ..terms.base import Linearization
from .covariance import covariance_of, tile_steps
from .status import status_of


class Assessment(NamedTuple):
    """The fields of a `Result` that judge its pose, and whether a search may stop there."""

    status: Integer[Array, "*batch"]
    score: Float[Array, "*batch"]
    covariance: Float[Array, "*batch 6 6"]
    alternative_scores: Float[Array, "*batch alternatives"]
    is_confident: Bool[Array, "*batch"]


@stage
def assess(scene: Scene, found: Linearization, candidates: Candidates) -> Assessment:
    """Judge a pose by the default objective's linearization there, and by the search's rivals."""
    assert found.fit is not None
    steps = tile_steps(found.hessian, found.fit.tile_gradients)
    status, score, rival_scores, is_confident = status_of(
        scene.views, found.fit, steps.sum(0), candidates
    )
    covariance = covariance_of(steps, scene.twist_from_step * scene.views.step.mean())
    return Assessment(status, score, covariance, rival_scores, is_confident)
