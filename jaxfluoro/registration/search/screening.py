"""Screening many starts cheaply, by a few Gauss-Newton steps on images of 32 pixels a side."""

from typing import Any

import jax
import jax.numpy as jnp
from jaxtyping import Array, ArrayLike, Float, Integer

from ...control import select, take
from ...geometry.pose import Pose
from ...projection.pyramid import VolumePyramid
from ...stages import stage
from ..problem import Problem, prepared
from ..pyramid import coarser
from ..region import Region, pivot
from ..solve import descend_from
from ..solvers import GaussNewton
from ..terms.correlation import LocalNCC
from ..terms.image import ImageTerm
from ..unknowns import RigidBody
from ..views import View
from .ranking import Scored, distinct, for_its_size
from .survey import Survey

#: The number of poses that are optimized together, and the number that go on to `refinement`.
BATCH = KEPT = 16
#: Poses that end nearer than this fraction of the image's width count as one.
APART = 0.02
_SIDE = 32
# In images this small, every window of the default size would overlap an instrument.
_TERMS = (ImageTerm(LocalNCC(detail=1.5, window=2.0)),)
_SOLVER = GaussNewton(max_steps=12)


@stage
def screen(
    volume: VolumePyramid,
    survey: Survey,
    region: Region,
    starts: Pose,
    index: Integer[ArrayLike, ""],
    span: Integer[ArrayLike, "2"],
    kept: Scored,
) -> Scored:
    """Optimize the starts of view `index` from `span[0]` up to `span[1]`, and keep the best.

    The poses that were `kept` in earlier rounds compete with them.
    """
    begin, end = jnp.asarray(span)
    poses, count = take(starts, index), len(survey.views.image)
    if count > 1:
        # A CT's starts are first optimized in their own view alone, because a wrong depth in one
        # view is a wrong position in another. A small body's starts already have their depth from
        # the next view.
        alone = jax.tree.map(lambda leaf: leaf[index][None], survey.views)
        last = jnp.where(survey.is_small, 0, end)
        found = _descend_all(volume, survey, region, alone, survey.bases[index], poses, begin, last)
        best = distinct(found, KEPT, take(survey.frames, index), region, APART).poses.matrix
        best = Pose(poses.matrix.at[:KEPT].set(best))
        poses, begin, end = select(survey.is_small, (poses, begin, end), (best, 0, KEPT))
    found = _descend_all(volume, survey, region, survey.views, survey.bases[-1], poses, begin, end)
    both = jax.tree.map(lambda *parts: jnp.concatenate(parts), found, kept)
    return distinct(both, KEPT, take(survey.frames, 0), region, APART)


def _descend_all(
    volume: VolumePyramid,
    survey: Survey,
    region: Region,
    views: View,
    basis: Float[Array, "6 6"],
    poses: Pose,
    begin: Any,
    end: Any,
) -> Scored:
    """Optimize the batches that hold the poses `begin` to `end`. Other poses get a loss of 0."""
    # All poses read the same pyramid level of the volume, so their rays are marched together.
    usual = coarser(views, take(survey.frames, 0).anchor, region.core, _SIDE)

    def one(pose: Pose) -> Scored:
        center = pivot(volume.outline, views.camera, pose, region)
        own = coarser(views, center, region.core, _SIDE)._replace(pixel_sizes=usual.pixel_sizes)
        problem = Problem(RigidBody(volume, center, basis), _TERMS, prepared(_TERMS, own))
        found = descend_from(problem, _SOLVER, pose)
        drrs = found.linearization.fit.drrs  # pyright: ignore[reportOptionalMemberAccess]
        loss = jnp.where(survey.is_small, for_its_size(found.loss, drrs), found.loss)
        return Scored(found.values, jnp.where(jnp.isfinite(loss), loss, 0))

    def add_batch(number: Any, found: Scored) -> Scored:
        new = jax.vmap(one)(take(found.poses, number))
        return jax.tree.map(lambda whole, part: whole.at[number].set(part), found, new)

    batches = poses.matrix.reshape(-1, BATCH, 4, 4)
    last = jnp.minimum(-(-end // BATCH), len(batches)).astype(jnp.int32)
    found = Scored(Pose(batches), jnp.zeros(batches.shape[:2], jnp.float32))
    found = jax.lax.fori_loop(jnp.int32(begin // BATCH), last, add_batch, found)
    return Scored(Pose(found.poses.matrix.reshape(-1, 4, 4)), found.losses.ravel())
