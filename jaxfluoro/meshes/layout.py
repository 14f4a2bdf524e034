"""The choice of a grid for a solid: its axes, its spacing and its extent."""

import math
from typing import NamedTuple

import numpy as np
from jaxtyping import Float

from .triangles import Indices, Triangles, area_vectors, areas, cone_volumes

#: The most voxels that a mesh's grid may have.
MAX_VOXELS = 2**25
# Registration is fastest up to this many voxels. Only thin parts get more.
_USUAL_VOXELS = 2_400_000
_COARSEST_MM = 0.5
# Voxels across the thickness (a wire's radius): those that render within 1%, those that an outline
# needs, and those below which a mesh is refused.
_AMPLE, _ENOUGH, _FEWEST = 12, 2, 1
_MOST_STRETCH = 4
_MARGIN_VOXELS, _MARGIN_MM, _MOST_MARGIN_VOXELS = 4, 2.0, 8


class Layout(NamedTuple):
    """A grid. The columns of `axes` are its unit vectors, and `origin` is its first voxel."""

    axes: Float[np.ndarray, "3 3"]
    origin: Float[np.ndarray, "3"]
    spacing: Float[np.ndarray, "3"]
    shape: tuple[int, ...]


def choose_layout(triangles: Triangles, shells: Indices, voxel_size: float | None) -> Layout:
    """The grid for closed shells, with cubic voxels of `voxel_size` mm if that is given."""
    thickness = _thickness(triangles, shells)
    axes = _axes(triangles, thickness)
    low, high = _bounds(triangles, axes)

    def count(spacing: Float[np.ndarray, "3"]) -> float:
        return _shape(high - low, spacing).prod()

    def within(most: int, spacing: Float[np.ndarray, "3"]) -> Float[np.ndarray, "3"]:
        while count(spacing) > most:
            spacing = spacing * 1.01
        return spacing

    if voxel_size is not None:
        spacing = np.full(3, float(voxel_size))
        if count(spacing) > MAX_VOXELS:
            raise ValueError(
                f"voxel_size={voxel_size:g} needs {count(spacing):.3g} voxels, past the limit of "
                f"2^25; the finest that fits is {within(MAX_VOXELS, spacing)[0]:.3g} mm"
            )
    else:
        stretch = _stretch(triangles, axes)
        ample = np.minimum(stretch * thickness / _AMPLE, _COARSEST_MM)
        spacing = np.minimum(within(_USUAL_VOXELS, ample), stretch * thickness / _ENOUGH)
        spacing = within(MAX_VOXELS, spacing)
        if spacing.min() > thickness / _FEWEST:
            raise ValueError(
                f"the mesh is too thin for its size: parts about {thickness:.2g} mm thick need "
                "more than the limit of 2^25 voxels. Cut it into pieces, or accept a blurred one "
                f"with voxel_size={1.1 * spacing.max():.2g}"
            )
    shape = _shape(high - low, spacing)
    origin = axes @ ((low + high) / 2 - spacing * (shape - 1) / 2)
    return Layout(axes, origin, spacing, tuple(map(int, shape)))


def _shape(
    extent: Float[np.ndarray, "3"], spacing: Float[np.ndarray, "3"]
) -> Float[np.ndarray, "3"]:
    margin = np.clip(_MARGIN_MM / spacing, _MARGIN_VOXELS, _MOST_MARGIN_VOXELS)
    return np.ceil(extent / spacing + 2 * margin) + 1


def _thickness(triangles: Triangles, shells: Indices) -> float:
    """Twice the volume over the area: a plate's thickness, or a wire's radius.

    It is that of the whole or, if less, that of the shells with the thinnest 2% of the area.
    """
    volumes = np.bincount(shells, cone_volumes(triangles))
    area = np.bincount(shells, areas(triangles))
    each = 2 * np.abs(volumes) / area
    is_solid = each > 1e-6 * math.sqrt(area.sum())
    if not is_solid.any():
        raise ValueError("the mesh is flat, so it encloses no solid")
    thinnest = np.quantile(each[is_solid], 0.02, weights=area[is_solid], method="inverted_cdf")
    # Cavities count against the volume. Shells that only cancel each other's are mirrored parts.
    whole = 2 * abs(volumes.sum()) / area.sum()
    return float(min(thinnest, whole) if whole > thinnest / 100 else thinnest)


def _bounds(triangles: Triangles, axes: Float[np.ndarray, "3 3"]) -> Float[np.ndarray, "2 3"]:
    along = axes.T @ triangles.reshape(-1, 3).T
    return np.stack([along.min(1), along.max(1)])


def _axes(triangles: Triangles, thickness: float) -> Float[np.ndarray, "3 3"]:
    """The mesh's own axes, unless its surface's principal axes give a much smaller box."""
    weights, sums = areas(triangles), triangles.sum(1)
    weights /= weights.sum()
    points, mean = np.concatenate([*triangles.swapaxes(0, 1), sums]), weights @ sums / 3
    moments = (points.T * np.tile(weights, 4)) @ points / 12 - np.outer(mean, mean)
    principal = np.linalg.eigh(moments)[1][:, ::-1]
    principal[:, 2] = np.cross(principal[:, 0], principal[:, 1])
    own, turned = (
        (np.diff(_bounds(triangles, axes), axis=0) + thickness).prod()
        for axes in (np.eye(3), principal)
    )
    return principal if turned < 0.8 * own else np.eye(3)


def _stretch(triangles: Triangles, axes: Float[np.ndarray, "3 3"]) -> Float[np.ndarray, "3"]:
    """How much longer voxels may be along each axis, because little of the surface faces it."""
    facing = np.abs(area_vectors(triangles) @ axes).sum(0)
    return np.clip(np.floor(facing.max() / facing / 4), 1, _MOST_STRETCH)
