"""Windows on the X-rays, and the pyramid levels that are made from them.

A window is the part of an X-ray that shows the volume. Each is first resampled onto a canvas, a
square image of a standard size, by a small compiled program. The large programs after it then do
not depend on the detector's shape. A pyramid level is the same windows at one resolution.
"""

import dataclasses
from collections.abc import Sequence
from typing import Any, NamedTuple

import equinox as eqx
import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, ArrayLike, Float, Integer

from ..geometry.images import blur
from ..geometry.pose import Pose
from ..geometry.xray import Xray
from ..projection.pyramid import VolumePyramid
from ..projection.slabs import Slabs
from ..stages import stage
from .views import View

#: The side in pixels of the canvas on which poses are compared and assessed.
STANDARD = 192
#: The sides of the two coarse pyramid levels. Both lie on a canvas as large as the second.
COARSEST, COARSE = 26, 48
# X-rays that fit on one of these smaller canvases use it.
_SMALL_CANVASES = (64, 128)
# Saturated pixels are left out only if they fill at most this fraction of a window.
_MOST_GLARE = 0.35


class Level(NamedTuple):
    """One pyramid level of all the X-rays.

    Attributes:
        views: One for each X-ray, stacked.
        pixel_sizes: The size in mm of each view's pixels at the pivot. It chooses which pyramid
            level of the volume is rendered.
        fixed: What each term of the problem precomputed from the views.
        slabs: Each view's slabs, if its DRRs are rendered from them.
    """

    views: View
    pixel_sizes: Float[Array, "*batch views"]
    fixed: tuple[Any, ...] = ()
    slabs: Slabs | None = None


def canvas_for(xrays: Sequence[Xray], most: int = STANDARD) -> int:
    """The side of the canvas for these X-rays, up to `most` pixels."""
    longest = max(max(xray.image.shape) for xray in xrays)
    return min([most, *(side for side in _SMALL_CANVASES if side >= longest)])


def windows(
    xrays: Sequence[Xray],
    pose: Pose | Sequence[Pose],
    center: Float[Array, "3"],
    radius: Float[ArrayLike, ""],
    canvas: int,
) -> View:
    """Each X-ray's window on a ball, stacked. Each X-ray may have a pose of its own.

    The ball's `center` is in the volume's frame.
    """
    poses = [pose] * len(xrays) if isinstance(pose, Pose) else pose
    return _stacked(
        [
            _window(xray, np.int32(index), poses[index], center, radius, canvas)
            for index, xray in enumerate(xrays)
        ]
    )


def as_shown(xrays: Sequence[Xray], volume: VolumePyramid) -> list[Xray]:
    """The X-rays in the quantity that the volume's `Projector` renders.

    That is the line integral, but for a mesh it is the opacity, 1 - exp(-line integral). A detector
    blurs intensities, so a blurred edge stays in its place in opacities and not in line integrals.
    """
    return [xray if volume.depths is None else _as_opacity(xray) for xray in xrays]


@stage
def _as_opacity(xray: Xray) -> Xray:
    return eqx.tree_at(lambda xray: xray.image, xray, -jnp.expm1(-xray.image))


def level_of(views: View, pivot: Float[Array, "3"]) -> Level:
    """The pyramid level of stacked views at their own size. `pivot` is in the cameras' world."""
    return Level(views, jax.vmap(lambda camera: camera.pixel_size(pivot))(views.camera))


def coarser(
    views: View,
    pivot: Float[Array, "3"],
    radius: Float[Array, ""],
    canvas: int,
    fill: float | Float[ArrayLike, ""] = 1.0,
) -> Level:
    """A coarser pyramid level, in which a ball about the pivot spans `fill` of the canvas.

    `pivot` is in the cameras' world.
    """
    shape = (canvas, canvas)
    return level_of(jax.vmap(lambda view: view.around(pivot, radius, shape, fill))(views), pivot)


@stage
def _window(
    xray: Xray,
    index: Integer[ArrayLike, ""],
    pose: Pose,
    center: Float[Array, "3"],
    radius: Float[ArrayLike, ""],
    canvas: int,
) -> View:
    weight = xray.mask.astype(jnp.float32)
    # Registration ignores the image's scale, and squares of tiny values would underflow.
    image = xray.image * weight
    image /= jnp.maximum(jnp.abs(image).max(), 1e-30)
    ones = jnp.ones(2, jnp.float32)
    whole = View(image, weight, xray.require_camera().exact(), 0 * ones, ones, jnp.int32(index))
    return whole.around(pose.apply(center), jnp.asarray(radius), (canvas, canvas))


@stage
def _stacked(views: list[View]) -> View:
    return jax.vmap(_without_glare)(jax.tree.map(lambda *leaves: jnp.stack(leaves), *views))


def _without_glare(view: View) -> View:
    """Leave out areas where the detector saturated: their rim is an edge that no DRR has.

    If they fill much of the window they are the air around a small body, and show its outline.
    """
    clipped = view.weight * (view.image == 0)
    glare = blur(clipped, len(clipped) / 100) > 0.5
    keep = ~glare | (clipped.sum() > _MOST_GLARE * view.weight.sum())
    return dataclasses.replace(view, weight=view.weight * keep)
