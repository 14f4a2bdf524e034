"""`jaxfluoro render`."""

import argparse
from pathlib import Path
from typing import Any

from .. import io
from ..projection.render import render
from . import common


def add_commands(subparsers: Any) -> None:
    """Add `render`."""
    about = "simulate an X-ray (a DRR) of a volume, and write it with its camera"
    parser = common.add_command(subparsers, "render", about, run)
    common.add_volume(parser)
    parser.add_argument(
        "-o",
        "--output",
        type=Path,
        default=Path("drr.png"),
        help="a .png, .tif or .dcm file (default: %(default)s)",
    )
    common.add_pose(parser, "the volume's pose")
    parser.add_argument(
        "--labels", type=int, nargs="+", help="render only these labels of --label-map"
    )
    common.add_camera(parser)


def run(arguments: argparse.Namespace) -> None:
    """Render and write."""
    common.check_outputs(arguments, "output")
    pose, volume = common.pose_from(arguments), common.volume_from(arguments)
    camera = common.camera_from(arguments, volume, pose)
    drr = render(volume, camera, pose, labels=arguments.labels)
    if not drr.any():
        raise ValueError("no ray meets the volume; check the pose and the camera's isocenter")
    io.write_image(arguments.output, drr, camera)
    print(f"Wrote {arguments.output}")
