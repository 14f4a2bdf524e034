"""The surface of a CT's bones, or of any other body, in few enough triangles for a web page."""

import numpy as np
from jaxtyping import Float, Integer

from ..geometry.volume import from_hu
from ..projection.pyramid import VolumePyramid
from ..projection.solids import band_of

# The surface is taken from a pyramid level with at most this many voxels.
_MOST_VOXELS = 2**22
# A volume counts as a CT if this fraction of its matter lies in the range of soft tissue (HU).
_SOFT_FRACTION, _SOFT_TISSUE = 0.3, (-150.0, 100.0)
# The HU at which a CT's bones are drawn.
_BONE = 170.0

type Surface = tuple[Float[np.ndarray, "n 3"], Integer[np.ndarray, "m 3"]]


def surface_of(body: VolumePyramid, most_triangles: int) -> Surface:
    """The vertices, in mm in the body's own frame, and the triangles between them."""
    buffer = np.asarray(body.voxels if body.depths is None else body.depths)
    surface = np.zeros((0, 3)), np.zeros((0, 3), int)
    for layout, frame in zip(
        np.asarray(body.layout), np.asarray(body.outline.grid_frames), strict=True
    ):
        shape, start = layout[:3], layout[3]
        if shape.prod() > _MOST_VOXELS:
            continue
        values = buffer[start : start + shape.prod()].reshape(shape)
        threshold = _threshold(values) if body.depths is None else band_of(frame)
        indices, triangles = _surface_net(values - threshold)
        if np.linalg.det(frame) < 0:
            triangles = triangles[:, ::-1]  # Mirrored voxels would turn the surface inside out.
        surface = indices @ frame[:3, :3].T + frame[:3, 3], triangles
        if len(triangles) <= most_triangles:
            break
    return surface


def _threshold(values: Float[np.ndarray, "i j k"]) -> float:
    """The attenuation of bone in a CT, or else half the median of the voxels that are not air."""
    if not (values > 0).any():
        return 0.0
    matter = values[values > 0.1 * np.percentile(values[values > 0], 95)]
    low, high, bone = from_hu(np.array([*_SOFT_TISSUE, _BONE]))
    is_ct = np.mean((low < matter) & (matter < high)) > _SOFT_FRACTION and matter.max() > bone
    return float(bone if is_ct else np.median(matter) / 2)


def _surface_net(values: Float[np.ndarray, "i j k"]) -> Surface:
    """Where the values cross zero, in voxel indices. The outermost voxels must not be positive.

    This is the method of surface nets. Where the sign changes between two voxels, a quadrilateral
    joins the four cells around that edge. A cell's vertex is the mean of its edges' crossings.
    """
    cells, crossings = [], []
    for axis, (along, first, second) in enumerate(
        np.roll(np.eye(3, dtype=int), -n, 0) for n in range(3)
    ):
        starts = np.argwhere(np.diff(values > 0, axis=axis))
        here, there = values[*starts.T], values[*(starts + along).T]
        around = np.array([0 * first, first, first + second, second])
        # The corners go counterclockwise as seen from outside, which the lighting needs.
        corners = starts[:, None] - np.where(here[:, None, None] > 0, around, around[::-1])
        cells.append(np.ravel_multi_index(tuple(corners.reshape(-1, 3).T), values.shape))
        crossings.append(np.repeat(starts + np.outer(here / (here - there), along), 4, axis=0))
    _, vertex, counts = np.unique(np.concatenate(cells), return_inverse=True, return_counts=True)
    sums = [np.bincount(vertex, part) for part in np.concatenate(crossings).T]
    triangles = vertex.reshape(-1, 4)[:, [0, 1, 2, 0, 2, 3]].reshape(-1, 3)
    return np.stack(sums, axis=1) / counts[:, None], triangles
