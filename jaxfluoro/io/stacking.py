"""From DICOM slices to one grid, by their positions and orientation alone."""

import warnings
from concurrent.futures import ThreadPoolExecutor

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Float, Integer, Shaped

from ..geometry.volume import check_size
from .acquisitions import Slice
from .dicom import Frame
from .files import naming

# A slice may lie this share of a step from its place on an even grid.
_EVEN = 0.05
# A hole is interpolated if it lacks one slice, or is no wider than this many mm.
_WIDEST_HOLE = 10.0


def stack_slices(slices: list[Slice]) -> tuple[Float[Array, "i j k"], Float[np.ndarray, "4 4"]]:
    """The values [column, row, slice] and `world_from_voxel` of slices that are in order."""
    positions = np.array([one.position for one in slices]) - slices[0].position
    span = np.linalg.norm(positions[-1])
    depths = positions @ positions[-1] / span
    aside = np.linalg.norm(positions - np.outer(depths / span, positions[-1]), axis=1).max()
    if aside > max(0.1, 0.25 * np.linalg.norm(slices[0].steps, axis=1).min()):
        raise ValueError(f"the slices' positions stray {aside:.3g} mm from one straight line")
    even = np.linspace(0, span, len(slices))
    is_even = np.abs(depths - even).max() <= _EVEN * even[1]
    if not is_even:
        gaps = np.diff(depths)
        step = max(gaps.min(), np.median(gaps) / 4)
        even = np.linspace(0, span, round(span / step) + 1)
    check_size("the series", (*slices[0].frame.shape, max(len(even), len(slices))))
    if not is_even:
        _report_holes(depths, slices)
    frames = [one.frame for one in slices]
    stored = _stored(frames)
    rescale = np.array([frame.rescale for frame in frames], np.float32)
    padding = np.array([_padding(*pair) for pair in zip(frames, stored, strict=True)], np.float32)
    air = -1024.0 if frames[0].word("Modality") == "CT" else 0.0
    # The copy to the device transposes several times faster than compiled code does.
    values = _rescale(jax.device_put(stored.T), rescale, padding, air)
    if not is_even:
        place = np.interp(even, depths, np.arange(len(slices)))
        below = np.minimum(place.astype(np.int32), len(slices) - 2)
        values = _interpolate(values, below, (place - below).astype(np.float32))
    matrix = np.eye(4)
    across = positions[-1] / (len(even) - 1)
    matrix[:3] = np.column_stack([*slices[0].steps, across, slices[0].position])
    return values, matrix


def _report_holes(depths: Float[np.ndarray, " n"], slices: list[Slice]) -> None:
    """Warn of gaps that stand out from those around them, and refuse those too wide to fill."""
    gaps, holes = np.diff(depths), []
    for index, gap in enumerate(gaps):
        # A change of spacing is no hole: there, the gaps on one side stay as wide.
        sides = (gaps[max(0, index - 3) : index], gaps[index + 1 : index + 4])
        usual = max(np.sort(side)[(len(side) - 1) // 2] for side in sides if len(side))
        if gap < 1.7 * usual:
            continue
        count = round(gap / usual) - 1
        before, after = (one.frame.path.name for one in slices[index : index + 2])
        holes.append(f"{count} between {before} and {after} (a gap of {gap:.3g} mm)")
        if count > 1 and gap > _WIDEST_HOLE:
            raise ValueError(f"slices are missing, too many to interpolate: {holes[-1]}")
    if holes:
        more = f" and {len(holes) - 3} more gaps" if len(holes) > 3 else ""
        message = f"missing slices were interpolated: {', '.join(holes[:3])}{more}"
        warnings.warn(message, stacklevel=5)


def _stored(frames: list[Frame]) -> Shaped[np.ndarray, "k rows columns"]:
    def pixels(frame: Frame) -> Shaped[np.ndarray, "rows columns"]:
        with naming(frame.path):
            values = frame.pixels()
            if values.ndim != 2:
                raise ValueError("the slice is in color, so it holds no densities")
        if frame.number("NumberOfFrames") in (None, 1):
            frame.dataset.pop("PixelData", None)  # or the whole series would be in memory twice
        return values

    first = pixels(frames[0])
    kinds = {(f.number("BitsAllocated"), f.number("PixelRepresentation")) for f in frames}
    is_narrow = len(kinds) == 1 and first.itemsize <= 2
    dtype = first.dtype.newbyteorder("=") if is_narrow else np.float32
    stored = np.empty((len(frames), *first.shape), dtype)
    stored[0] = first

    def fill(index: int) -> None:
        stored[index] = pixels(frames[index])

    is_compressed = frames[0].dataset.file_meta.TransferSyntaxUID.is_compressed
    with ThreadPoolExecutor(4 if is_compressed else 1) as pool:
        list(pool.map(fill, range(1, len(frames))))
    return stored


def _padding(frame: Frame, stored: Shaped[np.ndarray, "r c"]) -> tuple[float, float]:
    """The range of padding, or an empty one. A value that no corner has is tissue, not padding."""
    ends = frame.padding()
    corners = stored[[0, 0, -1, -1], [0, -1, 0, -1]]
    return ends if ends and ((corners >= ends[0]) & (corners <= ends[1])).any() else (1.0, 0.0)


@jax.jit
def _rescale(
    stored: Shaped[Array, "i j k"],
    rescale: Float[Array, "k 2"],
    padding: Float[Array, "k 2"],
    air: Float[Array, ""],
) -> Float[Array, "i j k"]:
    values = stored.astype(jnp.float32)
    is_padding = (values >= padding[:, 0]) & (values <= padding[:, 1])
    return jnp.where(is_padding, air, values * rescale[:, 0] + rescale[:, 1])


@jax.jit
def _interpolate(
    values: Float[Array, "i j k"], below: Integer[Array, " n"], share: Float[Array, " n"]
) -> Float[Array, "i j n"]:
    return values[..., below] + share * (values[..., below + 1] - values[..., below])
