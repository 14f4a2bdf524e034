"""Indexing and iteration for pytrees whose arrays share leading batch axes."""

import abc
import math
from collections.abc import Iterator
from typing import Any

import equinox as eqx
import jax
import numpy as np

from .checks import is_traced


class AbstractStack(eqx.Module):
    """One object, or a stack of them as `vmap` returns. A stack is indexed like an array.

    One object has no length and cannot be iterated, so NumPy does not take it for a sequence.
    """

    @abc.abstractmethod
    def _batch_shape(self) -> tuple[int, ...]:
        """The shape of the stack, which is empty for one object."""

    def __len__(self) -> int:
        if not self._batch_shape():
            raise TypeError(f"this is one {type(self).__name__.lower()}, not a batch of them")
        return self._batch_shape()[0]

    def __bool__(self) -> bool:
        return True  # Or Python would ask for the length.

    def __getitem__[Stack: "AbstractStack"](self: Stack, index: Any) -> Stack:
        # NumPy checks the index. JAX would clamp one that is out of range, and would let a longer
        # one reach into the fields' own axes.
        shape = (len(self), *self._batch_shape()[1:])
        if not is_traced(index):
            index = np.unravel_index(np.arange(math.prod(shape)).reshape(shape)[index], shape)
        return jax.tree.map(lambda leaf: leaf[index], self)

    def __iter__[Stack: "AbstractStack"](self: Stack) -> Iterator[Stack]:
        return (self[index] for index in range(len(self)))
