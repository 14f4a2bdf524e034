"""Proposing where the solver starts, by narrowing a range of poses down to a few candidates."""

from .hypotheses import Search
from .proposal import Proposal, propose

__all__ = ["Proposal", "Search", "propose"]
