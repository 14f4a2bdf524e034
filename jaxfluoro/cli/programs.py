"""Keeping programs for the next run.

JAX's cache saves compiling, but finds a program only after tracing it, which takes seconds for a
search. So the traced programs are kept beside it, and are trusted as far as that folder is.
"""

import contextlib
import functools
import hashlib
import os
import re
from collections.abc import Callable
from pathlib import Path
from typing import Any

import equinox as eqx
import jax

from ..geometry.pose import Pose
from ..io.files import replacing
from ..registration.result import History, Result


def cache_compilation() -> None:
    """Keep compiled programs in the user's cache folder, unless JAX's cache is already set up."""
    import platformdirs

    if "JAX_COMPILATION_CACHE_DIR" not in os.environ:
        folder = platformdirs.user_cache_path("jaxfluoro") / "jax"
        jax.config.update("jax_compilation_cache_dir", str(folder))
        jax.config.update("jax_persistent_cache_min_compile_time_secs", 0)


def run_kept(function: Callable[..., Result], *arguments: Any, **options: Any) -> Result:
    """Call `register` or `track` under jit, traced only if no earlier run has done so."""
    folder = jax.config.values["jax_compilation_cache_dir"]
    if not (folder and jax.config.values["jax_enable_compilation_cache"] and _is_writable(folder)):
        return function(*arguments, **options)
    arrays, rest = eqx.partition((arguments, options), eqx.is_array)
    leaves, structure = jax.tree.flatten(arrays)
    about = [function.__qualname__, structure, jax.tree.leaves(rest), list(map(jax.typeof, leaves))]
    about += [jax.__version__, eqx.__version__, jax.default_backend(), _source()]
    name = hashlib.sha256(re.sub(" at 0x[0-9a-f]+", "", repr(about)).encode()).hexdigest()
    path = Path(folder, "traced", name)
    if not path.exists():

        def flat(*leaves: Any) -> list[Any]:
            arguments, options = eqx.combine(jax.tree.unflatten(structure, leaves), rest)
            return jax.tree.leaves(function(*arguments, **options))

        program = jax.export.export(jax.jit(flat))(*leaves).serialize()
        with replacing(path) as scratch:
            scratch.write_bytes(program)
    pose, *verdict, poses, losses, levels, count, others, scores = _load(path)(*leaves)
    history = History(Pose(poses), losses, levels, count)
    status, score, covariance, center = verdict
    return Result(Pose(pose), status, score, covariance, center, history, Pose(others), scores)


def _is_writable(folder: str) -> bool:
    """Whether traced programs can be kept. JAX's cache may also be remote, or read-only."""
    if "://" in folder:
        return False
    with contextlib.suppress(OSError):
        Path(folder, "traced").mkdir(parents=True, exist_ok=True)
    return os.access(Path(folder, "traced"), os.W_OK)


@functools.cache
def _load(path: Path) -> Callable[..., Any]:
    return jax.jit(jax.export.deserialize(bytearray(path.read_bytes())).call)


@functools.cache
def _source() -> str:
    """A checksum of the package's code."""
    paths = sorted(Path(__file__).parents[1].rglob("*.py"))
    return hashlib.sha256(b"".join(path.read_bytes() for path in paths)).hexdigest()
