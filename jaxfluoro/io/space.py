"""From the coordinate systems and the units of length that files declare to LPS millimeters."""

import re

import numpy as np
from jaxtyping import Float

#: The matrix is its own inverse.
LPS_FROM_RAS = np.diag([-1.0, -1.0, 1.0, 1.0])
#: The millimeters in each unit of length, by its spellings.
MILLIMETERS = {
    spelling: size
    for size, spellings in (
        (1e-6, "nm nanometer nanometre"),
        (1e-3, "um \u00b5m \u03bcm \\u00b5m micron micrometer micrometre"),
        (1.0, "mm millimeter millimetre"),
        (10.0, "cm centimeter centimetre"),
        (25.4, "inch inches"),
        (1e3, "m meter metre"),
    )
    for spelling in spellings.split()
}


def millimeters(unit: str) -> float:
    """The length of a unit in mm."""
    word = unit.strip().lower()
    if size := MILLIMETERS.get(word) or MILLIMETERS.get(word.removesuffix("s") * (len(word) > 3)):
        return size
    raise ValueError(f"{unit!r} is not a known unit of length, such as mm, um, cm or m")


def lps_from(space: str) -> Float[np.ndarray, "4 4"]:
    """The matrix that takes points in a space such as "RAS" or "LPS cm" to LPS mm."""
    found = re.fullmatch(r"\s*(LPS|RAS)\b[\s,(]*([^\s)]*)[\s)]*", space, re.IGNORECASE)
    if found is None:
        raise ValueError(f"the space must be LPS or RAS, as in 'LPS mm', not {space!r}")
    scale = np.diag([*[millimeters(found[2] or "mm")] * 3, 1.0])
    return LPS_FROM_RAS @ scale if found[1].upper() == "RAS" else scale
