"""The options for X-rays and cameras. Each `add_X(parser)` has an `X_from(arguments)`."""

import argparse
import functools
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import Any

from .. import io
from ..geometry.camera import Camera
from ..geometry.pose import Pose
from ..geometry.volume import Volume
from ..geometry.xray import Xray
from ..io.calibrations import is_jointtrack
from ..io.dicom_camera import differ_in
from ..io.files import existing, naming
from ..io.given import Given
from ..io.pixels import ENCODINGS
from ..io.poses import CAMERAS_SUFFIXES
from ..io.run import Run, frames_in

_CARM = ("sdd", "sod", "spacing", "primary", "secondary", "isocenter")
# The value that leaves an option out for one of several X-rays.
_HEADER = "header"


def add_xrays(
    parser: argparse.ArgumentParser, nargs: str | int = "+", refines: bool = False
) -> None:
    """Add the positional XRAY files, and the options for their pixels and cameras.

    A command that `refines` cameras takes their limits too.
    """
    about = "DICOM, PNG, JPEG or TIFF, or a folder of numbered frames"
    parser.add_argument("xrays", type=Path, nargs=nargs, metavar="xray", help=about)
    about = (
        "Give each option once for all X-rays, or once for each, in their order. "
        f"In place of one value, '{_HEADER}' leaves that X-ray as its file has it."
    )
    group = parser.add_argument_group("reading the X-rays", about if nargs != 1 else None)

    def add(flag: str, type: Callable[[str], Any] = str, **options: Any) -> None:
        @functools.wraps(type, updated=())  # argparse's errors name the type.
        def parse(text: str) -> Any:
            return text if text == _HEADER else type(text)

        group.add_argument(flag, type=parse, action="append", **options)

    about = "a camera file, a MayaCam or JointTrack calibration, or a registration's JSON"
    add("--camera", type=Path, metavar="FILE", help=about)
    parser.set_defaults(within=None)
    if refines:
        add(
            "--within",
            type=float,
            nargs=3,
            metavar=("DEGREES", "MM", "FOCAL"),
            help="how far the camera's angles, position and focal length (as a fraction) may be "
            "off, such as 2 10 0.01. It is refined within these limits, and 0 0 0 holds it fixed "
            "(default: by the modality in the header, or as the camera file says)",
        )
    add(
        "--frame",
        type=int,
        help="the frame of a run to use, counted from 0. In track, give it once for each frame to "
        "follow",
    )
    add(
        "--mask-frame",
        type=_frame_or_none,
        metavar="FRAME",
        help="the frame to subtract, as in angiography, or none (default: as the header says)",
    )
    add(
        "--encoding",
        choices=[*ENCODINGS, _HEADER],
        metavar="KIND",
        help="what the pixel values measure: %(choices)s (default: as the header says, or "
        "intensity for a picture)",
    )
    from_header = "the header's"
    _add_carm(add, from_header, from_header, from_header, from_header, "an RT image's, else 0 0 0")
    add(
        "--orientation",
        metavar="LF",
        help="the patient's directions toward the right and the bottom of the image",
    )
    add("--position", metavar="HFS", help="how the patient lies, for an RT image or Enhanced XA")
    add(
        "--gantry",
        type=float,
        metavar="DEGREES",
        help="the gantry angle of a radiotherapy (RT) image, in place of --primary",
    )


def xrays_from(arguments: argparse.Namespace) -> list[Xray]:
    """The X-rays of `add_xrays`, one from each file."""
    xrays = []
    for path, options, frame in zip(
        arguments.xrays, reading_from(arguments), _for_each(arguments, "frame"), strict=True
    ):
        frame = None if frame == _HEADER else frame
        if not path.expanduser().is_dir():
            xrays.append(io.read_xray(path, frame=frame, **options))
        elif frame is None:
            raise ValueError(f"{path}: this is a folder; give one file, or choose one with --frame")
        else:
            xrays.append(io.open_run(path, frames=[frame], **options)[0])
        if xrays[-1].camera is None and set(options) & set(Given._fields):
            raise ValueError(f"{path}: the X-ray has no camera: {xrays[-1].missing}")
    return with_limits(arguments, xrays)


def with_limits(arguments: argparse.Namespace, xrays: Sequence[Xray]) -> list[Xray]:
    """One X-ray of each file, with the limits of `--within` on its camera."""
    limited = []
    for xray, limits in zip(xrays, _for_each(arguments, "within"), strict=True):
        if limits and _HEADER in limits and limits != [_HEADER] * 3:
            raise ValueError(f"--within takes three numbers, or '{_HEADER}' three times")
        if xray.camera is not None and limits and _HEADER not in limits:
            xray = xray.with_camera(xray.camera.within(*limits))
        limited.append(xray)
    return limited


def runs_from(arguments: argparse.Namespace) -> list[Run]:
    """All frames of each file of `add_xrays`, or those of `--frame`, decoded when indexed."""
    frames = frames_from(arguments)
    return [
        io.open_run(path, frames=frames, **options)
        for path, options in zip(arguments.xrays, reading_from(arguments), strict=True)
    ]


def frames_from(arguments: argparse.Namespace) -> list[int] | None:
    """The frames of every run that `--frame` lists, or None for all."""
    if _HEADER in (arguments.frame or []):
        raise ValueError("here --frame lists the frames of every run, so it takes only numbers")
    return arguments.frame


def reading_from(arguments: argparse.Namespace) -> list[dict[str, Any]]:
    """For each X-ray, the arguments of `read_xray` that the options give it, except `frame`."""
    reading: list[dict[str, Any]] = [{} for _ in arguments.xrays]
    for name in ("camera", "mask_frame", "encoding", *Given._fields):
        if not getattr(arguments, name):
            continue
        for options, value in zip(reading, _for_each(arguments, name), strict=True):
            if value not in (_HEADER, [_HEADER] * 3):
                options[name] = value
    for name in ("primary", "secondary", "gantry"):
        if len(reading) > 1 and name in reading[0] and len(getattr(arguments, name)) == 1:
            _check_shared_angle(arguments.xrays, name)
    for view, options in enumerate(reading):
        path = options.get("camera")
        if path and (path.suffix.lower() in CAMERAS_SUFFIXES or is_jointtrack(existing(path))):
            options["camera"] = _stored_camera(arguments, path, view)
    return reading


def add_camera(parser: argparse.ArgumentParser) -> None:
    """Add the options for a view that no X-ray gives: a camera file, or a C-arm."""
    add = parser.add_argument_group("the view").add_argument
    add("--camera", type=Path, metavar="FILE", help="JSON or a 3x4 matrix, in place of a C-arm")
    add(
        "--shape",
        type=int,
        nargs=2,
        metavar=("ROWS", "COLUMNS"),
        help="the size in pixels (default: 256 256)",
    )
    _add_carm(add, "1100", "750", "a 300 mm detector", "0", "the volume's center")


def camera_from(arguments: argparse.Namespace, volume: Volume, pose: Pose | None = None) -> Camera:
    """The camera of `add_camera`."""
    given = {name: value for name in _CARM if (value := getattr(arguments, name)) is not None}
    shape = arguments.shape and tuple(arguments.shape)
    if arguments.camera is not None:
        if given:
            raise ValueError(f"--camera gives the whole view, so it takes no --{next(iter(given))}")
        camera = io.read_camera(arguments.camera, shape)
        return camera if shape in (None, camera.shape) else camera.resize(shape)
    shape = shape or (256, 256)
    center = volume.center if pose is None else pose.apply(volume.center)
    usual = {"sdd": 1100, "sod": 750, "spacing": 300 / max(*shape, 1), "isocenter": center}
    return Camera.carm(shape=shape, **(usual | given))


def _stored_camera(arguments: argparse.Namespace, path: Path, view: int) -> Camera:
    """A file's one camera or, of its several, that in this X-ray's place."""
    shape, advice = None, ", or write each camera with jaxfluoro register --write-camera"
    if is_jointtrack(path):
        shape, advice = io.open_run(arguments.xrays[view], mask_frame=None)[0].image.shape, ""
    frames = set(arguments.frame or ()) - {_HEADER}
    cameras = io.read_cameras(
        path,
        shape,
        frame=frames.pop() if len(frames) == 1 else None,
        allow_failed=getattr(arguments, "allow_failed", False),
    )
    if len(cameras) not in (1, len(arguments.xrays)):
        raise ValueError(
            f"{path} holds {len(cameras)} cameras for {len(arguments.xrays)} X-rays; give the same "
            f"X-rays in their order{advice}"
        )
    return cameras[view % len(cameras)]


def _add_carm(add: Any, sdd: str, sod: str, spacing: str, angle: str, isocenter: str) -> None:
    """The options of `Camera.carm`; the arguments describe their defaults."""
    add("--sdd", type=float, metavar="MM", help=f"from the source to the detector (default: {sdd})")
    add(
        "--sod", type=float, metavar="MM", help=f"from the source to the isocenter (default: {sod})"
    )
    add(
        "--spacing",
        type=_spacing,
        metavar="MM",
        help="the distance between pixels on the detector, such as 0.3, or 0.3x0.4 for rows x "
        f"columns (default: {spacing})",
    )
    add(
        "--primary",
        type=float,
        metavar="DEGREES",
        help=f"the C-arm's angle toward the patient's left, LAO (default: {angle})",
    )
    add(
        "--secondary",
        type=float,
        metavar="DEGREES",
        help=f"the C-arm's angle toward the head, cranial (default: {angle})",
    )
    add(
        "--isocenter",
        type=float,
        nargs=3,
        metavar=("X", "Y", "Z"),
        help=f"the point that the C-arm turns about, in LPS mm (default: {isocenter})",
    )


def _spacing(text: str) -> float | list[float]:
    return [float(part) for part in text.split("x")] if "x" in text else float(text)


def _frame_or_none(text: str) -> int | None:
    return None if text == "none" else int(text)


def _for_each(arguments: argparse.Namespace, name: str) -> list[Any]:
    values, count = getattr(arguments, name) or [None], len(arguments.xrays)
    if len(values) not in (1, count):
        raise ValueError(
            f"--{name.replace('_', '-')} is given {len(values)} times for {count} X-rays; give it "
            "once, or once for each"
        )
    return values * (count // len(values))


def _check_shared_angle(paths: list[Path], name: str) -> None:
    """Refuse one angle for X-rays that were taken at several."""
    frames = []
    for path in paths:
        with naming(existing(path)):
            frames.append(frames_in(existing(path))[0])
    if differ_in(frames, name):
        raise ValueError(
            f"--{name} is given once for X-rays whose headers state different angles; give it once "
            f"for each, with '{_HEADER}' for those to leave as they are"
        )
