"""Registration studies, whose table is written as they go."""

import functools
import itertools
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence, Sized
from typing import Any, NamedTuple

import jax
import numpy as np
from jax.sharding import Mesh
from jaxtyping import Array, Float

from ..control import take
from ..devices import replicate, spread
from ..geometry.camera import Camera
from ..geometry.checks import Numbers
from ..geometry.errors import mrpd, mtre
from ..geometry.pose import Pose, checked_points
from ..geometry.volume import Volume
from ..geometry.xray import Xray
from ..io.files import PathLike
from ..projection.prepared import Prepared, prepare
from ..projection.pyramid import Outline
from ..registration.job import Job, checked_job, checked_region, checked_xrays
from ..registration.region import Region, pivot
from ..registration.register import DEFAULT_SEARCH, run_job
from ..registration.result import CUBE, Result
from ..registration.search import Search
from ..stages import stage
from .checksum import (
    checksum,
    is_printed,
    printed_checksum,
    printed_volume,
    printed_xrays,
    prints_in_full,
)
from .chunks import chunk_length, progress_bar
from .table import CHECK, KEY, Row, Table

_ERRORS = ["start_mtre_mm", "mtre_mm", "mrpd_mm"]
_POSE = [f"pose_{row}{column}" for row in range(3) for column in range(4)]
_COLUMNS = ["ok", "status", "score", "predicted_error_mm", *_ERRORS, *_POSE, CHECK]


class Trial(NamedTuple):
    """One registration of a study.

    Attributes:
        name: The name of the trial's row, which must be unique in the table.
        xrays: One or more views.
        start: The starting pose. Without one, every position and orientation is searched.
        truth: The true pose, if the table should have errors.
        targets: Points [..., 3] in the volume's frame, at which errors are measured and predicted.
            Unlike those of `mtre`, they are not in the cameras' world. By default, the corners of a
            100 mm cube about the pivot. With a `truth`, the first view sets that pivot at the true
            pose, so that all methods are scored at the same points.
        notes: More columns, such as `{"photons": 1e5}`. All trials must have the same ones.
    """

    name: str | int
    xrays: Xray | Sequence[Xray]
    start: Pose | None = None
    truth: Pose | None = None
    targets: Numbers | None = None
    notes: Mapping[str, Any] | None = None


def study(
    path: PathLike,
    volume: Volume | Prepared,
    trials: Iterable[Trial],
    *,
    mesh: Mesh | None = None,
    size: int = 1,
    progress: bool = True,
    trust_old_rows: bool = False,
    **options: Any,
) -> list[Row]:
    """Register many trials, and write a row of a CSV table for each as soon as it is done.

    Trials that the table already has are skipped, so a study that was interrupted goes on where it
    stopped. Several studies can share a table, one after another, if their trials' names differ. A
    name that is there with other inputs is refused.

    Args:
        path: The table.
        volume: A volume in HU or as attenuation, or the result of `prepare`.
        trials: Any iterable of `Trial`. A generator keeps only a few in memory. With a `mesh` or a
            `size`, each new shape of X-ray compiles anew.
        mesh: A `jax.sharding.Mesh` of the devices to use.
        size: The trials that a device takes at once, under `vmap`. Raise it on a GPU.
        progress: Whether to show a progress bar.
        trust_old_rows: Whether to keep rows of version 0.1.0 whose inputs cannot be confirmed. Its
            checksum did not cover functions, such as an optax optimizer.
        **options: As for `register`, such as `search` and `objective`.

    Returns:
        The rows of these trials, as dicts that `pandas.DataFrame` takes.
    """
    step, table = chunk_length(mesh, size), Table(path, mesh)
    labels = options.pop("labels", None)
    ready = prepare(volume, labels)
    region = checked_region(options.get("target"), options.get("radius"))
    options["target"], options["radius"] = region
    method, names = checksum((ready.volume.with_labels(None), options)), {}
    old_method = functools.cache(lambda: printed_checksum((printed_volume(ready), options)))
    settings = {name: one for name, one in options.items() if name != "search"}
    job = checked_job(ready if labels is None else volume, labels=labels, **settings)
    shared = replicate((job, options.get("search", DEFAULT_SEARCH)), mesh)

    def is_old_row_of(trial: Trial, stored: str) -> bool:
        if not (trust_old_rows or prints_in_full(options)):
            raise ValueError(
                f"{table.path} has a trial {trial.name!r} from version 0.1.0, which did not record "
                "options that hold functions, such as an optax optimizer. If they are the same, "
                "pass trust_old_rows=True; if not, give the trial a new name, or a new table"
            )
        trial = trial._replace(xrays=printed_xrays(trial.xrays))
        return trust_old_rows or stored == _trial_checksum(printed_checksum, old_method(), trial)

    def waiting() -> Iterator[tuple[Trial, Row]]:
        columns = table.columns
        for trial in trials:
            trial = trial._replace(xrays=checked_xrays(trial.xrays, trial.start, job.objective))
            row = _blank_row(trial) | {CHECK: _trial_checksum(checksum, method, trial)}
            columns, name = columns or list(row), row[KEY]
            if set(row) != set(columns):
                odd = sorted(set(row) ^ set(columns))
                raise ValueError(f"trial {name!r} and the table differ in the columns {odd}")
            if name in names:
                raise ValueError(f"two trials have the name {name!r}")
            names[name] = None
            if name not in table.rows:
                yield trial, row
                continue
            stored = table.rows[name][CHECK]
            if stored != row[CHECK] and not (is_printed(stored) and is_old_row_of(trial, stored)):
                hint = ". If it is the same trial, pass trust_old_rows=True" * is_printed(stored)
                raise ValueError(
                    f"{table.path} has a trial {name!r} with another volume, X-ray, pose, note or "
                    f"option; give this one a new name, or a new table{hint}"
                )
            bar.update()

    with progress_bar(len(trials) if isinstance(trials, Sized) else None, progress) as bar:
        for _, alike in itertools.groupby(waiting(), lambda pair: _shapes(_inputs(pair[0]))):
            while chunk := list(itertools.islice(alike, step)):
                inputs = [_inputs(trial) for trial, _ in chunk]
                results = _register_all(
                    inputs + inputs[-1:] * (step - len(chunk)), shared, mesh, size
                )
                pairs = zip(chunk, results, strict=False)
                table.append([row | _outcome(job, trial, result) for (trial, row), result in pairs])
                bar.update(len(chunk))
    return [table.rows[name] for name in names]


def _register_all(inputs: list[Any], shared: Any, mesh: Mesh | None, size: int) -> list[Result]:
    if mesh is None and size == 1:  # This reuses what `register` has compiled.
        return [_register(inputs[0], *shared)]
    stacked = jax.tree.map(lambda *leaves: np.stack(leaves), *inputs)
    return list(spread(_register, stacked, shared, mesh, size))


def _register(inputs: Any, job: Job, search: Search | None) -> Result:
    xrays, start = inputs
    return run_job(job, xrays, start, search)


def _inputs(trial: Trial) -> Any:
    return trial.xrays, trial.start


def _shapes(tree: Any) -> Any:
    leaves, structure = jax.tree.flatten(tree)
    return structure, [leaf.shape for leaf in leaves]


def _notes(trial: Trial) -> Row:
    return {key: np.asarray(value).item() for key, value in (trial.notes or {}).items()}


def _blank_row(trial: Trial) -> Row:
    notes = _notes(trial)
    if taken := notes.keys() & {KEY, *_COLUMNS}:
        raise ValueError(f"the table has its own columns {sorted(taken)}; rename those notes")
    row = {KEY: str(trial.name), **notes}
    if not all(str(text).isprintable() for text in (*row, *row.values())):
        raise ValueError(f"trial {row[KEY]!r}: names and notes must each be one line of plain text")
    return row | dict.fromkeys(_COLUMNS)


def _trial_checksum(kind: Callable[[Any], str], method: str, trial: Trial) -> str:
    targets = None if trial.targets is None else checked_points(trial.targets)
    return kind((method, _inputs(trial), trial.truth, targets, sorted(_notes(trial).items())))


@stage
def _true_targets(
    outline: Outline, region: Region, camera: Camera, truth: Pose
) -> Float[Array, "8 3"]:
    """The default targets of a result that is exactly right, in the volume's frame."""
    center = pivot(outline, take(camera, None), truth, region)
    return truth.inverse().apply(center + CUBE)


def _outcome(job: Job, trial: Trial, result: Result) -> Row:
    assert isinstance(trial.xrays, list)
    pose, truth, targets = result.pose, trial.truth, trial.targets
    camera = trial.xrays[0].require_camera()
    if targets is None and truth is not None:
        targets = _true_targets(job.volume.outline, job.region, camera, truth)
    elif targets is None:
        targets = pose.inverse().apply(result.default_targets())
    numbers = {"score": result.score, "predicted_error_mm": result.target_error(targets).mean()}
    if truth is not None:
        places = truth.apply(targets)
        numbers |= {
            "mtre_mm": mtre(pose, truth, places),
            "mrpd_mm": mrpd(pose, truth, places, camera),
        }
        if trial.start is not None:
            numbers["start_mtre_mm"] = mtre(trial.start, truth, places)
    numbers |= dict(zip(_POSE, np.asarray(pose.matrix)[:3].ravel(), strict=True))
    verdict = {"ok": bool(result.ok), "status": result.status_name}
    return verdict | {name: float(value) for name, value in numbers.items()}
