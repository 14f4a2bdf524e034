"""`jaxfluoro bodies`."""

import argparse
from pathlib import Path
from typing import Any

from .. import io
from ..motion.warping import displacement_field, warp
from ..registration.bodies import register_bodies
from . import common, reports, several
from .landmarks import add_body_landmarks, add_landmarks, body_landmarks_from, landmarks_from
from .method import add_method
from .named import refuse
from .progress import showing_searches
from .starts import starts_from
from .volumes import volumes_from


def add_commands(subparsers: Any) -> None:
    """Add `bodies`."""
    about = "find a pose for each of several labels of a CT, or of several volumes and meshes"
    parser = common.add_command(subparsers, "bodies", about, run)
    group = several.add_bodies(parser, "--labels", "--bodies")
    add = parser.add_argument
    add("-o", "--output", type=Path, default=Path("poses.json"), help="default: poses.json")
    about = "also write the CT in its new posture: .nii or .nii.gz"
    add("--warped", type=Path, metavar="FILE", help=about)
    about = "also write that displacement field, for 3D Slicer: .nrrd, .nii, .nii.gz or .h5"
    add("--field", type=Path, metavar="FILE", help=about)
    add("--no-search", action="store_true", help="only refine each body")
    add_landmarks(parser)
    add_body_landmarks(group)
    reports.add_report(parser)
    add_method(parser, paths=False, parts=False)


def run(arguments: argparse.Namespace) -> int:
    """Register and write. The exit status is 1 if any pose cannot be trusted."""
    several.sort_positionals(arguments)
    keys = list(arguments.body or arguments.labels or ())
    if not keys:
        raise ValueError("give the bodies: --labels of --label-map, or each as --body NAME=FILE")
    if arguments.body:
        refuse(arguments, ("warped", "field"), "{} is for the labels of one CT, not for --body")
        refuse(arguments, ("landmarks", "clicks"), "{} is for one CT; give --body-landmarks")
    elif arguments.landmarks:
        refuse(arguments, ["body_landmarks"], "give --landmarks or {}, not both")
    common.check_outputs(arguments, "output", "warped", "field", "report")
    reports.check_report(arguments)
    common.check_suffix(arguments.output, ".json")
    common.check_suffix(arguments.warped, ".nii", ".nii.gz")
    common.check_suffix(arguments.field, ".nrrd", ".nii", ".nii.gz", ".h5")
    options = several.options_from(arguments, True) | {"labels": arguments.labels}
    options["landmarks"] = landmarks_from(arguments) or body_landmarks_from(arguments, keys)
    starts, xrays = starts_from(arguments, keys), common.xrays_from(arguments)
    volume: Any = (
        volumes_from(arguments, arguments.body) if arguments.body else common.volume_from(arguments)
    )
    with showing_searches():
        results = register_bodies(volume, xrays, starts, **options)

    entries: list[several.Entry] = [(result, key, None) for key, result in results.items()]
    several.write_entries(arguments.output, entries)
    written = [arguments.output]
    if all(result.ok for result in results.values()):
        if arguments.warped:
            io.write_volume(arguments.warped, warp(volume, results))
        if arguments.field:
            io.write_field(arguments.field, displacement_field(volume, results))
        written += filter(None, (arguments.warped, arguments.field))
    elif arguments.warped or arguments.field:
        common.say("warning", "the warped CT and its field are written only if every label is ok")
    written += reports.write_if_asked(arguments, volume, xrays, results)
    kind = "bodies" if arguments.body else "labels"
    return several.summarize(entries, kind, written, several.advice_on_starts(keys, starts))
