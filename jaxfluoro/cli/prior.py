"""`jaxfluoro prior`."""

import argparse
from pathlib import Path
from typing import Any

import jax

from .. import io
from ..registration.learn_prior import learn_prior, simulate_prior
from . import common


def add_commands(subparsers: Any) -> None:
    """Add `prior`."""
    about = "learn how DRR and X-ray values pair up at the true pose, for `register --prior`"
    parser = common.add_command(subparsers, "prior", about, run)
    common.add_volume(parser, labeled=False)
    common.add_xrays(parser)
    add = parser.add_argument
    add(
        "-o",
        "--output",
        type=Path,
        default=Path("prior.npz"),
        help="the prior (default: %(default)s)",
    )
    common.add_pose(parser, "the true pose, or with --simulate a rough one")
    add("--simulate", action="store_true", help="use only the cameras, and simulate the pixels")
    add("--seed", type=int, help="the seed of the noise, with --simulate (default: 0)")


def run(arguments: argparse.Namespace) -> None:
    """Learn and save."""
    common.check_outputs(arguments, "output")
    if arguments.seed is not None and not arguments.simulate:
        raise ValueError("--seed chooses the simulated noise, so it needs --simulate")
    if arguments.simulate and (arguments.encoding or arguments.mask_frame):
        raise ValueError("--simulate uses no pixels, so it takes no --encoding or --mask-frame")
    pose = common.pose_from(arguments)
    if pose is None:
        raise ValueError("a prior is learned at a known pose; give one with --pose")
    xrays, volume = common.xrays_from(arguments), common.volume_from(arguments)
    if arguments.simulate:
        cameras = [xray.require_camera() for xray in xrays]
        prior = simulate_prior(volume, cameras, pose, key=jax.random.key(arguments.seed or 0))
    else:
        prior = learn_prior(volume, xrays, pose)
    io.save(arguments.output, prior)
    print(f"Wrote {arguments.output}: {prior}")
