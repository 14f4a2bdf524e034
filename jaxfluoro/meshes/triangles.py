"""Small array routines that the steps of voxelizing share."""

import numpy as np
from jaxtyping import Float, Integer, Real

#: The three corners of each face.
type Triangles = Float[np.ndarray, "_ 3 3"]
type Indices = Integer[np.ndarray, "..."]


def area_vectors(triangles: Triangles) -> Float[np.ndarray, "faces 3"]:
    """Each face's normal, with its area as the length."""
    a, b, c = triangles.swapaxes(0, 1)
    return np.cross(b - a, c - a) / 2


def areas(triangles: Triangles) -> Float[np.ndarray, " faces"]:
    """Each face's area."""
    return np.linalg.norm(area_vectors(triangles), axis=1)


def shell_volumes(triangles: Triangles, shells: Indices) -> Float[np.ndarray, " shells"]:
    """Each closed shell's volume, which is negative if it is wound against the largest."""
    cones = np.einsum("ij,ij->i", triangles[:, 0], area_vectors(triangles)) / 3
    volumes = np.bincount(shells, cones)
    return volumes * np.sign(volumes[np.abs(volumes).argmax()])


def ranges(counts: Real[np.ndarray, " n"]) -> tuple[Indices, Indices]:
    """All pairs (i, j) with j in `range(counts[i])`, as two arrays."""
    counts = counts.astype(np.int64)
    owners = np.repeat(np.arange(len(counts)), counts)
    return owners, np.arange(len(owners)) - (np.cumsum(counts) - counts)[owners]


def components(first: Indices, second: Indices, count: int) -> Indices:
    """The connected component of each of `count` nodes, given the two ends of each link."""
    from scipy.sparse import coo_array, csgraph

    links = coo_array((np.ones(len(first), bool), (first, second)), shape=(count, count))
    return csgraph.connected_components(links, directed=False)[1].astype(np.int64)


def equal_rows(rows: np.ndarray) -> tuple[Indices, Indices]:
    """The index of one row of each kind, and each row's kind. It is faster than `np.unique`."""
    order = np.lexsort(rows.T)
    is_new = np.append(True, (rows[order[1:]] != rows[order[:-1]]).any(1))
    kinds = np.empty(len(rows), np.int64)
    kinds[order] = np.cumsum(is_new) - 1
    return order[is_new], kinds
