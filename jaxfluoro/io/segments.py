"""3D Slicer's segmentations, whose segments lie in layers so that they can overlap."""

import itertools
import warnings
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
from jaxtyping import Integer, Shaped


class Segment(NamedTuple):
    """A segment's name, its layer, and its value there. With no value, it fills its layer."""

    name: str
    layer: int
    value: int | None


def segments_of(header: dict[str, str]) -> list[Segment]:
    """The segments that a `.seg.nrrd` lists. Before Slicer 4.11, each had a layer of its own."""
    found = []
    for index in itertools.count():
        name, identifier, layer, value = (
            header.get(f"Segment{index}_{key}") for key in ("Name", "ID", "Layer", "LabelValue")
        )
        if (name := name or identifier) is None:
            break
        found.append(
            Segment(name, int(layer or index * (not value)), int(value) if value else None)
        )
    return found


def merge_segments(
    layers: Shaped[np.ndarray, "layers i j k"],
    segments: Sequence[Segment],
    names: Sequence[str] | None,
) -> Integer[np.ndarray, "i j k"]:
    """One label map of the named segments, or of all. As in Slicer, later ones cover earlier ones.

    Segments keep their values if these all differ, and otherwise count from 1 in the file's order.
    """
    segments = segments or [  # A file that lists none has one for each value in each layer.
        Segment(f"{value:g} in layer {index}", index, int(value))
        for index, layer in enumerate(layers)
        for value in np.unique(layer[layer != 0])
    ]
    labels = [segment.value for segment in segments if segment.value is not None]
    if len(set(labels)) < len(segments):
        labels = list(range(1, len(segments) + 1))
    listing = ", ".join(f"{s.name!r} ({label})" for s, label in zip(segments, labels, strict=True))
    if unknown := set(names or ()) - {segment.name for segment in segments}:
        raise ValueError(f"there is no segment {sorted(unknown)}; the file has {listing}")
    chosen = list(zip(segments, labels, strict=True))
    if names is not None:
        chosen = [pair for name in names for pair in chosen if pair[0].name == name]
    merged, covered = np.zeros_like(layers[0], np.int32), []
    for segment, label in reversed(chosen):
        if not 0 <= segment.layer < len(layers):
            raise ValueError(f"the segment {segment.name!r} lies in a layer that the file lacks")
        layer = layers[segment.layer]
        inside = layer != 0 if segment.value is None else layer == segment.value
        free = inside & (merged == 0)
        if inside.any() and not free.any():
            raise ValueError(
                f"the segment {segment.name!r} is wholly covered by other layers, and a label map "
                f"has one label in each voxel. Choose and order them with segments=: {listing}"
            )
        if (free != inside).any():
            covered.append(segment.name)
        merged[free] = label
    if covered and names is None:
        warnings.warn(
            f"later segments cover parts of {covered}, as when Slicer exports a label map; "
            f"segments= chooses and orders them: {listing}",
            stacklevel=5,
        )
    return merged
