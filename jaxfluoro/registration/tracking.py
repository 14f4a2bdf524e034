"""Following a pose through a run of frames."""

from collections.abc import Sequence
from typing import Any

import equinox as eqx
import jax
import jax.numpy as jnp

from ..geometry.pose import Pose
from ..geometry.volume import LabelChoice, Volume
from ..geometry.xray import Xray
from ..projection.prepared import Prepared
from .candidates import unrivaled
from .descent import descend, descend_on_slabs
from .objectives import LocalNCC
from .pivot import whole_region
from .refine import make_scene
from .register import DEFAULT_SEARCH, checked_xrays, unlabeled
from .result import Result
from .search import find
from .solvers import GaussNewton
from .starts import Search
from .trust import judge
from .views import windows

# The sides in pixels of the two levels. The finer one renders from slabs.
_COARSE, _FINE = 48, 160


def track(
    volume: Volume | Prepared,
    frames: Sequence[Xray | Sequence[Xray]],
    pose: Pose | None = None,
    *,
    search: Search | None = DEFAULT_SEARCH,
    labels: LabelChoice | None = None,
) -> Result:
    """Register each frame from the last trusted pose, as one compiled scan.

    Args:
        volume: In either unit, or prepared.
        frames: For each instant, an X-ray or its several views. Cameras may move between instants,
            but shapes may not change.
        pose: The pose at or near the first frame. With none, that frame is searched everywhere.
        search: How far to search about the last trusted pose when a frame is not ok. With `None`
            such a frame is only reported, and the search is not compiled.
        labels: Track only the voxels with this label, or with one of these.

    Returns:
        A `Result` whose arrays each have a leading axis of frames.
    """
    instants = [checked_xrays(frame, pose) for frame in frames]
    shapes = {tuple(xray.image.shape for xray in instant) for instant in instants}
    if len(shapes) != 1:
        raise ValueError("give one or more frames, all with the same number and shapes of views")
    ready = unlabeled(volume, labels)
    if pose is None:
        pose = find(ready, instants[0], None, DEFAULT_SEARCH, whole_region(ready), None).result.pose
    return _track(ready, jax.tree.map(lambda *leaves: jnp.stack(leaves), *instants), pose, search)


@eqx.filter_jit
def _track(ready: Prepared, frames: list[Xray], pose: Pose, search: Search | None) -> Result:
    region, objective, solver = whole_region(ready), LocalNCC(), GaussNewton(max_steps=12)

    def follow(xrays: list[Xray], candidates: Any, slabs: Any) -> tuple[Result, Any]:
        pose = Pose(candidates.poses.matrix[0])
        scene = make_scene(ready, windows(xrays, pose, region, _FINE), pose, None)
        pose = descend(scene.problem(objective, ready, _COARSE), solver, pose).last.pose
        descent, slabs = descend_on_slabs(scene.problem(objective, ready), solver, pose, slabs)
        history = descent.history(_FINE)
        return judge(scene, descent.last.pose, descent.last.state[1], candidates, history), slabs

    first = jax.tree.map(lambda leaf: leaf[0], frames)
    # Slabs of zeros cover no view, so the first frame builds its own.
    nothing, no_slabs = jax.tree.map(
        jnp.zeros_like, jax.eval_shape(follow, first, unrivaled(pose), None)
    )

    def frame(carry: Any, xrays: list[Xray]) -> tuple[Any, Result]:
        trusted, slabs = carry

        # Trying again is a loop, so that `follow` is compiled once.
        def attempt(state: Any) -> Any:
            candidates = unrivaled(trusted)
            if (limits := search) is not None:
                candidates = jax.lax.cond(
                    state[0] > 0,
                    lambda: find(ready, xrays, trusted, limits, region, None).candidates,
                    lambda: unrivaled(trusted),
                )
            return state[0] + 1, *follow(xrays, candidates, state[2])

        attempts = 1 if search is None else 2
        _, result, slabs = jax.lax.while_loop(
            lambda state: (state[0] == 0) | (state[0] < attempts) & ~state[1].ok,
            attempt,
            (jnp.int32(0), nothing, slabs),
        )
        return (Pose(jnp.where(result.ok, result.pose.matrix, trusted.matrix)), slabs), result

    return jax.lax.scan(frame, (pose, no_slabs), frames)[1]
