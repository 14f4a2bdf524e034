"""Every recorded table, under the method of its script, in parts that fit the column."""

import ast
import re
from html import escape
from pathlib import Path

from IPython.display import Markdown

from .results import RESULTS, SCRIPTS, Row, hardware_of, rows_of, values
from .show import answer, table, text
from .speed import COLD, PEERS

#: About how many characters fit across the column, and the most that a cell needs before it wraps.
_WIDTH, _WRAP = 104, 20
_PAGE = Path(__file__).parents[1] / "benchmark-tables.md"


def writers() -> dict[str, str]:
    """For each result, the script that records it by name, or else whose name begins it."""
    scripts = {path.stem: path.read_text() for path in sorted(SCRIPTS.glob("*.py"))}

    def writer(result: str) -> str:
        naming = [name for name, source in scripts.items() if f'record("{result}"' in source]
        leading = [name for name in scripts if result.startswith(name)]
        return max(naming or leading, key=len, default=result)

    return {path.stem: writer(path.stem) for path in sorted(RESULTS.glob("*.json"))}


def section(*scripts: str) -> Markdown:
    """Each script's method, which is its docstring, and its tables."""
    parts = []
    for script in scripts:
        if (path := SCRIPTS / f"{script}.py").exists():
            method = ast.get_docstring(ast.parse(path.read_text())) or ""
            parts.append(f"**`benchmarks/{script}.py`.** {method}")
        results = [result for result, writer in writers().items() if writer == script]
        for result in results:
            parts.append(f"`results/{result}.json`, measured on {escape(hardware_of(result))}:")
            parts += tables(rows_of(result))
        if not results:
            parts.append("No result has been recorded.")
    return answer(*parts)


def unlisted() -> Markdown | None:
    """The results that the page has no section for, so that a new one is never left out."""
    scripts = set(writers().values()) - set(re.findall(r'"(\w+)"', _PAGE.read_text()))
    return section(*sorted(scripts)) if scripts else None


def tables(rows: list[Row]) -> list[str]:
    """The rows as one table, or as several that each repeat the columns that name a row."""
    columns = list(dict.fromkeys(column for row in rows for column in row))

    names = _naming_columns(rows, columns)

    def filled(part: list[str]) -> list[Row]:
        return [row for row in rows if row.keys() & set(part)]

    def fits(part: list[str]) -> bool:
        return sum(_width(column, filled(part)) for column in names + part) <= _WIDTH

    others = columns[len(names) :]
    if not others or fits(others):
        return [table(rows)]
    parts: list[list[str]] = []
    for column in sorted(others, key=_family):
        if parts and _family(parts[-1][0]) == _family(column) and fits([*parts[-1], column]):
            parts[-1].append(column)
        else:
            parts.append([column])
    return [table(filled(part), names + part) for part in parts]


def _family(column: str) -> int:
    """Columns that belong together: our own, the peers' warm and cold ratios, and xvr's."""
    if column.startswith("xvr"):
        return 3
    return 0 if column.removesuffix(COLD) not in PEERS else 1 + column.endswith(COLD)


def _naming_columns(rows: list[Row], columns: list[str]) -> list[str]:
    """The fewest first columns that tell all the rows apart."""
    for count in range(1, len(columns)):
        if len({tuple(row.get(name) for name in columns[:count]) for row in rows}) == len(rows):
            return columns[:count]
    return columns[:1]


def _width(column: str, rows: list[Row]) -> int:
    """The characters that a column needs, with its margins, if its header wraps at every word."""
    cells = list(map(text, values(rows, column)))
    longest_word = max(len(word) for each in [column, *cells] for word in each.split())
    return max(longest_word, min(max(map(len, cells), default=0), _WRAP)) + 3
