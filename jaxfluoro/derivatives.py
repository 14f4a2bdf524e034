"""Refusing the derivatives that are not supported, with a message that says so."""

from typing import Any

import equinox as eqx
import jax
import jax.numpy as jnp
from jax.extend.core import Primitive
from jax.interpreters import ad, batching, mlir

from .geometry.checks import is_traced


def not_differentiable[Tree](tree: Tree, message: str) -> Tree:
    """The tree, but differentiating through it raises `NotImplementedError(message)`."""

    def refuse(*_: Any) -> Any:
        raise NotImplementedError(message)

    identity = jax.custom_jvp(lambda arrays: arrays)
    identity.defjvp(refuse)
    arrays, rest = eqx.partition(tree, _may_vary)
    return eqx.combine(identity(arrays), rest) if jax.tree.leaves(arrays) else tree


def without_derivative[Tree](outputs: Tree, source: jax.Array, message: str) -> Tree:
    """Outputs that depend on `source` in an unknown way, beside others that have a derivative.

    Reverse mode raises `NotImplementedError(message)` only if the loss uses them. Forward mode
    cannot know that, so it gives them a tangent of NaN.
    """

    @jax.custom_jvp
    def zero(source: jax.Array) -> jax.Array:
        return jnp.zeros((), source.dtype)

    @zero.defjvp
    def _(primals: Any, tangents: Any) -> tuple[jax.Array, jax.Array]:
        return zero(*primals), _unknown.bind(tangents[0].sum(), message=message)

    return jax.tree.map(lambda x: x + zero(source) if eqx.is_inexact_array(x) else x, outputs)


def constant[Tree](tree: Tree) -> Tree:
    """`stop_gradient` for a pytree that also has leaves other than arrays."""
    return jax.tree.map(lambda x: jax.lax.stop_gradient(x) if _may_vary(x) else x, tree)


def _may_vary(leaf: Any) -> bool:
    return is_traced(leaf) and eqx.is_inexact_array(leaf)


def _not_a_number(tangent: Any, *, message: str) -> jax.Array:
    return jnp.full_like(tangent, jnp.nan)


def _refuse_transpose(*_: Any, message: str) -> Any:
    raise NotImplementedError(message)


_unknown = Primitive("unknown_derivative")
_unknown.def_impl(_not_a_number)
_unknown.def_abstract_eval(lambda tangent, message: tangent)
mlir.register_lowering(_unknown, mlir.lower_fun(_not_a_number, multiple_results=False))
batching.defvectorized(_unknown)
ad.deflinear2(_unknown, _refuse_transpose)
