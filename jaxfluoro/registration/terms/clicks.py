"""The term that holds points of the volume near where they were clicked in the X-rays."""

from typing import Any, final

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, ArrayLike, Bool, Float

from ...geometry.eager import library
from ...geometry.landmarks import Landmarks
from ..pyramid import Level
from ..unknowns import AbstractUnknowns
from ..views import View
from .base import AbstractMeasurements, robust

# A click is good to this many pixels, or this many mm at the patient if that is more.
_PIXELS, _MM = 2.0, 1.0
# The points are padded to a multiple of this, so that similar counts share a compiled program.
_ROOM = 8


@final
class ClicksTerm(AbstractMeasurements):
    """The distances from clicks to their projected points, under a robust loss.

    The loss is Geman and McClure's. `points` are in the volume's frame, and `pixels` are (column,
    row) in the whole X-rays.
    """

    points: Float[ArrayLike, "*batch n 3"]
    pixels: Float[ArrayLike, "*batch views n 2"]
    is_clicked: Bool[ArrayLike, "*batch views n"]

    @classmethod
    def of(cls, landmarks: Landmarks) -> "ClicksTerm":
        """The term for some landmarks."""
        xp, spare = library(landmarks), (0, -len(landmarks.points) % _ROOM)
        pixels = xp.pad(
            xp.asarray(landmarks.pixels), ((0, 0), spare, (0, 0)), constant_values=np.nan
        )
        points = xp.pad(xp.asarray(landmarks.points), (spare, (0, 0)), mode="edge")
        return cls(points, xp.nan_to_num(pixels), xp.isfinite(pixels).all(-1))

    def misses(self, view: View, camera: Any, pose: Any) -> Float[Array, "n 2"]:
        """From each click to its point in one view, in standard deviations; 0 without a click."""
        points = pose.apply(self.points)
        shown = view.corner[::-1] + view.step[::-1] * camera.project(points)
        deviation = jnp.maximum(
            _PIXELS, _MM / jax.lax.stop_gradient(view.detector_pixel(points[0]))
        )
        clicks, is_clicked = (jnp.asarray(a)[view.index] for a in (self.pixels, self.is_clicked))
        return jnp.where(is_clicked[:, None], (shown - clicks) / deviation, 0)

    def errors(self, unknowns: AbstractUnknowns, values: Any, level: Level) -> Float[Array, " n"]:
        misses = jax.vmap(lambda view: self.misses(view, *unknowns.place(values, view)))(
            level.views
        )
        return robust(misses.reshape(-1, 2)).ravel()
