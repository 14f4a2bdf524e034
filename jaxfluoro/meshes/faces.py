"""The nearest point on a face, leaving out what is buried where shells overlap or touch."""

import numpy as np
from jaxtyping import Bool, Float

from .interior import Interior
from .triangles import Indices, Triangles, areas, ranges

# A point is buried if the solid is on both sides, this many voxels away. The nearest ray can be
# 0.17 voxels off.
_PROBE = 0.2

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
        self._probes = (
            _PROBE * normals * spacing / np.linalg.norm(normals * spacing, axis=1)[:, None]
        )

        counts = np.ceil(base * np.linalg.norm(along / spacing, axis=1))
        faces, step = ranges(counts)
        x = (step + 0.5) * (base / counts)[faces]
        slopes = x / np.maximum(apex, 1e-9)[faces], (base[faces] - x) / (base - apex + 1e-9)[faces]
        tops = height[faces] * np.minimum(*slopes)
        counts = np.ceil(tops * np.linalg.norm(up / spacing, axis=1)[faces]).clip(1)
        rows, step = ranges(counts)
        faces, y = faces[rows], (step + 0.5) * (tops / counts)[rows]
        samples = a[faces] + x[rows, None] * along[faces] + y[:, None] * up[faces]

        is_buried = self._is_buried(samples, faces)
        self._has_buried = np.bincount(faces, is_buried, len(base)) > 0
        self.samples, self.sampled = samples[~is_buried], faces[~is_buried]

    def squared_distances(self, points: Points, faces: Indices) -> Float[np.ndarray, " n"]:
        """From each point to its face, or infinity if the nearest point of that is buried."""
        squares = self._in_plane(points, self._table[faces].T.copy())[2]
        if (doubtful := np.flatnonzero(self._has_buried[faces])).size:
            nearest = self.nearest_points(points[:, doubtful], faces[doubtful])
            squares[doubtful[self._is_buried(nearest.T, faces[doubtful])]] = np.inf
        return squares

    def nearest_points(self, points: Points, faces: Indices) -> Points:
        """The point of each face that is nearest to its point."""
        table = self._table[faces].T.copy()
        x, y, _ = self._in_plane(points, table)
        return table[:3] + x * table[3:6] + y * table[6:9]

    def _is_buried(
        self, points: Float[np.ndarray, "n 3"], faces: Indices
    ) -> Bool[np.ndarray, " n"]:
        voxels, probes = points / self._spacing, self._probes[faces]
        return self._interior.contains(voxels + probes) & self._interior.contains(voxels - probes)

    @staticmethod
    def _in_plane(points: Points, table: Float[np.ndarray, "15 n"]) -> Points:
        """The nearest point's two coordinates in the face's frame, and its squared distance."""
        offsets = points - table[:3]
        x, y, z = ((offsets * table[row : row + 3]).sum(0) for row in (3, 6, 9))
        base, apex, height = table[12:]
        # The ray from the apex straight up lies among the points that are nearest to the apex.
        corner = np.where(x < apex, 0, base)
        run = apex - corner
        t = np.clip(((x - corner) * run + y * height) / (run**2 + height**2), 0, 1)
        is_above = (y > 0) & (y * np.abs(run) >= np.abs(x - corner) * height) | (x < 0) | (x > base)
        near_x = np.where(is_above, corner + t * run, x)
        near_y = np.where(is_above, t * height, np.maximum(y, 0))
        return np.stack([near_x, near_y, (x - near_x) ** 2 + (y - near_y) ** 2 + z**2])
