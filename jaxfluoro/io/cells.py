"""From a text file to the cells of each line, and from cells to numbers."""

import csv
import io
import json
import re
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from .files import PathLike, existing

#: The largest text file that is read, in bytes.
MAX_TEXT = 2**24
_NUMBER = re.compile(r"[-+]?((\d+(\.\d*|,\d+)?|[.,]\d+)(e[-+]?\d+)?|nan|inf(inity)?)", re.I)
_GROUPED = re.compile(r"[-+]?[1-9]\d{0,2},\d{3}")
# A formula's error, and an accountant's negative number.
_SPREADSHEET = re.compile(
    r"#(DIV/0|N/A|VALUE|REF|NAME|NUM|NULL)\b|(?<![^,;\t\r\n\"])\(\d+\.?\d*\)(?=\"?([,;\t\r\n]|$))"
)
# A name may end in a colon, an equals sign or a bracket, as in "tip: 1, 2, 3" and "tip (1, 2, 3)".
_NAME_END = re.compile(r"^([^,;|\t\n]*?\w) *(?:[:=] +|[:= ]*[(\[]+ *)(?=[-+.\de]+, )", re.MULTILINE)
_PLAIN = str.maketrans("\u2212\u00a0[](){}", "- " + " " * 6)
# Where two give as many numbers, the earlier one wins: "1,5 2,5" has decimal commas.
_DELIMITERS = "\t;| ,"


class Line(NamedTuple):
    """A line's number, from 1, and its cells. A `#` comment has cells too: it may be the header."""

    number: int
    cells: list[str]
    delimiter: str
    is_comment: bool


def read_text(path: PathLike) -> str:
    """A small text file, in UTF-8 or UTF-16, with any line ending."""
    path = existing(path)
    with path.open("rb") as file:
        data = file.read(MAX_TEXT + 1)
    if len(data) > MAX_TEXT:
        raise ValueError(f"{path}: the file is past the limit of 16 MiB for text")
    return io.TextIOWrapper(io.BytesIO(data), json.detect_encoding(data), "replace").read()


def split_lines(text: str) -> list[Line]:
    """The lines that are not blank, split at the delimiter that yields the most numbers."""
    if found := _SPREADSHEET.search(text):
        number = len(text[: found.end()].splitlines())
        raise ValueError(f"line {number}: {found[0].strip(',;')!r} is not a plain number")
    texts = _NAME_END.sub(r"\1,", text).translate(_PLAIN).splitlines() or [""]
    if max(map(len, texts)) > 10_000:
        raise ValueError("the file is not a table of numbers: it has a line past 10,000 characters")
    usual, lines = _best_delimiter([line for line in texts if not _is_comment(line)][:200]), []
    for number, line in enumerate(texts, 1):
        if is_comment := _is_comment(line):
            line = line.replace("#", " ", 1)
        elif len(parts := re.split(r"\s#(?:\s|$)", line, maxsplit=1)) == 2:
            # The mark opens a comment, unless it is part of the name before a row's numbers.
            is_name = usual != " " and usual not in parts[0] and usual in parts[1]
            line = line if is_name else parts[0]
        delimiter = usual if usual in line.strip(" \t,;|") else _best_delimiter([line])
        if cells := _split(line, delimiter):
            lines.append(Line(number, cells, delimiter, is_comment))
    return lines


def is_number(cell: str) -> bool:
    """Whether a cell is one number, with a decimal point or a decimal comma."""
    return _NUMBER.fullmatch(cell) is not None


def numeric_cells(line: Line) -> list[str]:
    """The cells from a row's first number to its last. A title or a comment has none."""
    # Tabs may line columns up, so only the other delimiters can leave a cell empty.
    cells = [cell for cell in line.cells if cell or line.delimiter != "\t"]
    while not cells[0]:
        del cells[0]
    places = [place for place, cell in enumerate(cells) if is_number(cell)]
    is_prose = 1 not in np.diff(places) and (len(places) == 1 or 2 * len(places) < len(cells))
    if line.is_comment or not places or (places[0] > 0 and is_prose):
        return []
    return cells[places[0] : places[-1] + 1]


def to_numbers(rows: dict[int, list[str]]) -> dict[int, list[float]]:
    """The values of the cells on each line, which must all be finite numbers."""
    if not rows:
        raise ValueError("the file holds no rows of numbers")
    cells = [(number, cell) for number, row in rows.items() for cell in row]
    for number, cell in cells:
        if not is_number(cell):
            raise ValueError(f"line {number}: {cell[:40]!r} is not a number")
        if not np.isfinite(_value(cell)):
            raise ValueError(f"line {number} holds NaN or infinite values")
    commas = [(number, cell) for number, cell in cells if "," in cell]
    has_points = any("." in cell for _, cell in cells)
    if commas and (has_points or all(_GROUPED.fullmatch(cell) for _, cell in commas)):
        number, cell = commas[0]
        raise ValueError(
            f"line {number}: the comma in {cell!r} could be a decimal mark or a separator; "
            "write decimals with a point, and thousands with no mark"
        )
    return {number: [_value(cell) for cell in row] for number, row in rows.items()}


def _value(cell: str) -> float:
    return float(cell.replace(",", "."))


def _is_comment(line: str) -> bool:
    return re.match(r"\W*#", line) is not None


def _best_delimiter(lines: Sequence[str]) -> str:
    def merit(delimiter: str) -> tuple[int, int]:
        # Splitting the cells further at spaces would miscount "1,5 2,5" and "bead 1, 2, 3".
        split = _read if delimiter in " ," else _split
        rows = [split(line, delimiter) for line in lines if delimiter in line]
        numbers = sum(is_number(cell) for row in rows for cell in row)
        return numbers, 0 if numbers else sum(map(len, rows))

    return max(_DELIMITERS, key=merit)


def _read(line: str, delimiter: str) -> list[str]:
    if delimiter == " ":
        line = line.replace("\t", " ").strip(" ,;|")
    cells = next(csv.reader([line], delimiter=delimiter, skipinitialspace=True), [])
    return [cell.strip() for cell in cells]


def _split(line: str, delimiter: str) -> list[str]:
    """A line's cells, up to the last that is not empty. Spaces also separate numbers in a cell."""
    cells = []
    for cell in _read(line.rstrip(" \t,;|"), delimiter):
        parts = [part.rstrip(",;") for part in cell.split()]
        cells += parts if parts and all(map(is_number, parts)) else [cell]
    while cells and not cells[-1]:
        cells.pop()
    return cells
