"""The parts of an answer: paragraphs, tables and charts, each as Markdown or HTML."""

import base64
import io
from collections.abc import Iterable, Mapping, Sequence
from html import escape
from typing import Any

import numpy as np
from IPython.display import Markdown
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.ticker import LogLocator, NullLocator

from .results import Row, number

# Okabe and Ito's colors, which stay distinct for color-blind readers.
BLUE, SKY, GREEN, ORANGE, RED, GRAY = "#0072b2 #56b4e9 #009e73 #e69f00 #d55e00 #999999".split()


def answer(*parts: str) -> Markdown:
    """A cell's output."""
    return Markdown("\n\n".join(part for part in parts if part))


def table(rows: Sequence[Row], columns: Iterable[str] | None = None) -> str:
    """A table whose headers and cells wrap. By default it has all the rows' columns."""
    columns = list(columns or dict.fromkeys(column for row in rows for column in row))

    def line(tag: str, cells: Iterable[Any]) -> str:
        start = f'<{tag} style="padding: 0.3em 0.5em; text-align: left">'
        return "<tr>" + "".join(f"{start}{escape(text(cell))}</{tag}>" for cell in cells) + "</tr>"

    body = "".join(line("td", (row.get(column, "") for column in columns)) for row in rows)
    return (
        '<div style="overflow-x: auto"><table class="table" style="font-size: 0.82em">'
        f"<thead>{line('th', columns)}</thead><tbody>{body}</tbody></table></div>"
    )


def text(cell: Any) -> str:
    """A cell as it is shown."""
    if isinstance(cell, bool):
        return "yes" if cell else "no"
    return f"{cell:g}" if isinstance(cell, float) else str(cell)


def panels(names: Iterable[str], count: int = 1) -> tuple[Figure, list[Axes]]:
    """A chart as wide as the column, whose panels share a line for each name."""
    names = list(names)
    figure = Figure((7.6, 1.2 + 0.3 * len(names)), layout="constrained")
    axes = list(figure.subplots(1, count, sharey=True, squeeze=False)[0])
    for ax in axes:
        ax.set_yticks(range(len(names)), names)
        ax.set_ylim(len(names) - 0.4, -0.6)
        ax.spines[["top", "right", "left"]].set_visible(False)
        ax.tick_params(left=False)
        ax.grid(color="#e8e8e8")
        ax.set_axisbelow(True)
    return figure, axes


def logarithmic(ax: Axes, label: str) -> None:
    """Give a panel a logarithmic axis, whose numbers are written out."""
    ax.set_xscale("log")
    low, high = ax.get_xlim()
    ax.xaxis.set_major_locator(LogLocator(subs=(1, 2, 5) if high < 300 * low else (1,)))
    ax.xaxis.set_major_formatter(lambda value, _: number(value))
    ax.xaxis.set_minor_locator(NullLocator())
    ax.set_xlabel(label)


def dots(ax: Axes, series: Mapping[str, Sequence[float]]) -> None:
    """For each series, one dot on each line. NaN leaves a line empty."""
    shifts = np.linspace(-0.35, 0.35, len(series) + 2)[1:-1]
    for index, (label, found) in enumerate(series.items()):
        style: Row = {"color": (BLUE, ORANGE, GREEN, GRAY)[index % 4], "marker": "osD^"[index % 4]}
        lines = np.arange(len(found)) + shifts[index]
        ax.plot(found, lines, linestyle="", markersize=5, label=label, clip_on=False, **style)


def chart(figure: Figure, description: str) -> str:
    """The figure as an image, with its first panel's legend above it."""
    handles, labels = figure.axes[0].get_legend_handles_labels()
    if handles:
        figure.legend(handles, labels, loc="outside upper right", ncols=4, frameon=False)
    figure.savefig(drawing := io.BytesIO(), format="svg")
    source = "data:image/svg+xml;base64," + base64.b64encode(drawing.getvalue()).decode()
    return f'<p><img alt="{escape(description)}" src="{source}" style="width: 100%"></p>'
