"""Pictures of X-rays, registrations and segmentations.

Most of these functions draw on the Matplotlib axes that you give them, or on new ones, and return
the axes. `animation` and `scene` return objects of their own, and `write_report` writes a file.
"""

from .history import convergence
from .images import drr, overlay, xray
from .joints import kinematics
from .movie import animation
from .plans import plan
from .report import write_report
from .scenes import Scene, scene
from .segmentation import path, signature, tissues
from .spread import uncertainty

__all__ = [
    "Scene",
    "animation",
    "convergence",
    "drr",
    "kinematics",
    "overlay",
    "path",
    "plan",
    "scene",
    "signature",
    "tissues",
    "uncertainty",
    "write_report",
    "xray",
]
