"""`jaxfluoro register`."""

import argparse
import contextvars
import functools
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from typing import Any

import numpy as np

from .. import io, plot
from ..geometry.landmarks import Landmarks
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
from . import common, reports
from .landmarks import add_landmarks, landmarks_from
from .method import add_method, method_from
from .plans import add_plan, draw_plan, notes_on, plan_from
from .progress import showing_searches
from .views import reading_from

# The header's angles are right to within how the patient lies, but the table may be anywhere.
_FROM_HEADER = Search(degrees=25, mm=100)


def add_commands(subparsers: Any) -> None:
    """Add `register`."""
    about = "find where a volume sits in one or more X-rays"
    parser = common.add_command(subparsers, "register", about, run)
    common.add_volume(parser)
    common.add_xrays(parser, refines=True)
    add = parser.add_argument
    add("-o", "--output", type=Path, default=Path("pose.json"), help="default: pose.json")
    add("--overlay", type=Path, default=Path("overlay.png"), help="default: overlay.png")
    add("--transform", type=Path, metavar="FILE", help="also write an ITK .tfm, .h5 or .mat")
    about = "also write the refined camera to a .json of its own; once for each X-ray"
    add("--write-camera", type=Path, action="append", metavar="FILE", help=about)
    common.add_pose(parser, "the start (default: from landmarks, the header, or anywhere)")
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
    add_landmarks(parser)
    add_plan(parser)
    reports.add_report(parser)
    add_method(parser)


def run(arguments: argparse.Namespace) -> int:
    """Register and write. The exit status is 1 if the pose cannot be trusted."""
    common.check_outputs(arguments, "output", "overlay", "transform", "write_camera", "report")
    reports.check_report(arguments)
    camera_files = arguments.write_camera or []
    if len(camera_files) not in (0, len(arguments.xrays)):
        raise ValueError(f"give --write-camera once for each of the {len(arguments.xrays)} X-rays")
    for path in (arguments.output, *camera_files):
        common.check_suffix(path, ".json")
    common.check_suffix(arguments.overlay, *common.FIGURE_SUFFIXES)
    common.check_suffix(arguments.transform, *ITK_SUFFIXES)
    start, xrays = common.pose_from(arguments), common.xrays_from(arguments)
    for path, xray in zip(arguments.xrays, xrays, strict=True):
        if xray.camera is None:
            raise ValueError(f"{path}: the X-ray has no camera: {xray.missing}")
    landmarks, plan = landmarks_from(arguments), plan_from(arguments)
    with ThreadPoolExecutor(1) as pool:
        pool.submit(_load_drawing)
        whole = prepare(common.volume_from(arguments))
        ready = prepare(whole, arguments.labels)
        # An overlay that is thrown away gets its programs ready beside the registration.
        pool.submit(contextvars.copy_context().run, _draw, ready, xrays, Pose.identity(), True)
        with showing_searches():
            result = _register(arguments, whole, ready, xrays, start, landmarks)

    io.write_pose(
        arguments.output, result.pose, **common.notes_of(result), **notes_on(plan, result)
    )
    xrays = [xray.with_camera(camera) for xray, camera in zip(xrays, result.cameras, strict=True)]
    figure = _draw(ready, xrays, result.pose, bool(result.ok))
    draw_plan(plan, result, figure.axes)
    write_figure(arguments.overlay, figure)
    # A plan's labels are often made from its file's name, so the report numbers its items instead.
    numbered = {str(number): points for number, (_, points) in enumerate(plan, start=1)}
    report = reports.write_if_asked(arguments, ready, xrays, result, plan=numbered)
    if not result.ok:
        common.say("error", f"{result.message}. {arguments.overlay} shows the best pose found")
        return 1
    if arguments.transform is not None:
        io.write_pose(arguments.transform, result.pose)
    for path, camera in zip(camera_files, result.cameras, strict=False):
        io.write_camera(path, camera)
    paths = arguments.output, arguments.overlay, arguments.transform, *camera_files, *report
    written = (str(path) for path in paths if path)
    score = f"a score of {float(result.score):.2f}"
    print(f"Registered with {score} and a {result.error_in_words()}. Wrote {', '.join(written)}")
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
    arguments: argparse.Namespace,
    whole: Prepared,
    ready: Prepared,
    xrays: list[Xray],
    start: Pose | None,
    landmarks: Landmarks | None,
) -> Result:
    options = method_from(arguments, ready, xrays) | {"labels": arguments.labels}
    find = functools.partial(register, whole, xrays, landmarks=landmarks, **options)
    has_start = start is not None or (landmarks is not None and landmarks.fix_a_pose)
    if landmarks is not None and not has_start:
        common.say(
            "warning",
            "the landmarks give no start: that takes three points in two views, or four in one, "
            "that are not on one line",
        )
    is_guessed = not has_start and "camera" not in reading_from(arguments)[0]
    if is_guessed:
        start = _header_start(arguments, ready, xrays[0])
        is_guessed = start is not None
    if not (has_start or is_guessed) and (arguments.no_search or arguments.search):
        raise ValueError("--search and --no-search are about a start; give --pose or --landmarks")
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


def _header_start(arguments: argparse.Namespace, ready: Prepared, xray: Xray) -> Pose | None:
    """The volume unturned, with its center, or the target, where the header has the patient.

    A mesh may lie any way round, so it has no such start.
    """
    options = reading_from(arguments)[0]
    given = {name: options[name] for name in Given._fields if name in options}
    world = world_of(arguments.xrays[0], **given)
    if world == "volume":
        return Pose.identity()
    if ready.depths is not None:
        return None
    corners = np.asarray(ready.corners)
    center = np.array(arguments.target or corners.mean(0))
    place = np.array(given.get("isocenter", (0.0, 0.0, 0.0)))
    if world == "table":
        beam = np.asarray(xray.require_camera().direction)
        place = place - beam * ((corners - center) @ beam).max()
    return Pose.from_euler((0, 0, 0), place - center)
