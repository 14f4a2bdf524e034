"""Keeping compiled programs on disk, so that the next command starts faster.

JAX's own cache saves compiling, but it finds a program only after tracing and lowering it, which
takes seconds for a search. So the functions marked with `@stage` are also stored beside that cache,
where their name and their arguments' shapes find them. The files are pickles, so like JAX's cache
the folder must be one that only the user can write to.
"""

import contextlib
import functools
import hashlib
import importlib.metadata
import os
import pickle
import re
import uuid
from collections.abc import Callable, Hashable, Iterator
from pathlib import Path
from typing import Any

import jax
import numpy as np

from ..io.files import replacing
from ..stages import RUNNER


def cache_compilation() -> None:
    """Keep compiled programs in the user's cache folder, unless JAX's cache is already set up."""
    import platformdirs

    if "JAX_COMPILATION_CACHE_DIR" not in os.environ:
        folder = platformdirs.user_cache_path("jaxfluoro") / "jax"
        jax.config.update("jax_compilation_cache_dir", str(folder))
        jax.config.update("jax_persistent_cache_min_compile_time_secs", 0)


@contextlib.contextmanager
def keeping_programs() -> Iterator[None]:
    """Within this, a stage is traced and compiled only if no earlier run has done so."""
    folder = jax.config.values["jax_compilation_cache_dir"]
    is_on = folder and jax.config.values["jax_enable_compilation_cache"] and "://" not in folder
    token = RUNNER.set(functools.partial(_run, Path(folder, "stages"), {}) if is_on else None)
    try:
        yield
    finally:
        RUNNER.reset(token)


def _run(
    folder: Path, loaded: dict[Hashable, Any], program: Any, arrays: list[Any], settings: Hashable
) -> Any:
    kinds = tuple(None if array is None else jax.typeof(array) for array in arrays)
    # The key ignores memory layouts, because unpickled ones never compare as equal.
    shapes = tuple((k.shape, k.dtype, k.weak_type) if k is not None else k for k in kinds)
    if (key := (program, settings, shapes)) not in loaded:
        about = repr([program.__name__, settings, kinds, _environment()])
        name = hashlib.sha256(re.sub(" at 0x[0-9a-f]+", "", about).encode()).hexdigest()
        loaded[key] = _loaded_or_compiled(
            folder / name, lambda: _compiled(program, arrays, settings)
        )
    call, skeleton = loaded[key]
    return jax.tree.structure(skeleton).unflatten(call(arrays))


def _compiled(program: Any, arrays: list[Any], settings: Hashable) -> tuple[Any, Any]:
    """The program compiled for a flat list of arrays, and its result's structure, to pickle."""
    skeletons = []

    def flat(arrays: list[Any]) -> list[Any]:
        result = program(arrays, settings)
        skeletons.append(jax.tree.map(lambda _: 0, result))
        return jax.tree.leaves(result)

    # A program that comes out of JAX's cache cannot be saved again, so this one gets a new name.
    flat.__name__ = f"{program.__name__}_{uuid.uuid4().hex}"
    return jax.jit(flat).lower(arrays).compile(), skeletons[0]


def _loaded_or_compiled(path: Path, compile: Callable[[], tuple[Any, Any]]) -> tuple[Any, Any]:
    """What `compile` returns, read from a file, which is made anew if it is absent or damaged."""
    from jax.experimental import serialize_executable

    stored = b""
    with contextlib.suppress(OSError):
        stored = path.read_bytes()
    digest, content = stored[:32], stored[32:]
    if digest == hashlib.sha256(content).digest():
        parts, skeleton = pickle.loads(content)
        _load_linear_algebra()
        devices = jax.local_devices()[:1]
        return serialize_executable.deserialize_and_load(
            *parts, execution_devices=devices
        ), skeleton
    program, skeleton = compile()
    content = pickle.dumps((serialize_executable.serialize(program), skeleton))
    with contextlib.suppress(OSError):  # The cache may be read-only, or the disk full.
        path.parent.mkdir(parents=True, exist_ok=True)
        with replacing(path) as scratch:
            scratch.write_bytes(hashlib.sha256(content).digest() + content)
    return program, skeleton


@functools.cache
def _load_linear_algebra() -> None:
    """JAX binds LAPACK when it first lowers a call to it, and a kept program is never lowered."""
    jax.jit(jax.lax.linalg.cholesky).lower(np.eye(2, dtype=np.float32))


@functools.cache
def _environment() -> list[Any]:
    """What else a compiled program depends on: this package's code, libraries and hardware."""
    paths = sorted(Path(__file__).parents[1].rglob("*.py"))
    code = hashlib.sha256(b"".join(path.read_bytes() for path in paths)).hexdigest()
    versions = [importlib.metadata.version(name) for name in ("jax", "jaxlib", "equinox", "optax")]
    device, numpy = jax.local_devices()[0], np.show_config("dicts")
    hardware = [device.client.platform_version, device.device_kind, numpy["SIMD Extensions"]]
    return [code, versions, hardware, jax.config.values["jax_enable_x64"], os.getenv("XLA_FLAGS")]
