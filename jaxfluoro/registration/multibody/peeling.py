"""Subtracting the other bodies from the X-rays, to search for one body and to judge it alone.

An X-ray is the sum of all the bodies' DRRs times a gain. Scatter and display processing make that
gain vary over the image, and with the size of the detail. So it is fitted locally, in each band of
spatial frequencies. Where another body is misplaced its gain comes out near zero, so subtracting it
adds no false edges.
"""

import dataclasses

import jax
import jax.numpy as jnp
from jaxtyping import Array, Float

from ...control import take
from ...geometry.images import blur
from ...geometry.pose import Pose
from ...geometry.xray import Xray
from ...projection.pyramid import VolumePyramid
from ...stages import stage
from ..terms.correlation import LocalNCC
from ..unknowns import drr_of
from ..views import View

# For each band, in pixels: the sigma of the blur at its coarse end, and that of the window in which
# its gain is fitted.
_BANDS = ((2.0, 8.0), (5.0, 14.0), (12.0, 24.0))


@stage
def peeled(
    views: View, point: Float[Array, "3"], body: VolumePyramid, pose: Pose
) -> tuple[View, Float[Array, "views r c"], Float[Array, " views"]]:
    """Stacked views less their backdrop, the body's DRRs, and the default objective's losses.

    The DRRs are as sharp as the pixels are at `point`, which is in the cameras' world.
    """

    def one(view: View) -> tuple[View, Array, Array]:
        drr = drr_of(body, view.camera, pose, point)
        view = dataclasses.replace(view, image=_less_backdrop(view, drr), backdrop=None)
        return view, drr, LocalNCC().loss(drr, LocalNCC().prepare(view))

    return jax.lax.map(one, views)


@stage
def as_xrays(views: View) -> list[Xray]:
    """Stacked views as X-rays of their own."""
    each = [take(views, number) for number in range(len(views.image))]
    return [Xray(view.image, view.camera, view.weight > 0) for view in each]


def _less_backdrop(view: View, drr: Float[Array, "r c"]) -> Float[Array, "r c"]:
    assert view.backdrop is not None
    scale = 1 / jnp.maximum(jnp.abs(drr + view.backdrop).max(), 1e-30)
    image, finer = view.image, jnp.stack([view.image, drr * scale, view.backdrop * scale])
    layers = finer * view.weight
    for sigma, window in _BANDS:
        coarser = blur(layers, sigma) / (blur(view.weight, sigma) + 1e-6)
        # The least-squares fit of x by the body's detail a and the backdrop's detail b.
        x, a, b = view.weight * (finer - coarser)
        aa, ab, bb, ax, bx = blur(jnp.stack([a * a, a * b, b * b, a * x, b * x]), window)
        floor = 1e-3 * jnp.mean(aa + bb) + 1e-12
        aa, bb = aa + floor, bb + floor
        image -= jnp.maximum((aa * bx - ab * ax) / (aa * bb - ab**2), 0) * b
        finer = coarser
    return image
