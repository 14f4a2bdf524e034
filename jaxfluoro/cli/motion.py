"""What `track` does with a run of results: smoothing, tracking files and kinematics."""

import argparse
import itertools
import math
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any, NamedTuple

import equinox as eqx
import jax
import jax.numpy as jnp
import numpy as np

from .. import io, plot
from ..control import take
from ..geometry.pose import Pose
from ..io.frames import FolderFrames, frames_in
from ..motion.kinematics import joint_motion
from ..motion.smoothing import LEAST_FRAMES, smooth
from ..plot.common import panels, write_figure
from ..registration.result import Result, Status
from . import common, several
from .named import add_named, by_key, refuse

_ORDERS = ["".join(axes) for case in ("xyz", "XYZ") for axes in itertools.permutations(case)]


class Written(NamedTuple):
    """What `write_runs` wrote, after any smoothing.

    Attributes:
        entries: The entries of the JSON.
        runs: Each body's results, for the frames that were tracked, in the order of the file.
        numbers: The indices of those frames in the file.
        indices: Their indices in the order in which they were tracked.
    """

    entries: list[several.Entry]
    runs: dict[Any, Result]
    numbers: np.ndarray
    indices: np.ndarray


def add_motion(parser: argparse.ArgumentParser) -> None:
    """Add the options for smoothing and kinematics."""
    about = "Kinematics are those of each body against the first."
    add = parser.add_argument_group("the motion", about).add_argument
    add("--smooth", action="store_true", help="smooth the jitter away, in every output")
    add("--kinematics", type=Path, metavar="FILE", help="write the joints' motion as .csv")
    add("--plot", type=Path, metavar="FILE", help="draw it: .png, .jpg, .pdf or .svg")
    about = "of the Cardan angles, such as XYZ; upper case for moving axes (default: xyz)"
    add("--order", choices=_ORDERS, metavar="AXES", help=about)
    about = "a pose from a body's anatomical frame to its volume (default: the volume's axes)"
    add_named(add, "--anatomy", "NAME=FILE", about, Path)
    add("--rate", type=float, metavar="HZ", help="frames a second, for the kinematics' times")


def files_of(output: Path, keys: Sequence[Any]) -> dict[Path, Sequence[Any]]:
    """The files of one `--output`, and the bodies in each. A `.jts` holds only one body."""
    if output.suffix.lower() != ".jts" or len(keys) == 1:
        return {output: keys}
    return {output.with_stem(f"{output.stem}_{key}"): [key] for key in keys}


def joint_options(arguments: argparse.Namespace, keys: Sequence[Any]) -> dict[Any, Any]:
    """Check the options of `add_motion`, and give `joint_motion`'s for each body but the first."""
    common.check_suffix(arguments.kinematics, ".csv")
    common.check_suffix(arguments.plot, *common.FIGURE_SUFFIXES)
    if len(keys) < 2:
        refuse(arguments, ("kinematics", "plot"), "{} is about a joint, so it takes two bodies")
    if not (arguments.kinematics or arguments.plot):
        refuse(arguments, ("order", "anatomy", "rate"), "{} is only for --kinematics and --plot")
        return {}
    if arguments.rate is not None and not 0 < arguments.rate < math.inf:
        raise ValueError(f"--rate must be a positive number, not {arguments.rate}")
    paths = by_key("--anatomy", arguments.anatomy, keys)
    frames = {key: io.read_pose(path) for key, path in paths.items()}
    shared = {"order": arguments.order or "xyz", "parent_frame": frames.get(keys[0])}
    return {key: shared | {"child_frame": frames.get(key)} for key in keys[1:]}


def write_runs(
    arguments: argparse.Namespace,
    results: Mapping[Any, Result],
    files: Mapping[Path, Sequence[Any]],
    joints: Mapping[Any, Any],
) -> Written:
    """Write the poses to `files`, and the kinematics of `joints`."""
    frames = frames_in(arguments.xrays[0].expanduser())
    # A gap in the numbers of a folder's pictures is a gap in time.
    times = np.array(frames.numbers if isinstance(frames, FolderFrames) else range(len(frames)))
    followed = arguments.frame or range(len(times))
    places = np.array(followed) % len(times)
    runs = {key: _in_place(run, places, len(times)) for key, run in results.items()}
    if arguments.smooth:
        if short := [key for key, run in runs.items() if np.asarray(run.ok).sum() < LEAST_FRAMES]:
            what = ", ".join(str(key) for key in short if key is not None) or "the run"
            common.say("warning", f"smoothing takes {LEAST_FRAMES} ok frames, so it skips {what}")
        runs = smooth(runs, times=times)
    entries: list[several.Entry] = [
        (_at(run, frame), key, frame)
        for frame in dict.fromkeys(followed)
        for key, run in runs.items()
    ]
    for path, keys in files.items():
        poses = [_trusted(runs[key]) for key in keys]
        match path.suffix.lower():
            case ".tra":
                io.write_tra(path, poses)
            case ".jts":
                io.write_jts(path, poses[0])
            case _:
                several.write_entries(path, entries)

    first = next(iter(runs))
    motions = {(first, key): joint_motion(runs[first], runs[key], **joints[key]) for key in joints}
    seconds = arguments.rate and (times - times[0]) / arguments.rate
    if arguments.kinematics:
        io.write_kinematics(arguments.kinematics, motions, times=seconds)
    if arguments.plot:
        write_figure(arguments.plot, _drawn(motions, np.unique(places), seconds))
    numbers, indices = np.unique(places, return_index=True)
    return Written(entries, {key: _at(run, numbers) for key, run in runs.items()}, numbers, indices)


def _in_place(run: Result, places: np.ndarray, count: int) -> Result:
    """A result for each of the file's frames, in their order. Skipped ones are not ok."""
    sources = np.full(count, -1)
    sources[places] = np.arange(len(places))
    whole = _at(run, sources)
    status = np.where(sources < 0, np.int32(Status.BLANK), whole.status)
    return eqx.tree_at(lambda result: result.status, whole, jnp.asarray(status))


def _at[Tree](tree: Tree, index: int | np.ndarray) -> Tree:
    """Some frames. They are taken in NumPy, since JAX would compile for each field."""
    return jax.device_put(take(jax.device_get(tree), index))


def _trusted(run: Result) -> Pose:
    matrices = np.where(np.asarray(run.ok)[:, None, None], run.pose.matrix, np.nan)
    return Pose(jnp.asarray(matrices))


def _drawn(motions: Mapping[Any, Any], places: np.ndarray, seconds: np.ndarray | None) -> Any:
    """Two rows of panels for each joint, with the frames that were followed."""
    figure, axes = panels(2 * len(motions), 3, inches=3.2)
    for ((parent, child), motion), six in zip(motions.items(), axes.reshape(-1, 2, 3), strict=True):
        times = places if seconds is None else seconds[places]
        plot.kinematics(_at(motion, places), times=times, ax=six)
        six[0, 1].set_title(f"{child} against {parent}", parse_math=False)
        for ax in six.flat if seconds is None else ():
            ax.locator_params("x", integer=True)
            ax.set_xlabel("frame")
    return figure
