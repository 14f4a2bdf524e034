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

# A pixel value is unknown if it is farther than this fraction of the training range from any gray
# level that has a signature.
_MAX_GAP = 0.1


@final
class Signatures(eqx.Module):
    """The result of `learn_signatures`: the typical paths for each pixel value.

    A path is the length in mm of a ray in each bin of HU, and a gray level is a bin of pixel
    values. The paths that give one gray level are clustered by their earth mover's distance (EMD).
    The cluster centers, called clustroids, and their weights are the signature of that gray level.
    The axis `levels` runs over gray levels, and `slots` over the clusters of one.

    Attributes:
        bins: The HU bins of the paths.
        pixel_bins: The gray levels. Call it on a DRR to get the gray level of each pixel.
        camera: The viewpoint, with the shape of the training views.
        view_range: The range of the training views around that viewpoint.
        clustroids: The center of each cluster, as a path in mm; zero in unused slots.
        weights: The number of training paths in each cluster.
        padding: The mean mm of air that was added to each cluster's paths to give them equal
            length.
        spreads: The mean EMD in HU from a cluster's paths to each clustroid of its gray level.
        neighbor_points: For each cluster, the median embedded path of its pixels' neighbors: up,
            down, left and right, at each resolution.
        neighbor_scales: The mean in HU of each term of the paper's Eq. 7 among the cluster's paths.
        costs: The costs of Eq. 7, indexed by neighbor, gray level, the neighbor's gray level, and
            slot.
        atlas: A compact copy of the training views.
        network: The network of the `context` method.
        temperatures: The divisors of the costs that calibrate the probabilities. The rows are for
            DRRs and X-rays, and the columns for the methods `neighbors` and `context`.
        usual_match: The mean correlation of held-out DRRs, and of held-out X-rays, with the atlas.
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
        """The number of clustroids at each gray level."""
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
            f"Signatures({(weights > 0).sum():,} clustroids at {len(weights)} gray levels, "
            f"from {weights.sum():,} paths in views of {sides(self.camera.shape)} pixels)"
        )


def nearest_learned(weights: Int32[Array, "levels slots"]) -> Int32[Array, " levels"]:
    """For each gray level, the nearest one that has a signature, which is usually itself."""
    index = jnp.arange(len(weights), dtype=jnp.int32)
    apart = jnp.where(weights.any(1), jnp.abs(index[:, None] - index), len(index))
    return apart.argmin(1).astype(jnp.int32)


def is_learned(
    signatures: Signatures, drr: Float[Array, "r c"], levels: Int32[Array, "r c"]
) -> Bool[Array, "r c"]:
    """Whether each pixel value is near enough to the gray level in `levels` that represents it."""
    bins = signatures.pixel_bins
    return jnp.abs(bins.fraction(drr) * bins.count - levels - 0.5) <= _MAX_GAP * bins.count + 0.5
