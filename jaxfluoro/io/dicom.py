"""DICOM files: headers by pydicom, and pixels as they are stored.

pydicom is imported on first use, so its types appear as `Any`.
"""

import math
import tempfile
from collections import defaultdict
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import Any

import numpy as np
from jaxtyping import Float, Shaped

from .files import check_image_size, decoding

#: The most frames that one file may have.
MAX_FRAMES = 20_000
_LAYOUT = (
    "Rows Columns SamplesPerPixel PlanarConfiguration BitsAllocated BitsStored HighBit "
    "PixelRepresentation"
).split()


def is_dicom(path: Path) -> bool:
    """Whether a file opens with DICOM's prefix or, lacking a preamble, with its first tags."""
    with path.open("rb") as file:
        start = file.read(132)
    is_first_tag = start[:2] in (b"\2\0", b"\x08\0") and start[3:4] == b"\0"
    return start[128:] == b"DICM" or (is_first_tag and start[7:8] == b"\0")


class Frame:
    """One frame of a DICOM file.

    A tag is looked up in the frame's own functional groups or exposures, then in the groups that
    all frames share, and then in the file itself.
    """

    def __init__(
        self, path: Path, dataset: Any, index: int = 0, exposures: list[Any] | None = None
    ) -> None:
        self.path, self.dataset, self.index = path, dataset, index
        #: The items of an RT image's Exposure Sequence that made this frame, often just one.
        self.exposures = _exposures(dataset)[index] if exposures is None else exposures
        own = dataset.get("PerFrameFunctionalGroupsSequence") or []
        groups = [*own[index : index + 1], *(dataset.get("SharedFunctionalGroupsSequence") or [])]
        macros = [
            element.value[0]
            for group in groups
            for element in group
            if element.VR == "SQ" and element.value and not element.tag.is_private
        ]
        self.places = [*macros, dataset]

    def get(self, keyword: str) -> Any:
        """A tag's value, or None if it is absent or empty, or the frame's exposures disagree."""
        first, *others = self.stated(keyword)
        return first if all(other == first for other in others) else None

    def stated(self, keyword: str) -> list[Any]:
        """A tag's value for each of the frame's exposures, or its one value, or `[None]`."""
        found = (_value(place, keyword) for place in self.places)
        general = next((value for value in found if value is not None), None)
        own = (_value(item, keyword) for item in self.exposures)
        values = (general if value is None else value for value in own)
        return [value for value in values if value is not None] or [general]

    def words(self, keyword: str) -> list[str]:
        """A tag's values as upper-case text."""
        value = self.get(keyword) or []
        return [
            str(word).strip().upper() for word in ([value] if isinstance(value, str) else value)
        ]

    def word(self, keyword: str) -> str:
        """A tag's first value as upper-case text, or ""."""
        return next(iter(self.words(keyword)), "")

    def numbers(self, keyword: str, count: int | None = None) -> Float[np.ndarray, " n"] | None:
        """A tag's values, or None unless they are finite numbers, and `count` of them."""
        with suppress(ValueError, TypeError):
            values = np.array(self.get(keyword), float).ravel()
            return values if count in (None, values.size) and np.isfinite(values).all() else None
        return None

    def number(self, keyword: str) -> float | None:
        """A tag's one number, or None."""
        values = self.numbers(keyword, 1)
        return None if values is None else float(values[0])

    @property
    def shape(self) -> tuple[int, int]:
        """(rows, columns)."""
        return int(self.dataset.Rows), int(self.dataset.Columns)

    @property
    def rescale(self) -> tuple[float, float]:
        """The slope and intercept from stored values to the modality's."""
        return self.number("RescaleSlope") or 1.0, self.number("RescaleIntercept") or 0.0

    def pixels(self) -> Shaped[np.ndarray, "rows columns *samples"]:
        """The stored values, before any rescaling or inversion."""
        from pydicom import uid
        from pydicom.pixels.decoders.base import get_decoder
        from pydicom.pixels.utils import as_pixel_options, pixel_array

        with (
            decoding("DICOM that can be decoded"),
            _pixels_on_disk(self.path, self.dataset) as file,
        ):
            syntax = self.dataset.file_meta.TransferSyntaxUID
            if syntax.is_compressed and syntax != uid.RLELossless:
                return self._decompress(file or self.dataset.PixelData)
            if file is None:
                return pixel_array(self.dataset, index=self.index)
            options = as_pixel_options(self.dataset, pixel_keyword="PixelData")
            return get_decoder(syntax).as_array(file, index=self.index, **options)[0]

    def padding(self) -> tuple[float, float] | None:
        """The least and the greatest stored value that stand for no data."""
        first, last = self.number("PixelPaddingValue"), self.number("PixelPaddingRangeLimit")
        if first is None:
            return None
        ends = [first, first if last is None else last]
        if self.number("PixelRepresentation"):  # Some write a signed value as unsigned.
            ends = [end - 2**16 if end >= 2**15 else end for end in ends]
        return min(ends), max(ends)

    def _decompress(self, data: Any) -> Shaped[np.ndarray, "rows columns *samples"]:
        """Decode with SimpleITK, from a copy that has this frame and no tag that it would apply."""
        import pydicom
        import SimpleITK as sitk
        from pydicom import encaps, uid

        source = self.dataset
        bare: Any = pydicom.Dataset()
        bare.update({keyword: source.get(keyword) for keyword in _LAYOUT if keyword in source})
        bare.PhotometricInterpretation = self.word("PhotometricInterpretation").replace("E1", "E2")
        bare.SOPClassUID, bare.SOPInstanceUID = uid.SecondaryCaptureImageStorage, "2.25.1"
        frame = encaps.get_frame(data, self.index, number_of_frames=_count(source))
        bare.add_new("PixelData", "OB", encaps.encapsulate([frame]))
        bare.file_meta = pydicom.FileMetaDataset()
        bare.file_meta.TransferSyntaxUID = source.file_meta.TransferSyntaxUID
        with tempfile.TemporaryDirectory() as folder:
            path = Path(folder) / "frame.dcm"
            bare.save_as(path, enforce_file_format=True)
            values = sitk.GetArrayFromImage(sitk.ReadImage(path, imageIO="GDCMImageIO"))[0]
        if values.shape[:2] != self.shape:
            raise ValueError(f"its pixels have the shape {values.shape}, not {self.shape}")
        return values


def read_header(path: Path) -> Any:
    """A file's dataset. Its pixels stay on disk until they are asked for."""
    import pydicom
    from pydicom import uid

    with decoding("DICOM"):
        dataset = pydicom.dcmread(path, force=True, defer_size=2**14)
    if "TransferSyntaxUID" not in dataset.file_meta:
        is_implicit = dataset.original_encoding[0]
        syntax = uid.ImplicitVRLittleEndian if is_implicit else uid.ExplicitVRLittleEndian
        dataset.file_meta.TransferSyntaxUID = syntax
    return dataset


def has_pixels(dataset: Any) -> bool:
    """Whether a dataset holds an image."""
    return any(keyword in dataset for keyword in ("PixelData", "FloatPixelData"))


def frames_of(path: Path, dataset: Any) -> list[Frame]:
    """All frames of a file, after checking the size that its header claims."""
    if not has_pixels(dataset):
        raise ValueError("the DICOM file has no pixels: it is truncated, or not an image")
    with decoding("a DICOM image"):
        count, shape = _count(dataset), (int(dataset.Rows), int(dataset.Columns))
    check_image_size(shape)
    if not 1 <= count <= MAX_FRAMES or count * math.prod(shape) > 2**31:
        raise ValueError(
            f"the header claims {count} frames of {shape[0]} x {shape[1]} pixels, past the limit "
            f"of {MAX_FRAMES} frames or 2^31 pixels"
        )
    with decoding("a DICOM image"):
        exposures = _exposures(dataset)
        return [Frame(path, dataset, index, exposures[index]) for index in range(count)]


@contextmanager
def _pixels_on_disk(path: Path, dataset: Any) -> Iterator[Any]:
    """The file, open at its pixels, so that one frame of several can be read without the rest.

    It is None where pydicom must hold them all, or has a fault in their length to report.
    """
    from pydicom.pixels.utils import get_expected_length

    syntax = dataset.file_meta.TransferSyntaxUID
    element: Any = dataset.get_item("PixelData", keep_deferred=True)
    is_seekable = _count(dataset) > 1 and "PixelData" in dataset and element.value is None
    is_seekable = is_seekable and syntax.is_little_endian and not syntax.is_deflated
    if is_seekable and not syntax.is_compressed:
        room = path.stat().st_size - element.value_tell
        is_seekable = get_expected_length(dataset) <= element.length <= room
    if not is_seekable:
        yield None
        return
    with path.open("rb") as file:
        file.seek(element.value_tell)
        yield file


def _count(dataset: Any) -> int:
    return int(dataset.get("NumberOfFrames") or 1)


def _exposures(dataset: Any) -> dict[int, list[Any]]:
    """The items of the Exposure Sequence by frame. One that names no frame applies to all."""
    by_frame, unnamed = defaultdict(list), []
    for item in _value(dataset, "ExposureSequence") or []:
        numbers = np.ravel(_value(item, "ReferencedFrameNumber") or [])
        for number in numbers:
            by_frame[int(number) - 1].append(item)
        if not numbers.size:
            unnamed.append(item)
    if by_frame and _count(dataset) == 1 and 0 not in by_frame:  # A frame taken out of a run.
        unnamed = list(dataset.ExposureSequence)
    return defaultdict(lambda: unnamed, {n: own + unnamed for n, own in by_frame.items()})


def _value(place: Any, keyword: str) -> Any:
    """A tag's value in a dataset or an item, or None if it is absent or empty."""
    with decoding("DICOM"):  # pydicom parses a value when it is first asked for.
        try:
            value = place.get(keyword)
        except ValueError:  # A number that is none is as good as missing.
            return None
    return value if value is not None and (isinstance(value, int | float) or len(value)) else None
