"""What the commands share: arguments for volumes, X-rays, cameras and poses, and error reports.

Each `add_X(parser)` has an `X_from(arguments)` that reads what it added.
"""

import argparse
import sys
import warnings
from collections.abc import Callable
from pathlib import Path
from typing import Any, NoReturn

import numpy as np

from .. import io
from ..geometry.camera import Camera
from ..geometry.pose import Pose
from ..geometry.volume import Volume
from ..geometry.xray import Xray
from ..io.pixels import ENCODINGS
from ..registration.result import Result

_CARM = ("sdd", "sod", "spacing", "primary", "secondary", "isocenter")


class Parser(argparse.ArgumentParser):
    """A parser whose errors take one line."""

    def error(self, message: str) -> NoReturn:
        self.exit(2, f"{self.prog}: error: {message} (see {self.prog} --help)\n")


def add_command(
    subparsers: Any, name: str, about: str, run: Callable[[argparse.Namespace], int | None]
) -> argparse.ArgumentParser:
    """Add a command, and return its parser. `run` may return an exit status."""
    parser = subparsers.add_parser(name, help=about, description=about)
    parser.set_defaults(run=run)
    return parser


def reporting(run: Callable[[argparse.Namespace], Any], arguments: argparse.Namespace) -> int:
    """Run a command, with one line on standard error for each warning and for bad input."""
    with warnings.catch_warnings():
        warnings.showwarning = lambda message, *_, **__: say("warning", message)
        try:
            return run(arguments) or 0
        except (ValueError, OSError, MemoryError) as error:
            say("error", str(error) or "out of memory")
            return 2
        except KeyboardInterrupt:
            return 130


def say(kind: str, message: object) -> None:
    """Print one line on standard error. Text from a file cannot steer the terminal."""
    line = "".join(c if c.isprintable() else "?" for c in " ".join(str(message).split()))
    print(f"jaxfluoro: {kind}: {line}", file=sys.stderr)


def add_volume(parser: argparse.ArgumentParser) -> None:
    """Add the positional VOLUME, and the options for reading it."""
    parser.add_argument(
        "volume", type=Path, help="a CT: DICOM folder, NIfTI, NRRD, MetaImage, TIFF"
    )
    add = parser.add_argument_group("reading the volume").add_argument
    add("--unit", help="hu, hu+1024 or attenuation (default: told from the file)")
    add("--series", help="the series' number or UID, in a DICOM folder with several")
    add("--voxel-size", type=float, nargs=3, metavar=("X", "Y", "Z"), help="mm, for TIFF and .npy")
    add("--label-map", type=Path, metavar="FILE", help="a label map, on any grid")


def volume_from(arguments: argparse.Namespace) -> Volume:
    """The volume of `add_volume`."""
    return io.read_volume(
        arguments.volume,
        unit=arguments.unit,
        series=arguments.series,
        spacing=arguments.voxel_size,
        labels=arguments.label_map,
    )


def add_xrays(parser: argparse.ArgumentParser, nargs: str | int = "+") -> None:
    """Add the positional XRAY files, and the options for their pixels and cameras."""
    parser.add_argument(
        "xrays", type=Path, nargs=nargs, metavar="xray", help="DICOM, PNG, JPEG or TIFF"
    )
    add = parser.add_argument_group("reading the X-rays").add_argument
    add("--camera", type=Path, action="append", metavar="FILE", help="once, or once for each X-ray")
    add("--frame", type=int, action="append", help="of a run, from 0; once, or once for each X-ray")
    add(
        "--mask-frame",
        type=lambda text: None if text == "none" else text if text == "header" else int(text),
        default="header",
        metavar="FRAME",
        help="the frame to subtract, or none (default: as the header says)",
    )
    add("--encoding", choices=ENCODINGS, help="default: the header's; intensity for a picture")
    told = "the header's"
    _add_carm(add, told, told, told, told, "0 0 0")
    add("--orientation", metavar="LF", help="the patient's directions to the right and down")
    add("--position", metavar="HFS", help="how the patient lies, for an RT image")


def xrays_from(arguments: argparse.Namespace) -> list[Xray]:
    """The X-rays of `add_xrays`, one from each file."""
    cameras, frames = _for_each(arguments, "camera"), _for_each(arguments, "frame")
    return [
        io.read_xray(path, camera, frame=frame, **_reading(arguments))
        for path, camera, frame in zip(arguments.xrays, cameras, frames, strict=True)
    ]


def runs_from(arguments: argparse.Namespace) -> list[list[Xray]]:
    """All frames of each file of `add_xrays`, or those of `--frame`."""
    return [
        io.read_run(path, camera, frames=arguments.frame, **_reading(arguments))
        for path, camera in zip(arguments.xrays, _for_each(arguments, "camera"), strict=True)
    ]


def check_outputs(arguments: argparse.Namespace, *names: str) -> None:
    """Before any work, refuse the outputs of these options if they would overwrite an input."""
    paths = [
        (name, path)
        for name, value in vars(arguments).items()
        for path in (value if isinstance(value, list) else [value])
        if isinstance(path, Path)
    ]
    for name, path in paths:
        if name in names:
            if sum(other.resolve() == path.resolve() for _, other in paths) > 1:
                raise ValueError(f"{path} would be overwritten; give --{name} another name")
            if not path.resolve().parent.is_dir():
                raise FileNotFoundError(f"{path}: the folder to write into does not exist")


def check_suffix(path: Path | None, *suffixes: str) -> None:
    """Before any work, refuse an output in a format that cannot be written."""
    if path is not None and path.suffix.lower() not in suffixes:
        raise ValueError(f"{path}: the name must end in {' or '.join(suffixes)}")


def add_camera(parser: argparse.ArgumentParser) -> None:
    """Add the options for a view that no X-ray gives: a camera file, or a C-arm."""
    add = parser.add_argument_group("the view").add_argument
    add("--camera", type=Path, metavar="FILE", help="JSON or a 3x4 matrix, in place of a C-arm")
    add("--shape", type=int, nargs=2, metavar=("ROWS", "COLUMNS"), help="default: 256 256")
    _add_carm(add, "1100", "750", "a 300 mm detector", "0", "the volume's center")


def camera_from(arguments: argparse.Namespace, volume: Volume, pose: Pose | None = None) -> Camera:
    """The camera of `add_camera`."""
    given = _carm_from(arguments)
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


def add_pose(parser: argparse.ArgumentParser, purpose: str, flag: str = "--pose") -> None:
    """Add an option for a pose file; `purpose` opens its help."""
    parser.add_argument(
        flag, type=Path, metavar="FILE", help=f"{purpose}: JSON, ITK transform or 4x4 matrix"
    )


def pose_from(arguments: argparse.Namespace, name: str = "pose") -> Pose | None:
    """The pose of `add_pose`, if one was given."""
    path = getattr(arguments, name)
    return None if path is None else io.read_pose(path)


def notes_of(result: Result) -> dict[str, Any]:
    """What a pose's JSON says of the registration that found it."""
    notes: dict[str, Any] = {"ok": bool(result.ok), "message": result.message}
    for name in ("score", "center", "covariance"):
        values = np.asarray(getattr(result, name), float)
        notes[name] = values.tolist() if np.isfinite(values).all() else None  # JSON has no NaN.
    return notes


def _add_carm(add: Any, sdd: str, sod: str, spacing: str, angle: str, isocenter: str) -> None:
    """The options of `Camera.carm`; the arguments describe their defaults."""
    add("--sdd", type=float, metavar="MM", help=f"source to detector (default: {sdd})")
    add("--sod", type=float, metavar="MM", help=f"source to isocenter (default: {sod})")
    add(
        "--spacing",
        type=lambda text: [float(part) for part in text.split("x")],
        metavar="MM",
        help=f"between pixels, such as 0.3, or 0.3x0.4 for rows x columns (default: {spacing})",
    )
    add("--primary", type=float, metavar="DEGREES", help=f"LAO is positive (default: {angle})")
    add(
        "--secondary", type=float, metavar="DEGREES", help=f"cranial is positive (default: {angle})"
    )
    add(
        "--isocenter",
        type=float,
        nargs=3,
        metavar=("X", "Y", "Z"),
        help=f"in LPS mm (default: {isocenter})",
    )


def _carm_from(arguments: argparse.Namespace) -> dict[str, Any]:
    given = {name: value for name in _CARM if (value := getattr(arguments, name)) is not None}
    if len(given.get("spacing", ())) == 1:
        given["spacing"] = given["spacing"][0]
    return given


def _for_each(arguments: argparse.Namespace, name: str) -> list[Any]:
    values, count = getattr(arguments, name) or [None], len(arguments.xrays)
    if len(values) not in (1, count):
        raise ValueError(f"--{name} is given {len(values)} times for {count} X-rays")
    return values * (count // len(values))


def _reading(arguments: argparse.Namespace) -> dict[str, Any]:
    names = ("mask_frame", "encoding", "orientation", "position")
    return {name: getattr(arguments, name) for name in names} | _carm_from(arguments)
