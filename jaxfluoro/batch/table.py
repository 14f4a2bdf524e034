"""A CSV table that grows by whole rows, and survives being cut off in the middle of one."""

import csv
import io
import os
import tempfile
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import jax
import numpy as np
from jax.sharding import Mesh

from ..devices import spread
from ..io.csv_cells import from_cell, to_cell
from ..io.files import PathLike, naming, replacing

type Row = dict[str, Any]

#: The first and the last column. The last holds a checksum of this many characters.
KEY, CHECK, CHECK_LENGTH = "name", "inputs", 17


class Table:
    """The rows of a file by their key. Of a mesh's processes, only the first touches the file."""

    def __init__(self, path: PathLike, mesh: Mesh | None) -> None:
        self.path = Path(path).expanduser()
        first = jax.process_index() if mesh is None else mesh.devices.flat[0].process_index
        self._is_mine, stored = first == jax.process_index(), b""
        # Either way, a table that cannot be written is refused before any trial runs.
        if self._is_mine and self.path.exists():
            with self.path.open("r+b") as file:
                stored = file.read()
        elif self._is_mine:
            if not self.path.parent.is_dir():
                raise FileNotFoundError(f"{self.path}: the folder to write into does not exist")
            tempfile.TemporaryFile(dir=self.path.parent).close()
        if mesh is not None and mesh.is_multi_process:
            stored = _from_first(stored, mesh)
        with naming(self.path):
            self._whole, self.columns, rows = _parse(stored)
        self._is_open = not stored[: self._whole].endswith(b"\n") and self._whole > 0
        self.rows = {row[KEY]: row for row in rows}

    def append(self, rows: Sequence[Row]) -> None:
        """Add rows, and return once they are on the disk. A write that fails adds none of them."""
        lines: list[Any] = [] if self.columns else [list(rows[0])]
        columns = self.columns or list(rows[0])
        lines += [[row[column] for column in columns] for row in rows]
        text = io.StringIO()
        csv.writer(text, lineterminator="\n").writerows(map(to_cell, line) for line in lines)
        added = b"\n" * self._is_open + text.getvalue().encode()
        if self._is_mine:
            self._write(added)
        self.columns, self._whole, self._is_open = columns, self._whole + len(added), False
        for line in lines[-len(rows) :]:
            row = _row(self.columns, [to_cell(value) for value in line])
            self.rows[row[KEY]] = row

    def _write(self, added: bytes) -> None:
        """Put these bytes after the last whole line."""
        if not self._whole:
            with replacing(self.path) as scratch:
                scratch.write_bytes(added)
            return
        try:
            with self.path.open("r+b") as file:
                file.seek(self._whole)
                file.truncate()
                file.write(added)
                file.flush()
                os.fsync(file.fileno())
        except BaseException:
            os.truncate(self.path, self._whole)
            raise


def _parse(stored: bytes) -> tuple[int, list[str], list[Row]]:
    """How many bytes hold whole lines, the columns, and the rows."""
    lines = stored.splitlines(keepends=True)
    cells = [next(csv.reader([line.decode("utf-8-sig", "replace")]), []) for line in lines]
    if not cells:
        return 0, [], []
    columns, whole = cells[0], len(stored)
    if columns[:1] != [KEY] or columns[-1] != CHECK:
        raise ValueError("this is not a study's table; give the name of a new file")
    columns = [column.removeprefix("'") for column in columns]
    rows = []
    for number, row in enumerate(cells[1:], start=2):
        if len(row) == len(columns) and len(row[-1]) == CHECK_LENGTH:
            rows.append(_row(columns, row))
        elif number == len(cells) and not stored.endswith(b"\n"):
            whole -= len(lines[-1])
        elif any(row):
            raise ValueError(f"line {number} is damaged; delete it to run its trial again")
    return whole, columns, rows


def _row(columns: list[str], cells: list[str]) -> Row:
    row = dict(zip(columns, map(from_cell, cells), strict=True))
    return row | {KEY: cells[0].removeprefix("'")}


def _from_first(stored: bytes, mesh: Mesh) -> bytes:
    """The bytes of the process that has the mesh's first device."""

    def first(array: np.ndarray) -> np.ndarray:
        copies = np.broadcast_to(array, (mesh.size, *array.shape))
        return np.asarray(spread(jax.numpy.asarray, copies, (), mesh)[0])

    padded = np.zeros(1 + first(np.array(len(stored), np.int32)), np.uint8)
    padded[: len(stored)] = np.frombuffer(stored, np.uint8)
    return first(padded)[:-1].tobytes()
