"""The X-rays as the search sees them: windows on all that the volume could reach."""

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

# A body is small if its core has a radius under this many mm, or spans under this share of a view.
_SMALL_CORE, _SMALL_SHARE = 65.0, 0.7
# An unusual distance is this many times the usual, or that much less for a camera whose field is
# over this many mm wide at the usual one.
_UNUSUAL, _WIDE_FIELD = 1.9, 300.0


class Survey(NamedTuple):
    """What all rounds of a search share.

    Attributes:
        views: The windows, stacked.
        point: Where in the cameras' world the pivot is expected.
        frames: Each view's beam frame at that depth.
        bases: The `step_basis` of each view alone, and then of all together.
        began_in_view: Whether the cameras see the volume at the start.
        is_small: Whether the volume is a small body in the X-rays, and does not fill them.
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
    """The survey about a start, or of the whole X-rays. `find` explains `is_unusual`."""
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
    """Whether a body is small in any X-ray."""
    return library(region).asarray(region.core) < _SMALL_CORE


def _crossing(views: View, is_unusual: Any) -> Float[Array, "3"]:
    """Where the views' middle rays meet; if they hardly cross, at a likely distance along them."""
    usual = beam_frame(take(views.camera, 0), None, USUAL_DISTANCE).width * take(views, 0).side
    factor = jnp.where(usual / views.image.shape[1] > _WIDE_FIELD, 1 / _UNUSUAL, _UNUSUAL)
    distance = USUAL_DISTANCE * jnp.where(is_unusual, factor, 1)
    frames = jax.vmap(lambda camera: beam_frame(camera, None, distance))(views.camera)
    beams = frames.axes[:, :, 2]
    anchors = frames.source + frames.distance[:, None] * beams
    weights = jnp.eye(3, dtype=jnp.float32) - 0.999 * beams[:, :, None] * beams[:, None]
    offsets = matmul(weights, (anchors - anchors[0])[..., None]).sum(0)[:, 0]
    return anchors[0] + apply(invert(weights.sum(0)), offsets)
