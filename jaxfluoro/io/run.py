"""The frames of one file, each decoded when it is asked for."""

import copy
import operator
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Any, final, overload

import numpy as np

from ..geometry.camera import Camera
from ..geometry.xray import Xray
from .dicom import Frame, frames_of, is_dicom, read_header
from .dicom_camera import camera_of, differ_in, limits_of
from .dicom_pixels import mask_frames, pixels_of
from .files import PathLike, naming
from .given import Given
from .images import from_note, is_note, note_of
from .pictures import count_pages, read_picture
from .pixels import line_integrals, subtracted
from .poses import read_camera

_NO_GEOMETRY = (
    "a picture holds no geometry; give a camera, or sdd, sod, spacing, primary and secondary, to "
    "read_xray or on the command line"
)


def frames_in(path: Path) -> list[Frame]:
    """The frames of an X-ray's file. A picture's pages are frames without tags."""
    import pydicom

    if path.is_dir():
        raise ValueError("this is a folder; an X-ray is one file")
    if not is_dicom(path):
        return [Frame(path, pydicom.Dataset())] * count_pages(path)
    frames = frames_of(path, read_header(path))
    modality = frames[0].word("Modality")
    if modality in ("CT", "MR", "PT", "US", "NM", "SEG", "RTDOSE"):
        raise ValueError(f"the file is {modality}, not an X-ray")
    return frames


def is_written(path: Path) -> bool:
    """Whether `write_image` wrote this file."""
    return is_note(note_of(frames_in(path)[0]) if is_dicom(path) else read_picture(path, 0)[1])


@final
class Run(Sequence):  # With [Xray], a check of its type at run time would decode a frame.
    """Some frames of a file, at first all. It keeps the header, and no pixels but mask frames."""

    def __init__(
        self,
        path: Path,
        camera: Camera | PathLike | None,
        mask_frame: int | np.integer | str | None,
        encoding: str | None,
        given: Given,
    ) -> None:
        self._path, self._frames, self._is_dicom = path, frames_in(path), is_dicom(path)
        self._camera, self._mask_frame = camera, mask_frame
        self._encoding, self._given = encoding, given.validated()
        self._chosen: Sequence[int] = range(len(self._frames))
        self._is_alone = len(self._frames) == 1
        self._masks: dict[int, Xray] = {}
        if camera is not None and given.names:
            raise ValueError(f"a camera gives the whole geometry, so it takes no {given.names[0]}")
        if isinstance(mask_frame, str) and mask_frame != "header":
            raise ValueError(f"mask_frame must be a frame, None or 'header', not {mask_frame!r}")
        if self._subtrahends(0) == [0] and self._is_alone and mask_frame != "header":
            raise ValueError("mask_frame applies only to a run, and the file has one frame")

    def __len__(self) -> int:
        return len(self._chosen)

    @overload
    def __getitem__(self, index: int | np.integer) -> Xray: ...
    @overload
    def __getitem__(self, index: slice) -> "Run": ...
    def __getitem__(self, index: int | np.integer | slice) -> "Xray | Run":
        if isinstance(index, slice):
            part = copy.copy(self)
            part._chosen = self._chosen[index]
            return part
        number = self._chosen[operator.index(index)]
        with naming(self._path):
            return self._with_camera(self._image(number), self._frames[number])

    def __iter__(self) -> Iterator[Xray]:
        # Sequence's own loop would take an IndexError from a decoder for the end of the run.
        return (self[index] for index in range(len(self)))

    def __repr__(self) -> str:
        return f"Run({len(self)} frames of {self._path})"

    def choose(self, numbers: Sequence[Any] | None) -> "Run":
        """These frames of the file, or all, after checking that the arguments can apply to them."""
        run = copy.copy(self)
        if numbers is not None:
            run._chosen = [self._checked(number) for number in numbers]
        frames = [self._frames[number] for number in set(run._chosen)]
        run._is_alone = len(frames) == 1
        for name in self._given.names:
            if differ_in(frames, name):
                raise ValueError(
                    f"{name} cannot apply to all of these frames, since each states an angle of "
                    "its own; read them one at a time"
                )
        if frames and self._given.names:  # No refusal depends on the image's shape.
            camera_of(frames[0], (1, 1), self._given, run._is_alone)
        return run

    def usual_frame(self) -> int:
        """The first frame, but in a subtracted run the one with most contrast."""
        choices = [number for number in range(len(self._frames)) if self._subtrahends(number)]
        return max(choices, key=lambda n: np.std(np.asarray(self._image(n).image)), default=0)

    def _with_camera(self, xray: Xray, frame: Frame) -> Xray:
        rows, columns = xray.image.shape
        camera: Any = self._camera
        if camera is None and not self._given.names:
            if xray.camera is not None:
                return xray
            if not self._is_dicom:
                return Xray(xray.image, None, xray.mask, _NO_GEOMETRY)
        if camera is None:
            camera = camera_of(frame, (rows, columns), self._given, self._is_alone)
            if isinstance(camera, str):
                return Xray(xray.image, None, xray.mask, camera)
            if self._is_dicom and not is_note(note_of(frame)):
                camera = camera.within(*limits_of(frame))
        elif not isinstance(camera, Camera):
            camera = self._camera = read_camera(camera, (rows, columns))
        return xray.with_camera(camera)

    def _checked(self, number: Any) -> int:
        """A frame's number, counted from the start."""
        count = len(self._frames)
        if not -count <= number < count:
            raise ValueError(
                f"there is no frame {number}: the file has the frames 0 to {count - 1}"
            )
        return operator.index(number) % count

    def _subtrahends(self, number: int) -> list[int]:
        """The mask frames of a frame."""
        if isinstance(self._mask_frame, str):
            return [self._checked(mask) for mask in mask_frames(self._frames[number])]
        return [] if self._mask_frame is None else [self._checked(self._mask_frame)]

    def _image(self, number: int) -> Xray:
        """One frame's pixels, subtracted if it has mask frames."""
        kept = self._masks
        masks = {n: kept[n] if n in kept else self._plain(n) for n in self._subtrahends(number)}
        self._masks, xray = masks, self._plain(number)
        return subtracted(xray, list(masks.values())) if masks else xray

    def _plain(self, number: int) -> Xray:
        """One frame's own pixels."""
        if self._is_dicom:
            pixels, note = pixels_of(self._frames[number]), note_of(self._frames[number])
        else:
            pixels, note = read_picture(self._path, number)
        written = from_note(pixels.values, note)
        if written is not None and self._encoding not in (None, "absorption"):
            raise ValueError(
                f"encoding {self._encoding!r} cannot apply: jaxfluoro wrote this file, and it "
                "holds line integrals"
            )
        return written or line_integrals(pixels.encoded_as(self._encoding))
