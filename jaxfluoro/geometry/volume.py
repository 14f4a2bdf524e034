"""Volumes, their label maps, and the step from HU to attenuation."""

import functools
import math
from collections.abc import Sequence
from typing import Any, final

import equinox as eqx
import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Bool, Float, Integer

from .checks import Numbers, check_affine, check_invertible, checked, is_traced
from .linalg import invert_affine, length, matmul, transform
from .summary import opaque, sides, single

#: One label or several.
type LabelChoice = int | Sequence[Any] | np.ndarray | np.integer | Array

#: The attenuation of water per mm, at about 65 keV.
WATER = 0.02
#: The most voxels that a volume may have, so that its pyramid can be indexed with 32 bits.
MAX_VOXELS = 2**30


@final
class Labels(eqx.Module):
    """A label map [i, j, k] of whole numbers, on a grid of its own in the volume's world."""

    values: Integer[Array, "*batch i j k"]
    world_from_voxel: Float[Array, "*batch 4 4"]

    def __init__(self, values: Numbers, world_from_voxel: Numbers) -> None:
        self.world_from_voxel = _checked_grid("the label map", values, world_from_voxel)
        array = jnp.asarray(values) if is_traced(values) else np.asarray(values)
        if isinstance(array, np.ndarray):
            if array.dtype.kind == "f" and (array != np.round(array)).any():
                raise ValueError("a label map must hold whole numbers")
            if array.itemsize > 2 and max(-float(array.min()), float(array.max())) >= 2**31:
                raise ValueError("a label map's values must be smaller than 2^31")
            array = array.astype(array.dtype.newbyteorder("="), copy=False)
        if array.dtype.kind not in "iu":
            array = array.astype(np.int32)
        self.values = jnp.asarray(array)


@final
class Volume(eqx.Module):
    """Voxel values [i, j, k] and the place of each in the world.

    Args:
        values: The voxels. They are kept as float32.
        world_from_voxel: An invertible affine [4, 4] from whole indices to voxel centers (LPS mm).
        unit: "hu" for Hounsfield units, or "attenuation" for values to integrate as they are.
        labels: A `Labels` on any grid, or an array of whole numbers on this volume's grid.
        distances: For a solid such as a mesh, the signed distance in mm from each voxel center to
            its surface, positive inside.
    """

    values: Float[Array, "*batch i j k"]
    world_from_voxel: Float[Array, "*batch 4 4"]
    unit: str = eqx.field(static=True)
    labels: Labels | None
    distances: Float[Array, "*batch i j k"] | None = None

    def __init__(
        self,
        values: Numbers,
        world_from_voxel: Numbers,
        unit: str = "hu",
        labels: Labels | Numbers | None = None,
        distances: Numbers | None = None,
    ) -> None:
        if unit not in ("hu", "attenuation"):
            raise ValueError(f"unit must be 'hu' or 'attenuation', not {unit!r}")
        self.world_from_voxel = _checked_grid("the volume", values, world_from_voxel)
        self.values = checked("the volume", values)
        self.unit = unit
        if labels is not None and not isinstance(labels, Labels):
            labels = Labels(labels, self.world_from_voxel)
            if labels.values.shape != self.shape:
                raise ValueError(
                    f"the labels have shape {labels.values.shape} and the volume {self.shape}; "
                    "give a map on another grid as Labels(values, world_from_voxel)"
                )
        self.labels = labels
        self.distances = None if distances is None else checked("distances", distances, self.shape)

    @property
    def shape(self) -> tuple[int, ...]:
        """The number of voxels along i, j and k."""
        return self.values.shape[-3:]

    @property
    def spacing(self) -> Float[Array, "3"]:
        """The mm between voxel centers along i, j and k."""
        return length(self.world_from_voxel[:3, :3].T)

    @property
    def center(self) -> Float[Array, "3"]:
        """The middle of the grid, in mm."""
        return transform(self.world_from_voxel, (jnp.array(self.shape, jnp.float32) - 1) / 2)

    def with_labels(self, labels: Labels | Numbers | None) -> "Volume":
        """This volume with another label map."""
        return Volume(self.values, self.world_from_voxel, self.unit, labels, self.distances)

    def label_at_voxels(self) -> Integer[Array, "i j k"]:
        """The nearest label at each voxel center, and 0 outside the label map."""
        if self.labels is None:
            raise ValueError("the volume has no label map; attach one with volume.with_labels(...)")
        frames = self.labels.world_from_voxel, self.world_from_voxel
        values = self.labels.values
        resample = functools.partial(_resample, self.labels, self.world_from_voxel, self.shape)
        if values.shape != self.shape:
            return resample()
        if is_traced(frames):
            return jax.lax.cond(jnp.allclose(*frames, rtol=0, atol=1e-5), lambda: values, resample)
        return values if np.allclose(*frames, rtol=0, atol=1e-5) else resample()

    def select(self, labels: LabelChoice) -> "Volume":
        """This volume with air everywhere but in the given label or labels, and no distances."""
        keep = is_among(self.label_at_voxels(), labels)
        if not is_traced(keep) and not keep.any():
            raise ValueError(f"no voxel of the volume has the label {labels}")
        values = jnp.where(keep, self.values, -1000.0 if self.unit == "hu" else 0.0)
        return Volume(values, self.world_from_voxel, self.unit, self.labels)

    def __repr__(self) -> str:
        matrix = single(self.world_from_voxel, 2)
        if matrix is None or single(self.values, 3) is None:
            return opaque("Volume", self.values, 3)
        grid = f"{sides(self.shape)} voxels of {sides(np.linalg.norm(matrix[:3, :3], axis=0))} mm"
        return f"Volume({grid}, unit={self.unit!r}{'' if self.labels is None else ', labeled'})"


def attenuation(volume: Volume) -> Volume:
    """The volume in 1/mm: `0.02 * (1 + HU / 1000)`, and zero below -1000 HU.

    A volume that already holds attenuation comes back as it is.
    """
    if volume.unit == "attenuation":
        return volume
    values = _from_hu(volume.values)
    return Volume(values, volume.world_from_voxel, "attenuation", volume.labels, volume.distances)


def is_among(values: Integer[Array, "*s"], labels: LabelChoice) -> Bool[Array, "*s"]:
    """Where `values` equals the label, or any of the labels."""
    found = jnp.zeros(values.shape, bool)
    for label in jnp.ravel(jnp.asarray(labels, jnp.int32)):
        found |= values == label
    return found


def check_size(name: str, shape: Sequence[int]) -> None:
    """Refuse a grid that is not 3D or is past `MAX_VOXELS`."""
    if len(shape) != 3:
        raise ValueError(f"{name} must have three dimensions, not the shape {tuple(shape)}")
    if math.prod(shape) > MAX_VOXELS:
        raise ValueError(f"{name} has the shape {tuple(shape)}, past the limit of 2^30 voxels")


def _checked_grid(name: str, values: Any, world_from_voxel: Numbers) -> Float[Array, "4 4"]:
    check_size(name, np.shape(values))
    matrix = checked("world_from_voxel", world_from_voxel, (4, 4))
    check_affine("world_from_voxel", matrix)
    check_invertible("world_from_voxel", matrix)
    return matrix


def from_hu(hu: Any) -> Any:
    """The attenuation in 1/mm at these HU, in NumPy or JAX as they are."""
    return (hu + 1000).clip(min=0) * (WATER / 1000)


_from_hu = jax.jit(from_hu)


@eqx.filter_jit
def _resample(
    labels: Labels, world_from_voxel: Float[Array, "4 4"], shape: tuple[int, ...]
) -> Integer[Array, "i j k"]:
    matrix = matmul(invert_affine(labels.world_from_voxel), world_from_voxel)
    i, j, k = jnp.indices(shape, jnp.float32, sparse=True)
    # The nudge sends voxels that lie midway between two labels the same way, whatever the rounding.
    index, inside = jnp.int32(0), True
    for row, size in zip(matrix[:3], labels.values.shape, strict=True):
        nearest = jnp.floor(row[0] * i + row[1] * j + row[2] * k + row[3] + 0.501)
        inside &= (nearest >= 0) & (nearest < size)
        index = index * size + nearest.astype(jnp.int32)
    found = labels.values.ravel().at[index].get(mode="clip", wrap_negative_indices=False)
    return jnp.where(inside, found, 0)
