"""What all readers and writers share: paths, errors that name the file, and atomic writes."""

import io
import os
import shutil
import tempfile
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from ..geometry.camera import MAX_SIDE

type PathLike = str | os.PathLike
#: The most pixels that an image in a file may have.
MAX_PIXELS = 2**26


def existing(path: PathLike) -> Path:
    """The path, after checking that something is there."""
    path = Path(path).expanduser()
    if not path.exists():
        raise FileNotFoundError(f"{path}: no such file or folder")
    if path.is_file() and path.stat().st_size == 0:
        raise ValueError(f"{path}: the file is empty")
    return path


@contextmanager
def naming(path: PathLike) -> Iterator[None]:
    """Put the file's name before the message of any `ValueError`."""
    try:
        yield
    except ValueError as error:
        if str(error).startswith(str(path)):
            raise
        raise ValueError(f"{path}: {error}") from error


@contextmanager
def decoding(kind: str) -> Iterator[None]:
    """Turn whatever a decoding library raises into a `ValueError` of one line."""
    try:
        yield
    except Exception as error:
        if isinstance(error, PermissionError | ImportError):
            raise
        lines = str(error).strip().splitlines() or [type(error).__name__]
        # ITK opens with the place in its own source; the cause comes after.
        cause = lines[-1 if "SimpleITK" in lines[0] else 0].rpartition("): ")[2]
        raise ValueError(f"the file is truncated, damaged or not {kind} ({cause})") from error


@contextmanager
def replacing(path: PathLike) -> Iterator[Path]:
    """A scratch path of the same name, which takes the place of `path` once it is written whole."""
    path = Path(path).expanduser()
    target = path.resolve()
    if not target.parent.is_dir():
        raise FileNotFoundError(f"{path}: the folder to write into does not exist")
    if target.exists() and not target.is_file():
        raise ValueError(f"{path}: this is not a plain file, so it cannot be replaced")
    with tempfile.TemporaryDirectory(prefix=".jaxfluoro-", dir=target.parent) as folder:
        scratch = Path(folder) / path.name
        yield scratch
        with scratch.open("rb+", buffering=0) as file:
            _check_room(file, path)
            os.fsync(file.fileno())
        if target.exists():
            shutil.copymode(target, scratch)
        os.replace(scratch, target)


def _check_room(file: io.FileIO, path: Path) -> None:
    """Raise unless the file could grow by one more byte.

    Pillow and ITK return normally from a write that a full disk or a size limit cut short.
    """
    size = file.seek(0, os.SEEK_END)
    try:
        file.write(b"\0")
    except OSError as error:
        raise OSError(error.errno, error.strerror, str(path)) from error
    file.truncate(size)


def check_image_size(shape: tuple[int, int]) -> None:
    """Refuse an image of these (rows, columns) if it is empty or past the limits."""
    if min(shape) < 1 or max(shape) > MAX_SIDE or shape[0] * shape[1] > MAX_PIXELS:
        raise ValueError(
            f"the header claims {shape[0]} x {shape[1]} pixels; the limit is 1 to {MAX_SIDE} a "
            "side, and 2^26 in all"
        )
