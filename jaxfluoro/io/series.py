"""Finding the one volume in a folder of DICOM files."""

import os
from collections.abc import Hashable
from pathlib import Path

import numpy as np

from .acquisitions import Slice, acquisitions, grouped, one_at_each_place, places
from .dicom import frames_of, has_pixels, is_dicom, read_header
from .files import naming


def find_series(path: Path, choice: str | int | None) -> list[Slice]:
    """The slices of the volume in a folder or a file, in order along their normal, each once."""
    slices = [found for file in _files(path) for found in _slices(file, alone=file == path)]
    series = grouped(slices, _series_key)
    series.sort(key=lambda group: group[0].frame.number("SeriesNumber") or 0)
    stacks = [one for group in series for stack in _parallel(group) for one in acquisitions(stack)]
    stacks = [stack for stack in stacks if len(places(stack)) > 1]
    if not stacks:
        raise ValueError(
            "there is no DICOM volume here: that takes two or more parallel slices with "
            "ImagePositionPatient, ImageOrientationPatient and PixelSpacing"
            + ("; for a series, give its folder" if path.is_file() else "")
        )
    return one_at_each_place(_choose(stacks, choice))


def _files(path: Path) -> list[Path]:
    if path.is_file():
        return [path]
    found = (Path(folder, name) for folder, _, names in os.walk(path) for name in names)
    return sorted(file for file in found if file.is_file())


def _slices(path: Path, alone: bool) -> list[Slice]:
    """The frames of a file that could belong to a volume."""
    with naming(path):
        if not is_dicom(path):
            if alone:
                raise ValueError("the file is not DICOM, NIfTI, NRRD, MetaImage, TIFF or .npy")
            return []
        dataset = read_header(path)
        if not has_pixels(dataset):
            kind = dataset.file_meta.get("MediaStorageSOPClassUID") or dataset.get("SOPClassUID")
            is_cut = "CT Image" in getattr(kind, "name", "") or (dataset.preamble and not dataset)
            if not is_cut:
                return []  # a report, a structure set or a directory
        frames = frames_of(path, dataset)
    if frames[0].word("Modality") == "SEG" or "LOCALIZER" in frames[0].words("ImageType"):
        return []
    if "PerFrameFunctionalGroupsSequence" not in dataset and len(frames) > 1:
        return []  # a run or a dose grid, whose frames have no positions of their own
    found = []
    for frame in frames:
        position = frame.numbers("ImagePositionPatient", 3)
        axes, spacing = (
            frame.numbers("ImageOrientationPatient", 6),
            frame.numbers("PixelSpacing", 2),
        )
        if position is not None and axes is not None and spacing is not None:
            steps = axes.reshape(2, 3) * spacing[::-1, None]
            if np.cross(steps[0], steps[1]).any():
                found.append(Slice(frame, position, steps))
    return found


def _series_key(one: Slice) -> Hashable:
    frame = one.frame
    return frame.word("SeriesInstanceUID"), frame.number("SeriesNumber"), frame.shape


def _parallel(slices: list[Slice]) -> list[list[Slice]]:
    """Split a series into stacks of one orientation and pixel size."""
    steps, stacks = np.array([one.steps for one in slices]), []
    left = np.arange(len(slices))
    while left.size:
        first = steps[left[0]]
        is_alike = np.abs(steps[left] - first).max((1, 2)) <= 1e-3 * np.abs(first).max()
        stacks.append([slices[index] for index in left[is_alike]])
        left = left[~is_alike]
    return stacks


def _choose(stacks: list[list[Slice]], choice: str | int | None) -> list[Slice]:
    frames = [stack[0].frame for stack in stacks]
    numbers = [str(int(frame.number("SeriesNumber") or 0)) for frame in frames]
    names = [
        f"{number}:{numbers[: index + 1].count(number)}" if numbers.count(number) > 1 else number
        for index, number in enumerate(numbers)
    ]
    chosen = [
        stack
        for stack, frame, name in zip(stacks, frames, names, strict=True)
        if choice is None or str(choice) in (name, frame.word("SeriesInstanceUID"))
    ]
    if len(chosen) == 1:
        return chosen[0]
    listing = "; ".join(
        f"series {name} ({frame.word('Modality')} {frame.get('SeriesDescription') or ''!r}, "
        f"{len(places(stack))} slices, UID {frame.word('SeriesInstanceUID') or 'none'})"
        for stack, frame, name in zip(stacks, frames, names, strict=True)
    )
    cause = f"there are {len(stacks)} volumes" if chosen else f"there is no one series {choice}"
    raise ValueError(
        f"{cause}: {listing}. Choose with series={names[0]!r} (on the command line, --series)"
    )
