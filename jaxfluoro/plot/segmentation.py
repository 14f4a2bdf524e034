"""Figures for fuzzy segmentation: paths, signatures and tissue maps."""

from typing import Any

import numpy as np

from ..geometry.checks import Numbers, checked
from ..projection.paths import PathBins
from ..segmentation import Segmentation, Signatures
from .common import axes_or_new, show

_UNKNOWN, _FOREIGN = "#8a8f98", "#22d3ee"


def path(path: Numbers, bins: PathBins, *, ax: Any = None, **style: Any) -> Any:
    """Draw a path [bins], the histogram of the mm that a ray travels through each range of HU.

    The heights are in mm per 100 HU, so that bins of different widths can be compared. `style` is
    passed to Matplotlib's `stairs`.
    """
    ax, edges = axes_or_new(ax), np.asarray(bins.edges)
    density = 100 * np.asarray(checked("the path", path, (edges.size - 1,))) / np.diff(edges)
    ax.stairs(density, edges, **({"linewidth": 1.5} | style))
    # The air that pads each path to the same length would dwarf the rest on a linear scale.
    ax.set_yscale("symlog", linthresh=10)
    ax.set(xlabel="CT value (HU)", ylabel="path (mm per 100 HU)")
    return ax


def signature(signatures: Signatures, level: int, *, ax: Any = None) -> Any:
    """Draw the signature of one bin of pixel values: the typical paths behind such a pixel.

    Each typical path (a clustroid) is labeled with the fraction of the training paths that it
    stands for. `level` is the index of the bin of pixel values.
    """
    if not 0 <= level < len(signatures.weights):
        raise ValueError(f"level must be from 0 to {len(signatures.weights) - 1}, not {level}")
    weights = np.asarray(signatures.weights[level])
    if not weights.any():
        raise ValueError(f"no training path has the level {level}, so it has no signature")
    ax = axes_or_new(ax)
    for clustroid, weight in zip(np.asarray(signatures.clustroids[level]), weights, strict=True):
        if weight:
            path(clustroid, signatures.bins, ax=ax, label=f"{weight / weights.sum():.0%}")
    ax.legend(title="of the paths")
    ax.set_title(f"Signature of the pixel value {float(signatures.pixel_bins.centers[level]):.3g}")
    return ax


def tissues(fuzzy: Segmentation, *, axes: Any = None) -> Any:
    """Draw the maps of air, soft tissue and bone, and their uncertainty, on four axes.

    Pixels that show a foreign object are cyan. Other pixels whose tissues are unknown are gray.
    """
    from matplotlib import colormaps
    from matplotlib.colors import ListedColormap
    from matplotlib.patches import Patch

    if axes is None:
        import matplotlib.pyplot as plt

        axes = plt.subplots(2, 2, figsize=(9, 7.5), layout="constrained")[1]
    colors = colormaps["magma"].with_extremes(bad=_UNKNOWN)
    foreign = np.ma.masked_equal(np.asarray(fuzzy.foreign), False)
    maps = [
        ("Air", fuzzy.air, "mm"),
        ("Soft tissue", fuzzy.soft_tissue, "mm"),
        ("Bone", fuzzy.bone, "mm"),
        ("Uncertainty", fuzzy.uncertainty, "EMD (HU)"),
    ]
    for ax, (title, values, unit) in zip(np.ravel(axes), maps, strict=True):
        show(np.ma.masked_array(values, ~np.asarray(fuzzy.known)), ax, title, cmap=colors, vmin=0)
        ax.figure.colorbar(ax.images[-1], ax=ax, label=unit, shrink=0.8)
        if foreign.count():
            ax.imshow(foreign, cmap=ListedColormap([_FOREIGN]), interpolation="nearest")
    if foreign.count():
        np.ravel(axes)[0].legend(handles=[Patch(color=_FOREIGN, label="foreign")])
    return axes
