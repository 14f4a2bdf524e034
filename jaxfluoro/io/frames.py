"""The frames of an X-ray's file, or of a folder of numbered pictures, without their pixels."""

from pathlib import Path
from typing import final

from .dicom import Frame, frames_of, is_dicom, read_header
from .files import naming
from .images import is_note, note_of
from .numbered import numbered_pictures
from .pictures import count_pages, read_picture


@final
class FolderFrames:
    """The frames of a folder, one to a file. A file is first opened when its frame is asked for."""

    def __init__(self, folder: Path) -> None:
        pictures = numbered_pictures(folder)
        self.numbers, self.paths = list(pictures), list(pictures.values())
        self._opened: dict[int, Frame] = {}
        self._first_decoded: tuple[str, tuple[int, ...]] | None = None

    def __len__(self) -> int:
        return len(self.paths)

    def __getitem__(self, index: int) -> Frame:
        if index not in self._opened:
            with naming(self.paths[index]):
                frames = _frames_of_file(self.paths[index])
                if len(frames) > 1:
                    raise ValueError(
                        f"the file holds {len(frames)} frames, so it is a run by itself; in a "
                        "folder, each file must hold one"
                    )
            self._opened[index] = frames[0]
        return self._opened[index]

    def check_shape(self, frame: Frame, shape: tuple[int, ...]) -> None:
        """Refuse a frame whose (rows, columns) differ from those of the first that was decoded."""
        name, usual = self._first_decoded = self._first_decoded or (frame.path.name, shape)
        if shape != usual:
            raise ValueError(
                f"the picture has (rows, columns) {shape}, but {name} of the same run has {usual}"
            )


def frames_in(path: Path) -> list[Frame] | FolderFrames:
    """The frames of a file or a folder. A picture's pages are frames without tags."""
    return FolderFrames(path) if path.is_dir() else _frames_of_file(path)


def is_written(path: Path) -> bool:
    """Whether `write_image` wrote this file, or the first of this folder."""
    first = frames_in(path)[0]
    return is_note(note_of(first) if is_dicom(first.path) else read_picture(first.path, 0)[1])


def _frames_of_file(path: Path) -> list[Frame]:
    import pydicom

    if not is_dicom(path):
        return [Frame(path, pydicom.Dataset())] * count_pages(path)
    frames = frames_of(path, read_header(path))
    modality = frames[0].word("Modality")
    if modality in ("CT", "MR", "PT", "US", "NM", "SEG", "RTDOSE"):
        raise ValueError(f"the file is {modality}, not an X-ray")
    return frames
