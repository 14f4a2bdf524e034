"""Checking the arguments that `register` and `track` share, and collecting them in a `Job`."""

import operator
from collections.abc import Sequence
from typing import NamedTuple

import equinox as eqx
from jaxtyping import Array, Float

from ..derivatives import not_differentiable
from ..geometry.camera import Camera
from ..geometry.checks import Numbers, checked, is_traced
from ..geometry.landmarks import Landmarks
from ..geometry.pose import Pose
from ..geometry.volume import LabelChoice, Volume
from ..geometry.xray import Xray
from ..projection.prepared import Prepared, prepare
from ..projection.pyramid import VolumePyramid
from ..projection.render import checked_view
from .pyramid import COARSE, STANDARD, canvas_for
from .refine import Scene, Values, scene_at
from .region import Region, region_of
from .solvers import AbstractSolver, default_solver
from .terms.clicks import ClicksTerm
from .terms.correlation import LocalNCC
from .terms.joints import JointsTerm
from .terms.objective import AbstractObjective

DEFAULT_OBJECTIVE = LocalNCC()
# The most pixels along a side that `resolution` may ask for.
_MOST_PIXELS = 2048
_ONLY_BY = (
    "a registration has derivatives by the X-rays' pixels and the objective's parameters, but not "
    "by the volume, the cameras, the landmarks, the target or the radius; wrap those in "
    "jax.lax.stop_gradient"
)


class Job(NamedTuple):
    """The settings of a registration that stay the same from one X-ray to the next.

    Attributes:
        volume: The volume that is registered, at each pyramid level.
        region: The part of it that is compared with the X-rays.
        objective: The loss that is minimized.
        solver: The method that minimizes it.
        resolution: The most pixels along a side, or None to choose that from the data.
        whole: The whole volume, if labels or a radius choose only a part of it.
        clicks: The landmarks' term of the loss, if there are landmarks.
        joints: The term that ties the volume to its neighbors, if it is one of several bodies.
    """

    volume: VolumePyramid
    region: Region
    objective: AbstractObjective
    solver: AbstractSolver
    resolution: int | None
    whole: VolumePyramid | None = None
    clicks: ClicksTerm | None = None
    joints: JointsTerm | None = None

    def canvas_for(self, xrays: Sequence[Xray]) -> int:
        """The side in pixels of the square canvas that holds the finest standard pyramid level.

        `result_of` adds a finer pyramid level if the data resolve it, or `resolution` asks for it.
        """
        return canvas_for(xrays, min(self.resolution or STANDARD, STANDARD))

    def scene(self, xrays: Sequence[Xray], values: Values, canvas: int) -> Scene:
        """The X-rays' windows on the region, when the unknowns have these values."""
        scene = scene_at(self.volume.outline, xrays, self.region, values, canvas)
        return scene._replace(clicks=self.clicks, joints=self.joints)


def checked_job(
    volume: Volume | Prepared,
    objective: AbstractObjective = DEFAULT_OBJECTIVE,
    solver: AbstractSolver | None = None,
    target: Numbers | None = None,
    radius: Numbers | None = None,
    labels: LabelChoice | None = None,
    resolution: int | None = None,
) -> Job:
    """Check `register`'s arguments of the same names. `target` is a point in the volume's frame."""
    solver = checked_method(objective, solver, resolution)
    target, radius = checked_region(target, radius)
    ready = prepare(volume, labels)
    objective.check(ready)
    whole = ready if labels is None else prepare(volume)
    parts = ready.pyramid, None if labels is None and radius is None else whole.pyramid
    (pyramid, whole), target, radius = not_differentiable((parts, target, radius), _ONLY_BY)
    region = region_of(pyramid, target, radius)
    return Job(pyramid, region, objective, solver, resolution or objective.needs.finest, whole)


def checked_method(
    objective: AbstractObjective, solver: AbstractSolver | None, resolution: int | None
) -> AbstractSolver:
    """The solver, or the objective's default one, after checking the three arguments."""
    solver = default_solver(objective) if solver is None else solver
    solver.check(objective)
    if resolution is not None and not COARSE <= operator.index(resolution) <= _MOST_PIXELS:
        raise ValueError(f"resolution must be {COARSE} to {_MOST_PIXELS} pixels, not {resolution}")
    return solver


def is_default(objective: AbstractObjective) -> bool:
    """Whether this is the default objective, by which every solution is assessed."""
    return not is_traced(objective) and bool(eqx.tree_equal(objective, DEFAULT_OBJECTIVE))


def checked_landmarks(landmarks: Landmarks | None, xrays: Sequence[Xray]) -> Landmarks | None:
    """The landmarks, after checking that they suit the X-rays."""
    if landmarks is None:
        return None
    if not isinstance(landmarks, Landmarks):
        raise TypeError("wrap the points and their pixels in jf.Landmarks(points, pixels)")
    if landmarks.pixels.ndim != 3 or len(landmarks.pixels) != len(xrays):
        raise ValueError(
            f"{len(xrays)} X-rays need landmarks whose pixels have the shape ({len(xrays)}, n, 2), "
            f"not {landmarks.pixels.shape}; use NaN where a view lacks a point"
        )
    return not_differentiable(landmarks, _ONLY_BY)


def checked_xrays(
    xrays: Xray | Sequence[Xray], pose: Pose | None, objective: AbstractObjective | None = None
) -> list[Xray]:
    """The X-rays as a list, after checking that they suit the pose and the objective."""
    xrays = [xrays] if isinstance(xrays, Xray) else list(xrays)
    if not xrays or not all(isinstance(xray, Xray) for xray in xrays):
        raise ValueError("give one or more Xray objects; wrap pixels in Xray.from_intensity")
    for xray in xrays:
        checked_view(xray.require_camera(), pose)
    if len({xray.require_camera().is_parallel for xray in xrays}) > 1:
        raise ValueError("the views must be all cone beams or all parallel beams")
    shapes = tuple(xray.image.shape for xray in xrays)
    if objective is not None and (held := objective.needs.shapes) not in (None, shapes):
        raise ValueError(f"give a segmentation for each X-ray, of its shape: {held} for {shapes}")
    if objective is not None:
        objective.check_cameras(cameras_of(xrays))
    return xrays


def with_fixed_cameras(xrays: Sequence[Xray]) -> list[Xray]:
    """The same X-rays, except that a derivative with respect to their cameras raises an error."""
    return with_cameras(xrays, not_differentiable(cameras_of(xrays), _ONLY_BY))


def cameras_of(xrays: Sequence[Xray]) -> list[Camera]:
    """Each X-ray's camera."""
    return [xray.require_camera() for xray in xrays]


def with_cameras(xrays: Sequence[Xray], cameras: Sequence[Camera]) -> list[Xray]:
    """The X-rays with other cameras. Unlike `Xray.with_camera`, it does not check their pixels."""
    return [
        eqx.tree_at(lambda xray: xray.camera, *pair) for pair in zip(xrays, cameras, strict=True)
    ]


def checked_region(
    target: Numbers | None, radius: Numbers | None
) -> tuple[Float[Array, "3"] | None, Float[Array, ""] | None]:
    """Check `register`'s target, which is a point in the volume's frame, and its radius.

    They are returned as arrays, so that new values do not cause a new compilation.
    """
    target = None if target is None else checked("target", target, (3,))
    if radius is None:
        return target, None
    if target is None:
        raise ValueError("radius is measured from target, so it needs one")
    radius = checked("radius", radius, ())
    if not is_traced(radius) and radius <= 0:
        raise ValueError(f"radius must be positive, not {radius}")
    return target, radius
