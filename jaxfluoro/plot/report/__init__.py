"""A registration or a tracked run as one HTML file."""

from .writing import MARGIN, check_margin, write_report

__all__ = ["MARGIN", "check_margin", "write_report"]
