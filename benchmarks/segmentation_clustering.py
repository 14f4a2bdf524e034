"""`kmedians` against a NumPy and SciPy loop: `segmentation_clustering.py [quality] [time]`.

Both cluster the 1,152,000 paths of 80 lateral views of the chest CT. The loop takes every tenth
bin, and its time is scaled up by the number of paths.
"""

import sys
from typing import Any

import jax
import numpy as np
from common import record, seconds
from scipy.spatial.distance import cdist
from segmentation import ISOCENTERS, STILL, setup

import jaxfluoro as jf
from jaxfluoro.segmentation import PixelBins, embed, path_bins, sample_views

KEY = jax.random.key(0)
BINS = range(5, 500, 10)


def lloyd(points: np.ndarray, centers: np.ndarray, iterations: int) -> tuple[np.ndarray, ...]:
    """k-medians: the centers, the labels, and each point's distance."""
    labels = np.full(len(points), -1)
    for _ in range(iterations):
        apart = cdist(points, centers, "cityblock")
        if (labels == (labels := apart.argmin(1))).all():
            break
        worst, parts = (
            points[apart.min(1).argmax()],
            (points[labels == i] for i in range(len(centers))),
        )
        centers = np.array([np.median(part, 0) if len(part) else worst for part in parts])
    apart = cdist(points, centers, "cityblock")
    return centers, apart.argmin(1), apart.min(1)


def start(points: np.ndarray, k: int, rng: np.random.Generator) -> np.ndarray:
    """Bradley and Fayyad's start, from four subsamples of 32."""
    solutions = []
    for part in points[rng.integers(len(points), size=(4, 32))]:
        seeds = part[:1]
        while len(seeds) < k:
            seeds = np.vstack([seeds, part[cdist(part, seeds, "cityblock").min(1).argmax()]])
        solutions.append(lloyd(part, seeds, 2)[0])
    fits = [lloyd(np.vstack(solutions), centers, 2) for centers in solutions]
    return min(fits, key=lambda fit: fit[2].sum())[0]


def one_bin(points: np.ndarray, rng: np.random.Generator) -> tuple[np.ndarray, ...]:
    """The paper's clustering of all of one bin, with as many iterations as `kmedians`."""

    def validity(fit: tuple[np.ndarray, ...]) -> float:
        least = cdist(fit[0], fit[0], "cityblock")[np.triu_indices(len(fit[0]), 1)].min()
        return np.mean(fit[2] ** 2) / least**2 if least > 0 else np.inf

    fits = [
        lloyd(points, start(points, k, rng), 11) for k in range(2, min(8, len(points) // 8) + 1)
    ]
    if fits and np.isfinite(validity(best := min(fits, key=validity))):
        if len(best[0]) > 2:
            return best
        some = rng.permutation(len(points))[:128]
        near = np.argpartition(cdist(points[some], points, "cityblock"), range(11))[:, 1:11]
        if np.mean(best[1][near] == best[1][some, None]) > 0.75:
            return best
    return lloyd(points, points[:1], 1)


def paths() -> tuple[np.ndarray, np.ndarray]:
    """The embedded paths, and the bin of each one's pixel value."""
    ct, camera = setup("chest", 90)
    bins, stack = (
        path_bins(ct),
        sample_views(camera, ISOCENTERS["chest"], view_range=STILL, key=KEY),
    )
    cameras = [jf.Camera(matrix, camera.shape) for matrix in stack.matrix]
    points = np.stack([jax.jit(embed)(jf.render_paths(ct, c, None, bins), bins) for c in cameras])
    drrs = jax.numpy.stack([jf.render(ct, c) for c in cameras]).ravel()
    return points.reshape(len(drrs), -1), np.asarray(PixelBins(drrs.min(), drrs.max(), 500)(drrs))


def planted() -> float:
    """The share of 70 bins, of 2 to 8 planted clusters, that both partition in the same way."""
    rng, groups = np.random.default_rng(0), np.repeat(np.arange(70), 600)
    spots = 10 * rng.normal(size=(70, 8, 49))
    points = spots[groups, rng.integers(2 + groups % 7)] + rng.normal(size=(len(groups), 49))
    ours = np.asarray(jf.kmedians(points, groups, key=KEY).labels).reshape(70, -1)
    theirs = [one_bin(part, rng)[1] for part in points.reshape(70, -1, 49)]
    same = [
        ((a[:, None] == a) == (b[:, None] == b)).all() for a, b in zip(ours, theirs, strict=True)
    ]
    return float(np.mean(same))


def quality(points: np.ndarray, groups: np.ndarray) -> None:
    """What fitting on a sample costs: against the same clusters converged on all, and the loop."""
    found, rng = (
        jax.tree.map(np.asarray, jf.kmedians(points, groups, key=KEY)),
        np.random.default_rng(0),
    )
    rows: list[Any] = []
    for level in BINS:
        if len(own := points[groups == level]):
            centers, loop = found.centers[level][found.weights[level] > 0], one_bin(own, rng)
            sums = found.distances[groups == level].sum(), lloyd(own, centers, 100)[2].sum()
            rows.append([*sums, loop[2].sum(), len(own), len(centers), len(loop[0])])
    ours, converged, loop, count, k, loop_k = np.mean(rows, 0).tolist()
    row = {"mean EMD (HU)": ours / count, "converged on all paths": converged / count}
    row |= {"cost of sampling %": 100 * (ours / converged - 1), "loop's EMD": loop / count}
    row |= {"mean k": k, "loop's mean k": loop_k, "planted bins that agree %": 100 * planted()}
    record("segmentation_clustering", [row])


def time(points: np.ndarray, groups: np.ndarray) -> None:
    """Seconds for all bins."""
    rng, on_device = np.random.default_rng(0), jax.numpy.asarray(points)
    cold, warm = (seconds(lambda: jf.kmedians(on_device, groups, key=KEY)) for _ in range(2))
    parts = [part for level in BINS if len(part := points[groups == level])]
    loop = (
        seconds(lambda: [one_bin(part, rng) for part in parts]) * len(points) / sum(map(len, parts))
    )
    row = {"paths": len(points), "loop (s)": loop, "kmedians, warm (s)": warm, "cold (s)": cold}
    record("segmentation_clustering_time", [row | {"speedup, warm": loop / warm}])


if __name__ == "__main__":
    data = paths()
    for part in sys.argv[1:] or ["quality", "time"]:
        {"quality": quality, "time": time}[part](*data)
