"""The survey: what a search works out once about the X-rays, and then uses in every round."""

from collections.abc import Sequence
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Bool, Float

from ...control import take
from ...geometry.eager import library
from ...geometry.linalg import apply, invert, matmul
from ...geometry.pose import Pose
from ...geometry.xray import Xray
from ...projection.pyramid import Outline, VolumePyramid
from ...stages import stage
from ..beam_frame import BeamFrame, beam_frame
from ..pyramid import canvas_for, windows
from ..region import Region, is_in_view, pivot
from ..unknowns import step_basis
from ..views import ROOM, View
from .hypotheses import USUAL_DISTANCE, Search

# A body is small if `Region.core` is under this many mm, or spans under this fraction of a view.
_SMALL_CORE, _SMALL_SHARE = 65.0, 0.7
# The unusual distance from the source is the usual one times this factor. For a camera whose field
# is over this many mm wide at the usual distance, it is the usual one divided by the factor.
_UNUSUAL, _WIDE_FIELD = 1.9, 300.0


class Survey(NamedTuple):
    """The X-rays as the search sees them, and where it expects the volume.

    Attributes:
        views: Each X-ray's window on all that the volume could cover, stacked.
        point: Where the pivot is expected, in the cameras' world.
        frames: Each view's beam frame at the depth of that point.
        bases: The `step_basis` of each view alone, and last that of all views together.
        began_in_view: Whether the cameras see the volume at the start.
        is_small: Whether the volume is a small body, such as one bone or an implant, which does not
            fill the X-rays.
    """

    views: View
    point: Float[Array, "*batch 3"]
    frames: BeamFrame
    bases: Float[Array, "*batch bases 6 6"]
    began_in_view: Bool[Array, "*batch"]
    is_small: Bool[Array, "*batch"]


def survey_of(
    volume: VolumePyramid,
    xrays: Sequence[Xray],
    region: Region,
    start: Pose | None,
    search: Search,
    is_unusual: Any,
) -> Survey:
    """Survey the range about a start, or the whole X-rays if there is no start.

    One view and no start do not tell the volume's depth. It is then taken to lie at a C-arm's usual
    distance from the source or, if `is_unusual`, at about twice or half that.
    """
    pose, reach = (Pose.identity(), np.inf) if start is None else (start, search.mm)
    views = windows(
        xrays, pose, region.center, region.radius + np.float32(reach), canvas_for(xrays)
    )
    return _survey(
        volume.outline, views, region, start, np.bool_(volume.depths is not None), is_unusual
    )


@stage
def _survey(
    outline: Outline, views: View, region: Region, start: Pose | None, is_mesh: Any, is_unusual: Any
) -> Survey:
    if start is None:
        point, began_in_view = _crossing(views, is_unusual), jnp.ones((), bool)
    else:
        point = pivot(outline, views.camera, start, region)
        began_in_view = is_in_view(outline, views.camera, start)

    def frame_of(view: View) -> BeamFrame:
        frame = beam_frame(view.camera, point)
        return frame._replace(width=frame.width * view.side / len(view.image))

    frames = jax.vmap(frame_of)(views)
    anchor, count = take(frames, 0).anchor, len(views.image)
    # Each row lists the views of one basis. One view repeated gives that of the view alone.
    groups = np.vstack([np.indices((count, count))[0], np.arange(count)]).astype(np.int32)
    bases = jax.vmap(lambda group: step_basis(take(views, group), anchor, ROOM * region.core))
    is_small = has_small_core(region) | (ROOM * 2 * region.core < _SMALL_SHARE * frames.width.min())
    return Survey(views, point, frames, bases(groups), began_in_view, is_small | is_mesh)


def has_small_core(region: Region) -> Any:
    """Whether a body is so small that it counts as a small body whatever the X-ray's field."""
    return library(region).asarray(region.core) < _SMALL_CORE


def _crossing(views: View, is_unusual: Any) -> Float[Array, "3"]:
    """The point of the cameras' world where the views' central rays meet.

    If the rays are nearly parallel, or there is only one, it lies at a likely distance along them.
    """
    usual = beam_frame(take(views.camera, 0), None, USUAL_DISTANCE).width * take(views, 0).side
    factor = jnp.where(usual / views.image.shape[1] > _WIDE_FIELD, 1 / _UNUSUAL, _UNUSUAL)
    distance = USUAL_DISTANCE * jnp.where(is_unusual, factor, 1)
    frames = jax.vmap(lambda camera: beam_frame(camera, None, distance))(views.camera)
    beams = frames.axes[:, :, 2]
    anchors = frames.source + frames.distance[:, None] * beams
    weights = jnp.eye(3, dtype=jnp.float32) - 0.999 * beams[:, :, None] * beams[:, None]
    offsets = matmul(weights, (anchors - anchors[0])[..., None]).sum(0)[:, 0]
    return anchors[0] + apply(invert(weights.sum(0)), offsets)
