"""Code that runs in NumPy on known values, and in JAX while it is traced.

JAX compiles a program for every new shape, which takes far longer than NumPy needs for a small job.
By convention, `xp` names the library that `library` chooses.
"""

from collections.abc import Callable
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Bool

from .checks import is_traced

#: A NumPy or a JAX array.
type AnyArray = Array | np.ndarray


def library(*arrays: Any) -> Any:
    """`jax.numpy` if any of the arrays is being traced, else NumPy."""
    return jnp if is_traced(arrays) else np


def each(function: Callable[..., Any], wanted: Bool[AnyArray, " n"], *arrays: Any) -> Any:
    """`jax.vmap(function)(*arrays)`, with zeros where a result is not `wanted`.

    NumPy skips those items. `function` returns a tuple of scalars.
    """
    if is_traced((wanted, arrays)):
        results = jax.vmap(function)(*arrays)
        return jax.tree.map(lambda part: jnp.where(wanted, part, jnp.zeros_like(part)), results)
    chosen = np.flatnonzero(wanted) if wanted.any() else [0]
    results = {n: function(*(array[n] for array in arrays)) for n in chosen}
    rows = [results.get(n, results[chosen[0]]) for n in range(len(wanted))]
    return jax.tree.map(lambda *part: np.where(wanted, part, np.zeros_like(part)), *rows)


def first(test: Callable[..., Any], wanted: Bool[AnyArray, " n"], *arrays: Any) -> tuple[Any, Any]:
    """Whether any `wanted` item of the arrays passes `test`, and the index of the first."""
    if is_traced((wanted, arrays)):
        passed = wanted & jax.vmap(test)(*arrays)
        return passed.any(), passed.argmax()
    passed = (n for n in np.flatnonzero(wanted) if test(*(array[n] for array in arrays)))
    index = next(passed, None)
    return np.bool_(index is not None), index or 0


def mean(values: Any, where: Any) -> Any:
    """The mean of the values at which `where` is true, or 0 if it is true nowhere."""
    weight = where.astype(np.float32)
    return (values * weight).sum() / (weight.sum() + 1e-9)
