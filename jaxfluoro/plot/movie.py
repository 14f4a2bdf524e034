"""A registration, step by step."""

from collections.abc import Callable
from pathlib import Path
from typing import Any

import numpy as np

from ..geometry.pose import Pose
from ..geometry.volume import Volume
from ..geometry.xray import Xray
from ..io.files import PathLike, replacing
from ..projection.prepared import Prepared, prepare
from ..registration.result import Result
from .common import panels
from .images import overlay

# A longer history is thinned to this many frames, and the result is then shown for a few more.
_MOST_FRAMES, _FINAL_FRAMES = 30, 4


def animation(volume: Volume | Prepared, view: Xray, result: Result) -> Any:
    """A Matplotlib animation of `overlay` at each step of the refinement.

    Write it with `.save("steps.gif", writer="pillow")`, or show `.to_jshtml()` in a notebook.
    """
    if result.status.ndim:
        raise ValueError("this draws one result, not a batch of them")
    ready, history = prepare(volume), result.history.trimmed()
    count = len(history.levels)
    steps = np.unique(np.linspace(0, count - 1, _MOST_FRAMES).round().astype(int))
    frames = [
        (Pose(history.poses.matrix[step]), f"step {step}, at {history.levels[step]} pixels")
        for step in steps
    ]
    frames += [(result.pose, f"result: {'ok' if result.ok else 'not ok'}")] * _FINAL_FRAMES
    figure, ((ax,),) = panels(1, 1)

    def draw(frame: tuple[Pose, str]) -> list[Any]:
        ax.clear()
        # A zoom would follow the volume, and hide its motion.
        return list(overlay(ready, view, frame[0], ax=ax, title=frame[1], zoom=False).images)

    return animate(figure, draw, frames)


def animate(figure: Any, draw: Callable[[Any], Any], frames: list[Any]) -> Any:
    """Matplotlib's `FuncAnimation`, with a `save` that writes its file whole or not at all."""
    from matplotlib.animation import FuncAnimation

    class Movie(FuncAnimation):
        def save(self, filename: PathLike, *arguments: Any, **options: Any) -> None:
            with replacing(filename) as scratch:
                super().save(scratch, *arguments, **options)
                # The HTML writer puts its frames in a folder beside the page.
                for folder in filter(Path.is_dir, scratch.parent.iterdir()):
                    target = scratch.parent.with_name(folder.name)
                    target.mkdir(exist_ok=True)
                    for frame in folder.iterdir():
                        frame.replace(target / frame.name)

    return Movie(figure, draw, frames, interval=300)
