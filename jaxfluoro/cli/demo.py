"""`jaxfluoro demo`."""

import argparse
from pathlib import Path
from typing import Any

import jax
import numpy as np

from .. import phantoms, plot
from ..geometry.camera import Camera
from ..geometry.errors import mtre
from ..geometry.pose import Pose
from ..geometry.xray import Xray
from ..plot.common import panels, write_figure
from ..projection.detector import Detector
from ..projection.prepared import prepare
from ..projection.render import render
from ..registration.register import register
from . import common

_VIEWS = {"frontal": 0, "lateral": 90}


def add_commands(subparsers: Any) -> None:
    """Add `demo`."""
    about = "register a spine phantom to two simulated X-rays, and draw before and after"
    parser = common.add_command(subparsers, "demo", about, run)
    default = Path("jaxfluoro-demo.png")
    parser.add_argument(
        "-o", "--output", type=Path, default=default, help="the figure (default: %(default)s)"
    )


def run(arguments: argparse.Namespace) -> int:
    """Simulate, register, draw, and print the error."""
    common.check_outputs(arguments, "output")
    common.check_suffix(arguments.output, *common.FIGURE_SUFFIXES)
    print("Simulating two X-rays of a lumbar phantom ...", flush=True)
    ct = prepare(phantoms.lumbar())
    truth, start = Pose.from_euler((4, -3, 5), (9, -7, 10)), Pose.identity()
    xrays = []
    for seed, primary in enumerate(_VIEWS.values()):
        camera = Camera.carm(sdd=1100, sod=750, primary=primary, shape=(256, 256), spacing=1.2)
        pixels = Detector(photons=1e6)(render(ct, camera, truth), key=jax.random.key(seed))
        xrays.append(Xray.from_intensity(pixels, camera))

    print("Registering (the first run also compiles) ...", flush=True)
    result = register(ct, xrays, start, search=None)
    targets = truth.apply(100 * (np.indices((5, 5, 5)).reshape(3, -1).T / 4 - 0.5))
    figure, axes = panels(len(xrays), 2)
    for column, (stage, pose) in enumerate({"Before": start, "After": result.pose}.items()):
        error = f"{float(mtre(pose, truth, targets)):.2f} mm"
        print(f"{stage}: {error} mean error over a 100 mm cube around L3")
        for ax, name, xray in zip(axes[:, column], _VIEWS, xrays, strict=True):
            plot.overlay(ct, xray, pose, ax=ax, title=f"{stage}, {name}: error {error}")
    figure.suptitle("Simulated X-rays of a phantom, under the edges of its CT")
    write_figure(arguments.output, figure)
    print(f"Wrote {arguments.output}")
    if not result.ok:
        common.say("error", result.message)
    return int(not result.ok)
