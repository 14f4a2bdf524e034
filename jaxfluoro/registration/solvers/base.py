"""What `solve` asks of a solver."""

import abc
from typing import Any, ClassVar, NamedTuple

import equinox as eqx
from jaxtyping import Array, Bool, Float

from ..problem import Problem
from ..terms.base import Linearization
from ..terms.objective import AbstractObjective


class Step(NamedTuple):
    """What a solver's `step` returns.

    Attributes:
        pose: The next values of the unknowns, which in `register` are a `Pose`.
        loss: The loss at the values that it stepped from.
        state: For the next step.
        done: Whether the pyramid level is finished.
    """

    pose: Any
    loss: Float[Array, "*batch"]
    state: Any
    done: Bool[Array, "*batch"]


class AbstractSolver(eqx.Module):
    """The base class of optimizers. A subclass defines `init`, `step` and `max_steps`.

    Registration runs from coarse images to fine ones. At each of these pyramid levels, `step` is
    repeated until it reports `done`, or `max_steps` times. A step may raise the loss, since the
    pyramid level still ends at the lowest loss that was reported.
    """

    max_steps: eqx.AbstractVar[int]
    #: Whether the finest pyramid level renders from slabs, which pay off after about five DRRs.
    uses_slabs: ClassVar[bool] = True
    #: Whether a rough start is also tried a little to each side.
    tries_offsets: ClassVar[bool] = True
    #: Whether the step that ends a pyramid level has been tested already, or is too short to
    #: matter. If not, `step` is called once more, for the loss there.
    has_safe_last_step: ClassVar[bool] = False
    #: Whether it also solves for cameras that have limits, with steps of seven numbers for each
    #: view. If not, the default objective and solver refine them first.
    refines_cameras: ClassVar[bool] = False

    def check(self, objective: AbstractObjective) -> None:
        """Raise a `ValueError` if this solver cannot minimize the objective."""

    @abc.abstractmethod
    def init(self, problem: Problem, pose: Any) -> Any:
        """The state at the start of a pyramid level, as a pytree of arrays."""

    @abc.abstractmethod
    def step(self, problem: Problem, pose: Any, state: Any) -> Step:
        """One step from `pose`."""

    def linearization(self, state: Any) -> Linearization | None:
        """`problem.linearize` at the best pose, if the state holds it. That saves a DRR later."""
        return None
