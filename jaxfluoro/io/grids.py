"""What the readers of volume files hand back."""

from typing import NamedTuple

import numpy as np
from jaxtyping import Array, Float, Shaped

from ..geometry.volume import check_size


class Grid(NamedTuple):
    """A file's voxels, and what its header says of them.

    Attributes:
        values: The voxels.
        world_from_voxel: Into LPS mm, or None if the file does not give the size of its voxels.
        unit: "hu", "attenuation", the name of another quantity, or None if the file has none.
        is_own: Whether `write_volume` stated that unit.
        placement: Without a voxel size, any origin and directions that the file still gives.
    """

    values: Shaped[np.ndarray | Array, "i j k"]
    world_from_voxel: Float[np.ndarray, "4 4"] | None = None
    unit: str | None = None
    is_own: bool = False
    placement: Float[np.ndarray, "4 4"] | None = None


def squeezed(shape: tuple[int, ...]) -> tuple[int, ...]:
    """The shape without trailing axes of length one, after checking its size."""
    shape = shape[:3] if set(shape[3:]) == {1} else shape
    check_size("the volume", shape)
    return shape
