"""The option for a plan: reading it, drawing it, and writing where the X-rays show it."""

import argparse
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import numpy as np

from .. import io, plot
from ..registration.result import Result
from .common import for_json

#: The label of each point or trajectory, and its one or two points in the volume's own frame.
type Plan = list[tuple[str, np.ndarray]]


def add_plan(parser: argparse.ArgumentParser) -> None:
    """Add `--plan`."""
    parser.add_argument(
        "--plan",
        type=Path,
        action="append",
        metavar="FILE",
        help="planned points or trajectories in the volume's frame, from 3D Slicer or a table. "
        "They are drawn on the overlay and added to the JSON with their 95%% error ellipses. May "
        "be given several times",
    )


def plan_from(arguments: argparse.Namespace) -> Plan:
    """The plans of `add_plan`, as one."""
    return [item for path in arguments.plan or () for item in io.read_plan(path).items()]


def draw_plan(plan: Plan, result: Result, axes: Sequence[Any]) -> None:
    """Draw the plan on the axes of each view."""
    for view, ax in enumerate(axes):
        # Several files may use one name, so they cannot share a dict.
        for name, points in plan:
            plot.plan(result, {name: points}, view, ax=ax)


def notes_on(plan: Plan, result: Result) -> dict[str, Any]:
    """The field of a pose's JSON that gives the plan's pixels and ellipses in each view."""
    entries = []
    for label, points in plan:
        projection = result.project(points)
        names = "pixels", "covariances", "semi_axes", "degrees"
        views = [
            dict(zip(names, map(for_json, parts), strict=True))
            for parts in zip(*projection, *projection.ellipses(), strict=True)
        ]
        entries.append({"label": label, "points": points.tolist(), "views": views})
    return {"plan": entries} if entries else {}
