"""Runs of results with known truth, all of one length so that tests share compiled code."""

import jax.numpy as jnp
import numpy as np
from scipy.spatial.transform import Rotation

import jaxfluoro as jf
from jaxfluoro.registration.result import History

FRAMES = 120
FAR = np.asarray(jf.Pose.from_euler((70, -40, 150), (300, -200, 500)).matrix, float)


def matrices(turns, shifts=0, center=0):
    """Poses [frames, 4, 4] that turn about `center` by rotation vectors, and then shift."""
    found = np.tile(np.eye(4), (FRAMES, 1, 1))
    found[:, :3, :3] = Rotation.from_rotvec(turns).as_matrix()
    center = np.broadcast_to(center, (FRAMES, 3))
    found[:, :3, 3] = shifts + center - np.matvec(found[:, :3, :3], center)
    return found


def moved(poses, points):
    return np.matvec(poses[..., :3, :3], points) + poses[..., :3, 3]


def run(poses, centers, covariance, failed=(), views=None):
    """A result for each frame. Those that `failed` hold NaN."""
    poses, centers, status = np.array(poses), np.array(centers), np.zeros(FRAMES, np.int32)
    covariance = np.array(np.broadcast_to(covariance, (FRAMES, 6, 6)))
    status[list(failed)] = jf.Status.POOR_MATCH
    poses[status > 0] = centers[status > 0] = covariance[status > 0] = np.nan
    views = covariance if views is None else np.broadcast_to(views, covariance.shape)
    poses, centers, covariance, views, ones = (
        jnp.asarray(part.astype(np.float32))
        for part in (poses, centers, covariance, views[:, None], np.ones(FRAMES))
    )
    stack, status = jf.Pose(poses[:, None]), jnp.asarray(status)
    history = History(stack, ones[:, None], status[:, None], status)
    parts = covariance, centers, history, stack, ones[:, None], (), views
    return jf.Result(jf.Pose(poses), status, ones, *parts)


def twists(poses, truth, centers):
    """The twists about `centers` from the truth to the poses."""
    change = np.asarray(poses, float) @ np.linalg.inv(truth)
    turns = Rotation.from_matrix(change[:, :3, :3]).as_rotvec()
    return np.hstack([turns, moved(change, np.asarray(centers)) - centers])
