"""Loops and branches between stages, which are the compiled programs of `stages`.

Where values are known, Python runs the loop or takes the branch. Each stage is then a program of
its own, which is compiled once, on first use, and shared by all its callers. Under jit or vmap the
same code becomes one program.
"""

import functools
from collections.abc import Callable
from typing import Any

import equinox as eqx
import jax
import jax.numpy as jnp
import numpy as np

from .devices import in_turn
from .geometry.checks import is_traced


def staged[Function: Callable[..., Any]](function: Function) -> Function:
    """The function, compiled whole if its arguments are traced. `vmap` runs examples in turn."""
    whole = eqx.filter_jit(in_turn(function))

    @functools.wraps(function)
    def call(*arguments: Any) -> Any:
        return (whole if is_traced(arguments) else function)(*arguments)

    return call  # pyright: ignore[reportReturnType]


def repeat[State, Output](
    body: Callable[[State], tuple[State, Output, Any]], state: State, *, traced: bool
) -> tuple[State, Output]:
    """Call `body`, which returns the next state, an output and whether to go on, at least once."""
    if traced:
        blank = jax.tree.map(jnp.zeros_like, jax.eval_shape(body, state)[1])
        first = state, blank, jnp.ones((), bool)
        return jax.lax.while_loop(lambda last: last[2], lambda last: body(last[0]), first)[:2]
    while True:
        state, output, goes_on = body(state)
        if not goes_on:
            return state, output


def retry[Output](
    attempt: Callable[[Any, Output | None], Output],
    merge: Callable[[Any, Output, Output], tuple[Output, Any]],
    *,
    traced: bool,
) -> Output:
    """Make attempts, numbered from 0, for as long as `merge` says to go on.

    Args:
        attempt: Takes its number, and what has been kept. That is None or zeros for the first.
        merge: Takes the number, what has been kept (at first, the first attempt) and the new
            attempt. Returns what to keep, and whether to go on.
        traced: Whether to compile it as one loop, in which `attempt` is compiled once.
    """

    def body(state: Any) -> tuple[Any, None, Any]:
        number, kept = state
        new = attempt(number, kept)
        kept, goes_on = merge(number, choose(number == 0, lambda: new, lambda: kept), new)
        return (number + 1, kept), None, goes_on

    first = np.int32(0)
    blank = jax.eval_shape(lambda: attempt(first, None)) if traced else None
    return repeat(body, (first, jax.tree.map(jnp.zeros_like, blank)), traced=traced)[0][1]


def choose[Output](
    condition: Any, if_true: Callable[[], Output], if_false: Callable[[], Output]
) -> Output:
    """`jax.lax.cond`, but a known condition leaves the other branch uncompiled."""
    if is_traced(condition):
        return jax.lax.cond(condition, if_true, if_false)
    return if_true() if condition else if_false()


def select[Output](condition: Any, if_true: Output, if_false: Output) -> Output:
    """`jnp.where` for two pytrees of one structure."""
    return jax.tree.map(lambda a, b: jnp.where(condition, a, b), if_true, if_false)


def take[Output](tree: Output, index: Any) -> Output:
    """One example of a stacked pytree."""
    return jax.tree.map(lambda leaf: leaf[index], tree)


def put[Output](tree: Output, index: Any, example: Any) -> Output:
    """A stacked pytree with one example replaced. Known values stay in NumPy."""
    if is_traced((tree, index, example)):
        return jax.tree.map(lambda leaf, one: jnp.asarray(leaf).at[index].set(one), tree, example)

    def replaced(leaf: Any, one: Any) -> np.ndarray:
        leaf = np.array(leaf)
        leaf[index] = one
        return leaf

    return jax.tree.map(replaced, tree, example)
