"""A summary of each pixel's path histogram, at the cost of a few DRRs.

The earth mover's distance (EMD) between two paths is the area between their cumulative histograms.
Cut the axis of HU into a few ranges, and the area under one path's curve in a range is a line
integral: of the HU, clipped to that range. So each range is a volume of its own, a layer, which can
be averaged into a pyramid. A pyramid of the HU themselves would turn bone beside air into soft
tissue.
"""

from collections.abc import Sequence
from typing import final

import equinox as eqx
import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Float

from ..geometry.camera import Camera
from ..geometry.checks import checked, is_traced
from ..geometry.linalg import product
from ..geometry.pose import Pose
from ..geometry.volume import WATER, Volume, attenuation
from .grid import Grid, bordered
from .paths import TISSUE_EDGES, PathBins, upper_limits
from .prepared import Prepared, levels_of, prepare
from .render import project

#: The HU at which layers start: fat, other soft tissue and bone. A layer below them would show the
#: body's outline and the table, which saturation and the CT's ends make hard to segment.
CUTS = (-150.0, 0.0, 200.0)


@final
class Layers(eqx.Module):
    """What `prepare_layers` returns.

    Attributes:
        voxels: Each layer's pyramid as `prepare` lays it out, one after another, and then zeros.
        table: What a mm in each bin adds to each layer, in HU.
        bins: The bins of the paths.
        stride: The step in `voxels` from one layer to the next.
    """

    voxels: Float[Array, "*batch size"]
    table: Float[Array, "*batch bins layers"]
    bins: PathBins
    stride: int = eqx.field(static=True)

    @classmethod
    def from_pyramids(
        cls,
        pyramids: Float[Array, "*batch layers stride"],
        table: Float[Array, "*batch bins layers"],
        bins: PathBins,
    ) -> "Layers":
        """The inverse of `pyramids`."""
        flat, stride = jax.lax.collapse(pyramids, -2), pyramids.shape[-1]
        # A sample's voxels lie less than half a layer apart, and the last layer needs that room.
        room = [(0, 0)] * (flat.ndim - 1) + [(0, stride // 2)]
        return cls(jnp.pad(flat, room), table, bins, stride)

    @property
    def pyramids(self) -> Float[Array, "*batch layers stride"]:
        """Each layer's pyramid, flat."""
        used = self.voxels[..., : self.table.shape[-1] * self.stride]
        return used.reshape(*used.shape[:-1], -1, self.stride)

    def check_volume(self, ready: Prepared) -> None:
        """Refuse a volume whose pyramid is not as long as a layer's, which may end in padding."""
        if self.stride - ready.length not in (0, ready.grid.reach):
            raise ValueError("the layers were prepared from another volume than this one")

    def of_paths(self, paths: Float[Array, "*n bins"]) -> Float[Array, "*n layers"]:
        """The summaries of paths: one number for each layer.

        Their L1 distance is the part of the EMD that lies above the first cut, or less if the two
        cumulative histograms cross within a layer.
        """
        return product(paths, self.table)

    def project(
        self, grid: Grid, camera: Camera, pose: Pose
    ) -> Float[Array, "layers rows columns"]:
        """The summary of each ray's path. `grid` is any pyramid level of the same volume."""

        def one(start: Array) -> Float[Array, "rows columns"]:
            offset, reach = grid.offset + start, self.stride // 2
            layer = grid._replace(voxels=self.voxels, offset=offset, reach=reach)
            return project(layer, camera, pose, whole_slices=True)

        return jax.lax.map(one, jnp.arange(self.table.shape[1], dtype=jnp.int32) * self.stride)


def prepare_layers(
    volume: Volume | Prepared, bins: PathBins, cuts: Sequence[float | int] = CUTS
) -> Layers:
    """Split a CT into layers for the path-space objectives. Do this once per patient.

    Each layer takes a seventh more memory than the volume.

    Args:
        volume: A CT in HU, or as attenuation with water at 0.02/mm, or prepared.
        bins: From `signatures.bins`.
        cuts: The rising HU at which the layers start. All below the first count alike. Cut at
            `bins.centers[:-1]` for the exact EMD.
    """
    ready, starts = prepare(volume), checked("cuts", cuts, (None,))
    if not is_traced(starts) and (np.diff(starts) <= 0).any():
        raise ValueError("the cuts must rise")
    if (starts.size + 0.5) * ready.length >= 2**31:
        raise ValueError(
            "the layers would hold 2^31 voxels or more; use fewer cuts or a coarser CT"
        )
    return _split(ready, bins, starts)


@jax.jit
def bone_volume(volume: Volume | Prepared) -> Volume:
    """Water where a CT has bone, and air elsewhere: its DRR is in proportion to the mm of bone."""
    volume = volume.volume if isinstance(volume, Prepared) else attenuation(volume)
    is_bone = volume.values > upper_limits(jnp.array(TISSUE_EDGES, jnp.float32))[1]
    return Volume(
        is_bone * jnp.float32(WATER), volume.world_from_voxel, "attenuation", volume.labels
    )


@jax.jit
def _split(ready: Prepared, bins: PathBins, cuts: Float[Array, " cuts"]) -> Layers:
    centers, volume = bins.centers, ready.volume
    ends = jnp.append(cuts, np.float32(np.inf))
    clipped = jnp.clip(centers[:, None], ends[:-1], ends[1:])
    table = (clipped - clipped[0]) / bins.length
    index = sum(
        (volume.values > limit).astype(jnp.uint16) for limit in upper_limits(bins.edges[1:-1])
    )

    def layer(column: Float[Array, " bins"]) -> Float[Array, " size"]:
        levels = levels_of(column[index], volume.world_from_voxel)
        return jnp.concatenate([bordered(*level).voxels for level in levels])

    return Layers.from_pyramids(jax.lax.map(layer, table.T), table, bins)
