"""The cells of the CSV files that jaxfluoro writes. Text stays text, even in a spreadsheet."""

from typing import Any

# A spreadsheet would run text that starts with one of these, so it is written after a quote mark.
_ACTIVE = ("=", "+", "-", "@", "\t", "\r", "'")


def to_cell(value: Any) -> str:
    """The cell that holds a value. None is an empty one."""
    if isinstance(value, str):
        return "'" + value if value.startswith(_ACTIVE) or from_cell(value) != value else value
    return "" if value is None else f"{value:.9g}" if isinstance(value, float) else str(value)


def from_cell(cell: str) -> Any:
    """The value that `to_cell` wrote."""
    if cell.startswith("'"):
        return cell[1:]
    for kind in (int, float):
        try:
            return kind(cell)
        except ValueError:
            pass
    return {"": None, "true": True, "false": False}.get(cell.lower(), cell)
