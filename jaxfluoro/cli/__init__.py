"""The command line.

Each module here that has `add_commands(subparsers)` adds its commands, by `common.add_command`. A
command reports bad input by raising `ValueError` or `OSError`.
"""

import atexit
import gc
import importlib
import importlib.metadata
import pkgutil
from collections.abc import Sequence

from .common import Parser, reporting
from .programs import cache_compilation, keeping_programs


def main(argv: Sequence[str] | None = None) -> int:
    """Run `jaxfluoro` with these arguments (default: the process's); return its exit status."""
    arguments = build_parser().parse_args(argv)
    if argv is not None:  # A program that calls this keeps its own JAX settings.
        return reporting(arguments.run, arguments)
    cache_compilation()
    # This spares the garbage collector from scanning the imported modules over and over.
    gc.freeze()
    atexit.register(gc.freeze)
    with keeping_programs():
        return reporting(arguments.run, arguments)


def build_parser() -> Parser:
    """The parser of all commands."""
    parser = Parser(
        prog="jaxfluoro",
        description="Register CTs and meshes to X-rays, simulate X-rays, and map their tissues.",
    )
    version = importlib.metadata.version("jaxfluoro")
    parser.add_argument("--version", action="version", version=f"jaxfluoro {version}")
    subparsers = parser.add_subparsers(title="commands", metavar="COMMAND", required=True)
    for found in pkgutil.iter_modules(__path__):
        module = importlib.import_module(f"{__name__}.{found.name}")
        if hasattr(module, "add_commands"):
            module.add_commands(subparsers)
    return parser
