"""Objects that are saved as what they mean, because their buffers are laid out for speed.

`upgraded` brings a file of format 1, which held those buffers, to the same form.
"""

from collections.abc import Callable
from typing import Any, NamedTuple

from ..geometry.volume import Volume
from ..projection.grid import unbordered
from ..projection.layers import Layers
from ..projection.prepared import Prepared, prepare
from ..segmentation.atlas import Atlas
from ..segmentation.context import Network
from ..segmentation.result import Segmentation
from ..segmentation.signatures import Signatures
from . import stored_signatures as learned
from .stacks import for_each
from .stored_signatures import Fields


class Form(NamedTuple):
    """The fields that a file holds of an object, and how to build the object from them."""

    fields_of: Callable[[Any], Fields]
    build: Callable[..., Any]


def _prepared_fields(ready: Prepared) -> Fields:
    return {"volume": for_each(lambda one: one.volume, ready.corners.ndim - 2)(ready)}


def _prepared(volume: Volume) -> Prepared:
    return for_each(prepare, volume.values.ndim - 3)(volume)


def _layers_fields(layers: Layers) -> Fields:
    return {"pyramids": layers.pyramids, "table": layers.table, "bins": layers.bins}


FORMS = {
    Prepared: Form(_prepared_fields, _prepared),
    Layers: Form(_layers_fields, Layers.from_pyramids),
    Signatures: Form(learned.signatures_fields, learned.build_signatures),
    Atlas: Form(learned.atlas_fields, learned.build_atlas),
}
_LEARNED = {
    Signatures: learned.upgraded_signatures,
    Atlas: learned.upgraded_atlas,
    Network: learned.upgraded_network,
}


def upgraded(cls: type, fields: Fields) -> Fields:
    """The fields of format 2, from those of format 1."""
    if cls is Prepared:

        def volume(voxels: Any, frames: Any, labels: Any) -> Volume:
            return Volume(
                *unbordered(voxels, frames[0], fields["shapes"][0]), "attenuation", labels
            )

        arrays = fields["voxels"], fields["grid_frames"], fields["labels"]
        return {"volume": for_each(volume, arrays[0].ndim - 1)(*arrays)}
    if cls is Layers:
        voxels, table = fields["voxels"], fields["table"]
        pyramids = voxels.reshape(*voxels.shape[:-1], table.shape[-1], -1)
        return {"pyramids": pyramids, "table": table, "bins": fields["bins"]}
    if cls is Segmentation:
        return fields | {"foreign": fields["field"] & ~fields["known"]}
    return _LEARNED[cls](fields) if cls in _LEARNED else fields
