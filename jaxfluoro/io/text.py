"""The one reader of the tables of numbers that people type or export: matrices and point lists."""

import itertools
import re
import statistics
from collections.abc import Sequence
from pathlib import Path

import numpy as np
from jaxtyping import Float

from .cells import Line, is_number, numeric_cells, read_text, split_lines, to_numbers
from .files import PathLike, naming
from .headers import Header, counts_rows, find_header
from .markups import is_markups, parse_markups

# The names under which a spreadsheet sums up the rows above.
_SUMMARY = re.compile(
    r"((grand|sub|column|overall)\W*)?(totals?|totale|sum|summe|gesamt|somme|suma|mean|average|avg"
    r"|mittelwert|moyenne|median|count|rms|st(andar)?d?\W*dev(iation)?|std)"
    r"(\W+(all|of\b.*|\d+( \w+)?))?\W*",
    re.IGNORECASE,
)
_EXTREME = re.compile(r"(min|max)(imum)?\W*|sd", re.IGNORECASE)


def read_table(path: PathLike, names: Sequence[str] = ()) -> Float[np.ndarray, "rows columns"]:
    """Read a matrix or a list of points, with one row a line.

    Numbers may be separated by spaces, tabs, commas, semicolons or bars. Brackets, blank lines,
    titles, `#` comments, a name beside each row, and rows such as `Total` are skipped. A file of
    3D Slicer's markups gives its points, as `read_points` does.

    Args:
        path: The file.
        names: The columns to return, such as `("x", "y", "z", "column", "row")`. They are found by
            the header's names, and other columns are left out. Without a header, they are all the
            file's columns, in this order, after an optional column that counts the rows.
    """
    text = read_text(path)
    with naming(path):
        if not is_markups(Path(path).name, text):
            return parse_table(text, names)[0]
        if missing := [name for name in names if name.lower() not in ("x", "y", "z")]:
            raise ValueError(f"Slicer's markups hold x, y and z, but not {' or '.join(missing)}")
        return parse_markups(text)[:, ["xyz".index(name.lower()) for name in names or "xyz"]]


def parse_rows(text: str) -> dict[int, list[float]]:
    """The numbers on each line that has any, by line number."""
    rows = {line.number: numeric_cells(line) for line in split_lines(text)}
    return to_numbers({number: row for number, row in rows.items() if row})


def header_of(lines: list[Line], names: Sequence[str]) -> tuple[Header | None, int]:
    """The header that names these columns, if there is one, and the first row's count of cells."""
    # A title may hold a few numbers, such as a date, but not as many as a row.
    above = list(itertools.takewhile(lambda line: len(numeric_cells(line)) < len(names), lines))
    width = sum(len(line.cells) for line in lines[len(above) :][:1])
    return find_header(above, names, width), width


def parse_table(
    text: str, names: Sequence[str]
) -> tuple[Float[np.ndarray, "rows columns"], Header | None, list[Line]]:
    """The table of `read_table`, the header that placed its columns if one did, and its lines."""
    lines = _without_summaries(split_lines(text))
    header, width = header_of(lines, names)
    if header:
        body = [line for line in lines if line.number > header.line.number]
        for line in body:
            later = None if numeric_cells(line) else find_header([line], names, width)
            if later and later[1:] != header[1:] and not line.is_comment:
                raise ValueError(f"line {line.number} is a second header, with other columns")
        body = _rows(body, header.line)
        header = header.fitted(body)
        rows = to_numbers({line.number: header.pick(line) for line in body})
        table = np.array(list(rows.values())) * header.factors
    else:
        rows = to_numbers({line.number: numeric_cells(line) for line in _rows(lines, None)})
        table = _by_position(rows, len(names))
    is_sum = len(table) > 3 and np.allclose(table[:-1].sum(0), table[-1], rtol=1e-3, atol=0)
    if names and is_sum and np.count_nonzero(table[-1]) > 2:
        raise ValueError(
            f"line {max(rows)} is the sum of the rows above; delete it, or name it Total"
        )
    return table, header, [line for line in lines if line.number in rows]


def _without_summaries(lines: list[Line]) -> list[Line]:
    """The lines, less those such as "Total" and "Mean" that follow rows of numbers."""
    names = {line.number: _name(line) for line in lines}
    first = next((line.number for line in lines if numeric_cells(line)), None)
    if first is None or _SUMMARY.fullmatch(names[first]):
        return lines
    later = {number: name for number, name in names.items() if number > first}
    summaries = {number for number, name in later.items() if _SUMMARY.fullmatch(name)}
    # Min and Max are fair names for points, so they count only beside other summaries.
    if summaries:
        summaries |= {number for number, name in later.items() if _EXTREME.fullmatch(name)}
    return [line for line in lines if line.number not in summaries]


def _name(line: Line) -> str:
    """The first text of a row. After the numbers it may be a remark, so only a total counts."""
    cells = [cell for cell in line.cells if cell]
    name = next((cell for cell in cells if not is_number(cell)), "")
    return name if name in cells[:2] or name.lower() in ("total", "sum") else ""


def _rows(lines: list[Line], header: Line | None) -> list[Line]:
    """The lines that are rows. One that is laid out like a row may not pass for a title."""
    rows: list[Line] = []
    for line in lines:
        model = header or (rows[-1] if rows else None)
        is_alike = (
            model is not None
            and line.delimiter == model.delimiter != " "
            and len(line.cells) == len(model.cells) > 2
        )
        if numeric_cells(line):
            rows.append(line)
        elif is_alike and not line.is_comment and any(map(is_number, line.cells)):
            if header is None:
                raise ValueError(f"line {line.number} lacks some of its numbers")
            rows.append(line)
    return rows


def _by_position(rows: dict[int, list[float]], count: int) -> Float[np.ndarray, "rows columns"]:
    """The rows, which must have `count` numbers each, or with a count of 0 all as many."""
    is_counted = counts_rows([f"{row[0]:g}" for row in rows.values()])
    if count and is_counted and all(len(row) == count + 1 for row in rows.values()):
        return np.array(list(rows.values()))[:, 1:]
    expected = count or statistics.mode(len(row) for row in reversed(rows.values()))
    for number, row in rows.items():
        if len(row) != expected:
            hint = "; a header line can say which columns to read" * (0 < count < len(row))
            raise ValueError(f"line {number} has {len(row)} numbers, not {expected}{hint}")
    return np.array(list(rows.values()))
