"""Telling a volume's unit from its header and its values."""

import re

import numpy as np
from jaxtyping import Shaped

from .dicom import Frame

_HOW = (
    "Say which with unit='hu', 'hu+1024' (air near 0 and water near 1024) or 'attenuation' "
    "(integrated as it is, with air at 0); on the command line, --unit"
)
# The images of multi-energy CT that are not in HU (PS3.3 C.8.2.1.1.1).
_NOT_HU = {
    "EFF_ATOMIC_NUM",
    "ELECTRON_DENSITY",
    "MAT_SPECIFIC",
    "MAT_FRACTIONAL",
    "MAT_VALUE_BASED",
}


def parse_unit(unit: str) -> tuple[str, float]:
    """The unit of a `Volume`, and what to subtract from the stored values to reach it."""
    found = re.fullmatch(r"(attenuation|hu)|hu\+(\d+)", unit.lower().replace(" ", ""))
    if found is None:
        raise ValueError(f"unit must be 'hu', 'hu+1024' or 'attenuation', not {unit!r}")
    return found[1] or "hu", float(found[2] or 0)


def dicom_unit(frames: list[Frame]) -> str | None:
    """ "hu" if all these slices state it, any other quantity that one states, or else None."""
    units = {_stated_unit(frame) for frame in frames}
    return min(filter(None, units - {"hu"}), default=None if None in units else "hu")


def _stated_unit(frame: Frame) -> str | None:
    modality, kind = frame.word("Modality"), frame.word("RescaleType")
    if modality in ("MR", "PT", "NM", "US"):
        return modality
    if kind == "HU" or kind.startswith("HOUN"):  # Some scanners spell it out.
        return "hu"
    if kind not in ("", "US"):  # unspecified
        return kind
    if others := _NOT_HU.intersection(frame.words("ImageType") + frame.words("FrameType")):
        return min(others)
    is_scaled = frame.get("RescaleIntercept") is not None
    return "hu" if modality == "CT" and is_scaled and not kind else None


def infer_unit(
    values: Shaped[np.ndarray, "i j k"], stated: str | None = None, is_own: bool = False
) -> str:
    """The unit, or a `ValueError` if the values could be read in two ways.

    `stated` is the header's unit, or the name of what else it says that the values measure.
    `is_own` says that `write_volume` stated it, so that a background of 0 is meant as water.
    """
    if stated == "attenuation":
        return stated
    if stated not in (None, "hu"):
        raise ValueError(f"the series is {stated}, which has no X-ray unit such as HU. {_HOW}")
    # About 100 voxels a side give each share to a percent.
    sample = values[tuple(slice(None, None, 1 + size // 100) for size in values.shape)]
    low, high = (float(end(sample if stated else values)) for end in (np.min, np.max))
    if not np.isfinite([low, high]).all():
        raise ValueError("the volume holds NaN or infinite values")
    seen = f"the volume's unit is unclear: its values run from {low:g} to {high:g}"
    inside = sample[sample > -500]  # not a scanner's padding
    tissue = inside[inside > 200]
    has_air = ((sample > -950) & (sample < -200)).any() or np.mean(
        np.abs(sample + 1012.0) < 13
    ) > 0.01
    if not has_air and tissue.size > 0.03 * inside.size:
        if np.mean((tissue > 850) & (tissue < 1150)) > 0.4:
            raise ValueError(f"{seen} and peak near 1000, like HU + 1024. {_HOW}")
    if stated and is_own:
        return stated
    # A scanner's noise leaves few voxels at exactly 0, so many of them are a mask's background.
    zeros, corners = np.mean(sample == 0), values[np.ix_(*[[0, -1]] * 3)]
    has_background = high > low and np.mean(corners == 0) > 0.5
    if has_background and zeros > 0.5 and low >= 0:
        return "attenuation"
    is_cropped_closely = zeros > 0.15 and not has_air and high > 100
    if has_background and (zeros > 0.5 or is_cropped_closely):
        raise ValueError(f"{seen} on a background of 0, which in HU is water. {_HOW}")
    if stated:
        return stated
    # Air near -1000, or, in a crop from inside the body, fat below zero and tissue near it.
    if np.mean((sample > -1100) & (sample < -700)) > 0.01 or np.mean(sample < -1000) > 0.1:
        return "hu"
    if low < -30 and high > 100 and -150 < np.median(sample) < 500 and high < 32768:
        return "hu"
    # Per mm or per cm, with the noise of a reconstruction.
    if 0 < high < 5 and low >= -0.2 * high and np.percentile(sample, 5) < 0.1 * high:
        return "attenuation"
    raise ValueError(f"{seen}. {_HOW}")
