"""The term that compares the X-rays with DRRs, by an objective."""

from collections.abc import Callable
from typing import Any, final

import jax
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
        return self.objective.prepare_all(views), jax.vmap(View.field)(views)

    def loss(
        self, unknowns: AbstractUnknowns, values: Any, level: Level, fixed: Any
    ) -> Float[Array, ""]:
        def one(view: View, render: Callable[[Any], Any], fixed: Any, _: Any) -> Float[Array, ""]:
            return self.objective.loss(render(unknowns.place(values, view)), fixed)

        return self._each_view(one, unknowns, level, fixed).mean()

    def linearize(
        self, unknowns: AbstractUnknowns, values: Any, tangents: Any, level: Level, fixed: Any
    ) -> Linearization:
        count, shape = len(level.pixel_sizes), level.views.camera.shape

        def one(view: View, render: Callable[[Any], Any], fixed: Any, field: Any) -> Linearization:
            axes = unknowns.axes(values, tangents, view, level.views.step.mean())
            place = unknowns.place(values, view)
            if axes.changes[0] is None:
                rendered, changes = with_tangents(
                    lambda pose: render((place[0], pose)), place[1], axes.changes[1]
                )
            else:
                rendered, changes = with_tangents(render, place, axes.changes)
            loss, slopes = jax.value_and_grad(self.objective.loss)(rendered, fixed)
            pairs = zip(jax.tree.leaves(changes), jax.tree.leaves(slopes), strict=True)
            gradient = sum(product(change.reshape(-1, s.size), s.ravel()) for change, s in pairs)
            hessian, fit = self.objective.hessian(rendered, changes, fixed), None
            if isinstance(rendered, jax.Array) and rendered.shape == shape:
                fit = Fit(loss, _by_tile(slopes * changes, *field), hessian, rendered)
            return Linearization(loss, *axes.for_step(gradient, hessian), fit)

        *parts, fit = self._each_view(one, unknowns, level, fixed)
        loss, gradient, hessian = (sum(part) / count for part in parts)
        return Linearization(loss, gradient, hessian, fit)  # pyright: ignore[reportArgumentType]

    def _each_view(
        self, function: Callable[..., Any], unknowns: AbstractUnknowns, level: Level, fixed: Any
    ) -> Any:
        """`function(view, render, fixed, field)` for each view. `render` takes a `place`."""

        def one(parts: Any) -> Any:
            view, pixel_size, slabs, (own, field) = parts
            projector = Projector.of(unknowns.volume, view.camera, pixel_size)

            def render(place: Any) -> Any:
                placed = projector._replace(camera=place[0], slabs=slabs, backdrop=view.backdrop)
                return self.objective.render(placed, place[1], own)

            return function(view, render, own, field)

        return jax.lax.map(one, (level.views, level.pixel_sizes, level.slabs, fixed))


def _by_tile(
    gradients: Float[Array, "size rows columns"], low: Float[Array, "2"], high: Float[Array, "2"]
) -> Float[Array, "tiles size"]:
    """The pixels' gradients, summed over each tile of the field from `low` to `high`."""
    side = (high - low) / TILES
    means = resample(gradients, low + side / 2, side, (TILES, TILES))
    return means.reshape(len(gradients), -1).T * side[0] * side[1]
