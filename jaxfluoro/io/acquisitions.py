"""Separating the acquisitions, phases and reconstructions that share one DICOM series."""

import itertools
from collections import defaultdict
from collections.abc import Callable, Hashable
from typing import NamedTuple

import numpy as np
from jaxtyping import Float

from .dicom import Frame
from .files import naming

# What tells such volumes apart. The last ones may also change within a volume, so they come last.
_TAGS = (
    "TemporalPositionIdentifier TemporalPositionIndex StackID EchoNumbers "
    "NominalPercentageOfCardiacPhase ConvolutionKernel ImageType FrameType RescaleType "
    "AcquisitionNumber FrameAcquisitionNumber KVP AcquisitionTime"
).split()
# Slices closer than this many mm are at one place.
_SAME_PLACE = 0.005
_BY_HAND = "no tag tells them apart; put one volume's files in a folder of their own"


class Slice(NamedTuple):
    """A frame, the place of its first pixel, and its steps to the next column and row, in mm."""

    frame: Frame
    position: Float[np.ndarray, "3"]
    steps: Float[np.ndarray, "2 3"]


def grouped(slices: list[Slice], key: Callable[[Slice], Hashable]) -> list[list[Slice]]:
    """The slices that share each key, in the order in which the keys appear."""
    groups = defaultdict(list)
    for one in slices:
        groups[key(one)].append(one)
    return list(groups.values())


def places(stack: list[Slice]) -> list[list[Slice]]:
    """The slices at each place along the normal, in order."""
    depths = _depths(stack, stack[0])
    order = np.argsort(depths, kind="stable")
    runs = np.split(order, np.flatnonzero(np.diff(depths[order]) > _SAME_PLACE) + 1)
    return [[stack[index] for index in run] for run in runs]


def acquisitions(stack: list[Slice]) -> list[list[Slice]]:
    """Split parallel slices wherever those of one tag's value lie among those of another."""
    found = places(stack)
    if all(len(place) == 1 for place in found) or any(map(_differ, found)):
        return _split(stack)
    return _split([place[0] for place in found])  # The others are copies.


def one_at_each_place(stack: list[Slice]) -> list[Slice]:
    """The slices in order, without copies, after checking that they are of one volume."""
    found = places(stack)
    for place in found:
        # Where one acquisition ends on the next one's first place, either slice will do.
        if len(place) > 1 and any(map(_differ, grouped(place, _all_tags))):
            raise ValueError(
                "the series has several different slices at each position, or at some, such as "
                f"{place[0].frame.path.name} and {place[-1].frame.path.name}, and {_BY_HAND}"
            )
    slices = [place[0] for place in found]
    # Two interleaved volumes leave gaps that are by turns short and long. Rounding makes 0.1 mm.
    gaps = np.diff(_depths(slices, slices[0]))
    change = np.diff(gaps)
    is_zigzag = (np.abs(change[1:]) > 0.11) & (np.abs(change[1:] + change[:-1]) < 0.02)
    if any(is_set and len(list(run)) >= 5 for is_set, run in itertools.groupby(is_zigzag)):
        raise ValueError(f"the slices of two volumes are interleaved, and {_BY_HAND}")
    return slices


def _split(stack: list[Slice]) -> list[list[Slice]]:
    for tag in _TAGS:
        groups = grouped(stack, lambda one, tag=tag: str(one.frame.get(tag)))
        if len(groups) > 1 and _overlap([_depths(group, stack[0]) for group in groups]):
            # A tag may be constant in one volume, and change with each slice in the other.
            singles = [group[0] for group in groups if len(group) == 1]
            groups = [group for group in groups if len(group) > 1] + [singles] * bool(singles)
            return [part for group in groups for part in _split(group)]
    return [stack]


def _overlap(groups: list[Float[np.ndarray, " _n"]]) -> bool:
    """Whether any group's depths lie among another's. Groups may meet, or fill a hole."""
    for index, own in enumerate(groups):
        own = np.sort(own)
        own = own[np.diff(own, prepend=-np.inf) > _SAME_PLACE]
        if len(own) < 2:
            continue
        gaps, others = np.diff(own), np.concatenate(groups[:index] + groups[index + 1 :])
        step = np.median(gaps)
        inside = others[(others > own[0] - _SAME_PLACE) & (others < own[-1] + _SAME_PLACE)]
        gap = np.clip(np.searchsorted(own, inside) - 1, 0, len(gaps) - 1)
        among = inside[gaps[gap] < 1.5 * step]
        # At each end, a neighbor that goes on beyond it may reach in by less than a step.
        for end, side in ((own[0], -1), (own[-1], 1)):
            near = side * (among - end) > _SAME_PLACE - step
            if near.sum() == 1 and (side * (others - end) > step / 2).any() and len(own) > 2:
                among = among[~near]
        if among.size:
            return True
    return False


def _depths(slices: list[Slice], first: Slice) -> Float[np.ndarray, " n"]:
    normal = np.cross(*first.steps)
    return np.array([one.position for one in slices]) @ normal / np.linalg.norm(normal)


def _all_tags(one: Slice) -> Hashable:
    return tuple(str(one.frame.get(tag)) for tag in _TAGS)


def _differ(slices: list[Slice]) -> bool:
    """Whether these slices are more than copies of one."""

    def values(frame: Frame) -> np.ndarray:
        with naming(frame.path):
            return frame.pixels() * frame.rescale[0] + frame.rescale[1]

    pairs = itertools.pairwise(values(one.frame) for one in slices)
    return len(slices) > 1 and any(not np.array_equal(*pair) for pair in pairs)
