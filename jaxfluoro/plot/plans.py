"""Planned points and trajectories in a view, with their error."""

from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np

from ..geometry.checks import Numbers
from ..geometry.pose import checked_points
from ..registration.result import Result
from .common import axes_or_new


def plan(
    result: Result,
    points: Numbers | Mapping[str, Numbers],
    view: int = 0,
    *,
    labels: Sequence[str] = (),
    ax: Any = None,
    color: str = "#00e5ff",
) -> Any:
    """Draw a plan in one of a result's views, with the 95% error ellipse of each point.

    Args:
        result: A registration.
        points: In the volume's own frame: one point [3], points [n, 3], or trajectories
            [n, (entry, target), 3], which are drawn as arrows. A dict, as from `read_plan`, may
            hold both kinds, and gives each its name.
        view: The index of the X-ray among those that were registered, from 0.
        labels: A text to write beside each point or trajectory (not values of a label map).
        ax: Axes that show this X-ray, such as `xray` and `overlay` return.
        color: Any of Matplotlib's.
    """
    from matplotlib.patches import Ellipse
    from matplotlib.patheffects import withStroke

    if result.status.ndim:
        raise ValueError("this draws one result, not a batch of them")
    if isinstance(points, Mapping):
        for name, ends in points.items():
            shape = (1, 2, 3) if np.size(ends) == 6 else (3,)
            ax = plan(result, np.reshape(ends, shape), view, labels=[name], ax=ax, color=color)
        return axes_or_new(ax)
    points = checked_points(points)
    if points.ndim > 2 and points.shape[1:] != (2, 3):
        raise ValueError(f"trajectories must have shape (n, 2, 3), not {points.shape}")
    projection = result.project(points if points.ndim == 3 else points.reshape(-1, 1, 3))
    if not -len(result.cameras) <= view < len(result.cameras):
        raise ValueError(f"the result has the views 0 to {len(result.cameras) - 1}, not {view}")
    pixels, radii, angles = (np.asarray(x)[view] for x in (projection[0], *projection.ellipses()))
    if len(labels) not in (0, len(pixels)):
        raise ValueError(f"labels has {len(labels)} texts for {len(pixels)} points or trajectories")

    ax = axes_or_new(ax)
    if not ax.images:
        rows, columns = result.cameras[view].shape
        ax.set(xlim=(-0.5, columns - 0.5), ylim=(rows - 0.5, -0.5), aspect="equal")
        ax.set(xlabel="column (pixels)", ylabel="row (pixels)")
    ax.autoscale(False)
    style = {"color": color, "path_effects": [withStroke(linewidth=2.5, foreground="black")]}
    for index in np.flatnonzero(np.isfinite(pixels).all((1, 2))).tolist():
        ends = pixels[index]
        for end, size, angle in zip(ends, radii[index], angles[index], strict=True):
            ax.add_patch(Ellipse(end, *2 * size, angle=angle, fill=False, zorder=4, **style))
        ax.plot(*ends.T, marker=".", markersize=4, linewidth=1, **style)
        if len(ends) == 2:
            # The arrowhead is drawn halfway along, so that it does not hide the target's ellipse.
            head = {"arrowstyle": "-|>", "shrinkA": 0, "shrinkB": 0, "linewidth": 1} | style
            ax.annotate("", ends.mean(0), (0.51, 0.49) @ ends, arrowprops=head)
        if len(labels):
            place = {"xytext": (7, 7), "textcoords": "offset points", "parse_math": False}
            ax.annotate(labels[index], ends[0], **place, **style)
    return ax
