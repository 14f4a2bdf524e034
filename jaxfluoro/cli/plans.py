"""The option for a plan: reading it, drawing it, and writing where the X-rays show it."""

import argparse
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import numpy as np

from .. import io
from ..plot.plans import draw_named
from ..registration.result import Result
from .common import plain

#: The label of each point or trajectory, and its one or two points.
type Plan = list[tuple[str, np.ndarray]]


def add_plan(parser: argparse.ArgumentParser) -> None:
    """Add `--plan`."""
    parser.add_argument(
        "--plan",
        type=Path,
        action="append",
        metavar="FILE",
        help="points or trajectories of the volume, from 3D Slicer or a table, to draw on the "
        "overlay and add to the JSON with their 95%% error ellipses; may be given several times",
    )


def plan_from(arguments: argparse.Namespace) -> Plan:
    """The plans of `add_plan`, as one."""
    return [item for path in arguments.plan or () for item in io.read_plan(path).items()]


def draw_plan(plan: Plan, result: Result, axes: Sequence[Any]) -> None:
    """Draw the plan on the axes of each view."""
    for view, ax in enumerate(axes):
        draw_named(result, plan, view, ax)


def notes_on(plan: Plan, result: Result) -> dict[str, Any]:
    """What a pose's JSON says of the plan."""
    entries = []
    for label, points in plan:
        projection = result.project(points)
        names = "pixels", "covariances", "semi_axes", "degrees"
        views = [
            dict(zip(names, map(plain, parts), strict=True))
            for parts in zip(*projection, *projection.ellipses(), strict=True)
        ]
        entries.append({"label": label, "points": points.tolist(), "views": views})
    return {"plan": entries} if entries else {}
