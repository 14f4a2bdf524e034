"""Which files of a folder are the frames of a run, and in what order, told from their names."""

import re
from pathlib import Path

_SUFFIXES = (".tif", ".tiff", ".png", ".jpg", ".jpeg", ".bmp", ".dcm")
_DIGITS = re.compile(r"[0-9]+")


def pictures_in(folder: Path) -> list[Path]:
    """A folder's pictures, without hidden files, sidecars and previews of another format."""
    pictures = [path for path in folder.glob("[!.]*") if path.suffix.lower() in _SUFFIXES]
    suffixes = {path.suffix.lower() for path in pictures if _DIGITS.search(path.stem)}
    return sorted(path for path in pictures if path.suffix.lower() in suffixes)


def numbered_pictures(folder: Path) -> dict[int, Path]:
    """The pictures of one series, by the number in each name, in rising order."""
    pictures = pictures_in(folder)
    if not pictures:
        raise ValueError(
            "the folder holds no numbered pictures, such as frame_001.tif; "
            f"their names may end in {', '.join(_SUFFIXES)}"
        )
    series = {_DIGITS.sub("/", path.name.lower()): path for path in pictures}
    if len(series) > 1:
        raise _mixed(*list(series.values())[:2])
    # A name may hold several numbers, as "cam1_0042" does. The first that varies counts the frames.
    places = list(zip(*(map(int, _DIGITS.findall(path.stem)) for path in pictures), strict=True))
    numbers = next((place for place in places if len(set(place)) > 1), places[-1])
    frames: dict[int, Path] = {}
    for number, path in zip(numbers, pictures, strict=True):
        if frames.setdefault(number, path) != path:
            raise _mixed(frames[number], path, pictures[-1])
    return dict(sorted(frames.items()))


def _mixed(*examples: Path) -> ValueError:
    return ValueError(
        "the folder's pictures are not one series, with a number of its own in each name: it holds "
        f"{', '.join(dict.fromkeys(path.name for path in examples))}; keep each run in a folder "
        "of its own"
    )
