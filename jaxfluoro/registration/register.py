"""The one verb: `register`."""

import dataclasses
from collections.abc import Sequence

import equinox as eqx
import jax
from jaxtyping import Array, Float

from ..geometry.checks import Numbers, checked, is_traced
from ..geometry.pose import Pose
from ..geometry.volume import LabelChoice, Volume
from ..geometry.xray import Xray
from ..projection.prepared import Prepared, prepare
from ..projection.render import checked_view
from .candidates import unrivaled
from .objectives import AbstractObjective, LocalNCC
from .pivot import whole_region
from .problem import Linearization
from .refine import Scene, refine, set_up
from .result import Result
from .search import find
from .solvers import AbstractSolver, GaussNewton
from .starts import Search
from .trust import judge
from .views import Region

DEFAULT_SEARCH, _OBJECTIVE = Search(), LocalNCC()


def register(
    volume: Volume | Prepared,
    xrays: Xray | Sequence[Xray],
    pose: Pose | None = None,
    *,
    search: Search | None = DEFAULT_SEARCH,
    objective: AbstractObjective = _OBJECTIVE,
    solver: AbstractSolver | None = None,
    target: Numbers | None = None,
    radius: Numbers | None = None,
    labels: LabelChoice | None = None,
) -> Result:
    """Find the pose at which the volume matches the X-rays. This works under jit and vmap.

    Args:
        volume: In either unit, or prepared, which saves time on every call.
        xrays: One or more views, each with its camera, all in one world.
        pose: The start. With none, the volume may lie anywhere and face any way.
        search: How far the start may be off. `None` only refines, from about 5 degrees and 10 mm.
        objective: What the refinement minimizes. The search and `result.ok` always use the default.
        solver: How the refinement does so. By default, `GaussNewton` or the objective's own choice.
        target: The point [3] of the volume to turn about. By default, the middle of what is seen.
        radius: Compare only the part of each X-ray that shows this many mm around `target`.
        labels: Register only the voxels with this label, or with one of these.
    """
    xrays = checked_xrays(xrays, pose)
    held, shapes = objective.needs.shapes, tuple(xray.image.shape for xray in xrays)
    if held not in (None, shapes):
        raise ValueError(f"give a segmentation for each X-ray, of its shape: {held} for {shapes}")
    if solver is None:
        solver = getattr(objective, "default_solver", GaussNewton)()
        assert solver is not None
    solver.check(objective)
    if pose is None and search is None:
        raise ValueError("search=None refines a starting pose, so it needs one")
    ready = unlabeled(volume, labels)
    target, radius = checked_region(target, radius)
    region = whole_region(ready) if target is None or radius is None else Region(target, radius)

    by_default = isinstance(solver, GaussNewton) and eqx.tree_equal(objective, _OBJECTIVE) is True
    if search is None:
        candidates = unrivaled(pose)
    else:
        winner = find(ready, xrays, pose, search, region, target)
        if by_default and eqx.tree_equal(solver, GaussNewton()) is True:
            return winner.result
        pose, candidates = winner.result.pose, winner.candidates
    assert pose is not None
    scene = set_up(ready, xrays, pose, region, target)
    descent, history = refine(ready, scene, pose, objective, solver, rough=search is None)
    pose = descent.last.pose
    found = descent.last.state[1] if by_default else _linearize(ready, scene, pose)
    return judge(scene, pose, found, candidates, history)


def checked_xrays(xrays: Xray | Sequence[Xray], pose: Pose | None) -> list[Xray]:
    """The X-rays as a list, after checking that they and the pose can be registered."""
    xrays = [xrays] if isinstance(xrays, Xray) else list(xrays)
    if not xrays or not all(isinstance(xray, Xray) for xray in xrays):
        raise ValueError("give one or more Xray objects; wrap pixels in Xray.from_intensity")
    for xray in xrays:
        checked_view(xray.require_camera(), pose)
    if len({xray.require_camera().is_parallel for xray in xrays}) > 1:
        raise ValueError("the views must be all cone beams or all parallel beams")
    return xrays


def unlabeled(volume: Volume | Prepared, labels: LabelChoice | None) -> Prepared:
    """The chosen labels, prepared, less the label map, whose shape would force a recompile."""
    return dataclasses.replace(prepare(volume, labels), labels=None)


def checked_region(
    target: Numbers | None, radius: Numbers | None
) -> tuple[Float[Array, "3"] | None, Float[Array, ""] | None]:
    """`register`'s target and radius as arrays, so that new values need no new program."""
    target = None if target is None else checked("target", target, (3,))
    if radius is None:
        return target, None
    if target is None:
        raise ValueError("radius is measured from target, so it needs one")
    radius = checked("radius", radius, ())
    if not is_traced(radius) and radius <= 0:
        raise ValueError(f"radius must be positive, not {radius}")
    return target, radius


@jax.jit
def _linearize(ready: Prepared, scene: Scene, pose: Pose) -> Linearization:
    return scene.problem(_OBJECTIVE, ready).linearize(pose)
