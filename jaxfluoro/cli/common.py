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
from ..geometry.pose import Pose
from ..geometry.volume import Volume
from ..io.poses import camera_to_json
from ..registration.result import Result
from .outputs import check_outputs as check_outputs
from .outputs import check_suffix as check_suffix
from .views import add_camera as add_camera
from .views import add_xrays as add_xrays
from .views import camera_from as camera_from
from .views import runs_from as runs_from
from .views import with_limits as with_limits
from .views import xrays_from as xrays_from

#: The formats that a figure can be written in.
FIGURE_SUFFIXES = (".png", ".jpg", ".pdf", ".svg")


class _Once(argparse.Action):
    """Store an option's value. argparse's own action would drop all but the last of several."""

    def __call__(self, parser: Any, namespace: Any, values: Any, option_string: Any = None) -> None:
        seen = vars(namespace).setdefault("_seen", set())
        if self.dest in seen and values != getattr(namespace, self.dest):
            raise argparse.ArgumentError(self, "give it only once")
        seen.add(self.dest)
        setattr(namespace, self.dest, values)


class Parser(argparse.ArgumentParser):
    """A parser whose errors take one line, and which refuses two values for one option."""

    def __init__(self, *arguments: Any, **options: Any) -> None:
        super().__init__(*arguments, **options)
        self.register("action", None, _Once)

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


def add_volume(parser: argparse.ArgumentParser, labeled: bool = True) -> None:
    """Add the positional VOLUME and its options. A command with `--labels` is `labeled`."""
    parser.add_argument(
        "volume", type=Path, help="a CT: DICOM folder, NIfTI, NRRD, MetaImage, TIFF"
    )
    add = parser.add_argument_group("reading the volume").add_argument
    add("--unit", help="hu, hu+1024 or attenuation (default: told from the file)")
    add("--series", help="the series' number or UID, or a hyperstack's time point or channel")
    add(
        "--voxel-size",
        type=float,
        nargs=3,
        metavar=("X", "Y", "Z"),
        help="mm, if the file lacks it",
    )
    add("--form", choices=("sform", "qform"), help="for a NIfTI whose two forms disagree")
    about = "a label map, on any grid, for --labels" if labeled else argparse.SUPPRESS
    add("--label-map", type=Path, metavar="FILE", help=about)
    about = "the names to keep of a layered .seg.nrrd; later ones cover earlier ones"
    add("--segments", nargs="+", metavar="NAME", help=about if labeled else argparse.SUPPRESS)


def volume_from(arguments: argparse.Namespace) -> Volume:
    """The volume of `add_volume`."""
    if arguments.label_map is not None and not getattr(arguments, "labels", None):
        if "labels" in arguments:
            raise ValueError("--label-map is used only for --labels; choose some, or leave it out")
        raise ValueError("this command uses the whole volume, so it takes no --label-map")
    labels = arguments.label_map
    if arguments.segments is not None:
        if labels is None:
            raise ValueError("--segments chooses among those of --label-map; give one")
        labels = io.read_labels(labels, segments=arguments.segments)
    return io.read_volume(
        arguments.volume,
        unit=arguments.unit,
        series=arguments.series,
        spacing=arguments.voxel_size,
        form=arguments.form,
        labels=labels,
    )


def add_pose(parser: argparse.ArgumentParser, purpose: str, flag: str = "--pose") -> None:
    """Add an option for a pose file; `purpose` opens its help."""
    parser.add_argument(
        flag, type=Path, metavar="FILE", help=f"{purpose}: JSON, ITK transform or 4x4 matrix"
    )
    about = f"take {flag} even from a registration that was not ok"
    parser.add_argument("--allow-failed", action="store_true", help=about)


def pose_from(arguments: argparse.Namespace, name: str = "pose") -> Pose | None:
    """The pose of `add_pose`, if one was given."""
    path = getattr(arguments, name)
    if path is None and arguments.allow_failed:
        raise ValueError(f"--allow-failed is about the file of --{name}; give one")
    return None if path is None else io.read_pose(path, allow_failed=arguments.allow_failed)


def notes_of(result: Result) -> dict[str, Any]:
    """What a pose's JSON says of the registration that found it."""
    notes: dict[str, Any] = {"ok": bool(result.ok), "message": result.message}
    for name in ("score", "center", "covariance"):
        notes[name] = plain(getattr(result, name))
    return notes | {"cameras": [camera_to_json(camera) for camera in result.cameras]}


def plain(array: Any) -> Any:
    """An array as lists for JSON, or None if it is not finite, since JSON has no NaN."""
    values = np.asarray(array, float)
    return values.tolist() if np.isfinite(values).all() else None
