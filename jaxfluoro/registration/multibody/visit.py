"""One body's turn: it is solved for, or searched for, with all the others held in place."""

import dataclasses
from collections.abc import Sequence
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, ArrayLike, Bool, Float

from ...control import choose, put
from ...geometry.eager import library
from ...geometry.linalg import length
from ...geometry.pose import Pose
from ...geometry.xray import Xray
from ...projection.pyramid import VolumePyramid
from ...stages import stage
from ..assess import assess
from ..candidates import Candidates
from ..job import cameras_of, is_default
from ..pipeline import assembled
from ..pyramid import STANDARD, as_shown, canvas_for, windows
from ..refine import Scene, linearize, refine, scene_of
from ..region import snug_region
from ..result import Result
from ..rough import limits_of
from ..search import Proposal, propose
from ..search.jumps import caught_up
from ..search.twins import has_twin, with_twin
from ..solve import FROM_COARSE
from ..solvers import GaussNewton
from ..terms.clicks import ClicksTerm
from ..terms.correlation import LocalNCC
from ..terms.joints import JointsTerm
from ..views import ROOM, View
from .assembly import Bodies, Joints, by_kind
from .backdrops import Posture, against
from .cameras import Slopes, slopes_of
from .peeling import as_xrays, peeled
from .task import Task

# A small body's window has this many pixels along a side. A body counts as small if each of those
# pixels then spans less than this many mm.
_SMALL, _COARSEST_PIXEL = 96, 1.5
# A bone's pose is plausible if it is within this many radians and mm of a neighbor's pose.
_USUAL = np.array([np.radians(12), 6], np.float32)


class Visit(NamedTuple):
    """What a body's turn gives.

    Attributes:
        result: The body's result.
        confidence: As in an `Assessment`.
        candidates: The candidate poses from its last search.
        slopes: The derivatives of each view's loss.
        moved: How many pixels it went from where it had been.
    """

    result: Result
    confidence: Float[ArrayLike, ""]
    candidates: Candidates
    slopes: Slopes
    moved: Float[ArrayLike, ""]


def visit(
    task: Task,
    xrays: Sequence[Xray],
    posture: Posture,
    index: Any,
    proposal: Proposal,
    is_whole_ok: Any,
    may_have_jumped: Any,
) -> Visit:
    """Solve for one body in its own windows on the X-rays, and assess it."""

    def of_kind(body: VolumePyramid) -> Visit:
        region = snug_region(body)
        shown = as_shown(xrays, body)

        def on(canvas: int) -> Visit:
            start: Any = proposal.values
            views = windows(shown, start, region.center, region.radius, canvas_for(xrays, canvas))
            pose = choose(
                may_have_jumped, lambda: caught_up(body, views, region.center, start), lambda: start
            )
            scene = scene_of(body.outline, views, region, pose)
            scene = scene._replace(
                views=_against_others(task, posture, index, body, scene.views, scene.center),
                clicks=_own_clicks(task, index),
                joints=_springs(task.bodies.joints, posture.poses, index, task.stiffness),
            )
            return _solved(task, xrays, posture, index, proposal, is_whole_ok, body, scene)

        if task.resolution is not None or len(xrays) == 1:
            # One view tells the depth only by a body's size, which takes many pixels.
            return on(task.resolution or STANDARD)
        is_small = library(region).asarray(region.radius) < _SMALL * _COARSEST_PIXEL / (2 * ROOM)
        return choose(is_small, lambda: on(_SMALL), lambda: on(STANDARD))

    return by_kind(task.bodies.parts, task.bodies.is_mesh, index, of_kind)


def _solved(
    task: Task,
    xrays: Sequence[Xray],
    posture: Posture,
    index: Any,
    proposal: Proposal,
    is_whole_ok: Any,
    body: VolumePyramid,
    scene: Scene,
) -> Visit:
    """Solve for one body in a scene, and assess it.

    The covariance comes from the fit of all the bodies' summed DRR. The status comes from this body
    alone, with the others subtracted, so that their good match cannot hide its bad one.
    """
    start, levels, candidates = proposal
    assert isinstance(start, Pose)
    found = refine(body, scene, task.objective, task.solver, levels)
    pose, evidence = found.values, found.linearization
    if evidence is None or not is_default(task.objective):
        evidence = linearize(body, scene, LocalNCC(), pose)
    fit = evidence.fit
    assert fit is not None
    alone, drrs, losses = peeled(scene.views, scene.center, body, pose)
    moved, is_usual = _motion(scene, pose, posture, index, task.bodies.joints)
    verdict = assess(
        scene._replace(views=alone),
        evidence._replace(fit=fit._replace(drrs=drrs, losses=losses)),
        pose,
        candidates,
        limits_of(xrays),
        np.zeros((), np.float32),
        body.depths is not None,
        is_whole_ok & library(is_usual).asarray(is_usual) & (len(xrays) > 1),
    )
    if has_twin(body, scene):
        verdict = with_twin(body, scene, pose, fit.losses[0], verdict, start, None)
    result = assembled(pose, cameras_of(xrays), scene, found, verdict)
    return Visit(result, verdict.confidence, candidates, slopes_of(scene, fit), moved)


def search_for(
    task: Task, xrays: Sequence[Xray], posture: Posture, index: Any, start: Pose | None
) -> Proposal:
    """Search for one body about a start, or everywhere, with the other bodies subtracted."""

    def of_kind(body: VolumePyramid) -> Proposal:
        assert task.search is not None
        region, pose = snug_region(body), start or Pose(jnp.asarray(posture.poses)[index])
        reach = region.radius + np.float32(np.inf if start is None else task.search.mm)
        views = windows(as_shown(xrays, body), pose, region.center, reach, canvas_for(xrays))
        point = pose.apply(region.center)
        left = peeled(_against_others(task, posture, index, body, views, point), point, body, pose)
        return propose(body, as_xrays(left[0]), region, start, task.search)

    return by_kind(task.bodies.parts, task.bodies.is_mesh, index, of_kind)


def tissue_pose(bodies: Bodies, xrays: Sequence[Xray], posture: Posture) -> Float[Array, "4 4"]:
    """The pose of the rest of the CT, with the bodies in place. A coarse one will do."""
    assert bodies.tissue is not None
    region, start = snug_region(bodies.tissue), Pose(jnp.asarray(posture.tissue))
    views = windows(xrays, start, region.center, region.radius, canvas_for(xrays, _SMALL))
    scene = scene_of(bodies.tissue.outline, views, region, start)
    scene = scene._replace(
        views=against(views, scene.center, dataclasses.replace(bodies, tissue=None), posture),
        # Springs of no stiffness let a small CT share the bodies' compiled program.
        joints=_springs(bodies.joints, posture.poses, np.int32(0), np.float32(0)),
    )
    return refine(bodies.tissue, scene, LocalNCC(), GaussNewton(), FROM_COARSE).values.matrix


def _against_others(
    task: Task, posture: Posture, index: Any, body: VolumePyramid, views: View, point: Array
) -> View:
    others = posture._replace(is_shown=put(posture.is_shown, index, False))
    return against(views, point, task.bodies, others, body.depths is not None)


def _own_clicks(task: Task, index: Any) -> ClicksTerm | None:
    clicks = task.clicks
    return clicks and dataclasses.replace(
        clicks, is_clicked=clicks.is_clicked & (task.owners == index)
    )


@stage
def _springs(joints: Joints, poses: Any, index: Any, stiffness: Any) -> JointsTerm:
    others = Pose(jnp.asarray(poses)[joints.others[index]])
    return JointsTerm(others, joints.points[index], stiffness * joints.is_used[index])


@stage
def _motion(
    scene: Scene, pose: Pose, posture: Posture, index: Any, joints: Joints
) -> tuple[Float[Array, ""], Bool[Array, ""]]:
    """The pixels that a body moved, and whether its pose is near a neighbor's or the tissue's."""
    poses = jnp.asarray(posture.poses)
    others = jnp.concatenate(
        [jnp.stack([poses[index], posture.tissue]), poses[joints.others[index]]]
    )
    twists = jax.vmap(lambda other: (pose @ Pose(other).inverse()).log(scene.center))(others)
    step = jnp.linalg.solve(scene.twist_from_step, twists[0])
    is_near = (length(twists[1:].reshape(-1, 2, 3)) < _USUAL).all(1)
    is_usual = is_near[0] | (is_near[1:] & joints.is_used[index]).any()
    return length(step) / scene.views.step.mean(), is_usual
