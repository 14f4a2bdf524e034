"""How far a registered point may be from its true place."""

from typing import Any

import numpy as np

from ..geometry.camera import Camera
from ..geometry.checks import Numbers
from ..registration.planning import RADIUS_95
from ..registration.result import Result
from .common import axes_or_new


def uncertainty(
    result: Result, camera: Camera, point: Numbers | None = None, *, ax: Any = None, **style: Any
) -> Any:
    """Draw the 95% ellipse of a point [3] of the volume, across and along a camera's beam.

    The point is by default the pivot. `style`, such as a label, goes to Matplotlib's `plot`.
    """
    if result.status.ndim:
        raise ValueError("this draws one result, not a batch of them")
    if point is None:
        point = result.pose.inverse().apply(result.center)
    covariance = np.asarray(result.target_covariance(point), float)
    beam = np.asarray(camera.rays(camera.project(result.pose.apply(point)))[1], float)
    beam /= np.linalg.norm(beam)
    # Across the beam, show the direction that is least certain.
    flat = np.eye(3) - np.outer(beam, beam)
    axes = np.stack([np.linalg.eigh(flat @ covariance @ flat)[1][:, -1], beam])
    variances, directions = np.linalg.eigh(axes @ covariance @ axes.T)
    angles = np.linspace(0, 2 * np.pi, 100)
    outline = directions * np.sqrt(variances.clip(0)) @ np.stack([np.cos(angles), np.sin(angles)])
    ax = axes_or_new(ax)
    ax.plot(*RADIUS_95 * outline, **style)
    ax.set(xlabel="error across the beam (mm)", ylabel="error along the beam (mm)")
    ax.set_aspect("equal", adjustable="datalim")
    return ax
