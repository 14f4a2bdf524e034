"""Objectives that compare what each ray passes through with a fuzzy segmentation of the X-ray.

A ray's path is the histogram of the HU along it. These objectives summarize a path by one number
for each layer, which is a range of HU; see `prepare_layers`.
"""

import math
from collections.abc import Sequence
from typing import Any, NamedTuple, final

import equinox as eqx
import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Float

from ...geometry.checks import is_traced
from ...geometry.pose import Pose
from ...geometry.volume import Volume
from ...projection.layers import Layers, prepare_layers
from ...projection.prepared import Prepared
from ...segmentation.result import Segmentation
from ...similarity.divergences import unshared_information
from ...similarity.histograms import check_bins, memberships
from ..needs import Needs
from ..unknowns import Projector
from ..views import View
from .objective import AbstractLeastSquares, AbstractObjective

# Signatures are learned on 120 pixels a side, and their paths are smoother than that.
_FINEST = 80
# No path is taken to be known better than this many HU in any layer.
_LEAST_SPREAD = 0.2


class _Segmented(NamedTuple):
    """The segmentation of each pixel: a normal distribution for each layer, and a weight."""

    mean: Float[Array, "*batch layers r c"]
    spread: Float[Array, "*batch layers r c"]
    share: Float[Array, "*batch r c"]


class AbstractPathObjective(AbstractObjective):
    """An objective on the rays' paths. Its `render` stacks the layers' images along the rows.

    Attributes:
        layers: The volume's layers, from `prepare_layers`.
        maps: For each X-ray: whether a pixel is known, then each layer's mean, then its variance.
    """

    layers: eqx.AbstractVar[Layers]
    maps: eqx.AbstractVar[tuple[Float[Array, "..."], ...]]

    @property
    def needs(self) -> Needs:
        return Needs(_FINEST, shapes=tuple(maps.shape[-2:] for maps in self.maps))

    def check(self, volume: Prepared) -> None:
        self.layers.check_volume(volume)

    def render(self, projector: Projector, pose: Pose, fixed: Any) -> Float[Array, "stack c"]:
        return jax.lax.collapse(self.layers.project(projector.grid, projector.camera, pose), 0, 2)

    def belief(self, view: View) -> _Segmented:
        """The segmentation of this view's X-ray, at its pixels."""
        sampled = jnp.stack([view.sample(maps) for maps in self.maps])[view.index]
        mean, variance = jnp.split(sampled[1:] / jnp.maximum(sampled[0], 0.5), 2)
        weight = view.weight * (sampled[0] > 0.9)
        spread = jnp.sqrt(variance + _LEAST_SPREAD**2)
        return _Segmented(mean, spread, weight / jnp.maximum(weight.sum(), 1))


@final
class PathEMD(AbstractPathObjective, AbstractLeastSquares):
    """The mean distance in HU from each ray's rendered path to its segmented one.

    A ray's path is the histogram of the HU along it, and the distance is the earth mover's distance
    (EMD). A fuzzy segmentation is uncertain, so the loss is the expected EMD. It is summed over the
    layers of `prepare_layers`, in each of which the segmented path is taken to be normally
    distributed.

    Args:
        volume: The CT that is being registered, or its `prepare_layers`, which saves time.
        fuzzy: The result of `segment` for each X-ray, in the order given to `register`.
    """

    layers: Layers
    maps: tuple[Float[Array, "..."], ...]

    def __init__(
        self, volume: Volume | Prepared | Layers, fuzzy: Segmentation | Sequence[Segmentation]
    ) -> None:
        self.layers, self.maps = _gathered(volume, fuzzy)

    @property
    def needs(self) -> Needs:
        # Gauss-Newton steps on an L1 loss are too short, so the tolerance is tighter than usual.
        return super().needs._replace(tolerance=0.03)

    def prepare(self, view: View) -> _Segmented:
        return self.belief(view)

    def loss(self, drr: Float[Array, "stack c"], fixed: _Segmented) -> Float[Array, ""]:
        # The mean of |x| for a normal x.
        z = (drr.reshape(fixed.mean.shape) - fixed.mean) / (fixed.spread * math.sqrt(2))
        bell = jnp.exp(-jnp.minimum(z**2, 30)) / math.sqrt(math.pi)
        return math.sqrt(2) * jnp.sum(fixed.share * fixed.spread * (bell + z * jax.lax.erf(z)))

    def residuals(self, drr: Float[Array, "stack c"], fixed: _Segmented) -> Float[Array, "n r c"]:
        gap = drr.reshape(fixed.mean.shape) - fixed.mean
        # The curvature of the parabola that touches the loss from above.
        curvature = jax.lax.rsqrt(jax.lax.stop_gradient(gap) ** 2 + math.pi / 2 * fixed.spread**2)
        return jnp.sqrt(fixed.share * curvature) * gap


@final
class PathInformation(AbstractPathObjective):
    """1 - the normalized mutual information of the rendered and the segmented paths.

    Paths and layers are as in `PathEMD`. Each layer has a joint histogram, to which a pixel adds
    its whole distribution and not only its mean.

    Args:
        volume: As for `PathEMD`.
        fuzzy: As for `PathEMD`.
        bins: The number of bins along each side of the joint histograms.
    """

    layers: Layers
    maps: tuple[Float[Array, "..."], ...]
    bins: int = eqx.field(static=True)

    def __init__(
        self,
        volume: Volume | Prepared | Layers,
        fuzzy: Segmentation | Sequence[Segmentation],
        bins: int = 16,
    ) -> None:
        check_bins(bins)
        (self.layers, self.maps), self.bins = _gathered(volume, fuzzy), bins

    def prepare(self, view: View) -> tuple[Array, Array]:
        mean, spread, share = self.belief(view)
        top = jnp.where(share > 0, mean + spread, _LEAST_SPREAD).max((1, 2), keepdims=True)
        centers = jnp.linspace(0, 1, self.bins, dtype=jnp.float32)
        width = jnp.hypot(spread / top, 0.5 / (self.bins - 1))
        squared = ((centers - (mean / top)[..., None]) / width[..., None]) ** 2
        return share[..., None] * jax.nn.softmax(-jnp.minimum(squared, 50) / 2), top

    def loss(self, drr: Float[Array, "stack c"], fixed: Any) -> Float[Array, ""]:
        believed, top = fixed
        rendered = memberships(drr.reshape(believed.shape[:-1]) / top, self.bins)
        joints = jnp.einsum("lrca,lrcb->lab", believed, rendered, precision="highest")
        return jax.vmap(unshared_information)(joints).mean()


def _gathered(
    volume: Volume | Prepared | Layers, fuzzy: Segmentation | Sequence[Segmentation]
) -> tuple[Layers, tuple[Array, ...]]:
    views = list(fuzzy) if isinstance(fuzzy, Sequence) else [fuzzy]
    if not views or not all(isinstance(one, Segmentation) for one in views):
        raise TypeError("give the result of segment for each X-ray")
    layers = volume if isinstance(volume, Layers) else prepare_layers(volume, views[0].bins)
    for one in views:
        if not is_traced((one.bins, layers.bins)) and not eqx.tree_equal(one.bins, layers.bins):
            raise ValueError("the segmentations and the layers must have the same path bins")
        if not is_traced(one.known) and not np.asarray(one.known).any():
            raise ValueError(f"a segmentation has no known pixel: {one.message}")
    return layers, tuple(_moments(layers, one) for one in views)


@jax.jit
def _moments(layers: Layers, fuzzy: Segmentation) -> Float[Array, "maps rows columns"]:
    clustroids, chances = layers.of_paths(fuzzy.table)[fuzzy.levels], fuzzy.probabilities[..., None]
    mean = jnp.sum(chances * clustroids, axis=2)
    variance = jnp.sum(chances * (clustroids - mean[:, :, None]) ** 2, axis=2)
    if fuzzy.estimate is not None:
        # The network's own path is nearer the truth than any blend of clustroids.
        mean = layers.of_paths(fuzzy.unsnapped_path)
    return jnp.moveaxis(jnp.concatenate([fuzzy.known[..., None], mean, variance], -1), -1, 0)
