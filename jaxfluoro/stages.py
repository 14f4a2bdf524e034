"""Stages: the separately compiled programs that a registration is made of.

Compiling takes far longer than registering. Small programs can be shared by many callers, and are
compiled only if they are needed.
"""

import contextvars
import functools
from collections.abc import Callable, Hashable
from typing import Any

import equinox as eqx
import jax

from .geometry.checks import is_traced

#: Given a program, its arrays and its settings, runs it by other means.
type Runner = Callable[[Any, list[Any], Hashable], Any]
#: The command line sets this while it runs, to keep programs from one run to the next.
RUNNER: contextvars.ContextVar[Runner | None] = contextvars.ContextVar("runner", default=None)
#: The command line sets this to show progress. It is called with a step's name, the number of its
#: parts that are done, and their total.
REPORTER: contextvars.ContextVar[Callable[[str, int, int], None] | None] = contextvars.ContextVar(
    "reporter", default=None
)


def report(step: str, done: Any, total: Any) -> None:
    """Tell `REPORTER`, if there is one, how far a long step has come."""
    if (reporter := REPORTER.get()) is not None and not is_traced((done, total)):
        reporter(step, max(int(done), 0), int(total))


def stage[Function: Callable[..., Any]](function: Function) -> Function:
    """`eqx.filter_jit` for positional arguments, whose programs `RUNNER` can keep."""

    def flat(arrays: list[Any], settings: Any) -> Any:
        structure, others = settings
        leaves = [
            other if array is None else array for array, other in zip(arrays, others, strict=True)
        ]
        return function(*structure.unflatten(leaves))

    flat.__name__ = flat.__qualname__ = function.__name__
    program = jax.jit(flat, static_argnums=1)

    @functools.wraps(function)
    def call(*arguments: Any) -> Any:
        leaves, structure = jax.tree.flatten(arguments)
        arrays = [leaf if eqx.is_array(leaf) else None for leaf in leaves]
        settings = structure, tuple(None if eqx.is_array(leaf) else leaf for leaf in leaves)
        runner = RUNNER.get()
        if runner is None or is_traced(arrays) or is_tracing():
            return program(arrays, settings)
        return runner(program, arrays, settings)

    return call  # pyright: ignore[reportReturnType]


def is_tracing() -> bool:
    """Whether this runs under a user's jit. Every stage is then traced, even one of constants."""
    return is_traced(_probe())


@jax.jit
def _probe() -> float:
    return 0.0
