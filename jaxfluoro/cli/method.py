"""The options that choose what `register` minimizes, and how."""

import argparse
from pathlib import Path
from typing import Any

from .. import io
from ..geometry.xray import Xray
from ..projection.prepared import Prepared
from ..registration.hill_climbing import HillClimbing
from ..registration.information import MutualInformation, PatternIntensity
from ..registration.objectives import NCC, GradientNCC, LocalNCC
from ..registration.path_space import PathEMD, PathInformation
from ..registration.solvers import GaussNewton, Optax
from ..registration.with_prior import WithPrior
from ..segmentation import Signatures, segment
from ..similarity.prior import Prior

_PLAIN = {
    "local-ncc": LocalNCC,
    "ncc": NCC,
    "gradient-ncc": GradientNCC,
    "mi": MutualInformation,
    "pi": PatternIntensity,
}
_PATHS = {"path-emd": PathEMD, "path-mi": PathInformation}


def _adam() -> Optax:
    import optax

    return Optax(optimizer=optax.adam(0.2))


_SOLVERS = {"gauss-newton": GaussNewton, "hill-climbing": HillClimbing, "adam": _adam}


def add_method(parser: argparse.ArgumentParser) -> None:
    """Add the options for the objective and the solver."""
    add = parser.add_argument_group("the refinement").add_argument
    add("--objective", choices=[*_PLAIN, *_PATHS], default="local-ncc", help="default: %(default)s")
    add("--solver", choices=_SOLVERS, help="default: one that suits the objective")
    add("--prior", type=Path, metavar="FILE", help="from `jaxfluoro prior`; adds its JSD")
    add("--alpha", type=float, help="the prior's weight, from 0 to 1 (default: 0.5)")
    add(
        "--signatures",
        type=Path,
        action="append",
        metavar="FILE",
        help="from `jaxfluoro learn`, for the path objectives; once for each X-ray",
    )


def method_from(
    arguments: argparse.Namespace, ready: Prepared, xrays: list[Xray]
) -> dict[str, Any]:
    """`register`'s objective and solver, from the options of `add_method`."""
    name, files = arguments.objective, arguments.signatures or []
    if len(files) != len(xrays) * (name in _PATHS):
        raise ValueError(
            "path-emd and path-mi, and no others, take --signatures once for each X-ray"
        )
    if arguments.alpha is not None and arguments.prior is None:
        raise ValueError("--alpha is the weight of a prior; give one with --prior")
    if name in _PATHS:
        pairs = zip(files, xrays, strict=True)
        objective = _PATHS[name](
            ready, [segment(io.load(f, Signatures), xray) for f, xray in pairs]
        )
    else:
        objective = _PLAIN[name]()
    if arguments.prior is not None:
        alpha = 0.5 if arguments.alpha is None else arguments.alpha
        objective = WithPrior(io.load(arguments.prior, Prior), objective, alpha)
    return {"objective": objective, "solver": arguments.solver and _SOLVERS[arguments.solver]()}
