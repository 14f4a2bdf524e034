"""Fuzzy segmentation of X-rays into path histograms, after Russakoff et al. (2002).

One pixel of an X-ray mixes all the tissues along its ray, so it cannot have a single label. This
package instead estimates what the ray passed through. These terms are used throughout, and equation
numbers refer to the paper.

path
    A path histogram: the length in mm of one ray in each bin of Hounsfield units (HU). Air is added
    as *padding*, so that all paths have the same total length.
EMD
    The earth mover's distance between two paths, in HU.
embedded path
    A path as a vector whose L1 distance to another such vector is their EMD.
gray level
    One bin of DRR pixel values. Arguments and arrays named `levels` count or hold these.
clustroid
    The center of a cluster of paths that give the same gray level.
signature
    The clustroids of one gray level, with their weights. Arrays have a fixed number of *slots* for
    them, and not all slots need be used.
atlas
    A compact copy of the training views, which tells where in the anatomy a pixel lies.
"""

from ..projection.paths import PathBins, render_paths
from .bins import PixelBins as PixelBins
from .bins import path_bins as path_bins
from .bins import range_shares as range_shares
from .calculation import segment
from .clusters import Clusters, kmedians
from .distance import embed as embed
from .distance import emd, emd_matrix
from .distance import unembed as unembed
from .evaluation import Scores as Scores
from .evaluation import evaluate as evaluate
from .learning import learn_signatures
from .result import Segmentation
from .signatures import Signatures
from .views import ViewRange as ViewRange
from .views import sample_views as sample_views

__all__ = [
    "Clusters",
    "PathBins",
    "Segmentation",
    "Signatures",
    "emd",
    "emd_matrix",
    "kmedians",
    "learn_signatures",
    "render_paths",
    "segment",
]
