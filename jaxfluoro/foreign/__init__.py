"""Foreign objects: instruments, implants, cement or contrast agent in an X-ray but not its CT."""

from .compare import Foreign, compare_with_drr, find_foreign, subtract_anatomy

__all__ = ["Foreign", "compare_with_drr", "find_foreign", "subtract_anatomy"]
