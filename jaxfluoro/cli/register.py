"""`jaxfluoro register`."""

import argparse
import contextvars
import functools
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from typing import Any

import numpy as np

from .. import io, plot
from ..geometry.pose import Pose
from ..geometry.xray import Xray
from ..io.given import Given
from ..io.poses import ITK_SUFFIXES
from ..io.xray import world_of
from ..plot.common import panels, write_figure
from ..projection.prepared import Prepared, prepare
from ..registration.register import register
from ..registration.result import Result
from ..registration.search import Search
from . import common
from .method import add_method, method_from
from .views import reading_from

# The header's angles are right to within how the patient lies, but the table may be anywhere.
_FROM_HEADER = Search(degrees=25, mm=100)


def add_commands(subparsers: Any) -> None:
    """Add `register`."""
    about = "find where a volume sits in one or more X-rays"
    parser = common.add_command(subparsers, "register", about, run)
    common.add_volume(parser)
    common.add_xrays(parser)
    add = parser.add_argument
    add("-o", "--output", type=Path, default=Path("pose.json"), help="default: pose.json")
    add("--overlay", type=Path, default=Path("overlay.png"), help="default: overlay.png")
    add("--transform", type=Path, metavar="FILE", help="also write an ITK .tfm, .h5 or .mat")
    common.add_pose(parser, "the start (default: from the header, else anywhere)")
    search = parser.add_mutually_exclusive_group().add_argument
    search(
        "--search",
        type=float,
        nargs=2,
        metavar=("DEGREES", "MM"),
        help="how far the start may be off on each axis (default: 20 40 from --pose)",
    )
    search("--no-search", action="store_true", help="only refine the start")
    add("--labels", type=int, nargs="+", help="register only these labels of --label-map")
    add_method(parser)


def run(arguments: argparse.Namespace) -> int:
    """Register and write. The exit status is 1 if the pose cannot be trusted."""
    common.check_outputs(arguments, "output", "overlay", "transform")
    common.check_suffix(arguments.output, ".json")
    common.check_suffix(arguments.overlay, *common.FIGURE_SUFFIXES)
    common.check_suffix(arguments.transform, *ITK_SUFFIXES)
    start, xrays = common.pose_from(arguments), common.xrays_from(arguments)
    for path, xray in zip(arguments.xrays, xrays, strict=True):
        if xray.camera is None:
            raise ValueError(f"{path}: the X-ray has no camera: {xray.missing}")
    with ThreadPoolExecutor(1) as pool:
        pool.submit(_load_drawing)
        ready = prepare(common.volume_from(arguments), arguments.labels)
        # An overlay that is thrown away gets its programs ready beside the registration.
        pool.submit(contextvars.copy_context().run, _draw, ready, xrays, Pose.identity(), True)
        result = _register(arguments, ready, xrays, start)

    io.write_pose(arguments.output, result.pose, **common.notes_of(result))
    write_figure(arguments.overlay, _draw(ready, xrays, result.pose, bool(result.ok)))
    if not result.ok:
        common.say("error", f"{result.message}. {arguments.overlay} shows the best pose found")
        return 1
    if arguments.transform is not None:
        io.write_pose(arguments.transform, result.pose)
    written = (
        str(path) for path in (arguments.output, arguments.overlay, arguments.transform) if path
    )
    print(f"Registered with a score of {float(result.score):.2f}. Wrote {', '.join(written)}")
    return 0


def _load_drawing() -> None:
    """Matplotlib's first drawing is slow, so a blank one is made while the volume is read."""
    figure, axes = panels(1, 1)
    axes[0, 0].imshow(np.eye(2))
    figure.draw_without_rendering()


def _draw(ready: Prepared, xrays: list[Xray], pose: Pose, ok: bool) -> Any:
    figure, axes = panels(1, len(xrays), inches=7.0)
    for number, (xray, ax) in enumerate(zip(xrays, axes[0], strict=True), start=1):
        plot.overlay(ready, xray, pose, ax=ax, title=f"view {number}" + ("" if ok else ": FAILED"))
    return figure


def _register(
    arguments: argparse.Namespace, ready: Prepared, xrays: list[Xray], start: Pose | None
) -> Result:
    find = functools.partial(register, ready, xrays, **method_from(arguments, ready, xrays))
    is_guessed = start is None and "camera" not in reading_from(arguments)[0]
    if is_guessed:
        start = _header_start(arguments, ready, xrays[0])
    if start is None and (arguments.no_search or arguments.search):
        raise ValueError("--search and --no-search are about a start; give one with --pose")
    if arguments.no_search or arguments.search:
        search = None if arguments.no_search else Search(*arguments.search)
        return find(start, search=search)
    if not is_guessed:
        return find(start)
    result = find(start, search=_FROM_HEADER)
    if result.ok:
        return result
    anywhere = find()
    return anywhere if anywhere.ok else result


def _header_start(arguments: argparse.Namespace, ready: Prepared, xray: Xray) -> Pose:
    """The volume unturned, with its center, or the target, where the header has the patient."""
    options = reading_from(arguments)[0]
    given = {name: options[name] for name in Given._fields if name in options}
    world = world_of(arguments.xrays[0], **given)
    if world == "volume":
        return Pose.identity()
    corners = np.asarray(ready.corners)
    center = np.array(arguments.target or corners.mean(0))
    place = np.array(given.get("isocenter", (0.0, 0.0, 0.0)))
    if world == "table":
        beam = np.asarray(xray.require_camera().direction)
        place = place - beam * ((corners - center) @ beam).max()
    return Pose.from_euler((0, 0, 0), place - center)
