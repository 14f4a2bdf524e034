"""Long batches, a chunk at a time."""

import math
from collections.abc import Callable
from typing import Any

import jax
import numpy as np
from jax.sharding import Mesh
from jaxtyping import Float

from ..devices import length_of, replicate, spread
from ..geometry.camera import Camera
from ..geometry.pose import Pose
from ..geometry.volume import Volume
from ..projection.prepared import Prepared, prepare
from ..projection.render import render as render_one
from ..projection.slabs import Slabs

# The rays that a device renders in one call: enough to fill a GPU, in a few hundred MB.
_RAYS = 2**20


def apply(
    function: Callable[..., Any],
    examples: Any,
    *shared: Any,
    mesh: Mesh | None = None,
    size: int = 1,
    progress: bool = True,
) -> Any:
    """Run `function(example, *shared)` for each example, a few at a time to bound the memory.

    The results are stacked, as a pytree of NumPy arrays.

    Args:
        function: Anything that works under jit and vmap.
        examples: A pytree whose arrays share a leading axis, of any length.
        shared: What all examples use, such as a prepared volume. It goes to each device once.
        mesh: A `jax.sharding.Mesh` of the devices to use. By default, JAX's default device.
        size: The examples that a device takes at once, under `vmap`. This bounds its memory.
        progress: Whether to show a progress bar.
    """
    count, step = length_of(examples), chunk_length(mesh, size)
    step, shared, results = min(step, count), replicate(shared, mesh), None
    with progress_bar(count, progress) as bar:
        for first in range(0, count, step):
            # The last chunk is filled with copies, so that it needs no program of its own.
            chosen = np.minimum(np.arange(first, first + step), count - 1)
            chunk = jax.tree.map(lambda leaf, chosen=chosen: leaf[chosen], examples)
            found = spread(function, chunk, shared, mesh, size)
            if results is None:
                results = jax.tree.map(lambda x: np.empty((count, *x.shape[1:]), x.dtype), found)
            taken = min(step, count - first)
            for whole, part in zip(jax.tree.leaves(results), jax.tree.leaves(found), strict=True):
                whole[first : first + taken] = np.asarray(part)[:taken]
            bar.update(taken)
    return results


def render(
    volume: Volume | Prepared | Slabs,
    cameras: Camera,
    poses: Pose | None = None,
    *,
    mesh: Mesh | None = None,
    progress: bool = True,
) -> Float[np.ndarray, "count rows columns"]:
    """A DRR for each of a stack of cameras, of poses, or of both in pairs.

    Args:
        volume: A volume in HU or as attenuation, or the result of `prepare` or `build_slabs`.
        cameras: One camera, or a stack such as `vmap` makes.
        poses: One pose, or a stack. By default, the identity.
        mesh: A `jax.sharding.Mesh` of the devices to use.
        progress: Whether to show a progress bar.
    """
    poses = Pose.identity() if poses is None else poses
    matrices = [np.asarray(part.matrix) for part in (cameras, poses)]
    counts = {matrix.shape[:-2] for matrix in matrices} - {()}
    if len(counts) != 1 or len(stack := counts.pop()) != 1:
        shapes = " and ".join(str(matrix.shape) for matrix in matrices)
        raise ValueError(f"give one stack of cameras or poses, or two of one length, not {shapes}")
    views = jax.tree.map(
        lambda m: np.broadcast_to(m, (*stack, *np.shape(m)[-2:])), (cameras, poses)
    )
    ready = prepare(volume) if isinstance(volume, Volume) else volume
    # Chunks of equal length leave few copies in the last one.
    each = -(-stack[0] // chunk_length(mesh, 1))
    size = -(-each // -(-each * math.prod(cameras.shape) // _RAYS))
    return apply(_render, views, ready, mesh=mesh, size=size, progress=progress)


def chunk_length(mesh: Mesh | None, size: int) -> int:
    """The examples that all devices take in one call."""
    if size < 1:
        raise ValueError(f"size must be at least 1, not {size}")
    return size * (1 if mesh is None else mesh.size)


def progress_bar(total: int | None, shown: bool) -> Any:
    """A bar on the first process alone."""
    from tqdm import tqdm

    return tqdm(total=total, disable=not shown or jax.process_index() > 0)


def _render(view: tuple[Camera, Pose], volume: Prepared | Slabs) -> jax.Array:
    return render_one(volume, *view)
