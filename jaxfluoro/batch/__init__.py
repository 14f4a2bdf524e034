"""Batch experiments of any length, in bounded memory, on one device or on several.

A `mesh` here is no surface, but JAX's array of devices, such as
`jax.make_mesh((jax.device_count(),), ("batch",))`. Under `jax.distributed`, every process makes the
same call and gets the same result.
"""

from .chunks import apply, render
from .studies import Trial, study

__all__ = ["Trial", "apply", "render", "study"]
