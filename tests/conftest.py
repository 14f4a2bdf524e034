import contextlib
import os
import shutil
import tempfile
from pathlib import Path

import jax
import pytest
import shape_checks

shape_checks.install()


@pytest.fixture(scope="session")
def data() -> Path:
    """The folder of real data. Tests that ask for it skip where it is absent."""
    folder = os.environ.get("JAXFLUORO_DATA")
    if not folder or not Path(folder).is_dir():
        pytest.skip("needs real data: set JAXFLUORO_DATA to its folder")
    return Path(folder)


@pytest.fixture(scope="session")
def mesh():
    return jax.make_mesh((2, 2), ("a", "b"), devices=jax.devices("cpu"))


@pytest.fixture
def shared_programs(monkeypatch):
    """Let a command use the stages that other tests compiled, instead of keeping its own."""
    monkeypatch.setattr("jaxfluoro.cli.keeping_programs", contextlib.nullcontext)


def pytest_configure(config):
    """Give this run four CPU devices, and a compilation cache that the xdist workers share."""
    jax.config.update("jax_num_cpu_devices", 4)
    if not hasattr(config, "workerinput"):
        folder = tempfile.mkdtemp(prefix="jaxfluoro-compiled-")
        config.add_cleanup(lambda: shutil.rmtree(folder, ignore_errors=True))
        # The workers, and the commands that tests start, inherit these.
        os.environ["JAX_COMPILATION_CACHE_DIR"] = folder
        os.environ["JAX_PERSISTENT_CACHE_MIN_COMPILE_TIME_SECS"] = "0.1"
    jax.config.update("jax_compilation_cache_dir", os.environ["JAX_COMPILATION_CACHE_DIR"])
    jax.config.update("jax_persistent_cache_min_compile_time_secs", 0.1)
