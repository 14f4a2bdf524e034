"""What lies inside closed shells, by the nonzero winding rule along rays through the grid.

Points are in voxels. The rays run along k, on a square lattice that is turned so that the 17 rays
of a voxel all differ in i and in j. Flat faces along the grid are then placed to 1/34 voxel.
"""

import math
from typing import NamedTuple

import numpy as np
from jaxtyping import Bool, Float

from .triangles import Indices, Triangles, ranges, shell_volumes

_RAYS = 17
_LATTICE_FROM_VOXEL = np.array([[4.0, 1, 0], [-1, 4, 0], [0, 0, 1]])
# A gap narrower than this many voxels lies between parts that touch, and a wall thinner than a
# tenth of that is two faces that cancel.
_TOUCHING = 1e-2


class Interior(NamedTuple):
    """A solid in a grid.

    Attributes:
        crossings: Where the rays enter and leave the solid in turn, as sorted `_keys`.
        shares: The fraction of each voxel that the solid fills.
    """

    crossings: Float[np.ndarray, " n"]
    shares: Float[np.ndarray, "i j k"]

    def contains(self, points: Float[np.ndarray, "m 3"]) -> Bool[np.ndarray, " m"]:
        """Whether each point is inside, on the nearest ray. That is exact at voxel centers."""
        p, q, depth = _LATTICE_FROM_VOXEL @ points.T
        keys = _keys(np.rint(p), np.rint(q), depth, self.shares.shape)
        return np.searchsorted(self.crossings, keys) % 2 == 1


def interior_of(triangles: Triangles, shells: Indices, shape: tuple[int, ...]) -> Interior:
    """The union of the shells, less those that lie inside another and are wound against it."""
    keys, signs, faces = _crossings(triangles @ _LATTICE_FROM_VOXEL.T, shape)
    order = np.argsort(keys)
    keys, signs, crossed = keys[order], signs[order], shells[faces[order]]

    # A shell that is wound against the largest is no cavity if it sticks out, but a mirrored part.
    is_reversed = shell_volumes(triangles, shells) < 0
    within = np.cumsum(np.where(is_reversed[crossed], 0, signs)) != 0
    inner, outer = (np.bincount(crossed, part, len(is_reversed)) for part in (within, ~within))
    is_mirrored = is_reversed & (inner > 0) & (outer > 0.02 * inner)

    inside = np.cumsum(np.where(is_mirrored[crossed], -signs, signs)) != 0
    keys = keys[np.diff(inside, prepend=False)]
    walls = _longer(keys, _TOUCHING / 10)
    if not len(walls):
        raise ValueError("the mesh encloses nothing that its voxels resolve")
    keys = np.concatenate([walls[:1], _longer(walls[1:-1], _TOUCHING), walls[-1:]])
    return Interior(keys, _shares(keys, shape))


def _longer(ends: Float[np.ndarray, " n"], least: float) -> Float[np.ndarray, " m"]:
    """The ends of those intervals that are longer than `least`."""
    return ends[np.repeat(ends[1::2] - ends[::2] > least, 2)]


def _shares(crossings: Float[np.ndarray, " n"], shape: tuple[int, ...]) -> np.ndarray:
    """Each crossing is a step in two voxels, and a running sum along k fills in between."""
    whole = np.floor(crossings + 0.5)
    rays, k = np.divmod(whole.astype(np.int64), shape[2])
    index, past = rays // _RAYS * shape[2] + k, crossings + 0.5 - whole
    signs = 1 - 2 * (np.arange(len(index)) % 2)
    steps = np.bincount(
        np.concatenate([index, index + 1]),
        np.concatenate([signs * (1 - past), signs * past]) / _RAYS,
        math.prod(shape),
    )
    shares = np.cumsum(steps.reshape(shape), axis=2).astype(np.float32)
    return np.where(shares < 1e-6, 0, np.minimum(shares, 1))


def _keys(p: np.ndarray, q: np.ndarray, depth: np.ndarray, shape: tuple[int, ...]) -> np.ndarray:
    """One number for a place on the lattice's ray (p, q), which sorts by ray and then by depth."""
    p, q = p.astype(np.int64), q.astype(np.int64)
    i, within = np.divmod(4 * p - q + _RAYS // 2, _RAYS)
    j = (p + 4 * q + _RAYS // 2) // _RAYS
    return ((i * shape[1] + j) * _RAYS + within) * shape[2] + depth


def _crossings(
    triangles: Triangles, shape: tuple[int, ...]
) -> tuple[Float[np.ndarray, " n"], Indices, Indices]:
    """The key, the direction and the face of each crossing, by scan conversion.

    Two faces compute their shared edge from the same numbers in the same order, and intervals are
    half open. So no ray slips between them, and each ray's directions sum to zero.
    """
    order = np.argsort(triangles[..., 0], axis=1)
    handedness = np.where((order[:, 1] - order[:, 0]) % 3 == 1, 1, -1)
    low, middle, high = np.take_along_axis(triangles, order[..., None], axis=1).swapaxes(0, 1)
    found = []
    for start, end in ((low, middle), (middle, high)):
        faces, step = ranges(np.ceil(end[:, 0]) - np.ceil(start[:, 0]))
        p = np.ceil(start[faces, 0]) + step
        long, short = _edge_at(p, low[faces], high[faces]), _edge_at(p, start[faces], end[faces])
        first, last = np.ceil(long[0]), np.ceil(short[0])
        rows, step = ranges(np.abs(last - first))
        q = np.minimum(first, last)[rows] + step
        (q0, depth0), (width, rise) = long[:, rows], (short - long)[:, rows]
        keys = _keys(p[rows], q, depth0 + (q - q0) / width * rise, shape)
        found.append((keys, np.where(width > 0, 1, -1) * handedness[faces[rows]], faces[rows]))
    keys, signs, faces = map(np.concatenate, zip(*found, strict=True))
    return keys, signs, faces


def _edge_at(
    p: Float[np.ndarray, " n"], start: Float[np.ndarray, "n 3"], end: Float[np.ndarray, "n 3"]
) -> Float[np.ndarray, "2 n"]:
    """The other two coordinates of each edge, where its first is `p`."""
    run = (end - start).T
    return start.T[1:] + (p - start[:, 0]) / run[0] * run[1:]
