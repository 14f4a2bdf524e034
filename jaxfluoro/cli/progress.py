"""Showing how far a search has come."""

import contextlib
import sys
from collections.abc import Callable, Iterator
from typing import Any

from ..stages import REPORTER


@contextlib.contextmanager
def showing_searches() -> Iterator[Callable[[], None]]:
    """Within this, a search draws a bar on standard error, if that is a terminal.

    A search that finds its pose ends early and leaves its bar unfinished, so this yields a
    function that clears the bar.
    """
    from tqdm import tqdm

    bars: list[Any] = []

    def clear() -> None:
        while bars:
            bars.pop().close()

    def report(step: str, done: int, total: int) -> None:
        if bars and (done < bars[0].n or total != bars[0].total):
            clear()
        if not bars:
            layout = "{desc}: |{bar}| {n} of at most {total} rounds [{elapsed}]"
            bars.append(tqdm(desc=step, total=total, leave=False, bar_format=layout))
        bars[0].n = done
        bars[0].refresh()

    token = REPORTER.set(report if sys.stderr.isatty() else None)
    try:
        yield clear
    finally:
        clear()
        REPORTER.reset(token)
