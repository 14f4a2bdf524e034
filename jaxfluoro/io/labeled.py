"""Tables of points whose rows may be left empty, and may have labels: here, the points' names."""

import csv
import re
from collections.abc import Sequence

import numpy as np

from .cells import Line, is_number, split_lines
from .headers import Header
from .markups import Listed
from .text import header_of, parse_table

_EMPTY = {"", "-", "na", "n/a", "nan"}
# The titles of a column of labels, with the best first.
_LABELS = ("label", "name", "landmark", "point", "id")


def list_table(text: str, names: Sequence[str]) -> Listed:
    """The table of `read_table`, with each row's label, and NaN where its cells are empty."""
    header, texts, gaps = header_of(split_lines(text), names)[0], text.splitlines(), []
    for number in range(header.line.number + 1 if header else 1, len(texts) + 1):
        if filled := _filled(texts[number - 1], header, len(names)):
            texts[number - 1] = filled
            gaps.append(number)
    values, header, lines = parse_table("\n".join(texts), names)
    values[[line.number in gaps for line in lines]] = np.nan
    labels = [_label(line, header) for line in lines]
    return Listed(labels, values)


def _filled(text: str, header: Header | None, count: int) -> str | None:
    """The line with zeros in the wanted cells, if it is a row and these are all empty."""
    delimiter = header.line.delimiter if header else next((x for x in "\t;|," if x in text), " ")
    if delimiter not in text or re.match(r"\W*#", text):
        return None
    cells = text.split() if delimiter == " " else next(csv.reader([text], delimiter=delimiter))
    places = header.places if header else range(len(cells) - count, len(cells))
    # Without a header, only a label may come before them.
    if not header and len(cells) not in (count, count + 1):
        return None
    if max(places) >= len(cells) or any(cells[n].strip().lower() not in _EMPTY for n in places):
        return None
    cells = ["0" if place in places else cell for place, cell in enumerate(cells)]
    return delimiter.join(f'"{cell}"' if delimiter in cell else cell for cell in cells)


def _label(line: Line, header: Header | None) -> str:
    """The cell under a title such as "label", else the text before the row's numbers."""
    titles = [title.lower() for title in header.line.cells] if header else []
    if line.delimiter != " " or len(line.cells) == len(titles):
        for title in _LABELS:
            if title in titles[: len(line.cells)]:
                return line.cells[titles.index(title)]
    first = next(place for place, cell in enumerate(line.cells) if is_number(cell))
    return " ".join(line.cells[:first]).strip()
