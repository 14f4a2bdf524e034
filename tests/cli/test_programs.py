"""The command line's cache of compiled stages."""

import os
import subprocess
import sys

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from scenes import TRUTH, camera, spine, xray

import jaxfluoro as jf
from jaxfluoro.cli.programs import keeping_programs
from jaxfluoro.stages import stage


@pytest.fixture
def folder(tmp_path):
    before = jax.config.values["jax_compilation_cache_dir"]
    jax.config.update("jax_compilation_cache_dir", str(tmp_path))
    yield tmp_path / "stages"
    jax.config.update("jax_compilation_cache_dir", before)


def run(traces, shift, scale):
    """One run of the command line, which shares nothing with another but the folder."""

    @stage
    def scaled(pose, scale):
        traces.append(scale)
        return {"pose": pose.inverse(), "x": scale * pose.shift[0]}

    with keeping_programs():
        found = scaled(jf.Pose(jnp.eye(4).at[0, 3].set(shift)), scale)
    assert found["pose"].shift[0] == -shift and found["x"] == scale * shift


def test_a_cached_program_is_reused_for_new_arrays_but_not_for_new_settings(folder):
    traces = []
    for shift, scale in ((1, 2), (2, 2), (3, 5), (4, 2)):
        run(traces, shift, scale)
    assert traces == [2, 5]


@pytest.mark.parametrize(
    "damage", [lambda _: b"", lambda good: good[:-9], lambda good: good[:99] + b"?" + good[100:]]
)
def test_a_damaged_program_is_made_anew(folder, damage):
    traces = []
    run(traces, 1, 2)
    (path,) = folder.iterdir()
    path.write_bytes(damage(path.read_bytes()))
    run(traces, 2, 2)
    run(traces, 3, 2)
    assert traces == [2, 2]


def test_a_new_process_runs_a_cached_program_that_calls_lapack(tmp_path):
    code = """import jax, numpy as np
from jaxfluoro.cli.programs import keeping_programs
from jaxfluoro.stages import stage
def root(matrix):
    print("traced")
    return jax.numpy.linalg.cholesky(matrix)
with keeping_programs():
    print(stage(root)(np.float32([[9, 0], [0, 4]])).tolist())"""
    variables = os.environ | {"JAX_COMPILATION_CACHE_DIR": str(tmp_path)}
    first, second = (
        subprocess.run([sys.executable, "-c", code], env=variables, capture_output=True, text=True)
        for _ in range(2)
    )
    assert first.stdout == "traced\n[[3.0, 0.0], [0.0, 2.0]]\n"
    assert second.stdout == "[[3.0, 0.0], [0.0, 2.0]]\n"


def test_two_commands_at_once_fill_one_cache_that_serves_a_third(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.delenv("JAX_COMPILATION_CACHE_DIR")
    monkeypatch.setenv("XDG_CACHE_HOME", str(tmp_path / "cache"))
    jf.io.write_volume("ct.nii", spine().volume)
    jf.io.write_pose("pose.json", TRUTH)
    # The views are of one shape, so that all the commands need the same programs.
    for name, primary in (("a", 15), ("b", 100), ("c", 60)):
        jf.io.write_image(f"{name}.tif", xray(camera(primary)).image, camera(primary))

    def learn_priors(*names):
        line = "-m jaxfluoro prior ct.nii {0}.tif --unit attenuation --pose pose.json -o {0}.npz"
        commands = [[sys.executable, *line.format(name).split()] for name in names]
        jobs = [subprocess.Popen(command) for command in commands]
        assert [job.wait() for job in jobs] == [0] * len(names)
        for name in names:
            expected = jf.learn_prior(spine(), jf.read_xray(f"{name}.tif"), TRUTH)
            np.testing.assert_array_equal(jf.load(f"{name}.npz").counts, expected.counts)
        files = [path for path in (tmp_path / "cache").rglob("*") if path.is_file()]
        return {path: path.stat().st_mtime_ns for path in files}

    cached = learn_priors("a", "b")
    assert {path.parent.name for path in cached} == {"jax", "stages"}
    assert learn_priors("c") == cached
