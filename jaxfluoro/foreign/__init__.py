"""What an X-ray shows and its CT lacks: instruments, implants, cement and contrast agent."""

from .compare import Foreign, compare_with_drr, find_foreign, subtract_anatomy

__all__ = ["Foreign", "compare_with_drr", "find_foreign", "subtract_anatomy"]
