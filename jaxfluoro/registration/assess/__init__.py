"""Assessing a solution: its status and its covariance."""

from .constants import BEYOND_DOUBT
from .status import Assessment, assess, beside_flipped, confidence_of, with_rivals

__all__ = ["BEYOND_DOUBT", "Assessment", "assess", "beside_flipped", "confidence_of", "with_rivals"]
