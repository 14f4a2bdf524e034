"""`jaxfluoro segment`."""

import argparse
from pathlib import Path
from typing import Any

import numpy as np

from .. import io
from ..io.files import existing, naming
from ..io.pictures import read_picture
from ..plot.common import panels, write_figure
from ..plot.segmentation import tissues
from ..segmentation import Signatures, segment
from ..segmentation.calculation import METHODS
from . import common


def add_commands(subparsers: Any) -> None:
    """Add `segment`."""
    about = "find the mm of air, soft tissue and bone behind each pixel of an X-ray"
    parser = common.add_command(subparsers, "segment", about, run)
    parser.epilog = "The exit status is 1 if the X-ray is far outside the training views."
    parser.add_argument("signatures", type=Path, help="the file that `learn` wrote")
    common.add_xrays(parser, 1)
    parser.add_argument(
        "-o",
        "--output",
        type=Path,
        default=Path("tissues.nii.gz"),
        help="NIfTI slices: air, soft tissue, bone (mm), uncertainty (HU), 1 where known, and "
        "1 where foreign (default: %(default)s)",
    )
    parser.add_argument(
        "--method",
        choices=METHODS,
        default="context",
        metavar="NAME",
        help="how a pixel's tissues are inferred: %(choices)s (default: %(default)s)",
    )
    about = (
        "a mask of foreign objects, such as instruments, that the CT lacks: a NIfTI map or a "
        "picture that is above half of its range there"
    )
    parser.add_argument("--foreign", type=Path, metavar="FILE", help=about)
    parser.add_argument("--figure", type=Path, metavar="FILE", help="also draw the maps")
    parser.add_argument(
        "--save", type=Path, metavar="FILE", help="also save the whole result, for jf.load"
    )


def run(arguments: argparse.Namespace) -> int:
    """Segment and write."""
    from tqdm import tqdm

    common.check_outputs(arguments, "output", "figure", "save")
    signatures, (xray,) = io.load(arguments.signatures, Signatures), common.xrays_from(arguments)
    foreign = None if arguments.foreign is None else _read_foreign(arguments.foreign)
    with tqdm(desc="segmenting", total=2, leave=False, disable=None) as bar:
        fuzzy = segment(signatures, xray, arguments.method, foreign=foreign)
        names = ("air", "soft_tissue", "bone", "uncertainty", "known", "foreign")
        maps = np.dstack([getattr(fuzzy, name) for name in names])
        bar.update()
        io.write_maps(arguments.output, maps)
        if arguments.save is not None:
            io.save(arguments.save, fuzzy)
        if arguments.figure is not None:
            figure, axes = panels(2, 2)
            tissues(fuzzy, axes=axes)
            write_figure(arguments.figure, figure)
        bar.update()
    print(f"Wrote {arguments.output}" + (f": {fuzzy.message}" if fuzzy.ok else ""))
    if not fuzzy.ok:
        common.say("warning", fuzzy.message)
    return int(not fuzzy.ok)


def _read_foreign(path: Path) -> np.ndarray:
    """A mask from 0 to 1, from a picture or the first slice of a file of `write_maps`."""
    if path.name.lower().endswith((".nii", ".nii.gz")):
        return np.asarray(io.read_volume(path, unit="attenuation").values)[..., 0].T
    with naming(path):
        values = read_picture(existing(path), 0)[0].values
    return values / max(values.max(), 1)
