"""What `bodies` and `track` share: the options for several bodies, and the list of poses."""

import argparse
import json
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

import numpy as np

from .. import io
from ..registration.result import Result
from . import common
from .method import method_from
from .named import add_named, refuse
from .volumes import is_mesh

#: A result, the key of its body (None for a lone volume) and its frame (None outside a run).
type Entry = tuple[Result, Any, int | None]


def add_bodies(parser: argparse.ArgumentParser, *label_flags: str) -> Any:
    """Add the volume, the X-rays and the options for several bodies, whose group is returned."""
    common.add_volume(parser)
    common.add_xrays(parser, "*", refines=True)
    common.add_pose(parser, "the starting pose (default: search everywhere)")
    about = (
        "A body is a rigid part with a pose of its own: a label in one CT's label map, or a "
        "separate volume or mesh. With --body, leave out the volume before the X-rays; --unit and "
        "--material then also take NAME=VALUE."
    )
    group = parser.add_argument_group("several bodies", about)
    about = "values in --label-map, each of which is a body with a pose of its own"
    group.add_argument(*label_flags, type=int, nargs="+", metavar="LABEL", help=about)
    about = "a body's name and its volume or mesh; give it once for each body"
    add_named(group.add_argument, "--body", "NAME=FILE", about, Path)
    about = "the starting pose of the body with this name or label, in place of --pose"
    add_named(group.add_argument, "--start", "NAME=FILE", about, Path)
    about = "how firmly a CT's bones that touch are held together; 0 frees them (default: 1)"
    group.add_argument("--joints", type=float, metavar="STIFFNESS", help=about)
    return group


def sort_positionals(arguments: argparse.Namespace) -> None:
    """With `--body`, what argparse took for the volume is the first X-ray."""
    if arguments.body:
        names = "labels", "bodies", "label_map", "segments", "joints"
        refuse(arguments, names, "{} is for the labels of one CT, and cannot go with --body")
        if is_mesh(arguments.volume):
            raise ValueError(f"give every body by name, as in --body NAME={arguments.volume}")
        arguments.xrays, arguments.volume = [arguments.volume, *arguments.xrays], None
    if not arguments.xrays:
        raise ValueError(f"give one or more X-rays after the volume {arguments.volume}")


def options_from(arguments: argparse.Namespace, are_several: bool) -> dict[str, Any]:
    """The keyword arguments of `register_bodies` or `track`."""
    options = method_from(arguments, None, [])
    if are_several:
        refuse(arguments, ("target", "radius"), "{} chooses a part of one volume, not of several")
        del options["target"], options["radius"]
    if arguments.joints is not None:
        options["joints"] = arguments.joints
    return options | ({"search": None} if arguments.no_search else {})


def write_entries(path: Path, entries: Sequence[Entry]) -> None:
    """Write a JSON list of the poses."""
    rows = []
    for result, key, frame in entries:
        heads = {"frame": frame, "name" if isinstance(key, str) else "label": key}
        row = {name: value for name, value in heads.items() if value is not None}
        row["world_from_volume"] = np.asarray(result.pose.matrix, float).tolist()
        rows.append(row | common.notes_of(result))
    with io.replacing(path) as scratch:
        scratch.write_text(json.dumps(rows, indent=1) + "\n")


def summarize(
    entries: Sequence[Entry], kind: str, written: Sequence[Path], advice: Mapping[Any, str]
) -> int:
    """Say what was written, and each body's first failure. The exit status is 1 if there is one.

    A body whose first entry failed gets its `advice`, if it has any, in place of the message.
    """
    good = sum(bool(result.ok) for result, *_ in entries)
    print(f"{good} of {len(entries)} {kind} are ok. Wrote {', '.join(map(str, written))}")
    for body in dict.fromkeys(key for _, key, _ in entries):
        own = [(result, frame) for result, key, frame in entries if key == body]
        for index, (result, frame) in enumerate(own):
            if not result.ok:
                name = f"label {body}" if isinstance(body, int) else body
                when = None if frame is None else f"frame {frame}"
                place = ", ".join(filter(None, (name, when)))
                words = result.message
                if index == 0 and body in advice:
                    words = f"{words.partition('. ')[0]}. {advice[body]}"
                common.say("error", f"{place}: {words}")
                break
    return int(good < len(entries))


def advice_on_starts(keys: Sequence[Any], starts: Any) -> dict[Any, str]:
    """The advice for each separate body that had no starting pose, in case it is not found."""
    if starts is not None and not isinstance(starts, Mapping):
        return {}
    words = "It had no start, and a search alone can go wrong. Give a rough pose with --start"
    unstarted = (key for key in keys if isinstance(key, str) and key not in (starts or {}))
    return {key: f"{words} {key}=FILE" for key in unstarted}
