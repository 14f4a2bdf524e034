"""What the commands share: arguments for volumes, X-rays, cameras and poses, and error reports.

Each `add_X(parser)` has an `X_from(arguments)` that reads what it added.
"""

import argparse
import sys
import warnings
from collections.abc import Callable
from typing import Any, NoReturn

import numpy as np

from ..io.poses import camera_to_json
from ..registration.result import Result
from .outputs import check_outputs as check_outputs
from .outputs import check_suffix as check_suffix
from .starts import add_pose as add_pose
from .starts import pose_from as pose_from
from .views import add_camera as add_camera
from .views import add_xrays as add_xrays
from .views import camera_from as camera_from
from .views import runs_from as runs_from
from .views import with_limits as with_limits
from .views import xrays_from as xrays_from
from .volumes import add_volume as add_volume
from .volumes import volume_from as volume_from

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
    """Print one line on standard error. Control characters, which files may hold, become "?"."""
    line = "".join(c if c.isprintable() else "?" for c in " ".join(str(message).split()))
    print(f"jaxfluoro: {kind}: {line}", file=sys.stderr)


def notes_of(result: Result) -> dict[str, Any]:
    """The fields of a pose's JSON that describe the registration that found it."""
    notes: dict[str, Any] = {"ok": bool(result.ok), "message": result.message}
    for name in ("score", "center", "covariance"):
        notes[name] = for_json(getattr(result, name))
    return notes | {"cameras": [camera_to_json(camera) for camera in result.cameras]}


def for_json(array: Any) -> Any:
    """An array as lists for JSON, or None if it is not finite, since JSON has no NaN."""
    values = np.asarray(array, float)
    return values.tolist() if np.isfinite(values).all() else None
