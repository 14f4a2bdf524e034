"""`jaxfluoro track`."""

import argparse
import contextvars
import dataclasses
import sys
from collections.abc import Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from typing import Any

from ..batch.chunks import progress_bar
from ..geometry.xray import Xray
from ..io.run import Run
from ..projection.prepared import prepare
from ..registration.multibody.assembly import prepare_bodies
from ..registration.tracking import track
from . import common, motion, reports, several, trial
from .method import add_method
from .named import refuse
from .progress import showing_searches
from .starts import starts_from
from .views import frames_from
from .volumes import volumes_from


def add_commands(subparsers: Any) -> None:
    """Add `track`."""
    about = (
        "follow one or more bodies through a run of frames for each view, or through an Autoscoper "
        "trial (.cfg) in place of the volume and the X-rays"
    )
    parser = common.add_command(subparsers, "track", about, run)
    several.add_bodies(parser, "--bodies")
    add = parser.add_argument
    about = "the poses, as .json, .tra or .jts; may be given several times (default: poses.json)"
    add("-o", "--output", type=Path, action="append", help=about)
    add("--labels", type=int, nargs="+", help="track these labels of --label-map as one rigid part")
    add("--no-search", action="store_true", help="do not search for a body that is lost")
    motion.add_motion(parser)
    reports.add_report(parser)
    add_method(parser, paths=False)


def run(arguments: argparse.Namespace) -> int:
    """Track and write. The exit status is 1 if any pose cannot be trusted."""
    study = trial.trial_from(arguments) if trial.is_trial(arguments.volume) else None
    if study is None:
        several.sort_positionals(arguments)
        arguments.output = arguments.output or [Path("poses.json")]
    keys: list[Any] = list(study.volumes if study else arguments.body or arguments.bodies or [None])
    is_one = keys == [None]
    if is_one:
        refuse(arguments, ("start", "joints"), "{} is for several bodies; give --bodies or --body")
    else:
        refuse(arguments, ["labels"], "{} chooses one rigid part, so it cannot go with --bodies")
    folder, files = _outputs(arguments, keys)
    joints = motion.joint_options(arguments, keys)
    options = several.options_from(arguments, not is_one)
    if study is None:
        runs = common.runs_from(arguments)
    else:
        runs = [run.choose(frames_from(arguments)) for run in study.runs]
    if len({len(run) for run in runs}) > 1:
        raise ValueError(f"the runs differ in length: {[len(run) for run in runs]} frames")
    starts = common.pose_from(arguments) if is_one else starts_from(arguments, keys)
    if is_one:
        bodies, options["labels"] = prepare(common.volume_from(arguments)), arguments.labels
    elif arguments.bodies:
        bodies = prepare_bodies(common.volume_from(arguments), keys)
    else:
        bodies = study.volumes if study else volumes_from(arguments, arguments.body)
    with (
        progress_bar(len(runs[0]), len(runs[0]) > 1 and sys.stderr.isatty()) as bar,
        showing_searches() as clear,
    ):

        def frames() -> Iterator[list[Xray]]:
            for instant in _read_ahead(runs):
                yield common.with_limits(arguments, instant)
                clear()
                bar.update()

        results = track(bodies, frames(), starts, **options)

    if folder is not None:
        folder.mkdir()
    saved = motion.write_runs(arguments, {None: results} if is_one else results, files, joints)
    shown: Any = saved.runs[None] if is_one else saved.runs
    if study is not None:
        # A trial's bodies are named for their files, which may name the patient.
        bodies, shown = (
            {f"body {number}": by_name[key] for number, key in enumerate(keys, start=1)}
            for by_name in (study.volumes, shown)
        )
    instants = _Instants(runs, saved.indices.tolist())
    report = reports.write_if_asked(
        arguments, bodies, instants, shown, labels=arguments.labels, frame_numbers=saved.numbers
    )
    advice = several.advice_on_starts(keys, starts)
    if study is not None:
        advice = {name: trial.advice_on(arguments, name) for name in advice}
    written = [*files, *filter(None, (arguments.kinematics, arguments.plot)), *report]
    return several.summarize(saved.entries, "frames" if is_one else "poses", written, advice)


def _outputs(
    arguments: argparse.Namespace, keys: Sequence[Any]
) -> tuple[Path | None, dict[Path, Sequence[Any]]]:
    """A folder to make, if any, and the bodies in each file of poses."""
    files = [
        item for path in arguments.output or () for item in motion.files_of(path, keys).items()
    ]
    arguments.output = [path for path, _ in files]
    for path in arguments.output:
        common.check_suffix(path, ".json", ".tra", ".jts")
    common.check_outputs(arguments, "output", "kinematics", "plot", "report")
    reports.check_report(arguments)
    return (None, dict(files)) if files else trial.default_outputs(arguments, keys)


@dataclasses.dataclass(frozen=True)
class _Instants(Sequence):
    """The X-rays of all views at some frames of the runs. They are decoded when indexed."""

    runs: Sequence[Run]
    frames: Sequence[int]

    def __len__(self) -> int:
        return len(self.frames)

    def __getitem__(self, index: Any) -> Any:
        return [run[self.frames[index]] for run in self.runs]


def _read_ahead(runs: Sequence[Run]) -> Iterator[list[Xray]]:
    """Each instant's X-rays. The next ones are decoded in a thread while these are in use."""
    instants = _Instants(runs, range(len(runs[0])))
    with ThreadPoolExecutor(1) as pool:
        instant = instants[0]
        for index in range(1, len(instants)):
            following = pool.submit(contextvars.copy_context().run, instants.__getitem__, index)
            yield instant
            instant = following.result()
        yield instant
