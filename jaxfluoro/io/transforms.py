"""ITK's transform files. ITK reports neither a write nor a file that was cut short."""

import shutil
import struct
import tempfile
from pathlib import Path

import numpy as np
from jaxtyping import Float

from .cells import read_text
from .files import PathLike, decoding, replacing


def write_transform(path: PathLike, matrix: Float[np.ndarray, "4 4"]) -> None:
    """Write an affine matrix, and read it back before it takes the place of any old file."""
    import SimpleITK as sitk

    transform = sitk.AffineTransform(matrix[:3, :3].ravel().tolist(), matrix[:3, 3].tolist())
    with replacing(path) as scratch:
        # ITK chooses the format by a suffix in lower case.
        written = scratch.with_suffix(scratch.suffix.lower())
        try:
            sitk.WriteTransform(transform, str(written))
            read_transform(written)
        except (RuntimeError, ValueError) as error:
            raise OSError(f"{path}: the transform was not written; is the disk full?") from error
        written.replace(scratch)


def read_transform(path: Path) -> Float[np.ndarray, "4 4"]:
    """The matrix of a linear transform in 3D."""
    import SimpleITK as sitk

    with decoding("an ITK transform"):
        if path.suffix.lower() == ".mat":
            _check_matlab(path.read_bytes())
        elif path.suffix.lower() != ".h5":
            _check_text(read_text(path))
        with tempfile.TemporaryDirectory() as folder:
            if path.suffix != path.suffix.lower():  # ITK knows its suffixes only in lower case.
                path = Path(shutil.copyfile(path, Path(folder, path.name.lower())))
            transform = sitk.ReadTransform(str(path))
    if transform.GetDimension() != 3 or not transform.IsLinear():
        raise ValueError("the pose is not rigid: the transform is not a linear one in 3D")
    *ends, origin = (np.array(transform.TransformPoint(p.tolist())) for p in np.eye(4)[:, :3])
    return np.vstack([np.column_stack([*(end - origin for end in ends), origin]), (0, 0, 0, 1)])


def _check_text(text: str) -> None:
    """Refuse a text that ends within a transform."""
    lines = [line.strip() for line in text.splitlines() if line.strip()]
    entries = [line for line in lines if not line.startswith("#")]
    is_composite = bool(entries) and "CompositeTransform" in entries[0]
    keys = [entry.partition(":")[0].strip() for entry in entries[is_composite:]]
    count = max(1, keys.count("Transform"))
    is_whole = sorted(keys) == sorted(["Transform", "Parameters", "FixedParameters"] * count)
    if not is_whole or "#Transform".startswith(lines[-1][:10]):
        raise ValueError("each transform needs its Parameters and its FixedParameters")
    if count > 1 and not is_composite:
        raise ValueError(f"it lists {count} transforms, with no CompositeTransform to join them")
    # The last number may have lost digits, unless it ends a center that is the origin.
    is_open = not text.rstrip(" \t").endswith("\n") and not lines[-1].startswith("#")
    if is_open and lines[-1].split() != ["FixedParameters:", "0", "0", "0"]:
        raise ValueError("its last line has no line break; add one if the line is whole")


def _check_matlab(data: bytes) -> None:
    """Refuse a MATLAB 4 file unless it is whole pairs of parameters and fixed parameters."""
    order = "<" if int.from_bytes(data[:4], "little") < 1000 else ">"
    end, count = 0, 0
    while end < len(data):
        kind, rows, columns, _, name = struct.unpack_from(order + "5I", data, end)
        end += 20 + name + rows * columns * (4 if kind % 100 // 10 else 8)
        count += 1
    if end != len(data) or count % 2:
        raise ValueError("it ends within a transform")
