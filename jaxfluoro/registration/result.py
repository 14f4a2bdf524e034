"""What a registration returns."""

import enum
from typing import Any, final

import equinox as eqx
import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Bool, Float, Integer

from ..geometry.camera import Camera
from ..geometry.checks import Numbers, is_traced
from ..geometry.eager import library
from ..geometry.linalg import matmul
from ..geometry.pose import Pose
from ..geometry.stacks import AbstractStack
from .planning import Projection, project_points


class Status(enum.IntEnum):
    """Why a result can or cannot be trusted. `result.message` says what to do about each.

    Attributes:
        OK: The volume matches the X-rays.
        POOR_MATCH: The match is too weak to trust.
        AMBIGUOUS: A distinct pose, such as the next vertebra, fits about as well.
        OUT_OF_VIEW: A camera does not see the volume.
        BLANK: An X-ray is flat, or only noise, where the volume should be.
        MIRRORED: A mirror image fits better, so an X-ray or its camera is flipped.
        NOT_CONVERGED: The solver stopped short of the best match.
        VIEWS_DISAGREE: No one pose fits all the views.
        PARTS_DISAGREE: Parts of an image fit different poses, as when joints have moved.
        CLICKS_DISAGREE: The images match at a pose that misses most of the landmarks.
    """

    OK = 0
    POOR_MATCH = 1
    AMBIGUOUS = 2
    OUT_OF_VIEW = 3
    BLANK = 4
    MIRRORED = 5
    NOT_CONVERGED = 6
    VIEWS_DISAGREE = 7
    PARTS_DISAGREE = 8
    CLICKS_DISAGREE = 9


#: The default targets, as offsets in mm from the pivot.
CUBE = 100 * (np.indices((2, 2, 2), np.float32).reshape(3, -1).T - 0.5)
_MESSAGES = {
    Status.OK: "the volume matches the X-rays at this pose",
    Status.POOR_MATCH: (
        "the match is poor. Look at an overlay. If instruments or text cover the anatomy, mask "
        "them (Xray.with_mask). If the pose is far off, widen the search or give landmarks. "
        "Otherwise the X-ray may show other anatomy or be inverted (Xray.image must be bright "
        "where dense), or the camera may be wrong"
    ),
    Status.AMBIGUOUS: (
        "a distinct pose, such as the next vertebra or an implant's symmetric twin, fits about as "
        "well or better. Start from the right one (result.alternatives holds both), give landmarks "
        "or add a view"
    ),
    Status.OUT_OF_VIEW: (
        "the volume is out of view. Check the cameras and the starting pose, or give no pose"
    ),
    Status.BLANK: (
        "an X-ray is blank or only noise where the volume should be. Check its frame and its mask"
    ),
    Status.MIRRORED: (
        "the volume's mirror image fits better than the volume. An image is flipped, or its "
        "camera has the wrong handedness: reverse its columns or its rows"
    ),
    Status.NOT_CONVERGED: (
        "the solver stopped short of the best match. Give it more steps, or refine this pose with "
        "the default objective and solver"
    ),
    Status.VIEWS_DISAGREE: (
        "no one pose fits all the views. A camera is further off than stated, or the patient moved "
        "between them. Say by how much with camera.within(degrees=..., mm=...), or --within. "
        "If joints have moved since the CT, use register_bodies"
    ),
    Status.PARTS_DISAGREE: (
        "parts of the image fit different poses, as when joints have moved since the CT. Use "
        "register_bodies, or register one part with labels= or with target= and radius="
    ),
    Status.CLICKS_DISAGREE: (
        "the images match at a pose that misses most of the landmarks. Check that the clicks are "
        "on the right vertebra, in the points' order, and given as (column, row)"
    ),
}


@final
class History(eqx.Module):
    """The refinement, step by step. Only the first `count` entries are steps; see `trimmed`.

    Attributes:
        poses: The best pose before each step. A rejected step leaves it as it was.
        losses: The loss at each of `poses`. Losses at different pyramid levels cannot be compared.
        levels: The step's pyramid level, as pixels along a side.
        count: The number of steps.
    """

    poses: Pose
    losses: Float[Array, "*batch steps"]
    levels: Integer[Array, "*batch steps"]
    count: Integer[Array, "*batch"]

    def trimmed(self) -> "History":
        """The steps that were taken. This works outside jit only."""
        count = int(self.count)
        return History(self.poses[:count], self.losses[:count], self.levels[:count], self.count)


@final
class Result(AbstractStack):
    """A pose, and how far to trust it.

    A batch of results, from `track` or `vmap`, has a length and can be indexed and iterated.

    Attributes:
        pose: The best pose found. Use it only if `ok`.
        status: A `Status`, as an integer array. `status_name` and `message` put it in words.
        score: The typical local correlation of DRR and X-ray in the view that matches worst, from 0
            (unrelated) to 1.
        covariance: The predicted error of `pose`, as the covariance of a twist about `center`: a
            rotation vector in radians and then a shift in mm, along the world's axes.
            `target_error` turns it into mm at points of your choice.
        center: The pivot that rotations are measured about, in the cameras' world.
        history: The steps of the refinement.
        alternatives: The best distinct poses, stacked. The first is `pose`.
        alternative_scores: The `score` of each alternative, or 0 where no other pose came close
            enough to be refined.
        cameras: One for each X-ray, refined within its limits (`Camera.within`). Use these with
            `pose`, and not the ones that were given.
        view_covariances: Like `covariance`, but of the pose relative to each of `cameras`. For
            cameras that have limits it is the smaller of the two, since a camera and the pose are
            then off together.
        rest: For a body that was cut from a CT, the pose of the rest of that CT. `warp` uses it.
    """

    pose: Pose
    status: Integer[Array, "*batch"]
    score: Float[Array, "*batch"]
    covariance: Float[Array, "*batch 6 6"]
    center: Float[Array, "*batch 3"]
    history: History
    alternatives: Pose
    alternative_scores: Float[Array, "*batch alternatives"]
    cameras: tuple[Camera, ...] = ()
    view_covariances: Float[Array, "*batch views 6 6"] | None = None
    rest: Pose | None = None

    @property
    def ok(self) -> Bool[Array, "*batch"]:
        """Whether the pose can be trusted."""
        return self.status == int(Status.OK)

    @property
    def status_name(self) -> Any:
        """The status's name, such as "OK"; for a batch, a list. This works outside jit only."""
        names = [Status(status).name for status in np.ravel(self.status)]
        return np.reshape(names, np.shape(self.status)).tolist()

    @property
    def message(self) -> str:
        """The status in words; for a batch, one line for each. This works outside jit only."""
        return "\n".join(_MESSAGES[Status(status)] for status in np.ravel(self.status))

    def default_targets(self) -> Float[Array, "8 3"]:
        """The corners of a 100 mm cube about the pivot, in the cameras' world.

        That is the frame that `mtre` takes. For `target_error`, which takes points in the volume's
        frame, pass `result.pose.inverse().apply(result.default_targets())`.
        """
        return self.center + CUBE

    def target_covariance(self, points: Numbers) -> Float[Array, "*n 3 3"]:
        """How uncertain the registered place of each point [..., 3] in the volume's frame is.

        Each covariance is in mm^2, along the axes of the cameras' world.
        """
        motion = jnp.asarray(_motion(self.pose.apply(points), self.center))
        return matmul(matmul(motion, self.covariance), motion.mT)

    def target_error(self, points: Numbers) -> Float[Array, "*n"]:
        """The predicted root-mean-square error in mm, at points [..., 3] in the volume's frame.

        It needs no ground truth. `mtre` measures the actual error, and takes its points in the
        cameras' world.
        """
        return jnp.sqrt(jnp.trace(self.target_covariance(points), axis1=-2, axis2=-1))

    def project(self, points: Numbers) -> Projection:
        """Where each X-ray shows points [..., 3] in the volume's frame, such as a planned screw.

        It returns their pixels [views, ..., (column, row)], with a covariance for each.
        """
        world = self.pose.apply(points)
        return project_points(world, self.center, self.cameras, self.view_covariances)

    def error_in_words(self) -> str:
        """The predicted error at `default_targets`. This works for one result, outside jit only."""
        motion = _motion(np.asarray(self.center) + CUBE, np.asarray(self.center))
        spread = (motion @ np.asarray(self.covariance, float) @ motion.mT).mean(0)
        if not self.cameras:
            return f"predicted error {_in_mm(np.trace(spread))}"
        camera = self.cameras[0]
        matrix = np.asarray(camera.matrix, float)
        pixel = matrix[:, :3] @ np.asarray(self.center) + matrix[:, 3]
        beam = np.cross(*(matrix[:2, :3] * pixel[2] - pixel[:2, None] * matrix[2, :3]))
        # Unlike a difference of variances, this keeps a small error beside a huge one.
        axes = np.linalg.svd(np.nan_to_num(beam[None]))[2]
        along, *across = np.abs(np.diag(axes @ spread @ axes.T))
        name = "the beam" if len(self.cameras) == 1 else "the first beam"
        depth = "unknown" if camera.is_parallel and len(self.cameras) == 1 else _in_mm(along)
        words = f"predicted error {_in_mm(sum(across))} across {name} and {depth} along it"
        if self.view_covariances is None:
            return words
        # A rough camera and the pose are off together, so the picture is better than the pose.
        own = (motion @ np.asarray(self.view_covariances, float)[0] @ motion.mT).mean(0)
        in_view = np.abs(np.diag(axes @ own @ axes.T))[1:].sum()
        is_better = bool(in_view < sum(across) / 4)
        return (
            words + is_better * f" in the room, but only {_in_mm(in_view)} as drawn on that X-ray"
        )

    def _batch_shape(self) -> tuple[int, ...]:
        return np.shape(self.status)

    def __repr__(self) -> str:
        if is_traced(self) or not isinstance(self.status, jax.Array | np.ndarray):
            return "Result(...)"
        if self.status.ndim:
            return f"Result({int(self.ok.sum())} of {self.status.size} ok)"
        words = self.message + (f"; {self.error_in_words()}" if self.ok else "")
        return f"Result(ok={bool(self.ok)}, score={float(self.score):.2f}: {words})"


def _motion(points: Any, center: Any) -> Any:
    """How each axis of a twist about `center` moves points [..., 3] of the world: [..., 3, 6]."""
    xp, axes = library(points, center), np.eye(3, dtype=np.float32)
    turns = xp.cross(axes, (xp.asarray(points) - xp.asarray(center))[..., None, :]).mT
    return xp.concatenate([turns, xp.broadcast_to(axes, turns.shape)], axis=-1)


def _in_mm(variance: float) -> str:
    return f"{variance**0.5:.{2 if variance < 1 else 1}f} mm"
