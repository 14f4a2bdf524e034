"""Path histograms: how many mm of each ray lie in each range of HU."""

import itertools
from collections.abc import Callable
from functools import partial
from typing import Any, final

import equinox as eqx
import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Float

from ..geometry.camera import Camera
from ..geometry.checks import Numbers, checked, is_traced
from ..geometry.linalg import apply, length, product
from ..geometry.pose import Pose
from ..geometry.volume import WATER, Volume, attenuation
from .beam import cast
from .binning import binned_sums, fastest
from .folds import folded_sums
from .grid import Chunk, Grid, Rays, bordered, sample
from .prepared import Prepared
from .render import checked_view

#: Air ends and soft tissue starts at the first of these HU; bone starts at the second.
TISSUE_EDGES = (-500.0, 200.0)

# A bin includes its upper edge. This many HU of slack keep rounding from moving water across 0.
_SLACK = 0.01


@final
class PathBins(eqx.Module):
    """The bins of a path histogram, and the length that air pads every path to.

    Args:
        edges: Rising HU. A bin includes its upper edge, and the outer bins take all beyond them.
            -500 and 200 must be among the edges, so that no bin holds two tissues.
        length: In mm; at least the longest ray through the volume.
    """

    edges: Float[Array, "*batch edges"]
    length: Float[Array, "*batch"]

    def __init__(self, edges: Numbers, length: Numbers) -> None:
        self.edges, self.length = checked("edges", edges, (None,)), checked("length", length, ())
        if not is_traced((self.edges, self.length)):
            values = np.asarray(self.edges)
            if (np.diff(values) <= 0).any() or np.asarray(self.length) <= 0:
                raise ValueError("the edges must rise, and the length must be positive")
            if not np.isin(TISSUE_EDGES, values[1:-1]).all():
                raise ValueError(
                    "-500 and 200 HU must be inner edges: a bin across either would mix two tissues"
                )

    @property
    def centers(self) -> Float[Array, " bins"]:
        """The middle of each bin, in HU."""
        return (self.edges[:-1] + self.edges[1:]) / 2

    def tissues(self, paths: Float[Array, "*n bins"]) -> Float[Array, "*n 3"]:
        """The mm of air (with the padding), soft tissue and bone in paths."""
        tissue = sum(self.centers > edge for edge in TISSUE_EDGES)
        return product(paths, jax.nn.one_hot(tissue, 3, dtype=paths.dtype))


def render_paths(
    volume: Volume | Prepared,
    camera: Camera,
    pose: Pose | None,
    bins: PathBins,
    *,
    soft: bool = False,
) -> Float[Array, "rows columns bins"]:
    """The mm of each pixel's ray in each bin of HU. Air pads every path to `bins.length`.

    The samples are those that `render` sums. It works under jit and vmap, and is differentiable in
    the pose, the camera and the volume.

    Args:
        volume: In either unit, or prepared. Attenuation is read as HU with water at 0.02/mm.
        camera: The view.
        pose: Where the volume sits in the camera's world; None leaves it where it is.
        bins: From `signatures.bins` or `path_bins`.
        soft: Share each sample between the two nearest bin centers, which makes the paths
            continuous in the pose. Without it a sample falls in one bin, and the derivative is
            still the soft one.
    """
    return paths_and_padding(volume, camera, checked_view(camera, pose), bins, soft)[0]


@eqx.filter_jit
def paths_and_padding(
    volume: Volume | Prepared, camera: Camera, pose: Pose, bins: PathBins, soft: bool = False
) -> tuple[Float[Array, "rows columns bins"], Float[Array, "rows columns"]]:
    """The paths, and how many mm of each are padding."""
    grid = _grid(volume)
    beam = cast(grid, camera, pose.matrix)
    count = _soft_tails if soft else _hard_tails
    tails = beam.image(count(grid, beam.rays(), beam.mm_per_slice[:, None], bins))
    padding = jnp.maximum(bins.length - tails[..., 0], 0)
    return from_tails(tails[..., 1:], bins), padding


def from_tails(tails: Float[Array, "*n inner"], bins: PathBins) -> Float[Array, "*n bins"]:
    """Padded paths, from the mm that lie above each inner edge."""
    top = jnp.maximum(bins.length, tails[..., :1])
    return jnp.concatenate([top, tails], -1) - jnp.concatenate([tails, jnp.zeros_like(top)], -1)


def longest_path(volume: Volume | Prepared) -> Float[Array, ""]:
    """The most mm that any ray spends in the volume: its longest diagonal, with the border."""
    shape = volume.shapes[0] if isinstance(volume, Prepared) else volume.shape
    frame = volume.grid_frames[0] if isinstance(volume, Prepared) else volume.world_from_voxel
    diagonals = np.array(list(itertools.product([1], [1, -1], [1, -1]))) * np.add(shape, 2)
    return length(apply(frame[:3, :3], jnp.asarray(diagonals, jnp.float32))).max()


def attenuation_of(hu: Float[Array, "*s"]) -> Float[Array, "*s"]:
    """The attenuation that a volume has at these HU, continued below air."""
    return (hu + 1000) * (WATER / 1000)


def upper_limits(edges: Float[Array, " n"]) -> Float[Array, " n"]:
    """The most attenuation that counts as not above each edge."""
    return attenuation_of(edges + _SLACK)


def _grid(volume: Volume | Prepared) -> Grid:
    if isinstance(volume, Prepared):
        return volume.grid
    return bordered(attenuation(volume).values, volume.world_from_voxel)


def _tails(
    grid: Grid, rays: Rays, above: Callable[..., Array], *limits: Float[Array, "bins 1"]
) -> Float[Array, "rays bins"]:
    """The sums along each ray of `above(*limits, values, shares)`, in slices."""

    def on_cpu(grid: Grid, rays: Rays, *limits: Array) -> Array:
        def terms(chunk: Chunk) -> list[tuple[Array, Array]]:
            return [(sample(grid, chunk)[0], chunk.shares)]

        return binned_sums(grid, rays, len(limits[0]), terms, partial(above, *limits))

    def general(grid: Grid, rays: Rays, *limits: Array) -> Array:
        return folded_sums(grid, rays, len(limits[0]), partial(above, *limits))

    return fastest(on_cpu, general, grid, rays, *limits)


def _soft_tails(
    grid: Grid, rays: Rays, mm: Float[Array, "rays 1"], bins: PathBins
) -> Float[Array, "rays bins"]:
    """The mm of each ray above each bin's lower edge, which is a ramp between two centers."""

    def above(start: Array, slope: Array, values: Array, shares: Array) -> Array:
        return shares * jnp.clip((values - start) * slope, 0, 1)

    # The first ramp lies below any volume, so that its row counts every sample.
    centers = attenuation_of(bins.centers)
    start = jnp.concatenate([jnp.array([-1e9], jnp.float32), centers[:-1]])[:, None]
    slope = jnp.concatenate([jnp.ones(1, jnp.float32), 1 / jnp.diff(centers)])[:, None]
    return mm * _tails(grid, rays, above, start, slope)


@eqx.filter_custom_jvp
def _hard_tails(
    grid: Grid, rays: Rays, mm: Float[Array, "rays 1"], bins: PathBins
) -> Float[Array, "rays bins"]:
    """The same with sharp edges, and the derivative of the ramps."""
    limits = upper_limits(bins.edges[:-1]).at[0].set(-jnp.inf)[:, None]
    return mm * _tails(
        grid, rays, lambda limit, value, share: jnp.where(value > limit, share, 0), limits
    )


@_hard_tails.def_jvp
def _hard_tails_jvp(primals: Any, tangents: Any) -> tuple[Array, Array]:
    return _hard_tails(*primals), eqx.filter_jvp(_soft_tails, primals, tangents)[1]
