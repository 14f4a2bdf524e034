"""How a registration converged."""

from typing import Any

import jax
import numpy as np

from ..geometry.checks import Numbers
from ..geometry.errors import mtre
from ..geometry.pose import Pose
from ..registration.result import Result
from .common import axes_or_new


def convergence(
    result: Result, *, truth: Pose | None = None, targets: Numbers | None = None, ax: Any = None
) -> Any:
    """Draw the objective at each step, with one line for each pyramid level.

    With the true pose as `truth`, draw the mean target registration error (mTRE) instead. It is
    measured at `targets` [..., 3], which are points in the cameras' world, not in the volume's own
    frame. By default they are the corners of a 100 mm cube about the pivot.
    """
    if result.status.ndim:
        raise ValueError("this draws one result, not a batch of them")
    history = result.history.trimmed()
    values, levels = np.asarray(history.losses), np.asarray(history.levels)
    ax = axes_or_new(ax)
    ax.set(xlabel="step", ylabel="objective")
    if truth is not None:
        points = result.default_targets() if targets is None else targets
        values = np.asarray(jax.vmap(lambda pose: mtre(pose, truth, points))(history.poses))
        ax.set(ylabel="mTRE (mm)", yscale="log")
    for steps in np.split(np.arange(len(levels)), np.flatnonzero(np.diff(levels)) + 1):
        if len(steps):
            ax.plot(steps, values[steps], ".-", label=f"{levels[steps[0]]} pixels")
    ax.locator_params(axis="x", integer=True)
    ax.legend(title="pyramid level")
    return ax
