"""X-rays, DRRs, and the edges of one over the other."""

import itertools
from collections.abc import Mapping
from typing import Any

import numpy as np

from ..geometry.checks import Numbers, checked
from ..geometry.pose import Pose
from ..geometry.volume import LabelChoice, Volume
from ..geometry.xray import Xray
from ..projection.prepared import Prepared, prepare
from ..projection.pyramid import VolumePyramid
from ..projection.render import checked_view
from ..registration.multibody.assembly import Bodies, Several, by_kind, prepare_bodies
from ..registration.result import Result
from .closeup import Window, box_around, enhanced, window_on
from .common import show
from .edges import draw_edges

# Bright on gray, and neighbors in the list differ clearly.
_COLORS = ("#ffb000", "#00d0ff", "#ff4fa3", "#7dff5a", "#b48cff", "#ff5a36", "#fff04d", "#3d7bff")

type _Poses = Pose | Result | Mapping[Any, Pose | Result] | None


def xray(xray: Xray, *, ax: Any = None, title: str | None = None) -> Any:
    """Draw an X-ray, dense bright. Pixels outside its mask are dark blue."""
    from matplotlib import colormaps

    image = np.ma.masked_array(np.asarray(xray.image), ~np.asarray(xray.mask))
    low, high = np.percentile(image.compressed(), (0.5, 99.5))
    gray = colormaps["gray"].with_extremes(bad="#101c38")
    return show(image, ax, title, cmap=gray, vmin=low, vmax=high if high > low else None)


def drr(image: Numbers, *, ax: Any = None, title: str | None = None) -> Any:
    """Draw a DRR [rows, columns], dense bright."""
    return show(checked("the DRR", image, (None, None)), ax, title)


def overlay(
    volume: Volume | Prepared | Several,
    view: Xray,
    pose: _Poses = None,
    *,
    labels: LabelChoice | None = None,
    ax: Any = None,
    title: str | None = None,
    color: str | Mapping[Any, str] | None = None,
    zoom: bool = True,
) -> Any:
    """Draw an X-ray under the edges of the volume's DRR at `pose`. When it is right, they agree.

    A mesh is drawn as the outline of its shadow. Several bodies get a color each, and a legend.

    Args:
        volume: One volume, or several bodies as for `register_bodies`.
        view: The X-ray. If its camera has limits, give `view.with_camera(result.cameras[i])`.
        pose: A pose or a result, or a dict of them by name or label. Only the dict's bodies are
            drawn.
        labels: With one pose, the part of the volume to draw.
        ax: The axes to draw on.
        title: Their title.
        color: Any of Matplotlib's, or a dict of them for several bodies.
        zoom: Whether to close in on bodies that are small in the image, and set the gray window
            there. The axes keep the pixel coordinates of the whole X-ray.
    """
    camera = view.require_camera().exact()  # Limits would only compile the same programs anew.
    bodies = {
        key: (body, checked_view(camera, at.pose if isinstance(at, Result) else at))
        for key, (body, at) in _bodies(volume, pose, labels).items()
    }
    whole = Window((0, 0), tuple(camera.shape))
    box = box_around(camera, list(bodies.values())) if zoom else whole
    window = window_on(box, whole)
    ax = xray(enhanced(view, window, box), ax=ax, title=title)
    ax.images[-1].set(extent=whole.extent, clim=(-1, 1))
    colors = dict(zip(bodies, itertools.cycle([color] if isinstance(color, str) else _COLORS)))
    colors |= color if isinstance(color, Mapping) else {}
    for key, (body, at) in bodies.items():
        draw_edges(ax, body, camera, at, window, colors[key])
    ax.set(xlim=window.extent[:2], ylim=window.extent[2:])
    if len(bodies) > 1:
        _add_legend(ax, {key: colors[key] for key in bodies})
    return ax


def _bodies(
    volume: Volume | Prepared | Several, pose: _Poses, labels: LabelChoice | None
) -> dict[Any, tuple[VolumePyramid, Any]]:
    """Each body that is drawn, with its pose or result."""
    is_one = isinstance(volume, Volume | Prepared)
    if is_one and not isinstance(pose, Mapping):
        return {None: (prepare(volume, labels).pyramid, pose)}
    if labels is not None:
        raise ValueError("labels chooses a part of one volume at one pose; give only a dict")
    bodies: Bodies = prepare_bodies(volume, list(pose) if is_one else None)  # pyright: ignore
    poses = pose if isinstance(pose, Mapping) else dict.fromkeys(bodies.keys, pose)
    if strangers := [key for key in poses if key not in bodies.keys]:
        raise ValueError(f"the poses name {strangers}, but the bodies are {list(bodies.keys)}")
    return {
        key: (by_kind(bodies.parts, bodies.is_mesh, np.int32(index), lambda body: body), poses[key])
        for index, key in enumerate(bodies.keys)
        if key in poses
    }


def _add_legend(ax: Any, colors: Mapping[Any, str]) -> None:
    from matplotlib.lines import Line2D

    lines = [Line2D([], [], color=color) for color in colors.values()]
    style = {"facecolor": "black", "labelcolor": "white", "fontsize": "small", "handlelength": 1}
    for text in ax.legend(lines, list(map(str, colors)), loc="lower left", **style).get_texts():
        text.set_parse_math(False)
