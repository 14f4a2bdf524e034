"""What follows from the poses of several bodies: a warped CT, smooth runs and joint angles."""

from .helical import HelicalAxis
from .kinematics import JointMotion, anatomical_frame, joint_motion
from .smoothing import smooth
from .warping import DisplacementField, displacement_field, warp

__all__ = [
    "DisplacementField",
    "HelicalAxis",
    "JointMotion",
    "anatomical_frame",
    "displacement_field",
    "joint_motion",
    "smooth",
    "warp",
]
