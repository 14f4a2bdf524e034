"""The nearest point on a face, leaving out the parts of faces that are not on the surface."""

import itertools

import numpy as np
from jaxtyping import Bool, Float

from .interior import Interior
from .triangles import Indices, Triangles, areas, ranges

# A point is buried inside the solid if all these offsets from it are inside. They are in voxels,
# and just beyond the 0.17 by which the nearest ray can be off, so that a concave edge is not
# buried.
_PROBES = np.array(list(itertools.product((-0.2, 0.2), repeat=3)))[[0, 7, 1, 6, 2, 5, 3, 4]]

type Points = Float[np.ndarray, "3 n"]


class Faces:
    """Faces in mm, each with a frame in which its corners are (0, 0), (base, 0) and an apex.

    The base is the longest edge, so the apex lies above it.

    Attributes:
        samples: Exposed points [n, 3] on the faces, at most a voxel apart.
        sampled: The face of each sample.
    """

    def __init__(
        self, triangles: Triangles, interior: Interior, spacing: Float[np.ndarray, "3"]
    ) -> None:
        triangles = triangles[areas(triangles) > 1e-9 * spacing.min() ** 2]
        longest = np.linalg.norm(np.roll(triangles, -1, 1) - triangles, axis=2).argmax(1)
        a, b, c = (triangles[np.arange(len(longest)), (longest + turn) % 3] for turn in range(3))
        base = np.linalg.norm(b - a, axis=1)
        along = (b - a) / base[:, None]
        apex = np.einsum("ij,ij->i", c - a, along)
        up = c - a - apex[:, None] * along
        height = np.linalg.norm(up, axis=1)
        up /= height[:, None]
        normals = np.cross(along, up)
        self._table = np.column_stack([a, along, up, normals, base, apex, height]).astype("f4")
        self._interior, self._spacing = interior, spacing

        counts = np.ceil(base * np.linalg.norm(along / spacing, axis=1))
        faces, step = ranges(counts)
        x = (step + 0.5) * (base / counts)[faces]
        slopes = x / np.maximum(apex, 1e-9)[faces], (base[faces] - x) / (base - apex + 1e-9)[faces]
        tops = height[faces] * np.minimum(*slopes)
        counts = np.ceil(tops * np.linalg.norm(up / spacing, axis=1)[faces]).clip(1)
        rows, step = ranges(counts)
        faces, y = faces[rows], (step + 0.5) * (tops / counts)[rows]
        samples = a[faces] + x[rows, None] * along[faces] + y[:, None] * up[faces]

        is_hidden = self._is_hidden(samples)
        self._has_hidden = np.bincount(faces, is_hidden, len(base)) > 0
        self.samples, self.sampled = samples[~is_hidden], faces[~is_hidden]

    def squared_distances(self, points: Points, faces: Indices) -> Float[np.ndarray, " n"]:
        """From each point to its face, or infinity if the nearest point of that is hidden."""
        squares = self._in_plane(points, self._table[faces].T.copy())[2]
        if (doubtful := np.flatnonzero(self._has_hidden[faces])).size:
            nearest = self.nearest_points(points[:, doubtful], faces[doubtful])
            squares[doubtful[self._is_hidden(nearest.T)]] = np.inf
        return squares

    def nearest_points(self, points: Points, faces: Indices) -> Points:
        """The point of each face that is nearest to its point."""
        table = self._table[faces].T.copy()
        x, y, _ = self._in_plane(points, table)
        return table[:3] + x * table[3:6] + y * table[6:9]

    def _is_hidden(self, points: Float[np.ndarray, "n 3"]) -> Bool[np.ndarray, " n"]:
        """Whether each point is buried where shells overlap, or on a fin with no solid near it."""
        from scipy import ndimage

        voxels, buried = points / self._spacing, np.arange(len(points))
        for probe in _PROBES:
            buried = buried[self._interior.contains(voxels[buried] + probe)]
        is_hidden = ndimage.map_coordinates(self._interior.shares, voxels.T, order=1) == 0
        is_hidden[buried] = True
        return is_hidden

    @staticmethod
    def _in_plane(points: Points, table: Float[np.ndarray, "15 n"]) -> Points:
        """The nearest point's two coordinates in the face's frame, and its squared distance."""
        offsets = points - table[:3]
        x, y, z = ((offsets * table[row : row + 3]).sum(0) for row in (3, 6, 9))
        base, apex, height = table[12:]
        # Of the two upper edges, only the one on the point's side of the apex can be nearest.
        corner = np.where(x < apex, 0, base)
        run = apex - corner
        t = np.clip(((x - corner) * run + y * height) / (run**2 + height**2), 0, 1)
        is_above = (y > 0) & (y * np.abs(run) >= np.abs(x - corner) * height) | (x < 0) | (x > base)
        near_x = np.where(is_above, corner + t * run, x)
        near_y = np.where(is_above, t * height, np.maximum(y, 0))
        return np.stack([near_x, near_y, (x - near_x) ** 2 + (y - near_y) ** 2 + z**2])
