"""Reading the recorded results, and putting their numbers into words."""

import json
from collections.abc import Iterable
from pathlib import Path
from typing import Any

Row = dict[str, Any]
SCRIPTS = Path(__file__).parents[3] / "benchmarks"
RESULTS = SCRIPTS / "results"


def rows_of(name: str, **wanted: Any) -> list[Row]:
    """A result's rows that hold the wanted values, without their empty cells.

    A result that was never recorded has no rows.
    """
    path = RESULTS / f"{name}.json"
    rows = json.loads(path.read_text())["rows"] if path.exists() else []
    return [
        {column: cell for column, cell in row.items() if cell not in ("", None)}
        for row in rows
        if wanted.items() <= row.items()
    ]


def hardware_of(name: str) -> str:
    """The machine that a result was measured on."""
    return json.loads((RESULTS / f"{name}.json").read_text())["hardware"]


def values(rows: Iterable[Row], column: str) -> list[Any]:
    """A column's cells, from the rows that have one."""
    return [row[column] for row in rows if column in row]


def total(rows: Iterable[Row], column: str) -> int:
    """The sum of a column of counts."""
    return sum(values(rows, column))


def grouped(rows: Iterable[Row], *columns: str) -> dict[Any, list[Row]]:
    """The rows by their cell in one column, or by their cells in several."""
    groups: dict[Any, list[Row]] = {}
    for row in rows:
        key = [row[column] for column in columns]
        groups.setdefault(tuple(key) if len(key) > 1 else key[0], []).append(row)
    return groups


def number(value: float, digits: int = 2) -> str:
    """A number to so many significant digits, but never rounded up to a goal of 1, 2 or 100."""
    rounded = float(f"{value:.{digits}g}")
    if value < rounded and rounded in (1, 2, 100):
        return number(value, digits + 1)
    return f"{rounded:,g}"


def span(found: Iterable[float], digits: int = 2) -> str:
    """The range of some numbers, such as "0.2 to 1.5"."""
    ordered = sorted(found)
    return " to ".join(dict.fromkeys(number(ordered[end], digits) for end in (0, -1)))


def duration(seconds: float) -> str:
    """A time with its unit."""
    return f"{number(seconds)} s" if seconds >= 1 else f"{number(1e3 * seconds)} ms"
