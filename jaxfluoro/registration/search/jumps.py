"""Finding a body that has jumped too far between two frames for the solver to follow.

One correlation in each view gives the jump in that image, and least squares joins those into a
shift.
"""

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Float

from ...geometry.linalg import product
from ...geometry.pose import Pose
from ...projection.pyramid import VolumePyramid
from ...stages import stage
from ..assess.match import correlations
from ..unknowns import Projector
from ..views import View
from .correlate import features

# The images that are correlated have this many pixels a side, and a jump has at most this many.
_SIDE, _REACH = 48, 13
# A peak counts if it is this many times as high as the correlation at a typical shift.
_SIGNIFICANT = 5.0


@stage
def caught_up(volume: VolumePyramid, views: View, center: Float[Array, "3"], pose: Pose) -> Pose:
    """Shift the pose to where the X-rays show the body.

    `views` are stacked windows about `center`, which is a point in the body's own frame.
    """
    point = pose.apply(center)
    shifts = np.fft.fftfreq(_SIDE, 1 / _SIDE).astype(np.float32)
    shifts = np.stack(np.meshgrid(shifts, shifts), -1).reshape(-1, 2)
    # Of two peaks that are about as high, the nearer wins.
    prior = np.maximum(1 - 0.3 * (np.hypot(*shifts.T) / _REACH) ** 2, 0)
    prior *= np.hypot(*shifts.T) <= _REACH

    def in_view(view: View) -> tuple[Float[Array, "2 3"], Float[Array, "2"]]:
        step = jnp.full(2, len(view.image) / _SIDE, jnp.float32)
        small = view.window((step - 1) / 2, step, (_SIDE, _SIDE))
        drr = Projector.of(volume, small.camera, small.camera.pixel_size(point))(pose)
        both = features(small.image, small.weight), features(drr, jnp.ones_like(drr), 0.25)
        surface = correlations(*both).ravel()
        best = (surface * prior).argmax()
        is_clear = surface[best] > _SIGNIFICANT * jnp.sqrt(jnp.mean(surface**2))
        shift = jnp.asarray(shifts)[best] * is_clear
        return jax.jacfwd(small.camera.project)(point), shift

    slopes, found = jax.lax.map(in_view, views)
    slopes = slopes.reshape(-1, 3)
    normal = product(slopes.T, slopes)
    # One view does not show a shift along its beam. This damping keeps such a shift at zero.
    normal += 0.01 * jnp.trace(normal) * np.eye(3, dtype=np.float32)
    shift = jnp.linalg.solve(normal, product(found.ravel(), slopes))
    return Pose(pose.matrix.at[:3, 3].add(jnp.nan_to_num(shift)))
