"""The two kinds of bins: HU bins for paths, and gray levels for pixel values."""

from typing import final

import equinox as eqx
import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Bool, Float, Int32

from ..geometry.volume import Volume, attenuation
from ..projection.paths import TISSUE_EDGES, PathBins, longest_path, upper_limits
from ..projection.prepared import Prepared

#: The boundaries of the paper's nine ranges of HU. The first and the last range also hold all
#: values beyond them.
RANGES = np.arange(-1000, 3501, 500, dtype=np.float32)

# The index of the range in which bone starts (at 200 HU), and the fewest bins that each range gets.
_BONE_START = 2
_MIN_BINS = 1 + (np.arange(9) == _BONE_START)


@jax.jit
def range_shares(volume: Volume | Prepared) -> Float[Array, "9"]:
    """The fraction of the volume's voxels in each of nine ranges of 500 HU, from -1000 HU up."""
    values = (volume.volume if isinstance(volume, Prepared) else attenuation(volume)).values
    limits = upper_limits(jnp.asarray(RANGES[1:-1]))
    above = jax.lax.map(lambda plane: (plane.ravel() > limits[:, None]).sum(1), values).sum(0)
    return -jnp.diff(above, prepend=values.size, append=0).astype(jnp.float32) / values.size


@eqx.filter_jit
def path_bins(volume: Volume | Prepared, count: int = 50) -> PathBins:
    """Choose `count` HU bins for paths, narrow where the volume has many voxels.

    Each range of 500 HU gets one bin, and the range from 0 to 500 HU gets two, so that 200 HU
    (where bone starts) is an edge. The remaining bins are divided among the ranges in proportion to
    their numbers of voxels.
    """
    if count < _MIN_BINS.sum():
        raise ValueError(f"a path needs at least {_MIN_BINS.sum()} bins, not {count}")
    spare = count - int(_MIN_BINS.sum())
    quotas = range_shares(volume) * spare
    remainder_rank = jnp.argsort(jnp.argsort(jnp.floor(quotas) - quotas))
    counts = jnp.floor(quotas) + _MIN_BINS + (remainder_rank < spare - jnp.floor(quotas).sum())
    soft = jnp.round(counts[_BONE_START] * TISSUE_EDGES[1] / 500)
    counts = jnp.insert(counts.at[_BONE_START].add(-soft), _BONE_START, soft)
    bounds = np.insert(RANGES, _BONE_START + 1, TISSUE_EDGES[1])
    edges = jnp.interp(jnp.arange(count + 1), jnp.cumsum(jnp.insert(counts, 0, 0)), bounds)
    # Rounding to 1/16 HU makes the boundaries of the ranges exact.
    return PathBins(jnp.round(edges * 16) / 16, longest_path(volume))


def measures_bone(bins: PathBins) -> Bool[Array, " inner"]:
    """Marks the coordinate of an embedded path that is proportional to its length in bone."""
    return bins.edges[1:-1] == TISSUE_EDGES[1]


@final
class PixelBins(eqx.Module):
    """The gray levels: `count` equal bins of pixel values, from `low` to `high`.

    Call it on an image to get the gray level of each pixel.
    """

    low: Float[Array, "*batch"]
    high: Float[Array, "*batch"]
    count: int = eqx.field(static=True)

    @property
    def centers(self) -> Float[Array, " count"]:
        """The value in the middle of each bin."""
        steps = (np.arange(self.count, dtype=np.float32) + 0.5) / self.count
        return self.low + (self.high - self.low) * steps

    def fraction(self, image: Float[Array, "*s"]) -> Float[Array, "*s"]:
        """Each value on a scale from 0 at `low` to 1 at `high`."""
        return (image - self.low) / jnp.maximum(self.high - self.low, 1e-30)

    def __call__(self, image: Float[Array, "*s"]) -> Int32[Array, "*s"]:
        """The gray level of each value. Values out of range get the first or the last one."""
        return self.of_fraction(self.fraction(image))

    def of_fraction(self, fraction: Float[Array, "*s"]) -> Int32[Array, "*s"]:
        """The gray level of values that `fraction` has already scaled."""
        return jnp.clip(fraction * self.count, 0, self.count - 1).astype(jnp.int32)
