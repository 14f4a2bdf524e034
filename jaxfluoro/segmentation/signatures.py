"""What is learned about one patient from one viewpoint."""

from typing import final

import equinox as eqx
import jax.numpy as jnp
from jaxtyping import Array, Bool, Float, Int32, Integer

from ..geometry.camera import Camera
from ..geometry.summary import opaque, sides, single
from ..projection.paths import PathBins
from .atlas import Atlas
from .bins import PixelBins
from .context import Network
from .distance import unembed
from .views import ViewRange

# A value further than this fraction of the training range from any that was seen is unknown.
_REACH = 0.1


@final
class Signatures(eqx.Module):
    """What `learn_signatures` returns: the typical paths of each pixel value.

    A level is a bin of pixel values. Its signature is its clustroids and their weights.

    Attributes:
        bins: The bins of the paths.
        pixel_bins: The bins of the pixel values; call it on a DRR for each pixel's level.
        camera: The viewpoint, at the size of the training views.
        view_range: The range of the training views about it.
        clustroids: In mm; zero in unused slots.
        weights: The number of training paths in each cluster.
        padding: The mean mm of padding in each cluster's paths.
        spreads: The mean EMD in HU from a cluster's paths to each clustroid of its level.
        neighbor_points: Each cluster's median path up, down, left and right, at each resolution,
            embedded.
        neighbor_scales: The mean in HU that each term of Eq. 7 has among the cluster's own paths.
        costs: The terms of Eq. 7, by neighbor, level, the neighbor's level and slot.
        atlas: The training views, in brief.
        network: The network of the `context` method.
        temperatures: For DRRs and for X-rays, those of `neighbors` and of `context`.
        usual_match: How well held-out DRRs, and X-rays, correlate with the atlas.
    """

    bins: PathBins
    pixel_bins: PixelBins
    camera: Camera
    view_range: ViewRange
    clustroids: Float[Array, "*batch levels slots bins"]
    weights: Int32[Array, "*batch levels slots"]
    padding: Float[Array, "*batch levels slots"]
    spreads: Float[Array, "*batch levels slots slots"]
    neighbor_points: Float[Array, "*batch levels slots neighbors inner"]
    neighbor_scales: Float[Array, "*batch levels slots neighbors"]
    costs: Float[Array, "*batch neighbors levels levels slots"]
    atlas: Atlas
    network: Network
    temperatures: Float[Array, "*batch 2 2"]
    usual_match: Float[Array, "*batch 2"]

    @property
    def k(self) -> Integer[Array, "*batch levels"]:
        """The number of clustroids at each level."""
        return (self.weights > 0).sum(-1)

    @property
    def neighbors(self) -> Float[Array, "levels slots neighbors bins"]:
        """The paths of `neighbor_points` in mm; zero in unused slots."""
        paths = unembed(self.neighbor_points.astype(jnp.float32), self.bins)
        return jnp.where(self.weights[..., None, None] > 0, paths, 0)

    def __repr__(self) -> str:
        if (weights := single(self.weights, 2)) is None:
            return opaque("Signatures", self.weights, 2)
        return (
            f"Signatures({(weights > 0).sum():,} clustroids at {len(weights)} levels, from "
            f"{weights.sum():,} paths in views of {sides(self.camera.shape)} pixels)"
        )


def nearest_learned(weights: Int32[Array, "levels slots"]) -> Int32[Array, " levels"]:
    """For each level, itself or else the nearest that has a signature."""
    index = jnp.arange(len(weights), dtype=jnp.int32)
    apart = jnp.where(weights.any(1), jnp.abs(index[:, None] - index), len(index))
    return apart.argmin(1).astype(jnp.int32)


def is_learned(
    signatures: Signatures, drr: Float[Array, "r c"], levels: Int32[Array, "r c"]
) -> Bool[Array, "r c"]:
    """Whether each value is near enough to the level that stands for it."""
    bins = signatures.pixel_bins
    return jnp.abs(bins.fraction(drr) * bins.count - levels - 0.5) <= _REACH * bins.count + 0.5
