"""Several bodies in one buffer, with tables of a fixed length.

Their shapes then do not depend on the number of bodies, so one compiled program serves any number.
"""

import math
from collections.abc import Callable, Hashable, Iterator, Mapping, Sequence
from typing import Any, NamedTuple, final

import equinox as eqx
import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Bool, Float, Integer

from ...control import choose, take
from ...geometry.checks import is_traced
from ...geometry.eager import library
from ...geometry.volume import Volume, attenuation, check_label_values
from ...projection.grid import bordered_shape
from ...projection.prepared import Prepared, halved, laid_out, prepare
from ...projection.pyramid import VolumePyramid, buffer_length
from ...stages import stage
from .cutting import Contact, cut_out, without

#: The most bodies, and the most neighbors that hold each one.
MOST_BODIES, MOST_JOINTS = 64, 6
# A CT with more voxels than this is halved in resolution for its rigid fit, and for the tissue
# around the bodies. The bodies themselves never are.
_LARGE = 2**24
#: What `register_bodies` and `track` take as several bodies.
type Several = Bodies | Mapping[Any, Volume | Prepared]


class Joints(NamedTuple):
    """For each body: its neighbors' indices, where it touches them, and which entries are used.

    The points are in the CT's frame.
    """

    others: Integer[Array, "*batch bodies joints"]
    points: Float[Array, "*batch bodies joints 3"]
    is_used: Bool[Array, "*batch bodies joints"]


@final
class Bodies(eqx.Module):
    """Several bodies, ready for `register_bodies` and `track`. `prepare_bodies` makes them.

    Attributes:
        keys: Each body's label value or name.
        shapes: The shape of each body's pyramid levels.
        parts: All bodies' voxels in one buffer, with each one's layout and outline, stacked.
        joints: Where the bodies touch.
        is_mesh: Which of them are meshes.
        whole: The CT that they were cut from, if any.
        tissue: What is left of that CT without them.
    """

    keys: tuple[Hashable, ...] = eqx.field(static=True)
    shapes: tuple[tuple[tuple[int, ...], ...], ...] = eqx.field(static=True)
    parts: VolumePyramid
    joints: Joints
    is_mesh: Bool[Array, "*batch bodies"]
    whole: VolumePyramid | None
    tissue: VolumePyramid | None

    def __repr__(self) -> str:
        return f"Bodies({', '.join(map(repr, self.keys))})"


def prepare_bodies(
    volume: Volume | Prepared | Several, labels: Sequence[Any] | np.ndarray | None = None
) -> Bodies:
    """Prepare several bodies for `register_bodies` and `track`. Do this once per patient.

    Args:
        volume: A CT with a label map, or a dict of volumes and meshes by name. There may be up to
            64 bodies.
        labels: For a CT, the values of its label map that are to move, each as a body of its own.
            They are cut out, and those that touch get a joint. That needs the voxels' values, so
            the CT cannot be an argument of a jitted function.
    """
    if isinstance(volume, Volume | Prepared) == (labels is None):
        raise ValueError(
            "give a CT with labels=[...], the values of its label map that are to move as bodies, "
            "or volumes by name with no labels"
        )
    if isinstance(volume, Bodies):
        return volume
    check_label_values(labels)
    keys = tuple(volume if labels is None else np.ravel(labels).tolist())  # pyright: ignore
    if not 0 < len(set(keys)) == len(keys) <= MOST_BODIES:
        raise ValueError(f"give 1 to {MOST_BODIES} bodies, each of them once, not {list(keys)}")
    if isinstance(volume, Mapping):
        parts = [_laid_out(key, volume[key]) for key in keys]
        return _assembled(keys, parts, [], None, None)
    if is_traced(volume):
        raise ValueError(
            "bodies cannot be cut out of a CT that is being traced; call "
            "jf.prepare_bodies(ct, labels) outside jit, and pass its result"
        )
    with jax.ensure_compile_time_eval():
        ct = volume.volume if isinstance(volume, Prepared) else volume
        cutouts, contacts = cut_out(ct, keys)
        whole = halved(ct) if ct.values.size > _LARGE else attenuation(ct.with_labels(None))
        parts = [laid_out(*cutout) for cutout in cutouts]
        tissue = without(whole, cutouts)
        return _assembled(keys, parts, contacts, prepare(whole).pyramid, prepare(tissue).pyramid)


def unpacked(bodies: Bodies) -> Iterator[Prepared]:
    """Each body as a prepared volume of its own, copied out of the shared buffer."""
    xp, start = library(bodies), 0
    parts = jax.tree.map(xp.asarray, bodies.parts)
    for index, shapes in enumerate(bodies.shapes):
        end = start + sum(math.prod(bordered_shape(shape)) for shape in shapes)
        own, start = slice(start, end), end
        corners, overview, frames = (jnp.asarray(table[index]) for table in parts.outline)
        # While `is_mesh` is traced, every body keeps the depths if any has them.
        is_mesh = xp is jnp or np.asarray(bodies.is_mesh)[index]
        depths = jnp.asarray(parts.depths[own]) if parts.depths is not None and is_mesh else None
        yield Prepared(
            jnp.asarray(parts.voxels[own]), frames, corners, None, shapes, overview, depths
        )


def body_of(parts: VolumePyramid, index: Any) -> VolumePyramid:
    """One body's pyramid, which shares the buffers."""
    layout, outline = _taken((parts.layout, parts.outline), index)
    return parts._replace(layout=layout, outline=outline)


def by_kind[Output](
    parts: VolumePyramid, is_mesh: Any, index: Any, function: Callable[[VolumePyramid], Output]
) -> Output:
    """`function` of one body's pyramid, whose `depths` are None unless that body is a mesh."""
    body = body_of(parts, index)
    if body.depths is None:
        return function(body)
    is_this = library(is_mesh, index).asarray(is_mesh)[index]
    return choose(is_this, lambda: function(body), lambda: function(body._replace(depths=None)))


_taken = stage(take)


def _laid_out(key: Hashable, volume: Any) -> Prepared:
    if isinstance(volume, Prepared):
        return volume
    if not isinstance(volume, Volume):
        raise TypeError(f"the body {key!r} must be a Volume, not {type(volume).__name__}")
    volume = attenuation(volume)
    xp = library(volume)
    return laid_out(
        *jax.tree.map(xp.asarray, (volume.values, volume.world_from_voxel, volume.distances))
    )


def _assembled(
    keys: tuple[Hashable, ...],
    parts: Sequence[Prepared],
    contacts: Sequence[Sequence[Contact]],
    whole: VolumePyramid | None,
    tissue: VolumePyramid | None,
) -> Bodies:
    shapes = tuple(part.shapes for part in parts)
    is_mesh = jnp.asarray(np.resize([part.depths is not None for part in parts], MOST_BODIES))
    return Bodies(keys, shapes, _packed(parts), _joints(contacts), is_mesh, whole, tissue)


def _packed(parts: Sequence[Prepared]) -> VolumePyramid:
    xp, ends = library(parts), np.cumsum([0, *(part.length for part in parts)])
    spare = buffer_length(int(ends[-1]), max(part.grid.reach for part in parts)) - ends[-1]

    def buffer(name: str) -> Array:
        each = [(getattr(part, name), part.length) for part in parts]
        each = [xp.zeros(n, "f4") if own is None else xp.asarray(own)[:n] for own, n in each]
        return jnp.asarray(xp.concatenate([*each, xp.zeros(spare, "f4")]))

    rows = [
        (part.layout + np.array([0, 0, 0, end], np.int32), part.outline)
        for part, end in zip(parts, ends, strict=False)
    ]
    rows += rows[-1:] * (MOST_BODIES - len(rows))
    layout, outline = jax.tree.map(lambda *leaves: jnp.asarray(xp.stack(leaves)), *rows)
    has_mesh = any(part.depths is not None for part in parts)
    return VolumePyramid(buffer("voxels"), layout, outline, buffer("depths") if has_mesh else None)


def _joints(contacts: Sequence[Sequence[Contact]]) -> Joints:
    """The table of each body's largest contacts. Both bodies of a joint get the same point."""
    shape = MOST_BODIES, MOST_JOINTS
    others, points = np.zeros(shape, np.int32), np.zeros((*shape, 3), np.float32)
    is_used = np.zeros(shape, bool)
    pairs = [(one, c) for one, own in enumerate(contacts) for c in own if c.other > one]
    for one, contact in sorted(pairs, key=lambda pair: -pair[1].area):
        ends = np.array([one, contact.other])
        if (slots := is_used[ends].sum(1)).max() < MOST_JOINTS:
            others[ends, slots], points[ends, slots] = ends[::-1], contact.point
            is_used[ends, slots] = True
    return Joints(*map(jnp.asarray, (others, points, is_used)))
