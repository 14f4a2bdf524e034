"""Objectives: how badly a DRR matches an X-ray."""

import abc
from collections.abc import Sequence
from typing import Any

import equinox as eqx
import jax
import jax.numpy as jnp
from jaxtyping import Array, Float

from ...geometry.camera import Camera
from ...geometry.linalg import product
from ...geometry.pose import Pose
from ...projection.prepared import Prepared
from ..needs import Needs
from ..unknowns import Projector, with_tangents
from ..views import View


class AbstractObjective(eqx.Module):
    """A loss for `register` to minimize, averaged over the views. Subclasses define `loss`."""

    @property
    def needs(self) -> Needs:
        """What the objective asks of the pyramid and the solver: by default, nothing."""
        return Needs()

    @property
    def has_hessian(self) -> bool:
        """Whether `hessian` is defined. If so, the default solver is `GaussNewton`."""
        return False

    def check(self, volume: Prepared) -> None:
        """Raise a `ValueError` if the objective was made for another volume."""

    def check_cameras(self, cameras: Sequence[Camera]) -> None:
        """Raise a `ValueError` if the objective was made for other views than the X-rays'."""

    def prepare(self, view: View) -> Any:
        """Whatever `loss` needs of one X-ray, as a pytree. It runs once for each pyramid level."""
        return view

    def prepare_all(self, views: View) -> Any:
        """`prepare` for each of a stack of views. Define it if the views affect one another."""
        return jax.vmap(self.prepare)(views)

    def render(self, projector: Projector, pose: Pose, fixed: Any) -> Any:
        """Whatever `loss` needs of the volume at a pose: by default, the DRR."""
        return projector(pose)

    @abc.abstractmethod
    def loss(self, drr: Any, fixed: Any) -> Float[Array, ""]:
        """The mismatch of `render`'s result with `prepare`'s. Lower is better."""

    def hessian(self, drr: Any, changes: Any, fixed: Any) -> Float[Array, "size size"]:
        """The loss's curvature along stacked `changes` of `drr`, as a positive definite matrix."""
        raise NotImplementedError(f"{type(self).__name__} has no Hessian")


class AbstractLeastSquares(AbstractObjective):
    """An objective that `GaussNewton` can minimize. Subclasses define `residuals`."""

    @property
    def has_hessian(self) -> bool:
        return True

    @abc.abstractmethod
    def residuals(self, drr: Float[Array, "rows columns"], fixed: Any) -> Float[Array, "..."]:
        """The differences to be squared. `GaussNewton` takes the loss's curvature from these."""

    def loss(self, drr: Float[Array, "rows columns"], fixed: Any) -> Float[Array, ""]:
        """Half the sum of the squared residuals."""
        return jnp.sum(self.residuals(drr, fixed) ** 2) / 2

    def hessian(self, drr: Any, changes: Any, fixed: Any) -> Float[Array, "size size"]:
        """The product of the residuals' Jacobian with itself."""
        jacobian = with_tangents(lambda drr: self.residuals(drr, fixed).ravel(), drr, changes)[1]
        return product(jacobian, jacobian.T)
