"""A solution's status, from its match, its predicted errors and the other candidate poses."""

from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, ArrayLike, Bool, Float, Integer

from ...geometry.eager import library
from ...geometry.linalg import length
from ...geometry.pose import Pose
from ...stages import stage
from ..candidates import Candidates
from ..refine import Scene, Values
from ..result import Status
from ..rough import placed
from ..terms.base import Linearization
from . import constants
from .covariance import errors_of
from .match import match_of, score_of


class Assessment(NamedTuple):
    """Whether to believe a solution. The first seven fields are those of a `Result`.

    Attributes:
        loss: The default objective's loss.
        confidence: The weakest view's evidence, as a multiple of the least that counts as a match.
            So 1 or more passes.
        is_doubtful: The views that would be worth trying flipped.
    """

    status: Integer[Array, "*batch"]
    score: Float[Array, "*batch"]
    covariance: Float[Array, "*batch 6 6"]
    view_covariances: Float[Array, "*batch views 6 6"]
    center: Float[Array, "*batch 3"]
    alternatives: Float[Array, "*batch n 4 4"]
    alternative_scores: Float[Array, "*batch n"]
    loss: Float[Array, "*batch"]
    confidence: Float[Array, "*batch"]
    is_doubtful: Bool[Array, "*batch views"]


def confidence_of(scene: Scene, found: Linearization, candidates: Candidates) -> Any:
    """The confidence of a search's best pose, as in `Assessment`. It tells when to stop.

    It is 0 if another candidate fits about as well or a mirror image fits better, and infinite for
    a blank X-ray, where searching is of no use.
    """
    assert found.fit is not None
    match = match_of(scene.views, found.fit)
    xp, mirrored = library(match, candidates), _shares(candidates)[1]
    is_ambiguous = _has_close_second(scene, candidates) | (mirrored > 1)
    confidence = xp.where(is_ambiguous, np.float32(0), _confidences(scene, match).min())
    return xp.where(xp.any(match.is_blank), np.float32(np.inf), confidence)


def assess(
    scene: Scene,
    found: Linearization,
    values: Values,
    candidates: Candidates,
    limits: Float[np.ndarray, "views 3"] | None,
    strain: Float[ArrayLike, ""],
    is_mesh: bool,
    is_expected: Bool[ArrayLike, ""] | bool = False,
) -> Assessment:
    """Assess a solution by the default objective's linearization there.

    Args:
        scene: The scene that the linearization was made in.
        found: The linearization.
        values: The solution.
        candidates: The poses that the search found, best first.
        limits: Each camera's limits, or None if all are exact.
        strain: The largest correction of a camera, as a share of its limit.
        is_mesh: Whether the volume is a mesh.
        is_expected: Whether other evidence puts the volume about here, so that a weaker match will
            do.
    """
    assert found.fit is not None
    match: Any = match_of(scene.views, found.fit)
    xp, count = library(match, candidates, strain, is_expected), len(match.score)
    limits = np.zeros((count, 3), np.float32) if limits is None else limits
    swell = match.swell * np.float32(constants.MESH_SWELL if is_mesh else 1)
    errors = errors_of(scene, found, match.motion.max(), swell, limits)
    disagreement, next_step, began_in_view = map(
        xp.asarray, (errors.disagreement, errors.next_step, candidates.began_in_view)
    )
    confidences, (shares, mirrored) = _confidences(scene, match), _shares(candidates)
    is_sure = confidences >= constants.BEYOND_DOUBT
    confidences *= xp.where(is_expected, np.float32(constants.EXPECTED), np.float32(1))
    is_poor = ~(confidences >= 1)
    is_converged = next_step < constants.MOST_STEP
    if scene.leeway is None:
        views_disagree = _views_disagree(match, disagreement) & is_converged
    else:
        # A camera that is far past its limits is not found at all.
        is_strained = xp.asarray(strain) > constants.MOST_STRAIN
        views_disagree = xp.where(is_poor.any(), _views_disagree(match, 0), is_strained)
    misses_clicks = scene.clicks is not None and xp.asarray(_misses_clicks(scene, values))
    faults = {
        Status.BLANK: match.is_blank.any(),
        # A search may have dragged the volume into view, to no avail.
        Status.OUT_OF_VIEW: ~(match.coverage > 0).all() | (is_poor.any() & ~began_in_view),
        # The confidence grows about as the cube of the score.
        Status.MIRRORED: (mirrored > 1) & (confidences.min() * mirrored**3 > 1),
        Status.VIEWS_DISAGREE: views_disagree,
        Status.POOR_MATCH: is_poor.any(),
        Status.AMBIGUOUS: _has_close_second(scene, candidates),
        Status.NOT_CONVERGED: ~is_converged,
        Status.CLICKS_DISAGREE: misses_clicks,
        Status.PARTS_DISAGREE: _parts_disagree(match).any(),
    }
    status: Any = np.int32(Status.OK)
    for fault in reversed(faults):
        status = xp.where(faults[fault], np.int32(fault), status)
    is_settled = xp.isin(
        status, np.array([Status.BLANK, Status.OUT_OF_VIEW, Status.MIRRORED], "i4")
    )
    return Assessment(
        status,
        match.score.min(),
        errors.covariance,
        errors.view_covariances,
        scene.center,
        candidates.poses.matrix,
        match.score.min() * shares,
        xp.asarray(found.fit.losses).mean(),
        confidences.min(),
        ~is_sure & ~is_settled,
    )


def with_rivals(
    verdict: Assessment,
    poses: Pose,
    shares: Float[ArrayLike, " n"],
    is_ruled_out: Bool[ArrayLike, " n"],
) -> Assessment:
    """The assessment with more alternative poses, whose scores are `shares` of its own.

    One that fits about as well makes it ambiguous. One that `is_ruled_out`, as by the search's
    range, does so only if it fits better.
    """
    xp = library(verdict, poses, shares, is_ruled_out)
    shares, old = xp.asarray(shares), xp.asarray(verdict.alternative_scores)
    scores = xp.concatenate([old, shares * verdict.score])
    matrices = xp.concatenate([xp.asarray(verdict.alternatives), xp.asarray(poses.matrix)])
    order = xp.argsort(-xp.where(np.arange(len(scores)) == 0, np.inf, scores), stable=True)[
        : len(old)
    ]
    is_ambiguous = (shares > xp.where(is_ruled_out, np.float32(1), constants.RIVAL)).any()
    return verdict._replace(
        status=xp.where(is_ambiguous, np.int32(Status.AMBIGUOUS), verdict.status),
        alternatives=matrices[order],
        alternative_scores=scores[order],
    )


def beside_flipped(kept: Assessment, flipped: Assessment) -> Assessment:
    """The assessment `kept`, marked as mirrored if the flipped X-rays match clearly better."""
    xp = library(kept, flipped)
    is_mirrored = (flipped.confidence >= 1) & (constants.RIVAL * flipped.score > kept.score)
    return kept._replace(
        status=xp.where(is_mirrored, np.int32(Status.MIRRORED), kept.status),
        is_doubtful=kept.is_doubtful & ~is_mirrored,
    )


def _own_confidences(match: Any) -> Any:
    """How well each view matches, as a multiple of the least that counts."""
    evidence = match.significance * match.agreement**2 * match.score**0.5
    return evidence * ~match.is_inverted / constants.LEAST_MATCH


def _confidences(scene: Scene, match: Any) -> Any:
    """Each view's confidence. Where views share one pose, strong ones may double a weak one's."""
    xp, own = library(match), _own_confidences(match)
    return own if scene.leeway is not None else xp.maximum(own, xp.minimum(2 * own, own.mean()))


def _views_disagree(match: Any, disagreement: Any) -> Any:
    """Whether one view matches, and another would move the pose or fits far worse."""
    own = _own_confidences(match)
    is_worse = match.agreement < constants.LEAST_BALANCE * match.agreement.max()
    # A faint view has a low agreement even where it is right.
    is_worse &= (match.significance > constants.SIGNIFICANT) | (2 * own < 1)
    would_move = (own.max() >= 1) & (disagreement > constants.MOST_DISAGREEMENT)
    return would_move | ((own.max() >= constants.BEYOND_DOUBT) & is_worse.any())


def _parts_disagree(match: Any) -> Any:
    """Whether a part of each view has moved far, or much of it a little."""
    is_filled = (match.coverage > constants.FILLED) & (
        match.significance > constants.FILLED_SIGNIFICANCE
    )
    has_moved = (match.significance > constants.PARTS_SIGNIFICANCE) & (
        match.moved > constants.MOST_MOVED
    )
    return has_moved | (is_filled & (match.agreement < constants.LEAST_RIGID))


def _has_close_second(scene: Scene, candidates: Candidates) -> Any:
    xp = library(candidates)
    has_no_twin = xp.asarray(candidates.is_small) & (len(scene.views.image) > 1)
    limit = xp.where(has_no_twin, np.float32(constants.SMALL_RIVAL), np.float32(constants.RIVAL))
    return _shares(candidates)[0][1] > limit


def _shares(candidates: Candidates) -> tuple[Any, Any]:
    """The scores of the candidates, and of the best one's mirror image, over the best one's."""
    xp, scores = library(candidates), score_of(candidates.losses)
    best = xp.maximum(scores[0], 1e-6)
    shares = xp.where(np.arange(len(scores)) == 0, np.float32(1), scores / best)
    return shares, score_of(candidates.mirrored_loss) / best


@stage
def _misses_clicks(scene: Scene, values: Values) -> Bool[Array, ""]:
    """Whether more than half of the clicks are far from their points."""
    clicks = scene.clicks
    assert clicks is not None

    def misses(view: Any) -> Array:
        camera, pose = (
            (view.camera, values)
            if isinstance(values, Pose)
            else placed(values, view, scene.center)
        )
        return length(clicks.misses(view, camera, pose))

    return 2 * (jax.vmap(misses)(scene.views) > constants.MISSED_CLICK).sum() > jnp.sum(
        clicks.is_clicked
    )
