"""What the user says of an X-ray's geometry, and how a header's gaps are reported."""

from typing import Any, NamedTuple

import numpy as np
from jaxtyping import Float

from ..geometry.camera import Camera
from ..geometry.checks import checked
from .dicom import Frame

#: Stated angles that differ by fewer degrees than this are one angle, read more than once.
SAME_ANGLE = 0.1


class Given(NamedTuple):
    """The arguments of `read_xray` that stand for tags. Each overrides its tag, and no other."""

    sdd: Any = None
    sod: Any = None
    spacing: Any = None
    primary: Any = None
    secondary: Any = None
    isocenter: Any = None
    orientation: str | None = None
    position: str | None = None
    gantry: Any = None

    @property
    def names(self) -> list[str]:
        """The arguments that have a value."""
        return [name for name, value in self._asdict().items() if value is not None]

    def validated(self) -> "Given":
        """These arguments, with the numbers checked and the spacing as (rows, columns)."""
        values = self._asdict()
        if self.spacing is not None and np.ndim(self.spacing) == 0:
            values["spacing"] = [self.spacing] * 2
        for name in self.names:
            if name not in ("orientation", "position"):
                checked(name, values[name], {"spacing": (2,), "isocenter": (3,)}.get(name, ()))
                values[name] = np.asarray(values[name], float)[()]
            if name in ("sdd", "sod", "spacing") and values[name].min() <= 0:
                raise ValueError(f"{name} must be positive, not {getattr(self, name)}")
        return Given(**values)


def first(*values: Any) -> Any:
    """The first value that is not None."""
    return next((value for value in values if value is not None), None)


def positive(frame: Frame, *keywords: str) -> float | None:
    """The first of these tags that holds a positive number."""
    return next((n for n in map(frame.number, keywords) if n is not None and n > 0), None)


def spacing_of(frame: Frame, given: Given) -> Float[np.ndarray, "2"] | None:
    """The mm on the detector between (rows, columns)."""
    keywords = ["ImagerPixelSpacing", "ImagePlanePixelSpacing"]
    if frame.word("Modality") == "RTIMAGE":
        keywords.reverse()
    keywords.append("NominalScannedPixelSpacing")
    # A calibrated pixel spacing holds at some depth in the patient, not on the detector.
    if not any(frame.get(f"PixelSpacingCalibration{end}") for end in ("Type", "Description")):
        keywords.append("PixelSpacing")
    found = (frame.numbers(keyword, 2) for keyword in keywords)
    return first(given.spacing, *(pair for pair in found if pair is not None and pair.min() > 0))


def are_same_angle(degrees: Any) -> bool:
    """Whether these angles are all one, to within `SAME_ANGLE` and whole turns."""
    degrees = np.asarray(degrees, float)
    return bool((np.abs((degrees - degrees[:1] + 180) % 360 - 180) <= SAME_ANGLE).all())


def missing(needs: dict[str, Any]) -> str:
    """Why there is no camera, if any of these values, by "Tag (argument)", is None; else ""."""
    names = ", ".join(name for name, value in needs.items() if value is None)
    return names and (
        f"its file has no usable {names}; the names in brackets are the arguments of read_xray, "
        "and the options of the command line, that supply them"
    )


def cone_beam(
    source: Float[np.ndarray, "3"],
    center: Float[np.ndarray, "3"],
    axes: Float[np.ndarray, "2 3"],
    spacing: Float[np.ndarray, "2"],
    shape: tuple[int, int],
) -> Camera:
    """The camera of an image with this center, and these unit vectors to its right and down."""
    right, down = axes * spacing[::-1, None]
    return Camera.from_vectors(
        source=source, detector=center, column_step=right, row_step=down, shape=shape
    )
