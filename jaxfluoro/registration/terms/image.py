"""The term that compares the X-rays with DRRs, by an objective."""

from collections.abc import Callable
from typing import Any, final

import jax
import jax.numpy as jnp
from jaxtyping import Array, Float

from ...geometry.images import resample
from ...geometry.linalg import product
from ..pyramid import Level
from ..unknowns import AbstractUnknowns, Projector, with_tangents
from ..views import View
from .base import TILES, AbstractTerm, Fit, Linearization
from .objective import AbstractObjective


@final
class ImageTerm(AbstractTerm):
    """An objective, averaged over the views."""

    objective: AbstractObjective

    def prepare(self, views: View) -> Any:
        return jax.vmap(lambda view: (self.objective.prepare(view), view.field()))(views)

    def loss(
        self, unknowns: AbstractUnknowns, values: Any, level: Level, fixed: Any
    ) -> Float[Array, ""]:
        def one(render: Callable[[Any], Any], fixed: Any, _: Any) -> Float[Array, ""]:
            return self.objective.loss(render(values), fixed)

        return self._each_view(one, unknowns, level, fixed).mean()

    def linearize(
        self, unknowns: AbstractUnknowns, values: Any, tangents: Any, level: Level, fixed: Any
    ) -> Linearization:
        count, shape = len(level.pixel_sizes), level.views.camera.shape

        def one(render: Callable[[Any], Any], fixed: Any, field: Any) -> Linearization:
            rendered, changes = with_tangents(render, values, tangents)
            loss, slopes = jax.value_and_grad(self.objective.loss)(rendered, fixed)
            pairs = zip(jax.tree.leaves(changes), jax.tree.leaves(slopes), strict=True)
            gradient = sum(product(change.reshape(-1, s.size), s.ravel()) for change, s in pairs)
            fit = None
            if isinstance(rendered, jax.Array) and rendered.shape == shape:
                fit = Fit(loss, _by_tile(slopes * changes, *field) / count, rendered)
            hessian = self.objective.hessian(rendered, changes, fixed)
            return Linearization(loss, jnp.asarray(gradient), hessian, fit)

        *parts, fit = self._each_view(one, unknowns, level, fixed)
        loss, gradient, hessian = (sum(part) / count for part in parts)
        return Linearization(loss, gradient, hessian, fit)  # pyright: ignore[reportArgumentType]

    def _each_view(
        self, function: Callable[..., Any], unknowns: AbstractUnknowns, level: Level, fixed: Any
    ) -> Any:
        """`function(render, fixed, field)` for each view, where `render` takes the values."""

        def one(parts: Any) -> Any:
            view, pixel_size, slabs, (own, field) = parts
            grid = unknowns.volume.grid_for(pixel_size)

            def render(values: Any) -> Any:
                camera, pose = unknowns.place(values, view)
                return self.objective.render(Projector(grid, camera, slabs), pose, own)

            return function(render, own, field)

        return jax.lax.map(one, (level.views, level.pixel_sizes, level.slabs, fixed))


def _by_tile(
    gradients: Float[Array, "size rows columns"], low: Float[Array, "2"], high: Float[Array, "2"]
) -> Float[Array, "tiles size"]:
    """The pixels' gradients, summed over each tile of the field from `low` to `high`."""
    side = (high - low) / TILES
    means = resample(gradients, low + side / 2, side, (TILES, TILES))
    return means.reshape(len(gradients), -1).T * side[0] * side[1]
