"""`jaxfluoro calibrate`."""

import argparse
from pathlib import Path
from typing import Any

import numpy as np

from .. import io
from ..geometry.calibration import calibrate
from . import common


def add_commands(subparsers: Any) -> None:
    """Add `calibrate`."""
    about = "fit a camera to known 3D points and the pixels at which an X-ray shows them"
    parser = common.add_command(subparsers, "calibrate", about, run)
    add = parser.add_argument
    add(
        "pairs",
        type=Path,
        help="a table of x, y, z (mm, in the cameras' world), column and row, in that order or "
        "under a header",
    )
    about = "the size of the X-ray in pixels"
    add("--shape", type=int, nargs=2, required=True, metavar=("ROWS", "COLUMNS"), help=about)
    add(
        "-o",
        "--output",
        type=Path,
        default=Path("camera.json"),
        help="the camera (default: %(default)s)",
    )


def run(arguments: argparse.Namespace) -> None:
    """Fit, write, and print how well it fits."""
    common.check_outputs(arguments, "output")
    points, pixels = np.hsplit(
        io.read_table(arguments.pairs, names=("x", "y", "z", "column", "row")), [3]
    )
    camera = calibrate(points, pixels, arguments.shape)
    errors = np.linalg.norm(camera.project(points) - pixels, axis=1)
    io.write_camera(arguments.output, camera)
    print(
        f"Wrote {arguments.output}: {len(errors)} pairs fit to {np.sqrt(np.mean(errors**2)):.2f} "
        f"pixels RMS, and {errors.max():.2f} at worst"
    )
