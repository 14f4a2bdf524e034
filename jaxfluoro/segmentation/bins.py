"""Bins of HU for path histograms, and bins of pixel values."""

from typing import final

import equinox as eqx
import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Bool, Float, Int32

from ..geometry.volume import Volume, attenuation
from ..projection.paths import TISSUE_EDGES, PathBins, longest_path, upper_limits
from ..projection.prepared import Prepared

#: The ends of the paper's nine ranges of HU. The outer two take all that lies beyond them.
RANGES = np.arange(-1000, 3501, 500, dtype=np.float32)

# The range that the start of bone cuts in two, and the fewest bins that each range gets.
_CUT = 2
_LEAST = 1 + (np.arange(9) == _CUT)


@jax.jit
def range_shares(volume: Volume | Prepared) -> Float[Array, "9"]:
    """The fraction of the volume's voxels in each of `RANGES`."""
    values = (volume.volume if isinstance(volume, Prepared) else attenuation(volume)).values
    limits = upper_limits(jnp.asarray(RANGES[1:-1]))
    above = jax.lax.map(lambda plane: (plane.ravel() > limits[:, None]).sum(1), values).sum(0)
    return -jnp.diff(above, prepend=values.size, append=0).astype(jnp.float32) / values.size


@eqx.filter_jit
def path_bins(volume: Volume | Prepared, count: int = 50) -> PathBins:
    """Bins that are narrow where the volume has many voxels.

    Each range of 500 HU gets one bin, and the range from 0 to 500 two, so that 200 HU is an edge.
    The rest are shared in proportion to the ranges' voxels.
    """
    if count < _LEAST.sum():
        raise ValueError(f"a path needs at least {_LEAST.sum()} bins, not {count}")
    spare = count - int(_LEAST.sum())
    due = range_shares(volume) * spare
    behind = jnp.argsort(jnp.argsort(jnp.floor(due) - due))
    counts = jnp.floor(due) + _LEAST + (behind < spare - jnp.floor(due).sum())
    soft = jnp.round(counts[_CUT] * TISSUE_EDGES[1] / 500)
    counts = jnp.insert(counts.at[_CUT].add(-soft), _CUT, soft)
    bounds = np.insert(RANGES, _CUT + 1, TISSUE_EDGES[1])
    edges = jnp.interp(jnp.arange(count + 1), jnp.cumsum(jnp.insert(counts, 0, 0)), bounds)
    # To a sixteenth of a HU, which leaves the ranges' own ends exact.
    return PathBins(jnp.round(edges * 16) / 16, longest_path(volume))


def measures_bone(bins: PathBins) -> Bool[Array, " inner"]:
    """Which coordinate of an embedded path is its share of bone."""
    return bins.edges[1:-1] == TISSUE_EDGES[1]


@final
class PixelBins(eqx.Module):
    """`count` equal bins of pixel values, from `low` to `high`. Call it to quantize an image."""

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
        """The bin of each value. The outer bins take all beyond them."""
        return self.of_fraction(self.fraction(image))

    def of_fraction(self, fraction: Float[Array, "*s"]) -> Int32[Array, "*s"]:
        """The bin of each value on the scale of `fraction`."""
        return jnp.clip(fraction * self.count, 0, self.count - 1).astype(jnp.int32)
