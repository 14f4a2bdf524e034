"""Figures. All but `animation` draw on the given Matplotlib axes, or new ones, and return them."""

from .history import convergence
from .images import drr, overlay, xray
from .joints import kinematics
from .movie import animation
from .plans import plan
from .segmentation import path, signature, tissues
from .spread import uncertainty

__all__ = [
    "animation",
    "convergence",
    "drr",
    "kinematics",
    "overlay",
    "path",
    "plan",
    "signature",
    "tissues",
    "uncertainty",
    "xray",
]
