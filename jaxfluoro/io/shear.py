"""Storing a sheared volume, such as a CT with gantry tilt, on a grid with right angles.

Each line of voxels moves by a whole number of voxels. No value changes, the step can be undone
exactly, and on each axis no voxel lies more than half a voxel from its true place.
"""

from typing import NamedTuple

import numpy as np
from jaxtyping import Float, Integer


class Unsheared(NamedTuple):
    """A grid without shear, and the indices in it of each voxel of the sheared grid."""

    shape: tuple[int, ...]
    world_from_voxel: Float[np.ndarray, "4 4"]
    indices: tuple[Integer[np.ndarray, "..."], ...]


def unsheared(shape: tuple[int, ...], world_from_voxel: Float[np.ndarray, "4 4"]) -> Unsheared:
    """The smallest grid with right angles that holds these voxels."""
    # Voxels move along the finest axes, where rounding costs the least.
    order = np.argsort(np.linalg.norm(world_from_voxel[:3, :3], axis=0).round(4), kind="stable")
    directions, triangle = np.linalg.qr(world_from_voxel[:3, order])
    matrix, shear = np.array(world_from_voxel, float), np.zeros((3, 3))
    matrix[:3, order] = directions * np.diag(triangle)
    shear[np.ix_(order, order)] = np.triu(triangle / np.diag(triangle)[:, None], 1).round(9)
    sheared, indices = np.indices(shape, np.int32, sparse=True), []
    for axis, row in enumerate(shear):
        shift = sum(share * index for share, index in zip(row, sheared, strict=True) if share)
        shift = np.rint(shift).astype(np.int32)
        matrix[:3, 3] += matrix[:3, axis] * shift.min()
        # Small shears round to no shift, and then need no index as large as the volume.
        indices.append(sheared[axis] + (shift - shift.min()) if shift.any() else sheared[axis])
    return Unsheared(tuple(int(index.max()) + 1 for index in indices), matrix, tuple(indices))
