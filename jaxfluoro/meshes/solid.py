"""A mesh's vertices and faces as a volume."""

import math
import warnings

import numpy as np

from ..geometry.checks import Numbers
from ..geometry.volume import Volume
from ..projection.materials import attenuation_of
from .distances import signed_distances
from .interior import interior_of
from .layout import Layout, choose_layout
from .repair import closed_shells
from .triangles import Triangles, areas

#: The most triangles that a mesh may have.
MAX_FACES = 2_000_000
# The most voxels that the faces may cross, summed over the faces. Memory grows with it.
_MOST_CROSSED = 2**22
_MM_PER_UNIT = {"mm": 1.0, "cm": 10.0, "m": 1000.0, "um": 1e-3, "in": 25.4}
_UNIT_NAMES = {"inch": "in", "inches": "in"}
# With no unit, a mesh's length is refused outside the first range, and doubted under the second.
_PLAUSIBLE_MM, _DOUBTFUL_MM = (1.5, 2500), 10
_HOW = "unit='mm', 'cm', 'm', 'um' or 'in'"


def voxelize(
    vertices: Numbers,
    faces: Numbers,
    material: str | float = "metal",
    *,
    unit: str | None = None,
    voxel_size: float | None = None,
) -> Volume:
    """Turn a triangle mesh, such as an implant's, into a volume that can be registered.

    The volume holds the attenuation of the solid that the mesh encloses, and the `distances` to its
    surface, which keep its outline sharp. The volume's frame is the mesh's own, in mm. Small holes,
    flipped faces and doubled or overlapping shells are repaired, and an open sheet is a
    `ValueError`. This runs in NumPy, not under jit.

    Args:
        vertices: The points [n, 3], in the mesh's own frame.
        faces: Three indices into `vertices` for each triangle, counted from 0.
        material: "metal", a name such as "titanium" or "bone", or an attenuation in 1/mm.
        unit: The vertices' unit: "mm", "cm", "m", "um" or "in". By default it is mm, and a size
            that cannot be mm is refused.
        voxel_size: The side of a voxel in mm. By default it follows the solid's thickness.
    """
    per_mm = attenuation_of(material)
    if voxel_size is not None and not 0 < voxel_size < math.inf:
        raise ValueError(f"voxel_size must be a positive number of mm, not {voxel_size}")
    triangles = _in_mm(_triangles(vertices, faces), unit)
    anchor = triangles[0, 0]
    triangles, shells = closed_shells(triangles - anchor)
    layout = choose_layout(triangles, shells, voxel_size)
    triangles = (triangles - layout.origin) @ layout.axes
    _check_surface(triangles, layout)
    interior = interior_of(triangles / layout.spacing, shells, layout.shape)
    distances = signed_distances(triangles, interior, layout.spacing)
    matrix = np.eye(4)
    matrix[:3] = np.column_stack([layout.axes * layout.spacing, layout.origin + anchor])
    return Volume(interior.shares * np.float32(per_mm), matrix, "attenuation", distances=distances)


def check_face_count(count: int) -> None:
    """Refuse a mesh past `MAX_FACES`."""
    if count > MAX_FACES:
        raise ValueError(
            f"the mesh has {count:,} faces, past the limit of {MAX_FACES:,}; decimate it"
        )


def _triangles(vertices: Numbers, faces: Numbers) -> Triangles:
    points, corners = np.asarray(vertices, np.float64), np.asarray(faces)
    if not corners.size:
        raise ValueError("the mesh has no faces, and points alone enclose no solid")
    for name, array in (("vertices", points), ("faces", corners)):
        if array.ndim != 2 or array.shape[1] != 3:
            raise ValueError(f"{name} must have shape (any, 3), not {array.shape}")
    check_face_count(len(corners))
    if corners.dtype.kind not in "iu" or corners.min() < 0 or corners.max() >= len(points):
        raise ValueError(f"faces must be integers from 0 to {len(points) - 1}, the last vertex")
    if not np.isfinite(triangles := points[corners]).all():
        raise ValueError("the mesh's vertices hold NaN or infinite values")
    return triangles


def _in_mm(triangles: Triangles, unit: str | None) -> Triangles:
    if unit is not None:
        name = _UNIT_NAMES.get(unit.lower(), unit.lower())
        if name not in _MM_PER_UNIT:
            raise ValueError(f"unknown unit {unit!r}; give {_HOW}")
        return triangles * _MM_PER_UNIT[name]
    length = max(np.ptp(triangles[..., axis]) for axis in range(3))
    if not _PLAUSIBLE_MM[0] <= length <= _PLAUSIBLE_MM[1]:
        raise ValueError(f"the mesh is {length:.3g} long, which is hardly mm; say {_HOW}")
    if length < _DOUBTFUL_MM:
        message = f"the mesh is only {length:.3g} long and is taken as mm; say {_HOW}"
        warnings.warn(message, stacklevel=3)
    return triangles


def _check_surface(triangles: Triangles, layout: Layout) -> None:
    """Refuse faces that cross too many voxels. A sliver crosses as many as it is long."""
    in_voxels = triangles / layout.spacing
    crossed = areas(in_voxels).sum() + np.ptp(in_voxels, axis=1).max(1).sum()
    if crossed > _MOST_CROSSED:
        raise ValueError(
            f"the mesh's faces cross {crossed:.3g} voxels, past the limit of 2^22; decimate it, or "
            f"give a voxel_size above {layout.spacing.max():.2g} mm"
        )
