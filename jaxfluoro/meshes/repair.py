"""From the faces of a CAD export to closed shells, each wound one way."""

import warnings

import numpy as np
from jaxtyping import Float

from .triangles import Indices, Triangles, area_vectors, areas, components, equal_rows

# Open edges are joined across gaps up to this share of the mesh's size.
_WELD = 2e-4
# A shell whose holes exceed this share of its area is an open sheet.
_MOST_HOLES = 0.15
# Open sheets up to this share of the mesh's area are dropped, and holes closed with no warning.
_NEGLIGIBLE = 0.01


def closed_shells(triangles: Triangles) -> tuple[Triangles, Indices]:
    """The repaired faces, and the number of the shell that each belongs to."""
    points = triangles.reshape(-1, 3)
    first, kinds = equal_rows(points)
    vertices = points[first]
    faces = _proper(kinds.reshape(-1, 3))
    faces = _without_doubles(_proper(_welded(vertices, faces)))
    faces = _wound_alike(faces, areas(vertices[faces]))
    shell_of = components(faces[:, [0, 0]].ravel(), faces[:, 1:].ravel(), len(vertices))
    triangles, shells = vertices[faces], shell_of[faces[:, 0]]

    rims = _open_edges(faces)
    caps, holes = _caps(vertices, rims)
    area = np.bincount(shells, areas(triangles), len(vertices))
    missing = np.bincount(shell_of[rims[:, 0]], holes, len(vertices))
    is_sheet = missing >= _MOST_HOLES * area
    if area[is_sheet].sum() >= _NEGLIGIBLE * area.sum():
        raise ValueError(
            "the mesh is an open sheet, or has one among its parts, so it encloses no solid: holes "
            f"are closed only up to {_MOST_HOLES:.0%} of a part's area. Export it as a closed solid"
        )
    if (share := missing[~is_sheet].sum() / area.sum()) > _NEGLIGIBLE:
        warnings.warn(f"closed holes in the mesh, of {share:.0%} of its area", stacklevel=2)
    shells = np.concatenate([shells, shell_of[rims[:, 0]]])
    keep = ~is_sheet[shells]
    return np.concatenate([triangles, caps])[keep], np.unique_inverse(shells[keep])[1]


def _proper(faces: Indices) -> Indices:
    """The faces with three different vertices."""
    faces = faces[(faces != np.roll(faces, 1, axis=1)).all(1)]
    if not len(faces):
        raise ValueError("the mesh has no face with three different corners")
    return faces


def _edges(faces: Indices) -> Indices:
    """The start and the end of each edge, three rows for each face."""
    return faces[:, [0, 1, 1, 2, 2, 0]].reshape(-1, 2)


def _edge_kinds(edges: Indices) -> tuple[Indices, Indices]:
    """A number for each edge, whichever way it runs, and how many edges have each number."""
    starts, ends = edges.T
    keys = np.minimum(starts, ends) << 32 | np.maximum(starts, ends)
    return np.unique(keys, return_inverse=True, return_counts=True)[1:]


def _shared_edges(edges: Indices) -> tuple[Indices, Indices]:
    """The two rows of each edge that exactly two faces share."""
    kinds, counts = _edge_kinds(edges)
    rows = np.flatnonzero(counts[kinds] == 2)
    rows = rows[np.argsort(kinds[rows])]
    return rows[::2], rows[1::2]


def _welded(vertices: Float[np.ndarray, "n 3"], faces: Indices) -> Indices:
    """The faces, after merging the vertices of open edges that nearly coincide."""
    from scipy.spatial import KDTree

    edges = _edges(faces)
    kinds, counts = _edge_kinds(edges)
    edges = edges[counts[kinds] == 1]
    if not len(edges):
        return faces
    lengths = np.linalg.norm(vertices[edges[:, 0]] - vertices[edges[:, 1]], axis=1)
    reach = min(_WELD * np.ptp(vertices, axis=0).max(), np.percentile(lengths, 10) / 4)
    loose = np.unique(edges)
    gaps, near = KDTree(vertices[loose]).query(vertices[loose], 8, distance_upper_bound=reach)
    rows, columns = np.nonzero(np.isfinite(gaps))
    groups = components(loose[rows], loose[np.asarray(near)[rows, columns]], len(vertices))
    return np.unique(groups, return_index=True)[1][groups[faces]]


def _without_doubles(faces: Indices) -> Indices:
    """One copy of each face, and none of a wall that two touching solids both have."""
    first, copies = equal_rows(np.sort(faces, axis=1))
    if len(first) == len(faces):
        return faces
    faces, is_single = faces[first], np.bincount(copies) == 1
    edges = _edges(faces)
    kinds, counts = _edge_kinds(edges)
    one, other = _shared_edges(edges)
    patches = components(one // 3, other // 3, len(faces))
    at_junction = ((counts[kinds] > 2) & (counts[kinds] % 2 == 1)).reshape(-1, 3).any(1)
    is_wall = (np.bincount(patches, is_single) == 0) & (np.bincount(patches, at_junction) > 0)
    return faces if is_wall.all() else faces[~is_wall[patches]]


def _wound_alike(faces: Indices, weights: Float[np.ndarray, " faces"]) -> Indices:
    """Each patch of neighboring faces, wound as most of its area is."""
    edges, count = _edges(faces), len(faces)
    one, other = _shared_edges(edges)
    # Node i is face i and node i + count is its reverse. Links join nodes that are wound alike.
    clash = count * (edges[one, 0] == edges[other, 0])
    sides = components(
        np.concatenate([one // 3, one // 3 + count]),
        np.concatenate([other // 3 + clash, other // 3 + count - clash]),
        2 * count,
    )
    front, back = sides[:count], sides[count:]
    votes = np.bincount(front, weights, 2 * count)
    flip = (votes[back] > votes[front]) | ((votes[back] == votes[front]) & (back < front))
    return np.where(flip[:, None], faces[:, ::-1], faces)


def _open_edges(faces: Indices) -> Indices:
    """The edges that no edge in the opposite direction cancels."""
    edges = _edges(faces)
    kinds, counts = _edge_kinds(edges)
    net = np.bincount(kinds, np.sign(edges[:, 1] - edges[:, 0])).astype(int)
    rising = np.empty((len(counts), 2), np.int64)
    rising[kinds] = np.sort(edges, axis=1)
    return np.repeat(np.where(net[:, None] > 0, rising, rising[:, ::-1]), np.abs(net), axis=0)


def _caps(
    vertices: Float[np.ndarray, "n 3"], rims: Indices
) -> tuple[Triangles, Float[np.ndarray, " rims"]]:
    """A fan across each hole, with a face for each open edge, and each face's part of the hole.

    A hole is measured by its vector area, so that a crack counts for little however it curves.
    """
    loops = np.unique_inverse(components(rims[:, 0], rims[:, 1], len(vertices))[rims[:, 0]])[1]

    def mean_in_loop(vectors: Float[np.ndarray, "rims 3"]) -> Float[np.ndarray, "rims 3"]:
        means = [np.bincount(loops, column) / np.bincount(loops) for column in vectors.T]
        return np.stack(means, axis=1)[loops]

    starts, ends = vertices[rims.T]
    caps = np.stack([ends, starts, mean_in_loop(starts)], axis=1)
    return caps, np.linalg.norm(mean_in_loop(area_vectors(caps)), axis=1)
