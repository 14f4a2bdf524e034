"""The overlays of a report, without the parts of an X-ray that may name the patient."""

import base64
import io
from collections.abc import Mapping
from typing import Any

import numpy as np
from jaxtyping import Bool

from ...geometry.checks import Numbers
from ...geometry.xray import Xray
from ...registration.result import Result
from ..images import overlay
from ..placed import Volumes
from ..plans import plan as draw_plan

# The pixels along each side of a picture.
_SIDE = 560
# Holes in a mask that lie within this fraction of the image's side are merged.
_LETTER_SIZE = 0.03


def without_margins(view: Xray, margin: float) -> Xray:
    """The X-ray with its corners and `margin` of each side erased, since names are burned in there.

    Whatever its mask leaves out is erased too.
    """
    from scipy.ndimage import grey_opening

    # A mask that follows the outlines of letters would still spell them.
    size = int(_LETTER_SIZE * max(view.mask.shape)) | 1
    mask = grey_opening(np.asarray(view.mask), size=size)
    if margin:
        rows, columns = (np.abs((np.arange(side) + 0.5) / side - 0.5) for side in mask.shape)
        mask &= np.maximum(rows[:, None], columns) < 0.5 - margin
        mask &= np.hypot(rows[:, None], columns) < 0.5 - margin / 2
    return Xray(np.where(mask, view.image, 0), view.camera, mask if mask.any() else None)


def picture_of(
    volumes: Volumes,
    view: Xray,
    results: Result | Mapping[Any, Result],
    style: str,
    color: Mapping[Any, str],
    plan: tuple[Mapping[str, Numbers], int],
) -> str:
    """An overlay as a data URL. `plan` holds points of the volume by name, and the view's index."""
    from matplotlib.figure import Figure

    figure = Figure(figsize=(_SIDE / 100, _SIDE / 100), dpi=100, facecolor="black")
    ax = overlay(volumes, view, results, style=style, color=color, ax=figure.add_axes((0, 0, 1, 1)))
    ax.set_axis_off()
    if (legend := ax.get_legend()) is not None:
        legend.remove()  # The page's own table gives the names and colors.
    if isinstance(results, Result):
        draw_plan(results, *plan, ax=ax)
    if not plan[0]:
        _crop_to(np.asarray(view.mask), ax)
    file = io.BytesIO()
    figure.savefig(file, format="jpeg", dpi=100, pil_kwargs={"quality": 78, "optimize": True})
    # A figure refers to itself, so its images would stay in memory until the collector runs.
    figure.clear()
    return "data:image/jpeg;base64," + base64.b64encode(file.getvalue()).decode()


def _crop_to(mask: Bool[np.ndarray, "r c"], ax: Any) -> None:
    """Narrow the axes to the box around the mask, so that erased margins take up no room."""
    for axis, limits, narrow in (0, ax.get_xlim(), ax.set_xlim), (1, ax.get_ylim(), ax.set_ylim):
        first, last = np.flatnonzero(mask.any(axis))[[0, -1]]
        if np.ptp(narrower := np.clip(limits, first - 0.5, last + 0.5)):
            narrow(narrower)
