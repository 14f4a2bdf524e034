"""How a CPU walks through the rays' samples: a tile of rays at a time, a few slices at a time.

The rays are grouped by the axis that they march along, so that all of a tile's rays share their
strides through memory, and rays that miss the volume are left out. Within a tile, neighboring rays
visit a slice together, so that they share cache lines.
"""

import math
from collections.abc import Callable
from typing import Any, NamedTuple

import equinox as eqx
import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Bool, Float, Int32, UInt32

from .grid import Grid
from .samples import Chunk, Rays, corner_index, first_slice, share

type Sums = list[Float[Array, "..."]]

# The ray segments in one kernel. They stay in cache, and are enough work to share among cores.
_SEGMENTS = 32768
# A group of this many rays takes all its segments in turn, and so reads long runs of memory.
_WIDTH = 256
# Rays are grouped in blocks of this many. A block with several axes is visited once for each.
_BLOCK = 8
# An image is cut into about this many tiles, as far as each then has a number of rays in this
# range. A volume with too few slices for segments gets larger tiles instead.
_TILES, _SMALLEST, _LARGEST = 8, 2048, 8192
# Segments leave a ray at least this many iterations, since its last one is partly wasted.
_ITERATIONS = 8
# A tile's rays all keep to the same slice, unless that takes this much longer than its longest ray.
_MOST_WAITING = 1.3


class Walk(NamedTuple):
    """What to do with the samples.

    Attributes:
        slices: How many slices a segment of a ray has.
        start: The sums of no samples, given zeros of the shape [groups, segments, rays].
        add: The sums with a chunk added. It also returns `slices`, as a number that is ready only
            after the chunk has been read, so that XLA can overwrite the indices in place.
        finish: The sums of whole rays, as [groups, ..., rays].
        segments: How many segments of a ray are taken at once. By default, what fills a kernel.
        width: The rays in a group.
    """

    slices: int
    start: Callable[[Float[Array, "groups segments rays"]], Any]
    add: Callable[[Any, Chunk], tuple[Any, Float[Array, ""]]]
    finish: Callable[[Any], Sums]
    segments: int | None = None
    width: int = _WIDTH


def over_tiles(grid: Grid, rays: Rays, walk: Walk) -> Sums:
    """The sums [rays, ...] of a walk along every ray."""
    total, is_shared = rays.x.size, isinstance(rays.axis, int)
    size, segments = _tile_shape(total, is_shared, grid.most_slices, walk)
    block = size if is_shared else _BLOCK
    arrays, constants = eqx.partition(rays, eqx.is_array)
    blocks = jax.tree.map(lambda a: jnp.pad(a, (0, -total % block)).reshape(-1, block), arrays)
    count = len(blocks.x)

    def tile(part: Rays, axis: Any) -> Sums:
        part = eqx.combine(jax.tree.map(jnp.ravel, part), constants)
        is_in = jnp.broadcast_to((part.axis == axis) & (part.high > part.low), size)
        sums = _tile(grid, part._replace(axis=axis), is_in, segments, walk)
        return [jnp.moveaxis(each, -1, 1).reshape(-1, block, *each.shape[1:-1]) for each in sums]

    def along(axis: Any, sums: Sums) -> Sums:
        chosen, found = _nonzero(((blocks.axis == axis) & (blocks.high > blocks.low)).any(1), size)

        def add(number: Any, sums: Sums) -> Sums:
            rows = jax.lax.dynamic_slice_in_dim(chosen, number * (size // block), size // block)
            # The rows past the last chosen one repeat a block, and their sums are dropped.
            part = jax.tree.map(lambda a: a.at[rows].get(mode="clip"), blocks)
            pairs = zip(sums, tile(part, axis), strict=True)
            return [old.at[rows].add(new, mode="drop") for old, new in pairs]

        return jax.lax.fori_loop(jnp.int32(0), -(-found * block // size), add, sums)

    zero = jnp.zeros_like(rays.x[0] + grid.voxels[0])
    shapes = jax.eval_shape(lambda zeros: walk.finish(walk.start(zeros)), zero[None, None, None])
    shapes = [each.shape[1:-1] for each in shapes]
    sums = [jnp.broadcast_to(zero, (count, block, *shape)) for shape in shapes]
    if is_shared:
        sums = jax.lax.map(lambda part: tile(part, rays.axis), blocks)
    elif isinstance(grid.shape, tuple):
        # A loop for each axis has constant strides, which are a tenth faster.
        for axis in range(3):
            sums = along(axis, sums)
    else:
        sums = jax.lax.fori_loop(jnp.int32(0), jnp.int32(3), along, sums)
    return [each.reshape(-1, *shape)[:total] for each, shape in zip(sums, shapes, strict=True)]


def _tile_shape(rays: int, is_shared: bool, depth: int | None, walk: Walk) -> tuple[int, int]:
    """The rays in a tile, and the segments of each ray that are taken at once.

    Small tiles waste little where one axis's rays end, and segments keep the kernels large.
    """
    # A pyramid level, whose shape is unknown here, is about as fine as its image.
    most = (depth or math.isqrt(min(rays, _LARGEST))) // (_ITERATIONS * walk.slices)
    if is_shared or walk.segments == 1:
        tiles = round(rays / _SEGMENTS)
    elif depth:
        largest = max(_LARGEST, _SEGMENTS // max(1, most))
        tiles = max(round(rays / largest), min(_TILES // 2, rays // _SMALLEST))
    else:
        tiles = max(round(rays / _LARGEST), min(_TILES, rays // _SMALLEST))
    size = -(-rays // (max(1, tiles) * walk.width)) * walk.width
    return size, walk.segments or 2 ** int(math.log2(max(1, min(most, _SEGMENTS // size))))


def _nonzero(flags: Bool[Array, " n"], spare: int) -> tuple[UInt32[Array, " m"], Int32[Array, ""]]:
    """The places of the true flags, followed by at least `spare` past the end, and their number."""
    counts, places = jnp.cumsum(flags, dtype=jnp.int32), jax.lax.iota(jnp.uint32, flags.size)
    past = jnp.full_like(places, flags.size, shape=flags.size + spare)
    return past.at[jnp.where(flags, counts - 1, past.size)].set(places, mode="drop"), counts[-1]


def _tile(grid: Grid, rays: Rays, is_in: Bool[Array, " rays"], segments: int, walk: Walk) -> Sums:
    """The sums of rays that share an axis."""
    groups = is_in.size // walk.width
    first = jnp.where(is_in, first_slice(rays), np.float32(2**22))
    last = jnp.where(is_in, jnp.ceil(rays.high - 0.5), np.float32(-1))
    lowest, highest, longest = jax.lax.reduce(
        [-first, last, last - first],
        [np.float32(-np.inf)] * 3,
        lambda some, more: jax.tree.map(jnp.maximum, some, more),
        (0,),
    )
    span = jnp.where(highest + lowest < _MOST_WAITING * longest, highest + lowest, longest)
    start = jnp.maximum(-lowest, last - span)

    rays, start, first, last = jax.tree.map(
        lambda part: part.reshape(groups, 1, 1, -1) if jnp.ndim(part) else part,
        (rays, start, first, last),
    )
    strides = grid.strides(rays.axis)
    ahead = jax.lax.iota(jnp.float32, segments * walk.slices).reshape(segments, -1, 1)

    def chunk_after(done: Float[Array, ""]) -> Chunk:
        slices = start + (done + ahead)
        counts = (slices >= first) & (slices <= last)
        unused = jnp.asarray(grid.offset).astype(jnp.uint32)
        index = jnp.where(counts, corner_index(grid, rays, slices), unused)
        # Adding zero keeps the strides' bounds in the gathers' kernel, where LLVM can use them.
        own = [step if isinstance(step, int) else step + (done < 0) for step in strides]
        shares = jnp.where(counts, np.float32(1) if rays.is_whole else share(rays, slices), 0)
        return Chunk(rays, own, slices, index, shares)

    # The indices are carried between iterations: fused with the gathers, they would be computed
    # one ray at a time.
    def iterate(state: Any) -> Any:
        done, index, sums = state
        sums, taken = walk.add(sums, chunk_after(done)._replace(place=index))
        done += taken * segments
        return done, chunk_after(done).place, sums

    zero = jnp.zeros_like(span + grid.voxels[0])
    sums = walk.start(jnp.broadcast_to(zero, (groups, segments, start.shape[-1])))
    state = zero, chunk_after(zero).place, sums
    return walk.finish(jax.lax.while_loop(lambda state: state[0] <= span, iterate, state)[2])
