"""Where a patient's CT sits in an X-ray, and what each X-ray pixel passed through."""

from . import batch, datasets, io, phantoms, plot
from .foreign import Foreign, compare_with_drr, find_foreign, subtract_anatomy
from .geometry.calibration import calibrate
from .geometry.camera import Camera
from .geometry.errors import mrpd, mtre
from .geometry.landmarks import Landmarks
from .geometry.pose import Pose
from .geometry.triangulation import triangulate
from .geometry.volume import Labels, Volume, attenuation
from .geometry.xray import Xray
from .io import load, read_mesh, read_run, read_volume, read_xray, save
from .meshes.solid import voxelize
from .motion import (
    DisplacementField,
    HelicalAxis,
    JointMotion,
    anatomical_frame,
    displacement_field,
    joint_motion,
    smooth,
    warp,
)
from .projection.detector import Detector
from .projection.labeled import render_labels
from .projection.layers import Layers, bone_volume, prepare_layers
from .projection.prepared import Prepared, prepare
from .projection.render import render
from .projection.slabs import Slabs, build_slabs
from .projection.tissues import render_materials
from .registration.bodies import register_bodies
from .registration.learn_prior import learn_prior, simulate_prior
from .registration.multibody.assembly import Bodies, prepare_bodies
from .registration.register import register
from .registration.result import Result, Status
from .registration.search import Search
from .registration.solvers import AbstractSolver, GaussNewton, HillClimbing, Optax
from .registration.terms.correlation import NCC, GradientNCC, LocalNCC
from .registration.terms.information import MutualInformation, PatternIntensity
from .registration.terms.objective import AbstractLeastSquares, AbstractObjective
from .registration.terms.paths import PathEMD, PathInformation
from .registration.terms.prior import PriorDivergence, WithPrior
from .registration.terms.sums import WeightedSum
from .registration.tracking import track
from .segmentation import (
    Clusters,
    PathBins,
    Segmentation,
    Signatures,
    emd,
    emd_matrix,
    kmedians,
    learn_signatures,
    render_paths,
    segment,
)
from .similarity.divergences import (
    entropy,
    jsd,
    kld,
    mutual_information,
    normalized_mutual_information,
)
from .similarity.histograms import histogram, joint_histogram, unit_range
from .similarity.mapping import map_image, match_histogram, match_smoothly
from .similarity.pattern import pattern_intensity
from .similarity.prior import Prior

__all__ = [
    "AbstractLeastSquares",
    "AbstractObjective",
    "AbstractSolver",
    "Bodies",
    "Camera",
    "Clusters",
    "Detector",
    "DisplacementField",
    "Foreign",
    "GaussNewton",
    "GradientNCC",
    "HelicalAxis",
    "HillClimbing",
    "JointMotion",
    "Labels",
    "Landmarks",
    "Layers",
    "LocalNCC",
    "MutualInformation",
    "NCC",
    "Optax",
    "PathBins",
    "PathEMD",
    "PathInformation",
    "PatternIntensity",
    "Pose",
    "Prepared",
    "Prior",
    "PriorDivergence",
    "Result",
    "Search",
    "Segmentation",
    "Signatures",
    "Slabs",
    "Status",
    "Volume",
    "WeightedSum",
    "WithPrior",
    "Xray",
    "anatomical_frame",
    "attenuation",
    "batch",
    "bone_volume",
    "build_slabs",
    "calibrate",
    "compare_with_drr",
    "datasets",
    "displacement_field",
    "emd",
    "emd_matrix",
    "entropy",
    "find_foreign",
    "histogram",
    "io",
    "joint_histogram",
    "joint_motion",
    "jsd",
    "kld",
    "kmedians",
    "learn_prior",
    "learn_signatures",
    "load",
    "map_image",
    "match_histogram",
    "match_smoothly",
    "mrpd",
    "mtre",
    "mutual_information",
    "normalized_mutual_information",
    "pattern_intensity",
    "phantoms",
    "plot",
    "prepare",
    "prepare_bodies",
    "prepare_layers",
    "read_mesh",
    "read_run",
    "read_volume",
    "read_xray",
    "register",
    "register_bodies",
    "render",
    "render_labels",
    "render_materials",
    "render_paths",
    "save",
    "segment",
    "simulate_prior",
    "smooth",
    "subtract_anatomy",
    "track",
    "triangulate",
    "unit_range",
    "voxelize",
    "warp",
]
