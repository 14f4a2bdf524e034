"""The parts of a scene, as the dicts that Plotly calls traces. Points are in the cameras' world."""

import html
from typing import Any

import numpy as np
from jaxtyping import Float

from ..geometry.camera import Camera
from ..geometry.xray import Xray
from ..projection.pyramid import VolumePyramid
from .closeup import Window, resampled
from .surfaces import surface_of

# The most pixels along a side of the X-ray on a detector.
_IMAGE_SIDE = 160
_AXIS_COLORS = ("#ff6b6b", "#69db7c", "#ffd43b")

type _Trace = dict[str, Any]


def body_trace(
    body: VolumePyramid, pose: Float[np.ndarray, "4 4"], most_triangles: int, name: str, color: str
) -> _Trace:
    """The surface of a body at a pose."""
    vertices, triangles = surface_of(body, most_triangles)
    return {
        "type": "mesh3d",
        **_coordinates(vertices @ pose[:3, :3].T + pose[:3, 3]),
        **dict(zip("ijk", triangles.T.astype(np.uint32), strict=True)),
        # Plotly would read tags in a name as markup.
        "name": html.escape(name, quote=False),
        "color": color,
        "showlegend": True,
        "lighting": {"ambient": 0.45, "diffuse": 0.7, "specular": 0.1},
    }


def axes_traces(
    corners: Float[np.ndarray, "8 3"], pose: Float[np.ndarray, "4 4"], letters: str
) -> list[_Trace]:
    """A body's own three axes, from the middle of its box to beyond its sides."""
    middle, traces = corners.mean(0), []
    size = np.ptp(corners, axis=0).max()
    for letter, direction, color in zip(letters, pose[:3, :3].T, _AXIS_COLORS, strict=True):
        length = np.ptp(corners @ direction) / 2 + 0.15 * size
        line = _line([middle, middle + length * direction], letter, color, 5)
        traces.append(line | _caption(["", letter], color, 18) | {"mode": "lines+text"})
    return traces


def view_traces(
    view: Xray | Camera, corners: Float[np.ndarray, "n 3"], name: str, color: str
) -> list[_Trace]:
    """A view's source, beam and detector. The detector is put behind the bodies' `corners`."""
    camera = view.require_camera() if isinstance(view, Xray) else view
    origins, directions = (np.asarray(part, float) for part in camera.ray_matrices())

    def at(pixels: Any, depth: float) -> Float[np.ndarray, "*n 3"]:
        matrix = origins + depth * directions
        return np.asarray(pixels) @ matrix[:, :2].T + matrix[:, 2]

    depths = (corners - origins[:, 2]) @ np.asarray(camera.direction)
    gap = 0.35 * np.ptp(corners, axis=0).max()
    if camera.is_parallel:
        near, far = depths.min() - gap, depths.max() + gap
    else:
        # Bodies that a wrong convention has put behind the source still set the scale.
        near, far = 0.0, np.abs(depths).max() + gap
    left, right, bottom, top = Window((0, 0), camera.shape).extent
    outline = [(left, top), (right, top), (right, bottom), (left, bottom), (left, top)]
    start, end = at(outline, near), at(outline, far)
    # NaN breaks the line between one edge of the beam and the next.
    rays = np.stack([start, end, np.full_like(end, np.nan)], axis=1)[:4].reshape(-1, 3)
    traces = [
        _line([*rays, *start], "beam", color, 1.5),
        _line(end, name, color, 3) | {"showlegend": True},
        _line(end[:2], "first row", color, 9),
        _dot(at((0, 0), far), "pixel (0, 0)", color),
    ]
    if not camera.is_parallel:
        traces.append(_dot(start[0], f"source of {name}", color))
    if isinstance(view, Xray):
        scale = min(_IMAGE_SIDE / max(camera.shape), 1)
        shape = [max(2, round(scale * side)) for side in camera.shape]
        rows, columns = (
            (np.arange(new) + 0.5) * old / new - 0.5
            for new, old in zip(shape, camera.shape, strict=True)
        )
        traces.append(_image(view, at(np.stack(np.meshgrid(columns, rows), axis=-1), far)))
    return [trace | {"legendgroup": name} for trace in traces]


def _image(view: Xray, points: Float[np.ndarray, "r c 3"]) -> _Trace:
    image, weight = resampled(view, Window((0, 0), view.image.shape), points.shape[:2])
    is_seen = weight >= 0.5 * weight.max()
    low, high = np.percentile(image[is_seen], (1, 99))
    gray = np.where(is_seen, (image - low) / max(high - low, 1e-30), 0).clip(0, 1)
    return {
        "type": "surface",
        **_coordinates(points),
        "name": "X-ray",
        "surfacecolor": np.rint(255 * gray).astype(np.uint8),
        "colorscale": [(0, "#000000"), (1, "#ffffff")],
        "cmin": 0,
        "cmax": 255,
        "showscale": False,
        "hoverinfo": "skip",
        "contours": {axis: {"highlight": False} for axis in "xyz"},
        "lighting": {"ambient": 1, "diffuse": 0, "specular": 0},
    }


def _line(points: Any, name: str, color: str, width: float) -> _Trace:
    style = {"mode": "lines", "line": {"color": color, "width": width}, "showlegend": False}
    return {"type": "scatter3d", "name": name, **_coordinates(points), **style}


def _dot(point: Float[np.ndarray, "3"], text: str, color: str) -> _Trace:
    marker = {"mode": "markers+text", "marker": {"color": color, "size": 5}}
    return _line([point], text, color, 0) | _caption([text], color, 13) | marker


def _caption(texts: list[str], color: str, size: int) -> _Trace:
    return {"text": texts, "textfont": {"color": color, "size": size}, "hoverinfo": "x+y+z"}


def _coordinates(points: Any) -> _Trace:
    return dict(zip("xyz", np.moveaxis(np.asarray(points, np.float32), -1, 0), strict=True))
