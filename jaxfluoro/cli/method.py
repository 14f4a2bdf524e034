"""The options that choose what `register` and `track` minimize, and how."""

import argparse
from pathlib import Path
from typing import Any

from .. import io
from ..geometry.xray import Xray
from ..projection.prepared import Prepared
from ..registration.solvers import GaussNewton, HillClimbing, Optax
from ..registration.terms.correlation import NCC, GradientNCC, LocalNCC
from ..registration.terms.information import MutualInformation, PatternIntensity
from ..registration.terms.paths import PathEMD, PathInformation
from ..registration.terms.prior import WithPrior
from ..segmentation import Signatures, segment
from ..similarity.prior import Prior

_IMAGE_OBJECTIVES = {
    "local-ncc": LocalNCC,
    "ncc": NCC,
    "gradient-ncc": GradientNCC,
    "mi": MutualInformation,
    "pi": PatternIntensity,
}
_PATH_OBJECTIVES = {"path-emd": PathEMD, "path-mi": PathInformation}


def _adam() -> Optax:
    import optax

    return Optax(optimizer=optax.adam(0.2))


_SOLVERS = {"gauss-newton": GaussNewton, "hill-climbing": HillClimbing, "adam": _adam}


def add_method(parser: argparse.ArgumentParser, paths: bool = True, parts: bool = True) -> None:
    """Add the options for what is compared, and how.

    `paths` adds the objectives that compare paths, which need one segmentation for each X-ray and
    so do not suit a run. `parts` adds the options that choose a part of a single volume.
    """
    add = parser.add_argument_group("the refinement").add_argument
    about = (
        "the point about which the volume is turned, in its own frame (LPS mm)"
        if parts
        else argparse.SUPPRESS
    )
    add("--target", type=float, nargs=3, metavar=("X", "Y", "Z"), help=about)
    about = (
        "register only the part within this distance of the target" if parts else argparse.SUPPRESS
    )
    add("--radius", type=float, metavar="MM", help=about)
    add(
        "--resolution",
        type=int,
        metavar="PIXELS",
        help="the most pixels along a side at which images are compared (default: from the data)",
    )
    objectives = [*_IMAGE_OBJECTIVES, *_PATH_OBJECTIVES] if paths else list(_IMAGE_OBJECTIVES)
    about = "how DRRs and X-rays are compared: %(choices)s (default: %(default)s)"
    add("--objective", choices=objectives, default="local-ncc", metavar="NAME", help=about)
    about = "how the pose is improved: %(choices)s (default: one that suits the objective)"
    add("--solver", choices=_SOLVERS, metavar="NAME", help=about)
    about = (
        "a joint histogram from `jaxfluoro prior`. Its Jensen-Shannon divergence from the current "
        "one is added to the objective. Give it once, or once for each X-ray"
    )
    add("--prior", type=Path, action="append", metavar="FILE", help=about)
    add("--alpha", type=float, help="the prior's weight, from 0 to 1 (default: 0.5)")
    if paths:
        about = "a file from `jaxfluoro learn`, for path-emd and path-mi; once for each X-ray"
        add("--signatures", type=Path, action="append", metavar="FILE", help=about)


def method_from(
    arguments: argparse.Namespace, ready: Prepared | None, xrays: list[Xray]
) -> dict[str, Any]:
    """The arguments of `register` or `track` that the options of `add_method` give."""
    name, files = arguments.objective, getattr(arguments, "signatures", None) or []
    if len(files) != len(xrays) * (name in _PATH_OBJECTIVES):
        raise ValueError(
            "path-emd and path-mi, and no others, take --signatures once for each X-ray"
        )
    if arguments.alpha is not None and arguments.prior is None:
        raise ValueError("--alpha is the weight of a prior; give one with --prior")
    if name in _PATH_OBJECTIVES:
        assert ready is not None
        pairs = zip(files, xrays, strict=True)
        objective = _PATH_OBJECTIVES[name](
            ready, [segment(io.load(f, Signatures), xray) for f, xray in pairs]
        )
    else:
        objective = _IMAGE_OBJECTIVES[name]()
    if arguments.prior is not None:
        alpha = 0.5 if arguments.alpha is None else arguments.alpha
        priors = [io.load(path, Prior) for path in arguments.prior]
        objective = WithPrior(priors[0] if len(priors) == 1 else priors, objective, alpha)
    solver = arguments.solver and _SOLVERS[arguments.solver]()
    region = {name: getattr(arguments, name) for name in ("target", "radius", "resolution")}
    return {"objective": objective, "solver": solver} | region
