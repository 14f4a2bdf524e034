"""`jaxfluoro learn`."""

import argparse
from pathlib import Path
from typing import Any

import jax

from .. import io
from ..segmentation import ViewRange, learn_signatures
from . import common


def add_commands(subparsers: Any) -> None:
    """Add `learn`."""
    about = "learn from a CT which tissues lie behind each pixel value near one view, for `segment`"
    parser = common.add_command(subparsers, "learn", about, run)
    common.add_volume(parser, labeled=False)
    parser.add_argument(
        "-o",
        "--output",
        type=Path,
        default=Path("signatures.npz"),
        help="what was learned, the signatures (default: %(default)s)",
    )
    common.add_pose(parser, "the volume's pose")
    common.add_camera(parser)
    add, usual = parser.add_argument_group("learning").add_argument, ViewRange()
    add(
        "--views",
        type=int,
        help="the number of simulated training views (default: 80, or 160 with --primary-range or "
        "--secondary-range)",
    )
    for flag, default, purpose in (
        ("--source", usual.source, "how far the source moves between training views, in mm"),
        ("--tilt", usual.tilt, "how far the detector tilts about each axis, in degrees"),
        ("--degrees", usual.degrees, "how far the patient turns about each axis, in degrees"),
        ("--mm", usual.mm, "how far the patient shifts along each axis, in mm"),
        ("--primary-range", 0.0, "how far the C-arm turns from --primary, in degrees"),
        ("--secondary-range", 0.0, "how far it turns from --secondary, in degrees"),
        ("--bins", 50, "the number of bins of HU in the histogram of each ray"),
        ("--levels", 500, "the number of bins of pixel values"),
        ("--steps", 3600, "the number of steps for which the network is trained"),
        ("--seed", 0, "the seed of the random numbers"),
    ):
        add(flag, type=type(default), default=default, help=f"{purpose} (default: {default:g})")


def run(arguments: argparse.Namespace) -> None:
    """Learn and save."""
    from tqdm import tqdm

    common.check_outputs(arguments, "output")
    view_range = ViewRange(
        *(getattr(arguments, name) for name in ("source", "tilt", "degrees", "mm")),
        primary=arguments.primary_range,
        secondary=arguments.secondary_range,
        isocenter=arguments.isocenter,
    )
    pose, volume = common.pose_from(arguments), common.volume_from(arguments)
    camera = common.camera_from(arguments, volume, pose)
    bars: dict[str, Any] = {}

    def progress(stage: str, done: int, total: int) -> None:
        if stage not in bars:
            bars[stage] = tqdm(desc=stage, total=total, disable=None)
        bars[stage].update(done - bars[stage].n)
        if done == total:
            bars[stage].close()

    sizes = {name: getattr(arguments, name) for name in ("views", "bins", "levels", "steps")}
    key = jax.random.key(arguments.seed)
    learned = learn_signatures(
        volume, camera, pose, key=key, view_range=view_range, progress=progress, **sizes
    )
    io.save(arguments.output, learned)
    paths, clustroids = int(learned.weights.sum()), int(learned.k.sum())
    print(f"Wrote {arguments.output}: {clustroids:,} clustroids from {paths:,} paths")
