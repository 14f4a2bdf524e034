"""One body's turn: it is solved for, or searched for, with all the others held in place."""

import dataclasses
from collections.abc import Sequence
from typing import Any, NamedTuple

import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, ArrayLike, Float, Integer

from ...control import choose, put
from ...geometry.eager import library
from ...geometry.pose import Pose
from ...geometry.xray import Xray
from ...projection.pyramid import VolumePyramid
from ...stages import stage
from ..assess import assess
from ..candidates import Candidates
from ..job import is_default
from ..pipeline import assembled
from ..pyramid import STANDARD, canvas_for, windows
from ..refine import Scene, linearize, refine, scene_of
from ..region import Region, snug_region
from ..result import Result
from ..rough import limits_of
from ..search import Proposal, Search, propose
from ..solve import ALL_LEVELS
from ..solvers import AbstractSolver, GaussNewton
from ..terms.clicks import ClicksTerm
from ..terms.correlation import LocalNCC
from ..terms.joints import JointsTerm
from ..terms.objective import AbstractObjective
from ..views import ROOM
from .assembly import Bodies, body_of
from .backdrops import Posture, against
from .cameras import Slopes, slopes_of
from .peeling import as_xrays, peeled

# A body's window has this many pixels along a side, unless each would then span over this many mm.
_SMALL, _COARSEST_PIXEL = 96, 1.5


class Task(NamedTuple):
    """All that stays the same from one instant to the next.

    Attributes:
        bodies: What is registered.
        objective: What is minimized.
        solver: How.
        resolution: The most pixels along a side of a body's window, or None to follow its size.
        search: How far a body that fits badly is searched for.
        stiffness: Of the joints, as a multiple of the usual.
        clicks: The landmarks' term, if there are any,
        owners: and the number of the body that each of its points lies in.
    """

    bodies: Bodies
    objective: AbstractObjective
    solver: AbstractSolver
    resolution: int | None
    search: Search | None
    stiffness: Float[ArrayLike, ""]
    clicks: ClicksTerm | None = None
    owners: Integer[ArrayLike, " points"] | None = None


class Visit(NamedTuple):
    """What a body's turn gives.

    Attributes:
        result: The body's.
        confidence: As in an `Assessment`.
        candidates: The rivals that its last search left.
        slopes: The derivatives of each view's loss.
        moved: How many pixels it went from where it had been.
    """

    result: Result
    confidence: Float[ArrayLike, ""]
    candidates: Candidates
    slopes: Slopes
    moved: Float[ArrayLike, ""]


def visit(
    task: Task, xrays: Sequence[Xray], posture: Posture, index: Any, proposal: Proposal
) -> Visit:
    """Solve for one body in its own windows on the X-rays, and assess it."""
    start, levels, candidates = proposal
    assert isinstance(start, Pose)
    body, region, others = _singled_out(task, posture, index)

    def on(canvas: int) -> Visit:
        views = windows(xrays, start, region.center, region.radius, canvas_for(xrays, canvas))
        scene = scene_of(body.outline, views, region, start)
        scene = scene._replace(
            views=against(views, scene.center, task.bodies, others),
            clicks=_own_clicks(task, index),
            joints=_springs(task.bodies.joints, posture.poses, index, task.stiffness),
        )
        found = refine(body, scene, task.objective, task.solver, levels)
        pose, evidence = found.values, found.linearization
        if evidence is None or not is_default(task.objective):
            evidence = linearize(body, scene, LocalNCC(), pose)
        assert evidence.fit is not None
        alone, drrs, losses = peeled(scene.views, scene.center, body, pose)
        own = evidence._replace(fit=evidence.fit._replace(drrs=drrs, losses=losses))
        rest = candidates, limits_of(xrays), np.zeros((), np.float32)
        verdict = assess(scene._replace(views=alone), own, pose, *rest)
        result = assembled(pose, [xray.require_camera() for xray in xrays], scene, found, verdict)
        moved = _pixels_between(scene, pose, posture.poses, index)
        return Visit(result, verdict.confidence, candidates, slopes_of(scene, evidence.fit), moved)

    if task.resolution is not None or len(xrays) == 1:
        # One view tells the depth only by a body's size, which takes all the pixels there are.
        return on(task.resolution or STANDARD)
    is_small = library(region).asarray(region.radius) < _SMALL * _COARSEST_PIXEL / (2 * ROOM)
    return choose(is_small, lambda: on(_SMALL), lambda: on(STANDARD))


def search_for(
    task: Task, xrays: Sequence[Xray], posture: Posture, index: Any, start: Pose
) -> Proposal:
    """Search for one body about a start, in what the others leave of the X-rays."""
    assert task.search is not None
    body, region, others = _singled_out(task, posture, index)
    reach = region.radius + np.float32(task.search.mm)
    views = windows(xrays, start, region.center, reach, canvas_for(xrays))
    point = start.apply(region.center)
    left = peeled(against(views, point, task.bodies, others), point, body, start)[0]
    return propose(body, as_xrays(left), region, start, task.search)


def tissue_pose(bodies: Bodies, xrays: Sequence[Xray], posture: Posture) -> Float[Array, "4 4"]:
    """The pose of the rest of the CT, with the bodies in place. It is not rigid, so few pixels do."""
    assert bodies.tissue is not None
    region, start = snug_region(bodies.tissue.outline), Pose(jnp.asarray(posture.tissue))
    views = windows(xrays, start, region.center, region.radius, canvas_for(xrays, _SMALL))
    scene = scene_of(bodies.tissue.outline, views, region, start)
    scene = scene._replace(
        views=against(views, scene.center, bodies, posture, with_tissue=False),
        # Slack springs let a small CT share the bodies' program.
        joints=_springs(bodies.joints, posture.poses, np.int32(0), np.float32(0)),
    )
    return refine(bodies.tissue, scene, LocalNCC(), GaussNewton(), ALL_LEVELS).values.matrix


def _singled_out(task: Task, posture: Posture, index: Any) -> tuple[VolumePyramid, Region, Posture]:
    """A body, its region, and the posture without it."""
    body = body_of(task.bodies.parts, index)
    others = posture._replace(is_shown=put(posture.is_shown, index, False))
    return body, snug_region(body.outline), others


def _own_clicks(task: Task, index: Any) -> ClicksTerm | None:
    clicks = task.clicks
    return clicks and dataclasses.replace(
        clicks, is_clicked=clicks.is_clicked & (task.owners == index)
    )


@stage
def _springs(joints: Any, poses: Any, index: Any, stiffness: Any) -> JointsTerm:
    others = Pose(jnp.asarray(poses)[joints.others[index]])
    return JointsTerm(others, joints.points[index], stiffness * joints.is_used[index])


@stage
def _pixels_between(scene: Scene, pose: Pose, poses: Any, index: Any) -> Float[Array, ""]:
    """About how far a body's image moves from its row of `poses` to this pose."""
    twist = (pose @ Pose(jnp.asarray(poses)[index]).inverse()).log(scene.center)
    step = jnp.linalg.solve(scene.twist_from_step, twist)
    return jnp.linalg.norm(step) / scene.views.step.mean()
