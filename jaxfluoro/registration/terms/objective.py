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
    """The base class of objectives: how badly a DRR matches an X-ray.

    `register` minimizes the mean of `loss` over the views. A subclass must define `loss`, and may
    define the other methods. In their arguments, `fixed` is whatever `prepare` returned for the
    view.
    """

    @property
    def needs(self) -> Needs:
        """What the objective asks of the pyramid and the solver: by default, nothing."""
        return Needs()

    @property
    def has_hessian(self) -> bool:
        """Whether `hessian` is defined. If so, the default solver is `GaussNewton`."""
        return False

    def check(self, volume: Prepared) -> None:
        """Raise a `ValueError` if the objective was made for another volume.

        With several bodies it is called for each of them, since each is rendered on its own.
        """

    def check_cameras(self, cameras: Sequence[Camera]) -> None:
        """Raise a `ValueError` if the objective was made for other views than the X-rays'."""

    def prepare(self, view: View) -> Any:
        """Precompute what `loss` needs of one X-ray, as a pytree. By default, the view itself.

        It runs once for each pyramid level, and not for each pose.
        """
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
        """The loss's curvature, as a positive semidefinite matrix.

        `changes` stacks the derivatives of `drr` along each axis of a solver's step.
        """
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
        """Gauss-Newton's approximation `J.T @ J`, where `J` is the residuals' Jacobian."""
        jacobian = with_tangents(lambda drr: self.residuals(drr, fixed).ravel(), drr, changes)[1]
        return product(jacobian, jacobian.T)
