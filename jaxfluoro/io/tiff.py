"""TIFF stacks. tifffile is imported on first use, so its types appear as `Any`."""

import math
import re
from pathlib import Path
from typing import Any

import numpy as np
from jaxtyping import Float, Shaped

from ..geometry.volume import check_size
from .files import decoding, naming
from .grids import Grid
from .space import MILLIMETERS

SUFFIXES = (".tif", ".tiff")
_KIND = "a whole TIFF stack"


def read_tiff(path: Path, series: str | int | None = None) -> Grid:
    """The voxels (column, row, page) of a stack, or of one volume of a hyperstack."""
    import tifffile

    with decoding(_KIND):
        file: Any = tifffile.TiffFile(path)
    with file:
        with decoding(_KIND):
            _check_whole(file)
            images = [image for image in file.series if not image.keyframe.is_reduced]
        shape, axes = _layout(images)
        # The slices run along Z. With only one axis of pages, its name does not matter.
        depth = axes.index("Z") if "Z" in axes else len(axes) - 3
        if len(axes) > 3 and axes[depth] in "TC":
            raise ValueError(f"the hyperstack has the axes {axes}, and none is Z")
        others = [size for axis, size in enumerate(shape[:-2]) if axis != depth]
        check_size("the volume", (shape[-1], shape[-2], shape[depth]))
        check_size("the hyperstack", (shape[-1], shape[-2], math.prod(shape[:-2])))
        index = _choose(math.prod(others), series, f"the axes {axes} of sizes {shape}")
        with decoding(_KIND):
            stack = np.moveaxis(_decode(path, images).reshape(shape), depth, -3)
        values = stack[np.unravel_index(index, others) if others else ()]
        return Grid(values.T, _calibration(file))


def slices_in(folder: Path) -> list[Path]:
    """A folder's TIFF files, with slice9 before slice10."""
    pages = [p for p in folder.glob("[!.]*") if p.suffix.lower() in SUFFIXES]
    return sorted(pages, key=lambda p: re.sub(r"\d+", lambda n: n[0].zfill(20), p.name))


def read_slices(paths: list[Path]) -> Grid:
    """The voxels of files that hold one slice each."""
    slices: list[np.ndarray] = []
    for path in paths:
        with naming(path):
            slices.append(np.asarray(read_tiff(path).values))
            if slices[-1].shape != (*slices[0].shape[:2], 1):
                raise ValueError(f"it is not one slice of the same size as {paths[0].name}")
        check_size("the volume", (*slices[0].shape[:2], len(paths)))
    return Grid(np.concatenate(slices, axis=2))


def _check_whole(file: Any) -> None:
    """Refuse a truncated stack, which tifffile would take for a shorter one."""
    handle, last = file.filehandle, file.pages[-1]
    handle.seek(file.pages.next_page_offset)
    if handle.read(file.tiff.offsetsize) != bytes(file.tiff.offsetsize):
        raise ValueError("its chain of pages is broken")
    if max(map(sum, zip(last.dataoffsets, last.databytecounts, strict=True))) > handle.size:
        raise ValueError("its last page is cut off")
    # A stack with a single directory gives its length in the description.
    found = sum(image.size for image in file.series) // file.pages.first.size
    stated = (file.imagej_metadata or {}).get("images", 0)
    if found < stated or any(None in list(image.pages) for image in file.series if file.is_ome):
        raise ValueError("it has fewer images than its description states")


def _layout(images: list[Any]) -> tuple[tuple[int, ...], str]:
    """The shape and the axes of all images together, with at least one axis of pages."""
    if not images or len({image.shape for image in images}) > 1:
        raise ValueError("the TIFF's pages are not all of one size")
    if (samples := images[0].keyframe.samplesperpixel) > 1:
        raise ValueError(f"the volume has {samples} values in each voxel")
    sizes = zip((len(images), *images[0].shape), "I" + images[0].axes, strict=True)
    *pages, rows, columns = [pair for pair in sizes if pair[0] > 1 or pair[1] in "YX"]
    shape, axes = zip(*([pair for pair in pages if pair[0] > 1] or [(1, "Z")]), strict=True)
    if rows[1] + columns[1] != "YX" and "Y" in axes:
        raise ValueError(f"the stack has the axes {images[0].axes}, which do not end in YX")
    return (*shape, rows[0], columns[0]), "".join(axes) + "YX"


def _choose(count: int, series: str | int | None, layout: str) -> int:
    """The index of the volume to read."""
    if count == 1 and series is not None:
        raise ValueError("the TIFF holds one volume, so it takes no series=")
    if count > 1 and not (str(series).isdigit() and 1 <= int(str(series)) <= count):
        raise ValueError(
            f"the hyperstack holds {count} volumes, with {layout}. Choose with series=1 to "
            f"{count}, in the file's order (on the command line, --series)"
        )
    return int(series or 1) - 1


def _decode(path: Path, images: list[Any]) -> Shaped[np.ndarray, "..."]:
    """All pages. SimpleITK brings the codecs, such as LZW, that tifffile needs a plugin for."""
    import SimpleITK as sitk

    first = images[0].keyframe
    if first.compression == 1 and first.tags.valueof("Orientation", 1) == 1:  # plain, from the top
        return images[0].asarray() if len(images) == 1 else np.stack([i.asarray() for i in images])
    return sitk.GetArrayFromImage(sitk.ReadImage(path))


def _calibration(file: Any) -> Float[np.ndarray, "4 4"] | None:
    """The grid of a stack whose voxel size ImageJ has recorded on all three axes."""
    stated, tags = file.imagej_metadata or {}, file.pages.first.tags
    units = [stated.get(key, stated.get("unit")) for key in ("unit", "yunit", "zunit")]
    scales = [MILLIMETERS.get(str(unit).lower().removesuffix("s"), 0) for unit in units]
    # A resolution is a fraction: so many pixels in so many units.
    fractions = [tags.valueof(name, (0, 0)) for name in ("XResolution", "YResolution")]
    steps = [length / count if count else 0 for count, length in fractions]
    sizes = np.multiply([*steps, abs(stated.get("spacing", 0))], scales)
    return np.diag([*sizes, 1.0]) if (sizes > 0).all() else None
