"""Signatures in a file: without the table of Eq. 7, and with an atlas that compresses well."""

import dataclasses
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Float

from ..segmentation.atlas import Atlas, rounding_steps
from ..segmentation.distance import embed
from ..segmentation.neighbors import cost_table, scales_of_costs
from ..segmentation.signatures import Signatures
from .stacks import for_each

type Fields = dict[str, Any]

_IMAGES = ("maps", "coarse", "fine")


def signatures_fields(signatures: Signatures) -> Fields:
    """All but the costs."""
    names = [field.name for field in dataclasses.fields(signatures) if field.name != "costs"]
    return {name: getattr(signatures, name) for name in names}


def build_signatures(**fields: Any) -> Signatures:
    """The inverse of `signatures_fields`."""
    described = (fields[name] for name in ("neighbor_points", "neighbor_scales", "clustroids"))
    costs = for_each(cost_table, fields["weights"].ndim - 2)(*described, fields["bins"])
    return Signatures(costs=costs, **fields)


def atlas_fields(atlas: Atlas) -> Fields:
    """With the images packed."""
    images = {name: _packed(np.asarray(getattr(atlas, name))) for name in _IMAGES}
    return images | {"mean": atlas.mean, "basis": atlas.basis}


def build_atlas(**fields: Any) -> Atlas:
    """The inverse of `atlas_fields`. Images from format 1 are not packed."""
    packed = [name for name in _IMAGES if isinstance(fields[name], dict)]
    return Atlas(**fields | {name: _unpacked(**fields[name]) for name in packed})


def upgraded_signatures(fields: Fields) -> Fields:
    """Format 1 held the neighbors as paths, and the costs in place of their scales."""

    def described(neighbors: Array, costs: Array, clustroids: Array, bins: Any) -> Any:
        points = embed(neighbors, bins).astype(jnp.float16)
        return points, scales_of_costs(costs, points, clustroids, bins)

    old = [fields.pop("neighbors"), fields.pop("costs"), fields["clustroids"], fields["bins"]]
    points, scales = jax.jit(for_each(described, fields["weights"].ndim - 2))(*old)
    return fields | {"neighbor_points": points, "neighbor_scales": scales}


def upgraded_atlas(fields: Fields) -> Fields:
    """Format 1 knew nothing of the CT's ends, and aligned X-rays by the textures of DRRs."""
    textures = {name: jnp.stack([fields[name]] * 2, -1) for name in ("coarse", "fine")}
    return fields | textures | {"maps": _extended(fields["maps"], -1, 0)}


def upgraded_network(fields: Fields) -> Fields:
    """Format 1 lacked the last feature, `past`, which gets no weight."""
    first, *others = fields["weights"]
    return fields | {
        "weights": (_extended(first, -2, 0), *others),
        "center": _extended(fields["center"], -1, 0),
        "spread": _extended(fields["spread"], -1, 1),
    }


def _extended(array: Array, axis: int, value: int) -> Array:
    widths = [(0, int(each == axis)) for each in range(-array.ndim, 0)]
    return jnp.asarray(np.pad(np.asarray(array), widths, constant_values=value))


def _packed(images: Float[np.ndarray, "*batch views r c channels"]) -> Fields:
    """Each channel in whole steps, as differences along the rows, in planes of low and high bytes.

    An atlas is rounded to these steps when it is built, so nothing is lost.
    """
    channels = np.moveaxis(images, -1, -4).astype(np.float32, order="C")
    steps = np.asarray(rounding_steps(np.abs(channels).max((-3, -2, -1), keepdims=True)))
    whole = np.rint(channels / steps).astype(np.int16)
    # A rough channel has larger steps: the lowest bit that any of its values has.
    bits = np.bitwise_or.reduce(whole, (-3, -2, -1), keepdims=True)
    factors = np.maximum(bits & -bits, 1)
    changes, steps = np.diff(whole // factors, prepend=np.int16(0)), steps * factors
    # With this offset the high byte of a small change is always 0.
    changes += 128
    planes = np.stack([changes.astype(np.uint8), (changes >> 8).astype(np.uint8)])
    return {"planes": planes, "steps": steps.astype(images.dtype)}


def _unpacked(planes: np.ndarray, steps: np.ndarray) -> Float[Array, "*batch views r c channels"]:
    changes = (planes[1].astype(np.int16) << 8 | planes[0]) - 128
    channels = changes.cumsum(-1, np.int16) * steps.astype(np.float32)
    return jnp.asarray(np.moveaxis(channels.astype(steps.dtype), -4, -1))
