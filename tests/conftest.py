import gc
import os
import shutil
import tempfile
from pathlib import Path

import jax
import pytest
import shape_checks

shape_checks.install()

#: These start first, so that neither worker is left with a long file when the other has finished.
SLOWEST_FILES = """
    test_register test_segmentation test_export test_projector test_bodies test_batch test_cli
    test_rough_cameras test_search test_solve test_implants test_prior test_trust test_tracking
    test_path_space test_register_gradient test_x64 test_programs test_gradients test_mesh
""".split()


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
def unoptimized():
    """Compile sooner and run slower, for a test whose large program no other test uses."""
    from scenes import xray

    with jax.enable_x64(False):
        xray()  # The shared scene must have the same bits in every test and process.
    jax.config.update("jax_disable_most_optimizations", True)
    yield
    jax.config.update("jax_disable_most_optimizations", False)


def pytest_configure(config):
    """Give this run four CPU devices, and a compilation cache that the xdist workers share."""
    jax.config.update("jax_num_cpu_devices", 4)
    # Tracing makes millions of objects, and few of them are garbage.
    gc.set_threshold(100_000)
    # xdist would start with the files that have the most tests, and those are the quick ones.
    config.option.loadscopereorder = False
    if not hasattr(config, "workerinput"):
        folder = tempfile.mkdtemp(prefix="jaxfluoro-compiled-")
        config.add_cleanup(lambda: shutil.rmtree(folder, ignore_errors=True))
        # The workers, and the commands that tests start, inherit these.
        os.environ["JAX_COMPILATION_CACHE_DIR"] = folder
        os.environ["JAX_PERSISTENT_CACHE_MIN_COMPILE_TIME_SECS"] = "0.1"
    jax.config.update("jax_compilation_cache_dir", os.environ["JAX_COMPILATION_CACHE_DIR"])
    jax.config.update("jax_persistent_cache_min_compile_time_secs", 0.1)


def pytest_collection_modifyitems(items):
    places = {name: place for place, name in enumerate(SLOWEST_FILES)}
    items.sort(key=lambda item: places.get(item.path.stem, len(places)))
