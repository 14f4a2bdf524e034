"""The `--report` option of `register`, `bodies` and `track`."""

import argparse
from pathlib import Path
from typing import Any

from ..plot.report import MARGIN, check_margin, write_report
from .named import refuse
from .outputs import check_suffix


def add_report(parser: argparse.ArgumentParser) -> None:
    """Add `--report` and `--report-margin`."""
    add = parser.add_argument_group("the report").add_argument
    about = "also write one self-contained .html file with the overlays, status and errors"
    add("--report", type=Path, metavar="FILE", help=about)
    about = (
        "the fraction of each side of an X-ray that the report erases, along with the corners, "
        f"because names are often burned in there; 0 shows everything (default: {MARGIN})"
    )
    add("--report-margin", type=float, metavar="FRACTION", help=about)


def check_report(arguments: argparse.Namespace) -> None:
    """Refuse these options before any work is done. `check_outputs` checks the path itself."""
    check_suffix(arguments.report, ".html", ".htm")
    if arguments.report is None:
        refuse(arguments, ["report_margin"], "{} needs --report")
    check_margin(_margin(arguments))


def write_if_asked(arguments: argparse.Namespace, *contents: Any, **options: Any) -> list[Path]:
    """Pass `contents` and `options` to `write_report`, and return the files that were written."""
    if arguments.report is None:
        return []
    write_report(arguments.report, *contents, margin=_margin(arguments), **options)
    return [arguments.report]


def _margin(arguments: argparse.Namespace) -> float:
    return MARGIN if arguments.report_margin is None else arguments.report_margin
