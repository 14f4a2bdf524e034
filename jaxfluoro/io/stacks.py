"""Saved objects may have the leading axes that `vmap` adds."""

import functools
from collections.abc import Callable
from typing import Any

import jax


def for_each(function: Callable[..., Any], batch_axes: int) -> Callable[..., Any]:
    """The function, mapped over this many leading axes."""
    return functools.reduce(lambda inner, _: jax.vmap(inner), range(batch_axes), function)
