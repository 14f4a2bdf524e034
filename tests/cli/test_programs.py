"""The command line's cache of compiled stages."""

import os
import subprocess
import sys

import jax
import jax.numpy as jnp
import pytest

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


def test_a_kept_program_serves_new_values_and_no_other_setting(folder):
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


def test_a_new_process_runs_a_kept_program_that_solves_a_system(tmp_path):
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
