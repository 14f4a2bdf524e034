"""Cutting labeled bones out of a CT, and finding where they touch.

A body keeps the attenuation above the tissue around it, so its DRR has no edge where the cut runs.
It reaches a little past its label, since label maps miss the cortex. What is left of the CT has
that tissue in its place, and the parts add up to the whole.
"""

from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np
from jaxtyping import Bool, Float, Integer

from ...geometry.volume import WATER, Volume, from_hu

# A body fades out between these distances from its label, in mm.
_FADE = (3.0, 5.0)
# A voxel whose label is not among the bodies counts as another bone if it is above this
# attenuation, which is 200 HU.
_BONE = 1.2 * WATER
# A joint's center is a weighted mean. A gap that is this many mm narrower weighs e times as much.
_NARROW = 3.0


class Cutout(NamedTuple):
    """A box of a CT: its attenuation and its `world_from_voxel`."""

    values: Float[np.ndarray, "i j k"]
    frame: Float[np.ndarray, "4 4"]


class Contact(NamedTuple):
    """Where a body faces another: that one's index, the center, and the area in mm^2.

    The center is in the CT's frame.
    """

    other: int
    point: Float[np.ndarray, "3"]
    area: float


def cut_out(ct: Volume, labels: Sequence[int]) -> tuple[list[Cutout], list[list[Contact]]]:
    """The body of each of these label values, and its contacts with the others."""
    from scipy import ndimage

    found, frame = np.asarray(ct.label_at_voxels()), np.asarray(ct.world_from_voxel)
    spacing = np.linalg.norm(frame[:3, :3], axis=0)
    margin = np.ceil(_FADE[1] / spacing).astype(int) + 1
    among = _box((found >= min(labels)) & (found <= max(labels)), 2 * margin)
    bodies, contacts = [], []
    for label in labels:
        if not (is_own := found[among] == label).any():
            raise ValueError(f"no voxel of the volume has the label {label}")
        first = np.array([side.start for side in among])
        box = _box(is_own, margin, first)
        values, marks = np.asarray(ct.values)[box], found[box]
        values = from_hu(values) if ct.unit == "hu" else values
        is_bone = np.isin(marks, labels) | ((marks != 0) & (values > _BONE))
        both: Any = ndimage.distance_transform_edt(~is_bone, spacing, return_indices=True)
        distance, nearest = both
        owner = marks[tuple(nearest)]
        share = (owner == label) * np.clip((_FADE[1] - distance) / np.ptp(_FADE), 0, 1)
        around = values[(owner == label) & ~is_bone & (distance <= _FADE[1] + spacing.min())]
        above = values - (np.median(around) if around.size else 0)
        body = np.where(marks == label, above, share * np.maximum(above, 0)).astype(np.float32)
        placed = frame.copy()
        placed[:, 3] = frame @ (*(side.start for side in box), 1)
        bodies.append(Cutout(body, placed))
        contacts.append(_contacts(owner, distance, label, labels, placed))
    return bodies, contacts


def without(ct: Volume, bodies: Sequence[Cutout]) -> Volume:
    """The CT's attenuation with the bodies subtracted. Its grid may be coarser than theirs."""
    rest, frame = np.array(ct.values), np.asarray(ct.world_from_voxel)
    for body in bodies:
        coarse_from_fine = np.linalg.solve(frame, body.frame)
        scales, shifts = np.diag(coarse_from_fine)[:3], coarse_from_fine[:3, 3]
        values, box = body.values * scales.prod(), []
        for axis, (scale, shift) in enumerate(zip(scales, shifts, strict=True)):
            indices = np.round(scale * np.arange(values.shape[axis]) + shift).astype(int)
            values = np.add.reduceat(values, np.unique(indices, return_index=True)[1], axis)
            box.append(slice(indices[0], indices[-1] + 1))
        rest[*box] -= values
    return Volume(rest, frame, "attenuation")


def _box(
    mask: Bool[np.ndarray, "i j k"],
    margin: Integer[np.ndarray, "3"],
    first: Integer[np.ndarray, "3"] | int = 0,
) -> tuple[slice, ...]:
    """The box about a mask whose first voxel has the index `first`, with a margin."""
    lines = [mask.any(others) for others in ((1, 2), (0, 2), (0, 1))]
    low = first + np.array([line.argmax() for line in lines]) - margin
    high = first + np.array([len(line) - line[::-1].argmax() for line in lines]) + margin
    return tuple(slice(max(start, 0), stop) for start, stop in zip(low, high, strict=True))


def _contacts(
    owner: Integer[np.ndarray, "i j k"],
    distance: Float[np.ndarray, "i j k"],
    label: int,
    labels: Sequence[int],
    frame: Float[np.ndarray, "4 4"],
) -> list[Contact]:
    """A body's contacts, from each voxel's nearest label and its distance to it."""
    from scipy import ndimage

    is_own = owner == label
    is_near = distance <= _FADE[1]
    indices = np.argwhere(ndimage.binary_dilation(is_own & is_near) & ~is_own)
    others, weights = owner[*indices.T], np.exp(-2 * distance[*indices.T] / _NARROW)
    face = abs(np.linalg.det(frame[:3, :3])) ** (2 / 3)
    contacts = []
    for number, other in enumerate(labels):
        if (faces := others == other).any():
            center = np.average(indices[faces], axis=0, weights=weights[faces])
            contacts.append(Contact(number, frame[:3] @ (*center, 1), face * faces.sum()))
    return contacts
