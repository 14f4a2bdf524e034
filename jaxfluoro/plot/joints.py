"""A joint's motion against time."""

from typing import Any

import numpy as np

from ..geometry.checks import Numbers
from ..motion.kinematics import JointMotion
from ..motion.runs import checked_times


def kinematics(motion: JointMotion, *, times: Numbers | None = None, ax: Any = None) -> Any:
    """Draw a joint's angles and shifts against time, with bands for their 95% intervals.

    A frame that is not ok leaves a gap, which is marked by a gray line.

    Args:
        motion: What `joint_motion` returns for a run.
        times: The time of each frame, in seconds. By default, the frames' numbers are shown.
        ax: Six axes [2, 3], for the angles and then the shifts. They are returned.
    """
    if motion.ok.ndim != 1:
        raise ValueError("this draws the motion of one run, not of a single result")
    ok = np.asarray(motion.ok)
    when = np.asarray(checked_times(times, len(ok)))
    if ax is None:
        import matplotlib.pyplot as plt

        ax = plt.subplots(2, 3, sharex=True, figsize=(10, 5), layout="constrained")[1]
    if np.size(ax) != 6:
        raise ValueError("ax must be six axes, as from plt.subplots(2, 3)")
    names = [f"angle about {axis} (degrees)" for axis in motion.order]
    names += [f"shift along {axis} (mm)" for axis in "xyz"]
    values = np.where(ok, np.hstack([motion.angles, motion.shifts]).T, np.nan)
    bands = 1.96 * np.hstack([motion.angle_errors, motion.shift_errors]).T
    for number, (axes, value, band) in enumerate(zip(np.ravel(ax), values, bands, strict=True)):
        (line,) = axes.plot(when, value, ".-", markersize=3)
        axes.fill_between(
            when, value - band, value + band, color=line.get_color(), alpha=0.25, lw=0
        )
        for time in when[~ok]:
            axes.axvline(time, color="0.85", zorder=0)
        axes.set_ylabel(names[number])
        if number >= 3:
            axes.set_xlabel("frame" if times is None else "time (s)")
    return ax
