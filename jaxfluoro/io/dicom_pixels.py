"""What the pixels of a DICOM X-ray mean."""

import numpy as np
from jaxtyping import Float

from .dicom import Frame
from .dicom_masks import declared_mask, jaw_step
from .files import decoding
from .pixels import Pixels, gray
from .polarity import BEYOND_DOUBT, CLEAR, dose_evidence, picture_evidence
from .portal import despeckled

_PLATES, _FLUOROSCOPY = ("CR", "DX", "MG", "IO", "PX"), ("XA", "RF", "DS", "DF", "CF")


def pixels_of(frame: Frame) -> Pixels:
    """A frame's values after its modality transform, and how they follow the X-ray intensity."""
    stored = gray(frame.pixels())
    pixels = _transformed(frame, stored)
    # The middle frame decides whether air is high for the whole run. The answer is kept with the
    # header that the frames share.
    known = vars(frame.dataset)
    if "_is_air_high" not in known:
        middle = int(frame.number("NumberOfFrames") or 1) // 2
        if middle == frame.index:
            known["_is_air_high"] = _is_air_high(frame, pixels)
        else:
            other = Frame(frame.path, frame.dataset, middle)
            known["_is_air_high"] = _is_air_high(other, _transformed(other, gray(other.pixels())))
    return pixels._replace(is_air_high=known["_is_air_high"])


def mask_frames(frame: Frame) -> list[int]:
    """The frames to subtract, if the header says that the run is to be viewed subtracted."""
    if frame.word("RecommendedViewingMode") != "SUB":
        return []
    for item in frame.get("MaskSubtractionSequence") or []:
        numbers = np.ravel(item.get("MaskFrameNumbers") or [])
        ranges = np.reshape(item.get("ApplicableFrameRange") or [1, np.inf], (-1, 2)) - 1
        applies = ((ranges[:, 0] <= frame.index) & (frame.index <= ranges[:, 1])).any()
        if item.get("MaskOperation") == "AVG_SUB" and applies:
            return [int(number) - 1 for number in numbers]
    return []


def _table(frame: Frame) -> tuple[int, Float[np.ndarray, " n"]] | None:
    """The first stored value and the entries of the table that leads to linear values, if any."""
    to_linear = [p for p in frame.places if p.get("LUTFunction") == "TO_LINEAR"]
    tables = [*(frame.get("ModalityLUTSequence") or []), *to_linear]
    if not tables:
        return None
    with decoding("DICOM with a whole lookup table"):
        count, first, _ = tables[0].LUTDescriptor
        count, data = count or 2**16, tables[0].LUTData
        if isinstance(data, bytes):
            data = np.frombuffer(data, "<u2" if len(data) >= 2 * count else "u1")
        return int(first), np.array(data, float)[:count].reshape(count)


def _transformed(frame: Frame, stored: Float[np.ndarray, "r c"]) -> Pixels:
    """A frame's pixels, with the polarity that its PixelIntensityRelationshipSign gives, if any."""
    bits = int(frame.number("BitsStored") or 16)
    least = -(2 ** (bits - 1)) if frame.number("PixelRepresentation") else 0
    ends = np.array([least, least + 2**bits - 1], float)
    relationship = frame.word("PixelIntensityRelationship")
    # Radiographs are stored close to logarithms. A display's gamma is a scale in the logarithm.
    is_log = relationship == "LOG" or (_is_radiograph(frame) and not relationship)
    is_counted = frame.word("Modality") == "RTIMAGE" and not is_log
    if is_counted:
        ends = _counted_from(despeckled(stored), ends)
    if (table := _table(frame)) is not None:
        first, entries = table
        values, ends = (
            entries[np.clip(v - first, 0, len(entries) - 1).astype(int)] for v in (stored, ends)
        )
        is_log = is_log and not relationship  # Beside a stated relationship, it leads to intensity.
    else:
        slope, intercept = frame.rescale
        values, ends = stored * slope + intercept, ends * slope + intercept
    sign = frame.number("PixelIntensityRelationshipSign")
    is_air_high = bool((sign > 0) == (ends[1] > ends[0])) if sign else None
    least, greatest = float(ends.min()), float(ends.max())
    if is_counted:  # No dose is at an end of the range, or at a calibrated 0 nearer to the values.
        cells = despeckled(values)
        low, high = cells.min(), cells.max()
        least = 0.0 if least < 0 <= low + 0.05 * (high - low) else least
        greatest = 0.0 if high - 0.05 * (high - low) <= 0 < greatest else greatest
        values, least, greatest = values - least, 0.0, greatest - least
    is_portal = is_counted and (frame.number("KVP") or np.inf) > 500
    mask = declared_mask(frame, stored)
    return Pixels(values, mask, is_air_high, is_log, (least, greatest), is_counted, is_portal)


def _counted_from(
    stored: Float[np.ndarray, "r c"], ends: Float[np.ndarray, "2"]
) -> Float[np.ndarray, "2"]:
    """The range of a portal imager, which often has 14 bits or fewer in a file of 16."""
    low, high = stored.min(), stored.max()
    for top in (2**10 - 1, 2**12 - 1, 2**13 - 1, 2**14 - 1, 2**15 - 1):
        is_reached = top - high < 0.01 * (high - low)
        if (
            high <= top + 1 + 0.01 * (high - low)
            and top < ends[1]
            and (is_reached or top == 2**14 - 1)
        ):
            return np.array([ends[0], top], float)
    return ends


def _is_radiograph(frame: Frame) -> bool:
    """Whether the image is of a kind that is shown with bone white."""
    is_drr = "DRR" in frame.words("ImageType")
    return is_drr or frame.word("Modality") in _PLATES or _is_film(frame)


def _is_film(frame: Frame) -> bool:
    """Whether the image is a digitized film, by its tags or by a secondary capture's size."""
    modality = frame.word("Modality")
    # No screen that is captured has as many pixels and gray entries as a film scanner.
    is_large = min(frame.shape) > 1400 and (frame.number("BitsStored") or 0) > 8
    is_capture = modality in ("", "OT", "SC") and not frame.get("PixelIntensityRelationship")
    is_scanned = frame.word("ConversionType") == "DF" and modality not in _FLUOROSCOPY
    return modality == "RG" or is_scanned or (is_capture and is_large)


def _is_air_high(frame: Frame, pixels: Pixels) -> bool | None:
    """Whether more X-rays give a higher value, by the tags and by the picture. None if unknown."""
    values, stated, modality = pixels.values, pixels.is_air_high, frame.word("Modality")
    relationship = frame.word("PixelIntensityRelationship")
    is_inverted = frame.word("PhotometricInterpretation") == "MONOCHROME1"
    if values.min() == values.max():  # A blank frame has nothing to add to the tags.
        return _is_radiograph(frame) == is_inverted if stated is None else stated
    if modality == "RTIMAGE" and not pixels.is_log:
        # Portal imagers count up or down, whatever they say of the display.
        evidence = dose_evidence(values, pixels.ends) + 4 * np.sign(jaw_step(frame, values))
        if stated is not None:
            return _unless(stated, evidence, 5)
        hint = (1.0 if relationship else 0.4) * (-1 if is_inverted else 1)
        return _unless(None, evidence + hint, 0.9)
    if _is_radiograph(frame):
        is_shown = frame.word("PresentationIntentType") == "FOR PRESENTATION"
        if stated is None and relationship == "LIN" and not is_shown:
            return True
        if stated is not None and (stated == is_inverted or not is_shown):
            return stated
        # Here a radiograph is shown with bone white, unless its sign says otherwise. Either of the
        # two tags may then be the wrong one.
        evidence = picture_evidence(values, pixels.mask)
        if stated is None:
            return _unless(is_inverted, evidence, CLEAR + 0.5 if _is_film(frame) else BEYOND_DOUBT)
        return _unless(stated, evidence, 1)
    if stated is not None:
        return stated
    is_c_arm = frame.get("PositionerPrimaryAngle") is not None or frame.get("FieldOfViewShape")
    if modality in _FLUOROSCOPY or relationship or is_c_arm:
        return is_inverted == _has_white_surround(frame, values, is_inverted)
    return _unless(None, picture_evidence(values, pixels.mask), CLEAR)


def _unless(presumed: bool | None, evidence: float, needed: float) -> bool | None:
    """What is presumed of whether air is high, unless the evidence is as strong as `needed`."""
    return bool(evidence > 0) if abs(evidence) >= needed else presumed


def _has_white_surround(frame: Frame, values: Float[np.ndarray, "r c"], is_inverted: bool) -> bool:
    """Whether a round field, around which no X-ray arrives, is shown on white: a negative."""
    if frame.word("FieldOfViewShape") != "ROUND":
        return False
    rows, columns = np.ogrid[: values.shape[0], : values.shape[1]]
    height, width = values.shape[0], values.shape[1]
    radius = np.hypot(rows - height / 2, columns - width / 2) / (max(height, width) / 2)
    is_white = values == (values.min() if is_inverted else values.max())
    around, rim = is_white[radius > 1.05], is_white[(radius > 0.9) & (radius < 0.97)]
    return bool(around.size and rim.size and around.mean() > 0.9 and rim.mean() < 0.25)
