"""The answers about the choice of objective."""

import math
import re
from collections.abc import Callable

from IPython.display import Markdown

from .results import Row, grouped, rows_of, span
from .show import answer, chart, dots, logarithmic, panels

DEFAULT = "LocalNCC"


def leading(row: Row, column: str) -> float:
    """The first number of a cell such as "0.13 (0.10 to 0.17)", or NaN if it has none."""
    found = re.match(r"[\d.]+", str(row.get(column, "")))
    return float(found[0]) if found else math.nan


def successes(rows: list[Row], start: str) -> tuple[int, int]:
    """The successes and the trials, summed over cells such as "16/20 (58% to 92%)"."""
    cells = [re.match(r"(\d+)/(\d+)", row[f"{start}: successes"]) for row in rows]
    return sum(int(c[1]) for c in cells if c), sum(int(c[2]) for c in cells if c)


def rate(rows: list[Row], start: str) -> float:
    """The percentage of successes, or NaN where nothing was measured."""
    won, trials = successes(rows, start)
    return 100 * won / trials if trials else math.nan


def compared(name: str, source: str, error: str, start: str) -> Markdown:
    """Each objective's error from near starts, and its successes from `start`.

    Args:
        name: The result.
        source: Its column that names the X-rays.
        error: Its column of median errors.
        start: "near" or "far".
    """
    rows = [row for row in rows_of(name) if not math.isnan(leading(row, error))]
    sources, objectives = grouped(rows, source), grouped(rows, "objective")
    objectives = dict(
        sorted(objectives.items(), key=lambda pair: max(leading(row, error) for row in pair[1]))
    )
    best = [min(group, key=lambda row: leading(row, error)) for group in sources.values()]
    winners = "; ".join(
        f"{objective} ({', '.join(row[source] for row in group)})"
        for objective, group in grouped(best, "objective").items()
    )
    # Only objectives that were run on all the X-rays have rates that compare.
    complete = {
        objective: group
        for objective, group in objectives.items()
        if len(group) == len(sources) and successes(group, start)[1]
    }
    top = max(rate(group, start) for group in complete.values())
    leaders = [objective for objective, group in complete.items() if rate(group, start) == top]
    default = objectives[DEFAULT]
    won, trials = successes(default, start)
    words = (
        f"**From a near start, the most accurate objective is {winners}.** The default, "
        f"{DEFAULT}, has median errors of {span(leading(row, error) for row in default)} mm. "
        f"With no search it succeeds from {won} of {trials} {start} starts "
        f"({rate(default, start):.0f}%). Among the objectives that ran on all the X-rays, the best "
        f"rate is {top:.0f}% ({', '.join(leaders)})."
    )

    def series(value: Callable[[Row], float]) -> dict[str, list[float]]:
        found = {(row[source], row["objective"]): value(row) for row in rows}
        return {one: [found.get((one, o), math.nan) for o in objectives] for one in sources}

    figure, (errors, rates) = panels(objectives, 2)
    dots(errors, series(lambda row: leading(row, error)))
    logarithmic(errors, "Median error from a near start (mm)")
    dots(rates, series(lambda row: rate([row], start)))
    rates.set(xlim=(0, 100), xlabel=f"Successes from a {start} start (%)")
    return answer(words, chart(figure, "Each objective's error and its rate of success"))


def real() -> Markdown:
    """On the two scouts, where few objectives were run from far starts."""
    return compared("objectives_scouts", "scout", "near: median (mm)", "near")


def simulated() -> Markdown:
    """On the stored cases."""
    return compared("objectives", "set", "near: median mRPD (mm)", "far")
