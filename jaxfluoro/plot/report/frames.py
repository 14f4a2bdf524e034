"""Which frames of a run get pictures in a report, and reading only those."""

from collections.abc import Iterable, Iterator, Sequence
from typing import Any

import numpy as np
from jaxtyping import Bool, Float


def chosen_frames(
    is_ok: Bool[np.ndarray, "bodies frames"], scores: Float[np.ndarray, "bodies frames"], most: int
) -> list[int]:
    """The indices of at most `most` frames.

    Up to half of them show trouble: the lowest score, and the frames at which a body is lost. The
    others are spread evenly over the run.
    """
    count = is_ok.shape[1]
    if count <= most:
        return list(range(count))
    was_ok = np.pad(is_ok[:, :-1], ((0, 0), (1, 0)), constant_values=True)
    lost = np.flatnonzero((was_ok & ~is_ok).any(0))
    trouble = {*_evenly(lost, most // 2 - 1), int(np.nan_to_num(scores).min(0).argmin())}
    others = np.setdiff1d(np.arange(count), list(trouble))
    return sorted({*trouble, *_evenly(others, most - len(trouble))})


def read_frames(frames: Iterable[Any], chosen: Sequence[int], count: int) -> Iterator[Any]:
    """The chosen ones of `count` frames, one at a time. Of a sequence, no others are decoded."""
    if isinstance(frames, Sequence):
        found = len(frames)
        if found == count:
            yield from (frames[index] for index in chosen)
    else:
        found = 0
        for found, frame in enumerate(frames, start=1):
            if found - 1 in chosen:
                yield frame
    if found != count:
        raise ValueError(
            f"the results have {count} frames, but xrays has {found}. Give the frames as for "
            "track; a zip or a generator that track has used up must be made again"
        )


def _evenly(indices: np.ndarray, most: int) -> list[int]:
    places = np.linspace(0, len(indices) - 1, min(most, len(indices)))
    return indices[places.round().astype(int)].tolist()
