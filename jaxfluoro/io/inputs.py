"""Which files a path stands for when it is read, so that no output takes the place of one."""

import os
import re
from collections.abc import Iterator
from pathlib import Path

from .dicom import is_dicom
from .frames import is_written
from .numbered import pictures_in

_TIFF = (".tif", ".tiff")
# The line of a MetaImage or NRRD header that names the files with the voxels.
_DATA_FILE = re.compile(rb"^\s*(?:ElementDataFile\s*=|data ?file\s*:)(.*)$", re.I | re.M)
_LONGEST_HEADER = 2**22


def is_same_file(one: Path, other: Path) -> bool:
    """Whether two paths are one, or are links, symbolic or hard, to one file."""
    one, other = one.expanduser().resolve(), other.expanduser().resolve()
    return one == other or (one.exists() and other.exists() and one.samefile(other))


def is_part_of(file: Path, source: Path) -> bool:
    """Whether writing `file` would change what is read from `source`, a file or a folder."""
    file, source = file.expanduser().resolve(), source.expanduser()
    if is_same_file(file, source):
        return True
    if not source.is_dir():
        return file.exists() and any(is_same_file(file, part) for part in _companions(source))
    files = [Path(folder, name) for folder, _, names in os.walk(source) for name in names]
    pages = [path for path in files if path.parent == source and path.suffix.lower() in _TIFF]
    pictures = pages or pictures_in(source)
    if pictures and not any(path.is_file() and is_dicom(path) for path in files):
        # A new picture of the same format would be read as one more slice or frame.
        suffixes = _TIFF if pages else {path.suffix.lower() for path in pictures}
        is_page = file.suffix.lower() in suffixes and is_same_file(file.parent, source)
        return is_page or any(is_same_file(file, picture) for picture in pictures)
    if not file.is_file():
        return False
    slices = files if is_dicom(file) else pages
    return any(is_same_file(file, path) for path in slices) and not _is_drr(file)


def _is_drr(path: Path) -> bool:
    """Whether `write_image` wrote this file, so that it is an earlier output and no slice."""
    try:
        return is_written(path)
    except ValueError:  # A damaged slice is still the user's.
        return False


def _companions(path: Path) -> Iterator[Path]:
    """The other files of a volume whose header is apart from its voxels."""
    if pair := re.fullmatch(r"(.*)\.(?:hdr|img)(\.gz)?", path.name, re.I):
        for suffix in (".hdr", ".img", ".hdr.gz", ".img.gz"):
            yield from (path.with_name(pair[1] + case) for case in (suffix, suffix.upper()))
    if path.suffix.lower() in (".mhd", ".mha", ".nhdr", ".nrrd") and path.is_file():
        with path.open("rb") as file:
            header = file.read(_LONGEST_HEADER)
        for name in _data_files(header):
            # ITK also looks for a compressed copy.
            yield from (path.parent / (name + end) for end in ("", ".gz", ".Z"))


def _data_files(header: bytes) -> list[str]:
    """The names in a MetaImage or NRRD header: one, a list, or a pattern with a range."""
    if (line := _DATA_FILE.search(header)) is None:
        return []
    value = os.fsdecode(line[1]).strip()
    if re.fullmatch(r"LIST(\s+\d+D?)?", value, re.I):
        return [os.fsdecode(name).strip() for name in header[line.end() :].splitlines()]
    series = re.fullmatch(r"([^%]*%\d*[diu][^%]*?)((?:\s+-?\d+){0,4})", value)
    if series is None:
        return [value]
    ends = [int(number) for number in series[2].split()[:2]]
    low, high = sorted(ends) if len(ends) == 2 else (0, 2**12)
    return [series[1] % number for number in range(low, min(high, low + 2**16) + 1)]
