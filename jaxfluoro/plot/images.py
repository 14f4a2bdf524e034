"""X-rays, DRRs, and overlays that compare the two."""

from collections.abc import Mapping
from typing import Any

import numpy as np

from ..geometry.checks import Numbers, checked
from ..geometry.volume import LabelChoice
from ..geometry.xray import Xray
from ..projection.render import checked_view
from .closeup import Window, box_around, enhanced, window_on
from .common import show
from .comparison import checkerboard, difference
from .edges import draw_edges
from .placed import Poses, Volumes, colors_of, placed_bodies

#: The ways in which `overlay` compares an X-ray with a DRR.
STYLES = ("edges", "checkerboard", "difference")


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
    volume: Volumes,
    view: Xray,
    pose: Poses = None,
    *,
    style: str = "edges",
    labels: LabelChoice | None = None,
    ax: Any = None,
    title: str | None = None,
    color: str | Mapping[Any, str] | None = None,
    zoom: bool = True,
) -> Any:
    """Compare an X-ray with the DRR of a volume at `pose`, to see whether the pose is right.

    The picture is for the eye, not for measuring: most of the slow change in brightness across the
    image is removed, so that bones stand out in thick and thin parts alike.

    Args:
        volume: One volume, or several bodies as for `register_bodies`.
        view: The X-ray. If its camera has limits, give `view.with_camera(result.cameras[i])`.
        pose: A pose or a result, or a dict of them by name or label. Only the dict's bodies are
            drawn.
        style: "edges" draws the DRR's edges, or the outline of a mesh's shadow, on the X-ray. They
            should follow the X-ray's own edges. "checkerboard" shows the X-ray and the DRR in
            alternate squares, the DRR's a little darker. Edges should run unbroken across them.
            "difference" subtracts the DRR, scaled to fit, from the X-ray. The bodies should fade
            to gray, while a wrong pose leaves a bright rim on one side and a dark rim on the other.
        labels: With one pose, the values in the volume's label map of the part to draw.
        ax: The axes to draw on.
        title: Their title.
        color: The color of the edges: any of Matplotlib's, or a dict of them for several bodies.
            By default each body has its own, and a legend names them.
        zoom: Whether to zoom to bodies that are small in the image, and to set the contrast from
            the pixels there. The axes keep the pixel coordinates of the whole X-ray.
    """
    if style not in STYLES:
        raise ValueError(f"style must be one of {', '.join(map(repr, STYLES))}, not {style!r}")
    camera = view.require_camera().exact()  # Limits would only compile the same programs anew.
    bodies = {
        key: (body, checked_view(camera, at))
        for key, (body, at) in placed_bodies(volume, pose, labels).items()
    }
    whole = Window((0, 0), tuple(camera.shape))
    box = box_around(camera, list(bodies.values())) if zoom else whole
    window = window_on(box, whole)
    if style == "edges":
        picture, extent = enhanced(view, window, box), whole.extent
    else:
        compare = checkerboard if style == "checkerboard" else difference
        picture, extent = compare(view, list(bodies.values()), window, box), window.extent
    ax = xray(picture, ax=ax, title=title)
    ax.images[-1].set(extent=extent, clim=(-1, 1))
    if style == "edges":
        colors = colors_of(bodies, color)
        for key, (body, at) in bodies.items():
            draw_edges(ax, body, camera, at, window, colors[key])
        if len(bodies) > 1:
            _add_legend(ax, {key: colors[key] for key in bodies})
    ax.set(xlim=window.extent[:2], ylim=window.extent[2:])
    return ax


def _add_legend(ax: Any, colors: Mapping[Any, str]) -> None:
    from matplotlib.lines import Line2D

    lines = [Line2D([], [], color=color) for color in colors.values()]
    style = {"facecolor": "black", "labelcolor": "white", "fontsize": "small", "handlelength": 1}
    for text in ax.legend(lines, list(map(str, colors)), loc="lower left", **style).get_texts():
        text.set_parse_math(False)
