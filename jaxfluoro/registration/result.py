"""What a registration returns."""

import enum
from collections.abc import Iterator
from typing import Any, final

import equinox as eqx
import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Bool, Float, Integer

from ..control import take
from ..geometry.camera import Camera
from ..geometry.checks import Numbers, is_traced
from ..geometry.linalg import matmul
from ..geometry.pose import Pose
from .planning import Projection, project_points


class Status(enum.IntEnum):
    """The values of `result.status`."""

    OK = 0
    POOR_MATCH = 1
    AMBIGUOUS = 2
    OUT_OF_VIEW = 3
    BLANK = 4
    MIRRORED = 5
    NOT_CONVERGED = 6


_MESSAGES = {
    Status.OK: "the volume matches the X-rays at this pose",
    Status.POOR_MATCH: (
        "the match is poor. The pose may lie outside the search, the X-ray may show other anatomy "
        "or be inverted (Xray.image must be bright where dense), or the camera may be wrong"
    ),
    Status.AMBIGUOUS: (
        "a distinct pose fits about as well. See result.alternatives, then add a view or narrow "
        "the search"
    ),
    Status.OUT_OF_VIEW: (
        "the volume is out of view. Check the cameras and the starting pose, or give no pose"
    ),
    Status.BLANK: "an X-ray is blank or only noise where the volume should be",
    Status.MIRRORED: (
        "the volume's mirror image fits better than the volume. The image is flipped, or its "
        "camera has the wrong handedness"
    ),
    Status.NOT_CONVERGED: (
        "the solver stopped short of the best match. Give it more steps, or refine this pose with "
        "the default objective and solver"
    ),
}


@final
class History(eqx.Module):
    """The refinement, step by step. Only the first `count` entries are steps; see `trimmed`.

    Attributes:
        poses: The best pose before each step. A rejected step leaves it as it was.
        losses: The objective there. Losses at different pyramid levels do not compare.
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
        poses = Pose(self.poses.matrix[:count])
        return History(poses, self.losses[:count], self.levels[:count], self.count)


@final
class Result(eqx.Module):
    """A pose, and how far to trust it. A batch of them can be indexed and iterated.

    Attributes:
        pose: The best pose found. Use it only if `ok`.
        status: A `Status`, as an array.
        score: The typical local correlation of DRRs and X-rays, from 0 (unrelated) to 1.
        covariance: Of the twist about `center` that separates `pose` from the truth.
        center: The pivot, in the cameras' world.
        history: The steps of the refinement.
        alternatives: The search's best distinct poses, stacked, with this one's first.
        alternative_scores: How well each matches, or 0 where there was no close rival to refine.
        cameras: One for each X-ray, refined within its limits. Use them with `pose`.
        view_covariances: Like `covariance`, but of the pose relative to each of `cameras`. It is
            the smaller where cameras are rough, since they and the pose are off together.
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

    @property
    def ok(self) -> Bool[Array, "*batch"]:
        """Whether the pose can be trusted."""
        return self.status == int(Status.OK)

    @property
    def message(self) -> str:
        """The status in words; for a batch, one line for each. This works outside jit only."""
        return "\n".join(_MESSAGES[Status(status)] for status in np.ravel(self.status))

    def default_targets(self) -> Float[Array, "8 3"]:
        """The corners of a 100 mm cube about the pivot, in the cameras' world."""
        return self.center + 100 * (np.indices((2, 2, 2), np.float32).reshape(3, -1).T - 0.5)

    def target_covariance(self, points: Numbers) -> Float[Array, "*n 3 3"]:
        """The covariance of points [..., 3] of the volume, in mm^2 along the world's axes."""
        offsets = self.pose.apply(points) - self.center
        axes = np.eye(3, dtype=np.float32)
        turns = jnp.cross(axes, offsets[..., None, :]).mT
        motion = jnp.concatenate([turns, jnp.broadcast_to(axes, turns.shape)], axis=-1)
        return matmul(matmul(motion, self.covariance), motion.mT)

    def target_error(self, points: Numbers) -> Float[Array, "*n"]:
        """The predicted root-mean-square error, in mm, at points [..., 3] of the volume."""
        return jnp.sqrt(jnp.trace(self.target_covariance(points), axis1=-2, axis2=-1))

    def project(self, points: Numbers) -> Projection:
        """Where each X-ray shows points [..., 3] of the volume, such as a plan, and how surely."""
        world = self.pose.apply(points)
        return project_points(world, self.center, self.cameras, self.view_covariances)

    def __len__(self) -> int:
        if not self.status.ndim:
            raise TypeError("this is one result, not a batch of them")
        return len(self.status)

    def __bool__(self) -> bool:
        return True  # Or Python would ask for the length.

    def __getitem__(self, index: Any) -> "Result":
        # JAX would clamp an index that is out of range, and reach into the fields' own axes.
        numbers = np.arange(self.status.size).reshape(len(self), *self.status.shape[1:])
        if is_traced(index):
            return take(self, index)
        return take(self, np.unravel_index(numbers[index], numbers.shape))

    def __iter__(self) -> Iterator["Result"]:
        return (self[index] for index in range(len(self)))

    def __repr__(self) -> str:
        if is_traced(self) or not isinstance(self.status, jax.Array | np.ndarray):
            return "Result(...)"
        if self.status.ndim:
            return f"Result({int(self.ok.sum())} of {self.status.size} ok)"
        return f"Result(ok={bool(self.ok)}, score={float(self.score):.2f}: {self.message})"
