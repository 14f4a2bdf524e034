"""Where several bodies start: from the user's poses, or from a registration of their own.

A CT is first registered as one rigid whole. That also tells what no single bone can, such as that
an image is flipped or that the next vertebra fits as well.
"""

from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple

import jax
import numpy as np

from ...control import put
from ...geometry.eager import library
from ...geometry.landmarks import Landmarks
from ...geometry.pose import Pose
from ...geometry.xray import Xray
from ...projection.pyramid import VolumePyramid
from ..assess.constants import RIVAL
from ..attempt import Attempt, attempt, check_repeats
from ..candidates import single_candidate
from ..job import DEFAULT_OBJECTIVE, Job, with_cameras
from ..region import region_of
from ..register import DEFAULT_SEARCH, best_attempt
from ..result import Status
from ..rough import refines
from ..search import propose
from ..solve import ALL_LEVELS
from ..solvers import GaussNewton
from ..terms.clicks import ClicksTerm
from .assembly import MOST_BODIES, Bodies, body_of
from .backdrops import Posture
from .turns import Start

#: One pose for all bodies, or poses for some of them.
type Poses = Pose | Mapping[Any, Pose] | None
# After a body has moved this many pixels, all are refined again.
_SLACK = 0.7
# Bones that have moved explain these statuses of the whole.
_BENT = np.array([Status.PARTS_DISAGREE, Status.VIEWS_DISAGREE, Status.NOT_CONVERGED], np.int32)


class Beginning(NamedTuple):
    """The descent's start, the X-rays with their refined cameras, and the whole CT's status."""

    start: Start
    xrays: list[Xray]
    status: Any


def begin(
    bodies: Bodies, xrays: Sequence[Xray], poses: Poses, landmarks: Mapping[Any, Landmarks]
) -> Beginning:
    """Give every body a start. A CT's landmarks have the key None."""
    given = dict(poses) if isinstance(poses, Mapping) else dict.fromkeys(bodies.keys, poses)
    first = given.get(bodies.keys[0])
    xp, status, xrays = library(bodies, xrays, poses), np.int32(Status.OK), list(xrays)
    identity = Pose.identity()
    rivals = jax.tree.map(
        lambda a: xp.stack([xp.asarray(a)] * MOST_BODIES), single_candidate(identity)
    )
    if bodies.whole is not None:
        clicks = landmarks.get(None)
        whole = _whole(_job(bodies.whole.pyramid, clicks), xrays, first, clicks)
        xrays, status, tissue = with_cameras(xrays, whole.cameras), whole.verdict.status, whole.pose
        given = given if isinstance(poses, Mapping) else dict.fromkeys(bodies.keys, whole.pose)
    else:
        tissue, shown = identity, xrays
        for index, key in enumerate(bodies.keys):
            if given.get(key) is None or refines(shown):
                job = _job(body_of(bodies.parts, np.int32(index)), landmarks.get(key))
                where = job.volume, shown, job.region, given.get(key), DEFAULT_SEARCH
                proposal = propose(*where, landmarks.get(key))
                found = attempt(job, shown, proposal)
                given[key], rivals = found.pose, put(rivals, index, proposal.candidates)
                xrays = with_cameras(xrays, found.cameras) if refines(shown) else xrays
                shown = with_cameras(xrays, [camera.exact() for camera in found.cameras])
    matrices = [xp.asarray(given[key].matrix) for key in bodies.keys]
    matrices += matrices[-1:] * (MOST_BODIES - len(matrices))
    is_body = np.arange(MOST_BODIES) < len(bodies.keys)
    posture = Posture(xp.stack(matrices), is_body, tissue.matrix)
    return Beginning(Start(posture, rivals, ALL_LEVELS, np.array(_SLACK, "f4")), xrays, status)


def _job(volume: VolumePyramid, landmarks: Landmarks | None) -> Job:
    job = Job(volume, region_of(volume.outline), DEFAULT_OBJECTIVE, GaussNewton(), None)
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
    return check_repeats(job, xrays, found, start, np.inf if start is None else DEFAULT_SEARCH.mm)
