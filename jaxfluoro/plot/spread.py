"""How far a registered point may be from its true place."""

from typing import Any

import numpy as np
from jaxtyping import Float

from ..geometry.camera import Camera
from ..geometry.checks import Numbers
from ..registration.planning import RADIUS_95
from ..registration.result import Result
from .common import axes_or_new


def uncertainty(
    result: Result, camera: Camera, point: Numbers | None = None, *, ax: Any = None, **style: Any
) -> Any:
    """Draw the 95% error ellipse of one point, across and along a camera's beam.

    Args:
        result: A registration.
        camera: The camera whose beam gives the two axes.
        point: A point [3] in the volume's own frame. By default it is the pivot, the point about
            which the registration turned the volume.
        ax: The axes to draw on.
        style: Passed to Matplotlib's `plot`, such as `label="one view"`.
    """
    outline = error_ellipse(result, camera, point)
    ax = axes_or_new(ax)
    ax.plot(*outline, **style)
    ax.set(xlabel="error across the beam (mm)", ylabel="error along the beam (mm)")
    ax.set_aspect("equal", adjustable="datalim")
    return ax


def error_ellipse(
    result: Result, camera: Camera, point: Numbers | None = None
) -> Float[np.ndarray, "2 n"]:
    """The outline that `uncertainty` draws, as mm across and along the beam."""
    if result.status.ndim:
        raise ValueError("this draws one result, not a batch of them")
    if point is None:
        point = result.pose.inverse().apply(result.center)
    covariance = np.asarray(result.target_covariance(point), float)
    beam = np.asarray(camera.rays(camera.project(result.pose.apply(point)))[1], float)
    beam /= np.linalg.norm(beam)
    # Of all the directions across the beam, show the one that is least certain.
    across = np.eye(3) - np.outer(beam, beam)
    axes = np.stack([np.linalg.eigh(across @ covariance @ across)[1][:, -1], beam])
    variances, directions = np.linalg.eigh(axes @ covariance @ axes.T)
    angles = np.linspace(0, 2 * np.pi, 100)
    circle = np.stack([np.cos(angles), np.sin(angles)])
    return RADIUS_95 * directions * np.sqrt(variances.clip(0)) @ circle
