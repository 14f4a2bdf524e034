"""Solvers: rules for the next step. To a solver, a step is a vector of any length."""

from ..terms.objective import AbstractObjective
from .base import AbstractSolver, Step
from .first_order import Optax
from .gauss_newton import GaussNewton
from .hill_climbing import HillClimbing

__all__ = ["AbstractSolver", "GaussNewton", "HillClimbing", "Optax", "Step", "default_solver"]


def default_solver(objective: AbstractObjective) -> AbstractSolver:
    """`GaussNewton` if the objective has a Hessian, and else `HillClimbing`, which takes any."""
    kind = GaussNewton if objective.has_hessian else HillClimbing
    tolerance = objective.needs.tolerance
    return kind() if tolerance is None else kind(tolerance=tolerance)
