"""One X-ray at one pyramid level, as an objective sees it."""

from typing import Any, final

import equinox as eqx
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, ArrayLike, Float, Integer

from ..geometry.camera import Camera
from ..geometry.images import resample

#: A window is this many times as wide as the region in it, so that the outline has room to move.
ROOM = 1.15
# To fill a square canvas with an oblong field, pixels may be this many times as long as wide.
_MOST_STRETCH = 1.5


def may_have_twin(is_mesh: Any, views: int) -> Any:
    """Whether a body may have a twin: a second pose that casts nearly the same shadow.

    A mesh in one view may, since metal shows only its outline. `is_mesh` may be an array.
    """
    return is_mesh & (views == 1)


@final
class View(eqx.Module):
    """The part of one X-ray that shows the volume, resampled for one pyramid level.

    Registration runs from coarse images to fine ones, and a pyramid level is one of those
    resolutions.

    Attributes:
        image: Line integrals [rows, columns], to an unknown scale.
        weight: 1 for the pixels to compare and 0 for the rest.
        camera: The camera that projects onto these pixels.
        corner: Where pixel (0, 0) lies in the whole X-ray, as (row, column).
        step: The size of a pixel, in pixels of the whole X-ray.
        index: The X-ray's position in the list that was given to `register`.
        backdrop: The DRR of all other bodies, if the volume is one of several.
    """

    image: Float[Array, "*batch rows columns"]
    weight: Float[Array, "*batch rows columns"]
    camera: Camera
    corner: Float[Array, "*batch 2"]
    step: Float[Array, "*batch 2"]
    index: Integer[Array, "*batch"]
    backdrop: Float[Array, "*batch rows columns"] | None = None

    def sample(self, maps: Float[Array, "*n height width"]) -> Float[Array, "*n rows columns"]:
        """Bring maps that have the whole X-ray's shape to this view's pixels."""
        return resample(maps, self.corner, self.step, self.camera.shape)

    def window(
        self, corner: Float[Array, "2"], step: Float[Array, "2"], shape: tuple[int, int]
    ) -> "View":
        """The view whose pixel (row, column) is this one's `corner + step * (row, column)`."""
        layers = [self.image] if self.backdrop is None else [self.image, self.backdrop]
        layers = jnp.stack([self.weight, *(layer * self.weight for layer in layers)])
        weight, *layers = resample(layers, corner, step, shape)
        image, *backdrop = (layer / jnp.maximum(weight, 0.5) for layer in layers)
        # A pixel that is partly masked would show another area than the DRR's.
        return View(
            image,
            (weight > 0.9).astype(jnp.float32),
            self.camera.window(corner, step, shape),
            self.corner + self.step * corner,
            self.step * step,
            self.index,
            *backdrop,
        )

    def around(
        self,
        center: Float[Array, "3"],
        radius: float | Float[Array, ""],
        shape: tuple[int, int],
        fill: float | Float[ArrayLike, ""] = 1.0,
    ) -> "View":
        """The window of `shape` in which a ball spans the fraction `fill` of each side.

        The ball's `center` is in the cameras' world. If the X-ray's field is smaller than the ball,
        the window shows the field. Its pixels are never finer than the X-ray's own: a small window
        shows more of the field instead, and has no weight beyond it.
        """
        low, high = self.field()
        size = np.array(shape, np.float32)
        # These three are in pixels of the whole X-ray.
        diameter = ROOM * 2 * radius / self.detector_pixel(center)
        step = jnp.minimum((high - low) * self.step, diameter) / (size * fill)
        step = jnp.maximum(jnp.maximum(step, step[::-1] / _MOST_STRETCH), 1)
        is_native, step = step == 1, step / self.step
        half = jnp.minimum(step * size, high - low) / 2
        middle = jnp.nan_to_num(self.camera.project(center)[::-1])
        corner = jnp.clip(middle, low + half, high - half) - step * (size - 1) / 2
        # Pixels of the X-ray's own size are copied, since interpolating would only blur them.
        aligned = (jnp.round(self.corner + self.step * corner) - self.corner) / self.step
        return self.window(jnp.where(is_native, aligned, corner), step, shape)

    def detector_pixel(self, point: Float[Array, "3"]) -> Float[Array, ""]:
        """The size in mm of the whole X-ray's pixels, at a point in the cameras' world."""
        return self.camera.pixel_size(point) / jnp.sqrt(self.step[0] * self.step[1])

    @property
    def side(self) -> Float[Array, ""]:
        """The pixels along a side of a square as large as `field`."""
        low, high = self.field()
        return jnp.sqrt((high - low)[0] * (high - low)[1])

    def field(self) -> tuple[Float[Array, "2"], Float[Array, "2"]]:
        """The outer edges of the box of unmasked pixels, as its first and last (row, column)."""
        side = max(self.weight.shape)
        lines = [self.weight.max(axis) for axis in (1, 0)]
        is_used = jnp.stack([jnp.pad(line, (0, side - line.size)) for line in lines]) > 0
        # One maximum finds both ends. With no pixel left, they are those of the whole image.
        edges = np.arange(side, dtype=np.float32) * np.array([[-1], [1]], np.float32) + 0.5
        ends = jnp.where(is_used, edges[:, None], -jnp.inf).max(-1)
        whole = np.array([(0.5, 0.5), np.subtract(self.weight.shape, 0.5)], np.float32)
        ends = jnp.where(ends > -jnp.inf, ends, whole)
        return -ends[0], ends[1]
