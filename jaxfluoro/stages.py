"""Stages: the compiled programs that a registration is made of."""

import contextvars
import functools
from collections.abc import Callable, Hashable
from typing import Any, TypeAlias, TypeVar

import equinox as eqx
import jax

from .geometry.checks import is_traced

Function = TypeVar("Function", bound=Callable[..., Any])
#: Given a program, whether it is heavy, its arrays and its settings, runs it by other means.
Runner: TypeAlias = Callable[[Any, bool, list[Any], Hashable], Any]
#: The command line sets this while it runs, to keep programs from one run to the next.
RUNNER: contextvars.ContextVar[Runner | None] = contextvars.ContextVar("runner", default=None)


def stage(function: Function) -> Function:
    """`eqx.filter_jit` for positional arguments, for a program that runs in a moment."""
    return _stage(function, is_heavy=False)


def heavy_stage(function: Function) -> Function:
    """The same for a program that marches many rays, and is compiled for speed."""
    return _stage(function, is_heavy=True)


def compiler_options(is_heavy: bool) -> dict[str, Any]:
    """XLA's options for a stage. Only an outermost program can have any.

    JAX 0.10 has two code generators for the CPU. The older one compiles hundreds of small kernels
    in half the time, but marches rays on one core. Later versions have only one.
    """
    has_both = jax.__version_info__ < (0, 11) and jax.default_backend() == "cpu"
    return {"xla_cpu_use_fusion_emitters": False} if has_both and not is_heavy else {}


def _stage(function: Function, is_heavy: bool) -> Function:
    def flat(arrays: list[Any], settings: Any) -> Any:
        structure, others = settings
        leaves = [
            other if array is None else array for array, other in zip(arrays, others, strict=True)
        ]
        return function(*structure.unflatten(leaves))

    flat.__name__ = flat.__qualname__ = function.__name__
    nested = jax.jit(flat, static_argnums=1)

    @functools.cache
    def alone() -> Any:
        return jax.jit(flat, static_argnums=1, compiler_options=compiler_options(is_heavy))

    @functools.wraps(function)
    def call(*arguments: Any) -> Any:
        leaves, structure = jax.tree.flatten(arguments)
        arrays = [leaf if eqx.is_array(leaf) else None for leaf in leaves]
        settings = structure, tuple(None if eqx.is_array(leaf) else leaf for leaf in leaves)
        if is_traced(arrays) or is_tracing():
            return nested(arrays, settings)
        runner = RUNNER.get()
        return runner(nested, is_heavy, arrays, settings) if runner else alone()(arrays, settings)

    return call  # pyright: ignore[reportReturnType]


def is_tracing() -> bool:
    """Whether this runs under a user's jit. Every stage is then traced, even one of constants."""
    return is_traced(_probe())


@jax.jit
def _probe() -> float:
    return 0.0
