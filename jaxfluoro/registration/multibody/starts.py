"""Where several bodies start: from the user's poses, or from a registration of their own.

A CT is first registered as one rigid whole. That also tells what no single bone can, such as that
an image is flipped or that the next vertebra fits as well.
"""

from collections.abc import Mapping, Sequence
from functools import partial
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np

from ...control import put
from ...geometry.camera import Camera
from ...geometry.checks import is_traced
from ...geometry.eager import library
from ...geometry.landmarks import Landmarks
from ...geometry.pose import Pose
from ...geometry.xray import Xray
from ...projection.pyramid import VolumePyramid
from ...stages import is_tracing
from ..assess.constants import RIVAL
from ..attempt import Attempt, attempt, check_rivals
from ..candidates import Candidates, single_candidate
from ..instruments import without_instruments
from ..job import DEFAULT_OBJECTIVE, Job, with_cameras
from ..pyramid import as_shown
from ..region import region_of
from ..register import DEFAULT_SEARCH, best_attempt
from ..result import Status
from ..rough import refines
from ..search import propose
from ..solvers import GaussNewton
from ..terms.clicks import ClicksTerm
from .assembly import MOST_BODIES, by_kind
from .backdrops import Posture
from .task import Poses, Task
from .turns import Start

# The rigid fit may get these statuses merely because joints have moved.
_BENT = np.array([Status.PARTS_DISAGREE, Status.VIEWS_DISAGREE, Status.NOT_CONVERGED], np.int32)


def begin(
    task: Task, xrays: Sequence[Xray], poses: Poses, landmarks: Mapping[Any, Landmarks]
) -> tuple[Start, list[Xray]]:
    """Every body's start, and the X-rays to go on with. A CT's landmarks have the key None."""
    bodies, xrays = task.bodies, list(xrays)
    given: Any = dict(poses) if isinstance(poses, Mapping) else dict.fromkeys(bodies.keys, poses)
    xp = jnp if is_traced((bodies, xrays, poses)) or is_tracing() else np
    status, tissue = np.int32(Status.OK), Pose.identity()
    candidates, is_anywhere = no_candidates(xp), None
    if bodies.whole is not None:
        clicks = landmarks.get(None)
        job = _job(bodies.whole, clicks)
        whole = _whole(job, xrays, given[bodies.keys[0]], clicks)
        xrays, status, tissue = with_cameras(xrays, whole.cameras), whole.verdict.status, whole.pose
        xrays = without_instruments(xrays, job.volume, job.region, whole.pose)
        given = given if isinstance(poses, Mapping) else dict.fromkeys(bodies.keys, whole.pose)
    else:
        # Any rough cameras are refined with the first body, and then held for the others.
        held, lack = xrays, [given.get(key) is None and key not in landmarks for key in bodies.keys]
        is_anywhere = np.resize(lack, MOST_BODIES) if any(lack) else None
        for index, key in enumerate(bodies.keys):
            if given.get(key) is None or refines(held):
                alone = partial(_alone, held, given.get(key), landmarks.get(key))
                found = by_kind(bodies.parts, bodies.is_mesh, np.int32(index), alone)
                given[key], candidates = found[0], put(candidates, index, found[2])
                xrays = with_cameras(xrays, found[1]) if refines(held) else xrays
                held = with_cameras(xrays, [camera.exact() for camera in found[1]])
    matrices = [xp.asarray(given[key].matrix) for key in bodies.keys]
    matrices += matrices[-1:] * (MOST_BODIES - len(matrices))
    posture = Posture(xp.stack(matrices), np.arange(MOST_BODIES) < len(bodies.keys), tissue.matrix)
    return Start(posture, candidates, xp.array(False), xp.asarray(status), is_anywhere), xrays


def no_candidates(xp: Any) -> Candidates:
    """Each body's candidates, where nothing was searched."""
    one = single_candidate(Pose.identity())
    return jax.tree.map(lambda a: xp.broadcast_to(xp.asarray(a), (MOST_BODIES, *a.shape)), one)


def _alone(
    xrays: Sequence[Xray], start: Pose | None, landmarks: Landmarks | None, body: VolumePyramid
) -> tuple[Pose, list[Camera], Candidates]:
    job, xrays = _job(body, landmarks), as_shown(xrays, body)
    # The search is brief, since a body that it misses is searched again once the others are in
    # place.
    is_brief = np.bool_(start is None and landmarks is None)
    proposal = propose(body, xrays, job.region, start, DEFAULT_SEARCH, landmarks, is_brief)
    found = attempt(job, xrays, proposal)
    return found.pose, found.cameras, proposal.candidates


def _job(volume: VolumePyramid, landmarks: Landmarks | None) -> Job:
    job = Job(volume, region_of(volume), DEFAULT_OBJECTIVE, GaussNewton(), None)
    return job._replace(clicks=landmarks and ClicksTerm.of(landmarks))


def _whole(
    job: Job, xrays: Sequence[Xray], start: Pose | None, clicks: Landmarks | None
) -> Attempt:
    """The rigid fit, whose status is OK if nothing is wrong with it but that bones have moved."""
    found = best_attempt(job, xrays, start, DEFAULT_SEARCH, clicks)
    verdict = found.verdict
    xp = library(verdict)
    best, second = xp.asarray(verdict.alternative_scores)[:2]
    status = xp.where(second > RIVAL * best, np.int32(Status.AMBIGUOUS), np.int32(Status.OK))
    status = xp.where(verdict.confidence < 1, np.int32(Status.POOR_MATCH), status)
    status = xp.where(xp.isin(verdict.status, _BENT), status, verdict.status)
    found = found._replace(verdict=verdict._replace(status=status))
    return check_rivals(job, xrays, found, start, DEFAULT_SEARCH)
