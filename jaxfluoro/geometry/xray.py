"""An X-ray: line integrals, the pixels to trust, and the camera that took it."""

from typing import final

import equinox as eqx
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Bool, Float

from .camera import Camera
from .checks import Numbers, checked, is_traced
from .eager import AnyArray, library
from .field import find_field
from .summary import opaque, sides, single


@final
class Xray(eqx.Module):
    """An X-ray as line integrals of attenuation, like a DRR: dense is bright and air is 0.

    Args:
        image: [rows, columns], at any positive scale. A detector's raw pixels are the other way
            around; for those, use `from_intensity`.
        camera: The camera that took it, if known.
        mask: [rows, columns], true for the pixels to use, and false for such things as the
            collimator's shadow. By default all are used.
        missing: Why there is no camera, such as the tags that a file lacked. The error of
            `require_camera` quotes it.
    """

    image: Float[Array, "*batch rows columns"]
    camera: Camera | None
    mask: Bool[Array, "*batch rows columns"]
    missing: str = eqx.field(static=True)

    def __init__(
        self,
        image: Numbers,
        camera: Camera | None = None,
        mask: Numbers | None = None,
        missing: str = "",
    ) -> None:
        self.image = checked("the X-ray", image, (None, None))
        shape = self.image.shape
        if camera is not None and camera.shape != shape:
            raise ValueError(
                f"the image has (rows, columns) {shape}, but its camera {camera.shape}"
            )
        self.camera = camera
        self.mask = _checked_mask(mask, shape)
        self.missing = missing if camera is None else ""

    @classmethod
    def from_intensity(
        cls, pixels: Numbers, camera: Camera | None = None, mask: Numbers | None = None
    ) -> "Xray":
        """From raw or displayed pixels [rows, columns], in which air is bright.

        The image is `log(brightest / pixel)`. The mask is the field inside the collimator, which is
        found from the pixels, without whatever `mask` leaves out.
        """
        pixels = checked("the X-ray", pixels, (None, None))
        field = find_field(pixels, _checked_mask(mask, pixels.shape))
        return cls(attenuation_of(pixels, field), camera, field)

    def with_camera(self, camera: Camera) -> "Xray":
        """This X-ray with another camera."""
        return Xray(self.image, camera, self.mask)

    def with_mask(self, mask: Numbers) -> "Xray":
        """This X-ray without the pixels where `mask` [rows, columns] is false."""
        mask = self.mask & _checked_mask(mask, self.image.shape)
        return Xray(self.image, self.camera, mask, self.missing)

    def require_camera(self) -> Camera:
        """The camera, or a `ValueError` that says why there is none."""
        if self.camera is None:
            cause = self.missing or "none was given"
            raise ValueError(
                f"the X-ray has no camera: {cause}. Add one with xray.with_camera(...)"
            )
        return self.camera

    def __repr__(self) -> str:
        mask = single(self.mask, 2)
        if mask is None or single(self.image, 2) is None:
            return opaque("Xray", self.image, 2)
        camera = "no camera" if self.camera is None else "with a camera"
        return f"Xray({sides(mask.shape)} pixels, {mask.mean():.0%} in the mask, {camera})"


def _checked_mask(mask: Numbers | None, shape: tuple[int, ...]) -> Bool[Array, "rows columns"]:
    if mask is None:
        return jnp.asarray(np.ones(shape, bool))
    array = jnp.asarray(mask, bool)
    if array.shape != shape:
        raise ValueError(f"the mask has shape {array.shape}, but the image {shape}")
    if not is_traced(array) and not np.asarray(array).any():
        raise ValueError("the mask is empty: it leaves no pixel of the X-ray")
    return array


def attenuation_of(
    pixels: Float[AnyArray, "r c"], mask: Bool[AnyArray, "r c"]
) -> Float[AnyArray, "r c"]:
    """`log(brightest / pixel)` within the mask, and 0 outside it."""
    xp = library(pixels, mask)
    pixels, mask = xp.asarray(pixels), xp.asarray(mask)
    brightest = xp.maximum(xp.where(mask, pixels, 0).max(), 1e-30)
    # A pixel that counted nothing is given half the least that any other did.
    darkest = xp.where(mask & (pixels > 0), pixels, brightest).min() / 2
    return xp.where(mask, xp.log(brightest / xp.maximum(pixels, darkest)), 0)
