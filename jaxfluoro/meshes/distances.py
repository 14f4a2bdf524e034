"""The signed distance from each voxel center to a solid's surface.

Voxels beside a face are measured against it exactly. The others start from the nearest of those,
and within a band they then try their neighbors' faces.
"""

import itertools
import math

import numpy as np
from jaxtyping import Float

from .faces import Faces
from .interior import Interior
from .triangles import Indices, Triangles

# The band's half width in voxels, and the steps to the neighbors that its voxels try, in order.
_BAND = 4
_AROUND = np.array(list(itertools.product((-1, 0, 1), repeat=3)))
_NEIGHBORS = np.concatenate([_AROUND[np.abs(_AROUND).sum(1) == steps] for steps in (2, 1)])
_CHUNK = 2**15


def signed_distances(
    triangles: Triangles,
    interior: Interior,
    spacing: Float[np.ndarray, "3"],
) -> Float[np.ndarray, "i j k"]:
    """The distances in mm, positive inside, for faces in mm from the first voxel along the axes."""
    from scipy import ndimage

    shape, faces = interior.shares.shape, Faces(triangles, interior, spacing)
    strides = np.array([shape[1] * shape[2], shape[2], 1])
    nearest = _Nearest(faces, shape, spacing)
    voxels, beside = _pairs(faces, strides, spacing)
    nearest.offer(voxels, beside)

    is_far = (nearest.squares > (0.6 * spacing.max()) ** 2).reshape(shape)
    seeds = np.empty((3, *shape), np.int32)
    ndimage.distance_transform_edt(is_far, spacing, False, True, indices=seeds)
    seeds = (seeds[0] * int(strides[0]) + seeds[1] * int(strides[1]) + seeds[2]).ravel()
    nearest.inherit(seeds)

    band = np.flatnonzero(nearest.squares < (_BAND * spacing.max()) ** 2)
    nearest.offer(band, nearest.face[band])
    for step in _NEIGHBORS @ strides:
        offered = nearest.face.take(band + step, mode="clip")
        differs = offered != nearest.face[band]
        nearest.offer(band[differs], offered[differs])

    distances, inside = np.sqrt(nearest.squares), interior.shares.ravel() > 0.5
    close = np.flatnonzero(distances < spacing.max())
    inside[close] = interior.contains(np.stack(np.unravel_index(close, shape), 1).astype(float))
    return np.where(inside, distances, -distances).reshape(shape)


class _Nearest:
    """For each voxel, the nearest point of the surface so far, its face and squared distance."""

    def __init__(
        self, faces: Faces, shape: tuple[int, ...], spacing: Float[np.ndarray, "3"]
    ) -> None:
        self.faces, self.shape, self.spacing = faces, shape, spacing.astype(np.float32)
        self.squares = np.full(math.prod(shape), np.inf, np.float32)
        self.face = np.zeros(math.prod(shape), np.int32)

    def offer(self, voxels: Indices, faces: Indices) -> None:
        """Let each voxel take the face that it is paired with, if that is nearer."""
        for start in range(0, len(voxels), _CHUNK):
            some, offered = voxels[start : start + _CHUNK], faces[start : start + _CHUNK]
            squares = self.faces.squared_distances(self._centers(some), offered)
            np.minimum.at(self.squares, some, squares)
            is_best = squares == self.squares[some]
            self.face[some[is_best]] = offered[is_best]

    def inherit(self, seeds: Indices) -> None:
        """Let each voxel take the nearest point of its seed, which is a voxel beside a face."""
        sources = np.flatnonzero(seeds == np.arange(len(seeds), dtype=np.int32))
        points = self.faces.nearest_points(self._centers(sources), self.face[sources])
        rows = np.zeros(len(seeds), np.int32)
        rows[sources] = np.arange(len(sources))
        rows = rows[seeds].reshape(self.shape)
        indices = np.indices(self.shape, np.float32, sparse=True)
        squares = np.zeros(self.shape, np.float32)
        for along, index, step in zip(points, indices, self.spacing, strict=True):
            squares += (along[rows] - index * step) ** 2
        self.face = np.where(squares.ravel() < self.squares, self.face[seeds], self.face)
        self.squares = np.minimum(self.squares, squares.ravel())

    def _centers(self, voxels: Indices) -> Float[np.ndarray, "3 n"]:
        return np.array(np.unravel_index(voxels, self.shape), np.float32) * self.spacing[:, None]


def _pairs(
    faces: Faces, strides: Indices, spacing: Float[np.ndarray, "3"]
) -> tuple[Indices, Indices]:
    """Each exposed face with the eight voxels around each of its samples, without repeats."""
    cells = np.floor(faces.samples / spacing).astype(np.int64) @ strides
    keys = faces.sampled << 32 | cells
    for stride in strides:
        keys = np.sort(np.concatenate([keys, keys + stride]))
        keys = keys[np.diff(keys, prepend=-1) > 0]
    return keys & (2**32 - 1), keys >> 32
