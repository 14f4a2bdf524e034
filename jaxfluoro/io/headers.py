"""Finding the columns of a point table by the names in its header."""

import re
from collections.abc import Sequence
from typing import NamedTuple

from .cells import Line, is_number, numeric_cells
from .space import MILLIMETERS

_SYNONYMS = {"col": "column", "cols": "column", "u": "column", "v": "row", "rows": "row"}
# With one of these words, x and y are an image's column and row.
_IN_IMAGE = {"px", "pix", "pixel", "pixels", "image", "img", "2d", "detector", "screen"}
_PIXEL = {"x": "column", "y": "row"}
_UNITS = {"px", "pix", "pixel", "pixels", "in", *MILLIMETERS}
# Short names that mean something only together, with the name and the sign of each.
_SETS = (
    {"r": ("x", -1), "a": ("y", -1), "s": ("z", 1)},
    {"l": ("x", 1), "p": ("y", 1), "s": ("z", 1)},
    {"px": ("x", 1), "py": ("y", 1), "pz": ("z", 1)},
    {"px": ("column", 1), "py": ("row", 1)},
    {"c": ("column", 1), "r": ("row", 1)},
)


class Header(NamedTuple):
    """A header line, the place in it of each wanted column, and its factor to LPS mm or pixels."""

    line: Line
    places: list[int]
    factors: list[float]

    @property
    def has_space(self) -> bool:
        """Whether the titles say if the points are in LPS or in RAS."""
        words = _words(self.line.cells[self.places[0]])
        return not {"l", "r", "lps", "ras"}.isdisjoint(words)

    def fitted(self, rows: Sequence[Line]) -> "Header":
        """This header with a title for each cell, if all rows differ from it in the same way."""
        titles, count = self.line.cells, len(self.places)
        if all(len(row.cells) == len(titles) for row in rows):
            return self
        if all(len(numeric_cells(row)) == count for row in rows):
            # The other words of a sentence are not titles.
            kept = sorted(self.places)
            line = self.line._replace(cells=[titles[place] for place in kept], delimiter=" ")
            return Header(line, [kept.index(place) for place in self.places], self.factors)
        if all(len(row.cells) == len(titles) + 1 for row in rows):
            if counts_rows([row.cells[0] for row in rows]):  # R gives that column no title.
                line = self.line._replace(cells=["", *titles])
                return Header(line, [place + 1 for place in self.places], self.factors)
        return self

    def pick(self, row: Line) -> list[str]:
        """The wanted cells of a row."""
        cells, titles = row.cells, self.line.cells
        is_delimited = row.delimiter == self.line.delimiter and row.delimiter != " "
        # Tabs may line columns up, so with them an empty cell counts only if it has a title.
        if row.delimiter == "\t" and len(cells) > len(titles):
            cells = [cell for cell in cells if cell]
        if len(cells) == len(titles) or (is_delimited and len(cells) < len(titles)):
            return [cells[place] if place < len(cells) else "" for place in self.places]
        # A name with delimiters in it, or one that has no title, shifts the numbers.
        numbers, first = numeric_cells(row), min(self.places)
        count, is_named = max(self.places) + 1 - first, not is_number(cells[0])
        if len(numbers) == count + 1 and is_named and row.delimiter == " " and first == 1:
            numbers = numbers[numbers[0].isdigit() :]  # The name ends in a number: "bead 3".
        if len(numbers) != count or (first > 0 and not is_named):
            raise ValueError(
                f"line {row.number} has {len(cells)} cells, and the header has {len(titles)}"
            )
        return [numbers[place - first] for place in self.places]


def counts_rows(cells: Sequence[str]) -> bool:
    """Whether these cells of several rows count them, from 0 or from 1."""
    counts = ([str(start + index) for index in range(len(cells))] for start in (0, 1))
    return len(cells) > 1 and list(cells) in counts


def find_header(lines: Sequence[Line], names: Sequence[str], width: int) -> Header | None:
    """The last of these lines that names all the columns of rows that have `width` cells.

    A line that names only some is refused, unless it is a mere title that has them in order.
    """
    wanted, partial = [_meaning(_words(name)) for name in names], None
    for line in reversed(_with_units_joined(lines)):
        # The names may also stand in a sentence, such as "Beads, as x y z row column".
        words = [word for cell in line.cells for word in _words(cell)]
        for header in (line, line._replace(cells=words, delimiter=" ")):
            header = header._replace(cells=_titles(header))
            found = _columns([_words(cell) for cell in header.cells], wanted)
            if all(len(found[name]) == 1 for name in wanted):
                places, factors = zip(*(found[name][0] for name in wanted), strict=True)
                return Header(header, list(places), list(factors))
            order = [found[name][-1][0] for name in wanted if found[name]]
            is_header = len(_titles(line)) == width or order != sorted(order)
            if partial is None and len(order) > 1 and is_header:
                partial = line.number, [name for name in wanted if len(found[name]) != 1]
    if partial:
        raise ValueError(
            f"line {partial[0]}: the header does not name exactly one column for "
            f"{' and '.join(map(repr, partial[1]))}; title the columns {', '.join(names)}"
        )
    return None


def _with_units_joined(lines: Sequence[Line]) -> list[Line]:
    """The lines, with each line of units joined to the titles above it."""
    joined: list[Line] = []
    for line in lines:
        units = [cell.lower() for cell in line.cells]
        if joined and len(units) == len(joined[-1].cells) and set(units) <= _UNITS | {""}:
            titles = [
                f"{title} {unit}" for title, unit in zip(joined[-1].cells, units, strict=True)
            ]
            joined[-1] = joined[-1]._replace(cells=titles)
        else:
            joined.append(line)
    return joined


def _titles(line: Line) -> list[str]:
    """The header's cells. Where spaces separate them, a unit stays with its name."""
    titles: list[str] = []
    units = _UNITS - ({"px"} if "py" in map(str.lower, line.cells) else set())
    for cell in line.cells:
        if titles and line.delimiter == " " and cell.lower() in units:
            titles[-1] += f" {cell}"
        elif titles or not (line.is_comment and line.delimiter == " " and cell[-1:] in ":="):
            titles.append(cell)
    return titles


def _words(title: str) -> list[str]:
    """The lower-case words of a title such as "posX_mm"."""
    spaced = re.sub(r"(?<=[a-z])(?=[A-Z])|(?=[23][dD]\b)", " ", title)
    return re.findall(r"[23]d\b|[^\W\d_]+|\d+", spaced.lower())


def _meaning(words: list[str]) -> str:
    """The column that a title stands for: x, y, z, column, row, or the title without its unit."""
    known = [_SYNONYMS.get(word, word) for word in words]
    for name in ("column", "row"):
        if name in known:
            return name
    axes = [word for word in words if word in ("x", "y", "z")]
    if len(axes) != 1 or "ray" in words:
        return " ".join(_without_unit(words))
    is_image = not _IN_IMAGE.isdisjoint(words) and MILLIMETERS.keys().isdisjoint(words)
    return _PIXEL.get(axes[0], "z") if is_image else axes[0]


def _without_unit(words: list[str]) -> list[str]:
    return words[:1] + [word for word in words[1:] if word not in _UNITS]


def _columns(titles: list[list[str]], wanted: list[str]) -> dict[str, list[tuple[int, float]]]:
    """For each wanted name, the place and the factor of every title that could be its column."""
    meanings, signs = [_meaning(words) for words in titles], [1] * len(titles)
    for group in _SETS:
        is_free = all(name not in meanings for name, _ in group.values())
        if is_free and group.keys() <= set(meanings) and group.keys().isdisjoint(wanted):
            for place, short in enumerate(meanings):
                meanings[place], signs[place] = group.get(short, (short, signs[place]))
    # Of two pairs of x and y, the one that has no z is in the image.
    if meanings.count("x") == meanings.count("y") == 2 and not {"column", "row"} & set(meanings):
        for place in range(len(meanings)):
            is_pair = sorted(meanings[place : place + 2]) == ["x", "y"]
            if is_pair and meanings[place + 2 : place + 3] != ["z"] and "column" in wanted:
                meanings[place : place + 2] = [_PIXEL[x] for x in meanings[place : place + 2]]
                break
    found = {}
    for name in wanted:
        places = [place for place, meaning in enumerate(meanings) if meaning == name]
        plain = [place for place in places if len(_without_unit(titles[place])) == 1]  # not "x err"
        found[name] = [
            (place, signs[place] * _factor(name, titles[place])) for place in plain or places
        ]
    return found


def _factor(name: str, words: list[str]) -> float:
    """What takes a coordinate from the unit and the system in its title to LPS mm."""
    if name not in ("x", "y", "z"):
        return 1.0
    size = next((MILLIMETERS[word] for word in words[1:] if word in MILLIMETERS), 1.0)
    return -size if "ras" in words and name != "z" else size
