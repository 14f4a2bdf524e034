"""The frames of a file or a folder, each decoded when it is asked for."""

import copy
import operator
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Any, final, overload

import numpy as np

from ..geometry.camera import Camera
from ..geometry.xray import Xray
from .dicom import Frame, is_dicom
from .dicom_camera import camera_of, differ_in, limits_of
from .dicom_pixels import mask_frames, pixels_of
from .files import PathLike, naming
from .frames import FolderFrames, frames_in
from .given import Given
from .images import from_note, is_note, note_of
from .pictures import read_picture
from .pixels import line_integrals, subtracted
from .poses import read_camera

_NO_GEOMETRY = (
    "a picture holds no geometry; give a camera, or sdd, sod, spacing, primary and secondary, to "
    "read_xray or on the command line"
)


@final
class Run(Sequence):  # With [Xray], a check of its type at run time would decode a frame.
    """The frames of a file or a folder, as a sequence of X-rays. `open_run` makes one.

    A frame is decoded when it is indexed. Only the mask frames of a subtracted run (DSA) are kept
    in memory.
    """

    def __init__(
        self,
        path: Path,
        camera: Camera | PathLike | None,
        mask_frame: int | np.integer | str | None,
        encoding: str | None,
        given: Given,
    ) -> None:
        self._path, self._frames = path, frames_in(path)
        self._is_dicom = is_dicom(self._frames[0].path)
        self._camera, self._mask_frame = camera, mask_frame
        self._encoding, self._given = encoding, given.validated()
        self._chosen: Sequence[int] = range(len(self._frames))
        self._is_alone = len(self._frames) == 1
        self._masks: dict[int, Xray] = {}
        if camera is not None and given.names:
            raise ValueError(f"a camera gives the whole geometry, so it takes no {given.names[0]}")
        if isinstance(mask_frame, str) and mask_frame != "header":
            raise ValueError(f"mask_frame must be a frame, None or 'header', not {mask_frame!r}")
        if self._mask_frames_of(0) == [0] and self._is_alone and mask_frame != "header":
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
        frame = self._frames[number]
        with naming(frame.path):
            return self._with_camera(self._image(number), frame)

    def __iter__(self) -> Iterator[Xray]:
        # Sequence's own loop would take an IndexError from a decoder for the end of the run.
        return (self[index] for index in range(len(self)))

    def __repr__(self) -> str:
        return f"Run({len(self)} frames of {self._path})"

    @property
    def numbers(self) -> list[int]:
        """Each frame's number: that in its name for a folder, or its place in a file, from 0."""
        if isinstance(self._frames, FolderFrames):
            return [self._frames.numbers[index] for index in self._chosen]
        return list(self._chosen)

    def choose(self, numbers: Sequence[Any] | None) -> "Run":
        """These frames of the file, or all, after checking that the arguments can apply to them."""
        run = copy.copy(self)
        if numbers is not None:
            run._chosen = [self._checked(number) for number in numbers]
        run._is_alone = len(set(run._chosen)) == 1
        frames = [self._frames[number] for number in set(run._chosen) if self._given.names]
        for name in self._given.names:
            if differ_in(frames, name):
                raise ValueError(
                    f"{name} cannot apply to all of these frames, since each states an angle of "
                    "its own; read them one at a time"
                )
        if frames:  # No refusal depends on the image's shape.
            camera_of(frames[0], (1, 1), self._given, run._is_alone)
        return run

    def usual_frame(self) -> int:
        """The first frame, but in a subtracted run the one with most contrast."""
        choices = [number for number in range(len(self._frames)) if self._mask_frames_of(number)]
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
            is_folder = isinstance(self._frames, FolderFrames)
            holder = "counted in their order, the folder" if is_folder else "the file"
            raise ValueError(
                f"there is no frame {number}: {holder} has the frames 0 to {count - 1}"
            )
        return operator.index(number) % count

    def _mask_frames_of(self, number: int) -> list[int]:
        """The mask frames of a frame."""
        if isinstance(self._mask_frame, str):
            return [self._checked(mask) for mask in mask_frames(self._frames[number])]
        return [] if self._mask_frame is None else [self._checked(self._mask_frame)]

    def _image(self, number: int) -> Xray:
        """One frame's pixels, subtracted if it has mask frames."""
        kept = self._masks
        masks = {
            n: kept[n] if n in kept else self._unsubtracted(n) for n in self._mask_frames_of(number)
        }
        self._masks, xray = masks, self._unsubtracted(number)
        return subtracted(xray, list(masks.values())) if masks else xray

    def _unsubtracted(self, number: int) -> Xray:
        """One frame's own pixels."""
        frame, is_folder = self._frames[number], isinstance(self._frames, FolderFrames)
        if self._is_dicom:
            pixels, note = pixels_of(frame), note_of(frame)
        else:
            pixels, note = read_picture(frame.path, 0 if is_folder else number)
        if isinstance(self._frames, FolderFrames):
            self._frames.check_shape(frame, pixels.values.shape)
        written = from_note(pixels.values, note)
        if written is not None and self._encoding not in (None, "absorption"):
            raise ValueError(
                f"encoding {self._encoding!r} cannot apply: jaxfluoro wrote this file, and it "
                "holds line integrals"
            )
        return written or line_integrals(pixels.encoded_as(self._encoding))
