"""Proposing starts: from a range of poses, or from landmarks, to the best one and its rivals."""

from .hypotheses import Search
from .proposal import Proposal, propose

__all__ = ["Proposal", "Search", "propose"]
