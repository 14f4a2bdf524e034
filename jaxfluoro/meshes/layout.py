"""The choice of a grid for a solid: its axes, its spacing and its extent."""

import math
from typing import NamedTuple

import numpy as np
from jaxtyping import Float

from .triangles import Indices, Triangles, area_vectors, areas, shell_volumes

#: The most voxels that a mesh's grid may have.
MAX_VOXELS = 2**25
# A mesh gets this many voxels, up to which registration is fastest. Only thin parts get more.
_USUAL_VOXELS = 2_400_000
# Voxels across the thickness (a wire's radius): those that an outline needs, and the fewest.
_ENOUGH, _FEWEST = 2, 1
# Voxels may be this many times longer along a rod or a plate, but not beyond this many mm.
_MOST_STRETCH, _LONGEST_MM = 8, 0.5
# The air on each side: so many mm or a third of the solid's width, and at least so many voxels.
_MARGIN_MM, _MARGIN_VOXELS = 2.0, 4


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
    stretch = _stretch(triangles, axes) if voxel_size is None else np.ones(3)

    def layout(size: float) -> Layout:
        spacing = np.minimum(stretch * size, max(size, _LONGEST_MM))
        margins = np.maximum(np.minimum(_MARGIN_MM, (high - low) / 3) / spacing, _MARGIN_VOXELS)
        steps = np.ceil((high - low) / spacing + 2 * margins)
        origin = axes @ ((low + high - spacing * steps) / 2)
        return Layout(axes, origin, spacing, tuple(int(count) + 1 for count in steps))

    def finest(most_voxels: int) -> float:
        size = float(((high - low).prod() / stretch.prod() / most_voxels) ** (1 / 3))
        while math.prod(layout(size).shape) > most_voxels:
            size *= 1.005
        return size

    limit = finest(MAX_VOXELS)
    if voxel_size is None:
        voxel_size = max(min(finest(_USUAL_VOXELS), thickness / _ENOUGH), limit)
        if voxel_size > thickness / _FEWEST:
            raise ValueError(
                f"the mesh is too thin for its size: parts about {thickness:.2g} mm thick need "
                "more than the limit of 2^25 voxels. Cut it into pieces, or accept a blurred one "
                f"with voxel_size={1.06 * layout(limit).spacing.max():.2g}"
            )
    elif voxel_size < limit:
        raise ValueError(
            f"voxel_size={voxel_size:g} is past the limit of 2^25 voxels; the finest that fits is "
            f"{1.005 * limit:.3g} mm"
        )
    return layout(voxel_size)


def _thickness(triangles: Triangles, shells: Indices) -> float:
    """Twice the volume over the area: a plate's thickness, or a wire's radius.

    It is that of the whole or, if less, that of the shells with the thinnest 2% of the area.
    """
    volumes, area = shell_volumes(triangles, shells), np.bincount(shells, areas(triangles))
    # A reversed shell is taken for a cavity if the largest shell's box holds it.
    low, high = _bounds(triangles[shells == volumes.argmax()], np.eye(3))
    sticks_out = np.bincount(shells, ((triangles < low) | (triangles > high)).any((1, 2))) > 0
    volumes = np.where(sticks_out, np.abs(volumes), volumes)
    each, whole = 2 * volumes / area, 2 * volumes.sum() / area.sum()
    if whole <= 1e-6 * math.sqrt(area.sum()):
        raise ValueError("the mesh is flat, or its shells cancel, so it encloses no solid")
    is_solid = each > 1e-3 * whole
    thinnest = np.quantile(each[is_solid], 0.02, weights=area[is_solid], method="inverted_cdf")
    return float(min(thinnest, whole))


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
