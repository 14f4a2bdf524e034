"""A registration, step by step."""

from typing import Any

import numpy as np

from ..geometry.pose import Pose
from ..geometry.volume import Volume
from ..geometry.xray import Xray
from ..projection.prepared import Prepared, prepare
from ..registration.result import Result
from .common import panels
from .images import overlay

# A longer history is thinned to this many frames, and the result stays for a few more.
_MOST_FRAMES, _HELD = 30, 4


def animation(volume: Volume | Prepared, view: Xray, result: Result) -> Any:
    """A Matplotlib animation of `overlay` at each step of the refinement.

    Write it with `.save("steps.gif", writer="pillow")`, or show `.to_jshtml()` in a notebook.
    """
    from matplotlib.animation import FuncAnimation

    if result.status.ndim:
        raise ValueError("this draws one result, not a batch of them")
    ready, history = prepare(volume), result.history.trimmed()
    count = len(history.levels)
    steps = np.unique(np.linspace(0, count - 1, _MOST_FRAMES).round().astype(int))
    frames = [
        (Pose(history.poses.matrix[step]), f"step {step}, at {history.levels[step]} pixels")
        for step in steps
    ]
    frames += [(result.pose, f"result: {'ok' if result.ok else 'not ok'}")] * _HELD
    figure, ((ax,),) = panels(1, 1)

    def draw(frame: tuple[Pose, str]) -> list[Any]:
        ax.clear()
        return list(overlay(ready, view, frame[0], ax=ax, title=frame[1]).images)

    return FuncAnimation(figure, draw, frames, interval=300)
