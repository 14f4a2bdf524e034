"""Coarse to fine from one starting pose."""

from typing import Any, NamedTuple

import equinox as eqx
import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Float

from ..geometry.linalg import apply
from ..geometry.pose import Pose
from ..geometry.xray import Xray
from ..projection.prepared import Prepared
from .correlate import beam_frame
from .descent import Descent, descend, descend_on_slabs
from .objectives import AbstractObjective
from .pivot import core_radius, pivot
from .problem import Problem, make_problem, step_basis
from .result import History
from .solvers import AbstractSolver
from .views import Region, View, level_shape, windows

#: The pixels along a side at the finest level. Larger X-rays are averaged down.
FINE = 192
# The same for the coarse levels. Both lie on a canvas as large as the second, so that one compiled
# loop runs them.
_COARSEST, _COARSE = 26, 48
# A start is also tried this many coarsest pixels to each side, since ribs and vertebrae repeat.
_HOPS = 1.2 * np.array([(1, 0), (0, 1), (-1, 0), (0, -1)], np.float32)


class Scene(NamedTuple):
    """The X-rays' windows at the finest level, the pivot, `step_basis` and `core_radius`."""

    views: View
    center: Float[Array, "*batch 3"]
    basis: Float[Array, "*batch 6 6"]
    core: Float[Array, "*batch"]

    def problem(
        self,
        objective: AbstractObjective,
        ready: Prepared,
        size: int = FINE,
        fill: float | Float[Array, ""] = 1.0,
    ) -> Problem:
        """The problem on `fill` of a canvas of about `size` squared pixels."""
        views = self.views
        if size != FINE:
            shape = level_shape([views.camera.shape], size)
            radius = self.core if size <= _COARSE else float("inf")
            views = jax.vmap(lambda view: view.around(self.center, radius, shape, fill))(views)
        return make_problem(objective, ready, views, self.center, self.basis)


def make_scene(ready: Prepared, views: View, pose: Pose, target: Float[Array, "3"] | None) -> Scene:
    """The scene that turns about `target`, a point of the volume, or else about what is in view."""
    center = pivot(ready, views.camera, pose, target)
    return Scene(views, center, step_basis(views, center), core_radius(ready))


@eqx.filter_jit
def set_up(
    ready: Prepared, xrays: list[Xray], pose: Pose, region: Region, target: Float[Array, "3"] | None
) -> Scene:
    """The scene of these X-rays about the region."""
    return make_scene(ready, windows(xrays, pose, region, FINE), pose, target)


@eqx.filter_jit
def refine(
    ready: Prepared,
    scene: Scene,
    pose: Pose,
    objective: AbstractObjective,
    solver: AbstractSolver,
    rough: bool,
) -> tuple[Descent, History]:
    """Descend through the pyramid, from its top if the pose is `rough`. Returns the last level."""
    finest = objective.needs.finest or FINE
    sizes = (_COARSEST, _COARSE) if rough else (_COARSE,)
    hops = np.concatenate([np.zeros((1, 2), np.float32), _HOPS])
    hops = hops[: (len(hops) if solver.hops else 1) if rough else 0]
    frame = beam_frame(jax.tree.map(lambda leaf: leaf[0], scene.views.camera), scene.center)
    shifts = (
        apply(frame.axes[:, :2], jnp.asarray(np.pad(hops, ((0, 1), (0, 0)))))
        * frame.width
        / _COARSEST
    )

    # Every trip but the last starts from a hop. The last goes on from the best of them.
    def trip(best: Any, plan: Any) -> tuple[Any, Descent]:
        shift, is_last = plan
        start = jnp.where(is_last, best[0], pose.matrix + jnp.pad(shift[:, None], ((0, 1), (3, 0))))
        fill = jnp.where(is_last, 1, jnp.float32(_COARSEST / _COARSE))
        descent = descend(scene.problem(objective, ready, _COARSE, fill), solver, Pose(start))
        new = descent.last.pose.matrix, descent.last.loss
        return jax.tree.map(lambda a, b: jnp.where(new[1] < best[1], a, b), new, best), descent

    plans = shifts, np.arange(len(shifts)) == len(hops)
    early = jax.lax.scan(trip, (pose.matrix, jnp.full_like(pose.matrix[0, 0], jnp.inf)), plans)[1]
    pose = Pose(early.last.pose.matrix[-1])
    if rough:
        path = jnp.append(jnp.argmin(early.last.loss[:-1]), len(hops))
        early = jax.tree.map(lambda leaf: leaf[path], early)
    problem = scene.problem(objective, ready, finest)
    if solver.uses_slabs:
        last = descend_on_slabs(problem, solver, pose)[0]
    else:
        last = descend(problem, solver, pose)

    counts = jnp.append(early.steps, last.steps)
    taken = (np.arange(solver.max_steps) < counts[:, None]).ravel()
    order = jnp.argsort(~taken, stable=True)
    poses = jnp.concatenate([early.poses.reshape(-1, 4, 4), last.poses])[order]
    return last, History(
        Pose(jnp.where(taken[order, None, None], poses, last.last.pose.matrix)),
        jnp.append(early.losses, last.losses)[order],
        jnp.repeat(np.array([*sizes, finest], np.int32), solver.max_steps)[order],
        counts.sum(dtype=jnp.int32),
    )
