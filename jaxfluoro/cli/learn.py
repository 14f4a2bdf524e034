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
    about = "learn a CT's signatures from about one viewpoint, for `segment`"
    parser = common.add_command(subparsers, "learn", about, run)
    common.add_volume(parser, labeled=False)
    parser.add_argument(
        "-o", "--output", type=Path, default=Path("signatures.npz"), help="default: %(default)s"
    )
    common.add_pose(parser, "where the volume sits")
    common.add_camera(parser)
    add, paper = parser.add_argument_group("learning").add_argument, ViewRange()
    for flag, default, purpose in (
        ("--views", 80, "the number of training views"),
        ("--source", paper.source, "the most mm that the source moves"),
        ("--tilt", paper.tilt, "the most degrees that the detector tilts about each axis"),
        ("--degrees", paper.degrees, "the most that the patient turns about each axis"),
        ("--mm", paper.mm, "the most that the patient shifts along each axis"),
        ("--bins", 50, "the bins of a path"),
        ("--levels", 500, "the bins of pixel values"),
        ("--steps", 3600, "the network's training steps"),
        ("--seed", 0, "the source of randomness"),
    ):
        add(flag, type=type(default), default=default, help=f"{purpose} (default: {default:g})")


def run(arguments: argparse.Namespace) -> None:
    """Learn and save."""
    from tqdm import tqdm

    common.check_outputs(arguments, "output")
    view_range = ViewRange(arguments.source, arguments.tilt, arguments.degrees, arguments.mm)
    pose, volume = common.pose_from(arguments), common.volume_from(arguments)
    camera = common.camera_from(arguments, volume, pose)
    bars: dict[str, Any] = {}

    def progress(stage: str, done: int, total: int) -> None:
        if stage not in bars:
            bars[stage] = tqdm(desc=stage, total=total)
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
