"""From a file's pixels, however they are encoded, to line integrals."""

from typing import NamedTuple

import numpy as np
from jaxtyping import Bool, Float, Shaped

from ..geometry.field import find_field
from ..geometry.xray import Xray, attenuation_of
from .overlays import without_overlays
from .portal import portal_field

#: For each `encoding` of `read_xray`: whether air has the high values, and whether they are logs.
ENCODINGS = {
    "intensity": (True, False),
    "inverted": (False, False),
    "log": (True, True),
    "absorption": (False, True),
}


class Pixels(NamedTuple):
    """A file's pixels, and what is known of them.

    Attributes:
        values: Gray values.
        mask: The pixels that the file does not declare to be blank.
        is_air_high: Whether more X-rays give a higher value, or None if that is in doubt.
        is_log: Whether the values follow the logarithm of the intensity.
        ends: The least and the greatest value that the file could hold.
        is_raw: Whether the image comes straight from a panel, with nothing drawn onto it.
        is_portal: Whether a treatment beam may have made the image.
    """

    values: Float[np.ndarray, "r c"]
    mask: Bool[np.ndarray, "r c"]
    is_air_high: bool | None
    is_log: bool
    ends: tuple[float, float]
    is_raw: bool = False
    is_portal: bool = False

    def encoded_as(self, encoding: str | None) -> "Pixels":
        """These pixels with the user's word for their encoding, if there is one."""
        if encoding is None:
            return self
        if encoding not in ENCODINGS:
            raise ValueError(f"encoding must be one of {', '.join(ENCODINGS)}, not {encoding!r}")
        is_air_high, is_log = ENCODINGS[encoding]
        return self._replace(is_air_high=is_air_high, is_log=is_log)


def gray(values: Shaped[np.ndarray, "r c *channels"]) -> Float[np.ndarray, "r c"]:
    """Gray values, from gray or RGB ones."""
    values = values.astype(float)
    if not np.isfinite(values).all():
        raise ValueError("the X-ray holds NaN or infinite values")
    return values if values.ndim == 2 else values[..., :3] @ (0.299, 0.587, 0.114)


def line_integrals(pixels: Pixels) -> Xray:
    """An X-ray without a camera: dense bright, air at 0, and borders and annotations masked."""
    if not pixels.mask.any():
        raise ValueError("the mask is empty: the file marks every pixel as blank")
    if pixels.is_air_high is None:
        raise ValueError(
            "the file leaves in doubt whether air has the high values or the low ones; give "
            "encoding, to read_xray or on the command line: 'intensity' or 'log' if air is high, "
            "'inverted' or 'absorption' if it is low"
        )
    light = _light(pixels).astype(np.float32)
    field = portal_field(light) if pixels.is_portal and not pixels.is_log else None
    if field is not None and (field & pixels.mask).any():
        mask = field & pixels.mask
    elif pixels.is_raw:
        mask = np.asarray(find_field(light, pixels.mask, is_raw=True))
    else:
        mask = np.asarray(find_field(*without_overlays(light, pixels.mask, pixels.is_log)))
    if pixels.is_log:
        return Xray(np.where(mask, light[mask].max() - light, 0), mask=mask)
    return Xray(attenuation_of(light, mask), mask=mask)


def subtracted(contrast: Xray, masks: list[Xray]) -> Xray:
    """Digital subtraction: what `contrast` has more than the mean of `masks`."""
    mask = np.all([xray.mask for xray in (contrast, *masks)], axis=0)
    image = np.asarray(contrast.image) - np.mean([xray.image for xray in masks], axis=0)
    # Most pixels show no vessel, so the median is the change in exposure.
    return Xray(np.where(mask, image - np.median(image[mask]), 0), mask=mask)


def _light(pixels: Pixels) -> Float[np.ndarray, "r c"]:
    """Values that rise with the X-ray intensity, counted from the end of the file's range."""
    values, (least, greatest) = pixels.values, pixels.ends
    if not pixels.is_air_high:
        return (0 if values.max() <= 0 and not pixels.is_log else greatest) - values
    is_signed = np.mean(values[pixels.mask] < 0) > 0.25
    return values - least if pixels.is_log or is_signed else values
