"""The bodies, sources and detectors in 3D, drawn with Plotly."""

import base64
import dataclasses
import gzip
import html
from collections.abc import Sequence
from typing import Any, final

import numpy as np
from jaxtyping import Float

from ..geometry.camera import Camera
from ..geometry.xray import Xray
from ..io.files import PathLike, replacing
from ..projection.render import checked_view
from .placed import Poses, Volumes, colors_of, placed_bodies, refined_camera
from .traces import annotation_of, axes_traces, body_trace, view_traces

# The most triangles of all bodies together, and the fewest that one body may be limited to.
_MOST_TRIANGLES, _FEWEST_TRIANGLES = 160_000, 4_000
_BONE_COLOR, _BACKGROUND = "#eadfc8", "#151a22"
_VIEW_COLORS = ("#6fb7ff", "#ff9f6f", "#9be08c", "#d9a0ff")
# Plotly's own script is about 5 MB, so the page is stored compressed and unpacks itself.
_LOADER = """<!doctype html><meta charset="utf-8"><title>Scene</title><script>
onload = async () => {
  const bytes = Uint8Array.from(atob("%s"), letter => letter.charCodeAt(0));
  const stream = new Blob([bytes]).stream().pipeThrough(new DecompressionStream("gzip"));
  document.write(await new Response(stream).text());
  document.close();
};
</script>"""


@final
@dataclasses.dataclass(frozen=True, repr=False)
class Scene:
    """What `scene` returns. A notebook shows it if it is the last value of a cell.

    Attributes:
        figure: The Plotly figure, to which you can add traces of your own, in the cameras' world.
    """

    figure: Any

    def write_html(self, path: PathLike) -> None:
        """Write the scene as one HTML file, which a browser shows without a network."""
        with replacing(path) as scratch:
            scratch.write_text(self._page(), encoding="utf-8")

    def show(self) -> None:
        """Open the scene in a browser, or show it in the middle of a notebook's cell."""
        self.figure.show()

    def _page(self) -> str:
        page = self.figure.to_html(config={"displayModeBar": False}, div_id="scene")
        page += f"<style>body {{ margin: 0; overflow: hidden; background: {_BACKGROUND} }}</style>"
        return _LOADER % base64.b64encode(gzip.compress(page.encode(), 6, mtime=0)).decode()

    def _repr_html_(self) -> str:
        # An inline frame keeps Plotly apart from the scripts of the notebook or the book.
        style, page = "width: 100%; height: 520px; border: 0", html.escape(self._page())
        return f'<iframe title="3D scene" style="{style}" srcdoc="{page}"></iframe>'


def scene(
    volumes: Volumes, xrays: Xray | Camera | Sequence[Xray | Camera], poses: Poses = None
) -> Scene:
    """Show the bodies, the sources and the detectors in 3D, to check the geometry by eye.

    Everything is drawn in the cameras' world, in mm, at the same scale on each axis. A CT is drawn
    as its bones, and any other body as its surface. Lines on the first body show its own axes:
    the patient's left (L), posterior (P) and superior (S), or x, y and z for a mesh. Each detector
    shows its X-ray, with a dot at pixel (0, 0) and a thick line along the first row.

    A camera's matrix fixes the rays, but not how far along them the detector was. So each
    detector is drawn a little behind the bodies, at the size that its beam has there.

    This needs Plotly: `pip install "jaxfluoro[scene]"`.

    Args:
        volumes: One CT or mesh, or several bodies as for `register_bodies`.
        xrays: One or more X-rays with cameras, or the cameras alone.
        poses: A pose or a result, or a dict of them by name or label. Only the dict's bodies are
            drawn. By default, each body stays where its own coordinates put it.
    """
    try:
        from plotly.graph_objects import Figure
    except ImportError as error:
        raise ImportError(
            'jf.plot.scene needs Plotly; install it with pip install "jaxfluoro[scene]"'
        ) from error

    views = [xrays] if isinstance(xrays, Xray | Camera) else list(xrays)
    cameras = [view.require_camera() if isinstance(view, Xray) else view for view in views]
    cameras = [refined_camera(camera, poses) for camera in cameras]
    pairs = zip(views, cameras, strict=True)
    views = [view.with_camera(own) if isinstance(view, Xray) else own for view, own in pairs]
    bodies = placed_bodies(volumes, poses)
    if not (views and bodies):
        raise ValueError("a scene needs at least one body, and at least one X-ray or camera")
    colors = colors_of(bodies, _BONE_COLOR if len(bodies) == 1 else None)
    most_triangles = max(_MOST_TRIANGLES // len(bodies), _FEWEST_TRIANGLES)
    traces, corners, frames = [], [], []
    for key, (body, pose) in bodies.items():
        pose, *_ = (checked_view(camera, pose) for camera in cameras)
        matrix = np.asarray(pose.matrix, float)
        corners.append(np.asarray(body.outline.corners) @ matrix[:3, :3].T + matrix[:3, 3])
        frames.append((matrix, "LPS" if body.depths is None else "xyz"))
        name = str(key) if key is not None else "volume" if body.depths is None else "mesh"
        traces.append(body_trace(body, matrix, most_triangles, name, colors[key]))
    traces = axes_traces(corners, *frames[0]) + traces
    for index, view in enumerate(views):
        color = _VIEW_COLORS[index % len(_VIEW_COLORS)]
        traces += view_traces(view, np.concatenate(corners), f"view {index + 1}", color)
    return Scene(Figure(traces, _layout(traces, cameras)))


def _layout(traces: Sequence[dict[str, Any]], cameras: Sequence[Camera]) -> dict[str, Any]:
    """Equal axes that hold all the traces, of which the first three are a body's own axes."""
    points = np.hstack([[np.ravel(trace[axis]) for axis in "xyz"] for trace in traces])
    low, high = np.nanmin(points, axis=1), np.nanmax(points, axis=1)
    low, high = low - 0.06 * (high - low).max(), high + 0.06 * (high - low).max()
    # Plotly's automatic ranges would be padded unequally, so both ranges and ratios are given.
    ratios = (high - low) / np.linalg.norm(high - low) * 1.9
    axes = {
        f"{axis}axis": {
            "title": {"text": f"{axis} (mm)"},
            "range": [start, stop],
            "gridcolor": "#333c4b",
            "zeroline": False,
            "showspikes": False,
            "tickfont": {"size": 10},
        }
        for axis, start, stop in zip("xyz", low, high, strict=True)
    }
    body = np.array([traces[0][axis][0] for axis in "xyz"])
    center = 0.5 * ratios * (body - (low + high) / 2) / (high - low)
    view = {"center": center, "eye": center + 1.95 * _toward_viewer(cameras)}
    camera = {name: dict(zip("xyz", point, strict=True)) for name, point in view.items()}
    shape = {"aspectmode": "manual", "aspectratio": dict(zip("xyz", ratios, strict=True))}
    return {
        "scene": axes
        | shape
        | {"camera": camera, "annotations": list(map(annotation_of, traces[:3]))},
        "template": "none",
        "paper_bgcolor": _BACKGROUND,
        "font": {"color": "#c9d1dc"},
        "margin": dict.fromkeys("lrtb", 0),
        "legend": {"x": 0.01, "y": 0.99, "bgcolor": "rgba(0, 0, 0, 0)"},
    }


def _toward_viewer(cameras: Sequence[Camera]) -> Float[np.ndarray, "3"]:
    """A unit vector to a viewer who stands beside the sources, so that no detector hides a body."""
    back = -np.sum([np.asarray(camera.direction) for camera in cameras], axis=0)
    azimuth = np.arctan2(back[1], back[0]) + (0.9 if len(cameras) == 1 else 0.15)
    elevation = np.clip(np.arctan2(back[2], np.hypot(*back[:2])) + 0.4, -1.1, 0.9)
    return np.array(
        [*np.cos(elevation) * np.array([np.cos(azimuth), np.sin(azimuth)]), np.sin(elevation)]
    )
