"""`jaxfluoro track` and `jaxfluoro bodies`: the commands that find several poses."""

import argparse
import json
from collections.abc import Iterator, Mapping
from pathlib import Path
from typing import Any

import jax
import numpy as np

from .. import io
from ..batch.chunks import progress_bar
from ..projection.prepared import prepare
from ..registration.bodies import register_bodies
from ..registration.result import Result
from ..registration.tracking import track
from . import common
from .method import add_method, method_from


def add_commands(subparsers: Any) -> None:
    """Add `track` and `bodies`."""
    parser = _add(
        subparsers, "track", "follow a volume through runs of frames, a file for each view", _track
    )
    parser.add_argument("--labels", type=int, nargs="+", help="track only these labels")
    parser.add_argument("--no-search", action="store_true", help="do not search when lost")
    add_method(parser, paths=False)
    parser = _add(
        subparsers, "bodies", "find a pose for each of several labels of --label-map", _bodies
    )
    parser.add_argument("--labels", type=int, nargs="+", required=True, help="the bodies")
    parser.add_argument("--no-search", action="store_true", help="only refine each body")


def _add(subparsers: Any, name: str, about: str, run: Any) -> argparse.ArgumentParser:
    parser = common.add_command(subparsers, name, about, run)
    common.add_volume(parser)
    common.add_xrays(parser, refines=True)
    common.add_pose(parser, "the start (default: anywhere)")
    parser.add_argument(
        "-o", "--output", type=Path, default=Path("poses.json"), help="default: poses.json"
    )
    return parser


def _track(arguments: argparse.Namespace) -> int:
    _check_output(arguments)
    runs = common.runs_from(arguments)
    if len({len(run) for run in runs}) > 1:
        raise ValueError(f"the runs differ in length: {[len(run) for run in runs]} frames")
    ready = prepare(common.volume_from(arguments))
    options = method_from(arguments, ready, []) | _search(arguments) | {"labels": arguments.labels}
    start, numbers = common.pose_from(arguments), arguments.frame or range(len(runs[0]))
    with progress_bar(len(numbers), len(numbers) > 1) as bar:

        def frames() -> Iterator[Any]:
            for frame in zip(*runs, strict=True):
                yield common.with_limits(arguments, frame)
                bar.update()

        results = track(ready, frames(), start, **options)
    return _write(
        arguments.output, "frame", dict(zip(numbers, jax.device_get(results), strict=True))
    )


def _bodies(arguments: argparse.Namespace) -> int:
    _check_output(arguments)
    volume, xrays = common.volume_from(arguments), common.xrays_from(arguments)
    start = common.pose_from(arguments)
    results = register_bodies(volume, xrays, start, labels=arguments.labels, **_search(arguments))
    return _write(arguments.output, "label", results)


def _search(arguments: argparse.Namespace) -> dict[str, Any]:
    return {"search": None} if arguments.no_search else {}


def _check_output(arguments: argparse.Namespace) -> None:
    common.check_outputs(arguments, "output")
    common.check_suffix(arguments.output, ".json")


def _write(path: Path, kind: str, results: Mapping[int, Result]) -> int:
    """Write a JSON list of the poses. The exit status is 1 if any cannot be trusted."""
    rows = [
        {kind: number, "world_from_volume": np.asarray(result.pose.matrix, float).tolist()}
        | common.notes_of(result)
        for number, result in results.items()
    ]
    with io.replacing(path) as scratch:
        scratch.write_text(json.dumps(rows, indent=1) + "\n")
    failed = [row for row in rows if not row["ok"]]
    print(f"{len(rows) - len(failed)} of {len(rows)} {kind}s are ok. Wrote {path}")
    if failed:
        common.say("error", f"{kind} {failed[0][kind]}: {failed[0]['message']}")
    return int(bool(failed))
