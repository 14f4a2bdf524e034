"""Registration studies, whose table is written as they go."""

import hashlib
import itertools
from collections.abc import Iterable, Iterator, Mapping, Sequence, Sized
from typing import Any, NamedTuple

import equinox as eqx
import jax
import numpy as np
from jax.sharding import Mesh

from ..devices import replicate, spread
from ..geometry.checks import Numbers
from ..geometry.errors import mrpd, mtre
from ..geometry.pose import Pose, checked_points
from ..geometry.volume import Volume
from ..geometry.xray import Xray
from ..io.files import PathLike
from ..projection.prepared import Prepared
from ..registration.register import checked_region, checked_xrays, register, unlabeled
from ..registration.result import Result, Status
from .chunks import chunk_length, progress_bar
from .table import CHECK, CHECK_LENGTH, KEY, Row, Table

_ERRORS = ["start_mtre_mm", "mtre_mm", "mrpd_mm"]
_POSE = [f"pose_{row}{column}" for row in range(3) for column in range(4)]
_COLUMNS = ["ok", "status", "score", "predicted_error_mm", *_ERRORS, *_POSE, CHECK]


class Trial(NamedTuple):
    """One registration of a study.

    Attributes:
        name: What tells this trial from all others in the table.
        xrays: One or more views.
        start: The starting pose. With none, the search is everywhere.
        truth: The true pose, if the table should have errors.
        targets: Points [..., 3] of the volume at which errors are measured and predicted. By
            default, the corners of a 100 mm cube about the pivot.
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
    **options: Any,
) -> list[Row]:
    """Register each trial that the CSV table at `path` lacks, and add its row at once.

    A study that was killed goes on where it stopped. Several studies can share a table, one after
    another, if their trials' names differ. A name that is there with other inputs is refused.

    Args:
        path: The table.
        volume: In either unit, or prepared.
        trials: A generator keeps only a few in memory. Each new shape of X-ray compiles anew.
        mesh: The devices to spread over.
        size: The trials that a device takes at once, under `vmap`. Raise it on a GPU.
        progress: Whether to show a progress bar.
        **options: As for `register`, such as `search` and `objective`.

    Returns:
        The rows of these trials, as dicts that `pandas.DataFrame` takes.
    """
    step, table = chunk_length(mesh, size), Table(path, mesh)
    ready = unlabeled(volume, options.pop("labels", None))
    region = checked_region(options.get("target"), options.get("radius"))
    options["target"], options["radius"] = region
    method, names = _checksum((ready, options)), {}
    shared = replicate((ready, options), mesh)

    def waiting() -> Iterator[tuple[Trial, Row]]:
        columns = table.columns
        for trial in trials:
            trial = trial._replace(xrays=checked_xrays(trial.xrays, trial.start))
            row = _blank_row(trial, method)
            columns, name = columns or list(row), row[KEY]
            if set(row) != set(columns):
                odd = sorted(set(row) ^ set(columns))
                raise ValueError(f"trial {name!r} and the table differ in the columns {odd}")
            if name in names:
                raise ValueError(f"two trials have the name {name!r}")
            names[name] = None
            if name not in table.rows:
                yield trial, row
            elif table.rows[name][CHECK] == row[CHECK]:
                bar.update()
            else:
                raise ValueError(
                    f"{table.path} has a trial {name!r} with another volume, X-ray, pose, note or "
                    "option; give this one a new name, or a new table"
                )

    with progress_bar(len(trials) if isinstance(trials, Sized) else None, progress) as bar:
        for _, alike in itertools.groupby(waiting(), lambda pair: _shapes(_inputs(pair[0]))):
            while chunk := list(itertools.islice(alike, step)):
                inputs = [_inputs(trial) for trial, _ in chunk]
                results = _register_all(
                    inputs + inputs[-1:] * (step - len(chunk)), shared, mesh, size
                )
                pairs = zip(chunk, results, strict=False)
                table.append([row | _outcome(trial, result) for (trial, row), result in pairs])
                bar.update(len(chunk))
    return [table.rows[name] for name in names]


def _register_all(inputs: list[Any], shared: Any, mesh: Mesh | None, size: int) -> list[Result]:
    if mesh is None and size == 1:  # This reuses what `register` has compiled.
        return [_register(inputs[0], *shared)]
    stacked = jax.tree.map(lambda *leaves: np.stack(leaves), *inputs)
    leaves, structure = jax.tree.flatten(spread(_register, stacked, shared, mesh, size))
    return [jax.tree.unflatten(structure, row) for row in zip(*leaves, strict=True)]


def _register(inputs: Any, ready: Prepared, options: dict[str, Any]) -> Result:
    return register(ready, *inputs, **options)


def _inputs(trial: Trial) -> Any:
    return trial.xrays, trial.start


def _shapes(tree: Any) -> Any:
    leaves, structure = jax.tree.flatten(tree)
    return structure, [leaf.shape for leaf in leaves]


def _blank_row(trial: Trial, method: str) -> Row:
    notes = {key: np.asarray(value).item() for key, value in (trial.notes or {}).items()}
    if taken := notes.keys() & {KEY, *_COLUMNS}:
        raise ValueError(f"the table has its own columns {sorted(taken)}; rename those notes")
    row = {KEY: str(trial.name), **notes}
    if not all(str(text).isprintable() for text in (*row, *row.values())):
        raise ValueError(f"trial {row[KEY]!r}: names and notes must each be one line of plain text")
    targets = None if trial.targets is None else checked_points(trial.targets)
    checksum = _checksum((method, _inputs(trial), trial.truth, targets, sorted(notes.items())))
    return row | dict.fromkeys(_COLUMNS) | {CHECK: checksum}


def _outcome(trial: Trial, result: Result) -> Row:
    pose, truth, targets = result.pose, trial.truth, trial.targets
    if targets is None:
        targets = pose.inverse().apply(result.default_targets())
    numbers = {"score": result.score, "predicted_error_mm": result.target_error(targets).mean()}
    if truth is not None:
        assert isinstance(trial.xrays, list)
        places, camera = truth.apply(targets), trial.xrays[0].require_camera()
        numbers |= {
            "mtre_mm": mtre(pose, truth, places),
            "mrpd_mm": mrpd(pose, truth, places, camera),
        }
        if trial.start is not None:
            numbers["start_mtre_mm"] = mtre(trial.start, truth, places)
    numbers |= dict(zip(_POSE, np.asarray(pose.matrix)[:3].ravel(), strict=True))
    verdict = {"ok": bool(result.ok), "status": Status(int(result.status)).name}
    return verdict | {name: float(value) for name, value in numbers.items()}


def _checksum(tree: Any) -> str:
    """Of the arrays' bytes, and of all else as it prints. The first letter keeps it text."""
    arrays, rest = eqx.partition(tree, eqx.is_array)
    digest = hashlib.sha256(eqx.tree_pformat(rest).encode())
    for array in jax.tree.leaves(arrays):
        digest.update(np.ascontiguousarray(array).data)
    return ("h" + digest.hexdigest())[:CHECK_LENGTH]
