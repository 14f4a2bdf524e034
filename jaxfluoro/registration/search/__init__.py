"""Proposing starts: from a range of poses to the best one and its rivals."""

from .hypotheses import Search
from .rounds import find

__all__ = ["Search", "find"]
