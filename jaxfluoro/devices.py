"""Running one function on many examples, over the devices and hosts of a JAX device mesh."""

import functools
from collections.abc import Callable
from typing import Any

import equinox as eqx
import jax
import jax.numpy as jnp
import numpy as np
from jax.custom_batching import sequential_vmap
from jax.sharding import Mesh, NamedSharding, PartitionSpec


def spread(
    function: Callable[..., Any],
    examples: Any,
    shared: tuple[Any, ...],
    mesh: Mesh | None,
    together: int = 1,
) -> Any:
    """`function(example, *shared)` along the examples' leading axis, `together` at a time.

    Every process of the mesh must make the same call, and each gets all the results. `shared`
    should come from `replicate`, or it is copied to the devices on each call.
    """
    count = length_of(examples)
    if mesh is not None:
        filled = np.minimum(np.arange(count + -count % mesh.size), count - 1)
        examples = jax.tree.map(lambda leaf: leaf[filled], examples)
        examples = _put(examples, NamedSharding(mesh, PartitionSpec(mesh.axis_names)))
    arrays, rest = eqx.partition(replicate(shared, mesh), eqx.is_array)
    constants, structure = jax.tree.flatten(rest)
    results = _mapped(examples, arrays, function, (structure, *constants), mesh, together)
    if mesh is None:
        return results
    # Gathering is a step of its own, since a device that waits in a collective soon times out.
    results = jax.block_until_ready(results)
    if mesh.is_multi_process:
        results = _gathered(results, NamedSharding(mesh, PartitionSpec()))
    return jax.tree.map(lambda leaf: jnp.asarray(np.asarray(leaf)[:count]), results)


def replicate(tree: Any, mesh: Mesh | None) -> Any:
    """The tree with a copy of its arrays on each device of the mesh."""
    return tree if mesh is None else _put(tree, NamedSharding(mesh, PartitionSpec()))


def length_of(examples: Any) -> int:
    """The length of the leading axis that all arrays of a batch share."""
    lengths = {np.shape(leaf)[:1] for leaf in jax.tree.leaves(examples)}
    if len(lengths) != 1 or lengths & {(), (0,)}:
        found = sorted(np.shape(leaf) for leaf in jax.tree.leaves(examples))
        raise ValueError(f"a batch's arrays must share a leading axis, not have the shapes {found}")
    return lengths.pop()[0]


def in_turn[Function: Callable[..., Any]](function: Function) -> Function:
    """The function, but `vmap` runs its examples one after another.

    A batched loop runs every example for as long as the slowest, and takes both sides of a branch.
    """

    @functools.wraps(function)
    def looped(*arguments: Any) -> Any:
        arrays, rest = eqx.partition(arguments, eqx.is_array)
        return sequential_vmap(lambda arrays: function(*eqx.combine(arrays, rest)))(arrays)

    return looped  # pyright: ignore[reportReturnType]


def _put(tree: Any, sharding: NamedSharding) -> Any:
    def put(leaf: Any) -> Any:
        if not eqx.is_array(leaf) or getattr(leaf, "sharding", None) == sharding:
            return leaf
        return jax.make_array_from_callback(leaf.shape, sharding, lambda index: leaf[index])

    return jax.tree.map(put, tree)


@functools.partial(jax.jit, static_argnums=(2, 3, 4, 5))
def _mapped(
    examples: Any, arrays: Any, function: Any, constants: Any, mesh: Mesh | None, together: int
) -> Any:
    def local(examples: Any, arrays: Any) -> Any:
        shared = eqx.combine(arrays, jax.tree.unflatten(constants[0], constants[1:]))
        size = together if together > 1 else None
        return jax.lax.map(lambda one: function(one, *shared), examples, batch_size=size)

    if mesh is None:
        return local(examples, arrays)
    split = PartitionSpec(mesh.axis_names)
    specs = {"in_specs": (split, PartitionSpec()), "out_specs": split}
    return jax.shard_map(local, mesh=mesh, check_vma=False, **specs)(examples, arrays)


def _gathered(results: Any, sharding: NamedSharding) -> Any:
    return jax.jit(_same, out_shardings=sharding)(results)


def _same(results: Any) -> Any:
    return results
