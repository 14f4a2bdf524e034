import csv
import socket
import subprocess
import sys

import batch_job
import jax
import numpy as np
import pytest
from batch_job import drrs, starts, study, trials
from scenes import TRUTH, camera, mrpd, off, spine, xray

import jaxfluoro as jf
from jaxfluoro.registration.register import run_job


@pytest.fixture(scope="module")
def alone(tmp_path_factory):
    """The table of one device, and its rows."""
    path = tmp_path_factory.mktemp("study") / "study.csv"
    return path, study(path, trials())


def assert_same_results(images, rows, expected):
    singles = [jf.render(spine(), camera(), pose) for pose in starts(7)]
    np.testing.assert_allclose(images, singles, atol=1e-3)
    for row, other in zip(rows, expected, strict=True):
        # Other programs round otherwise, which moves the pose most along the beam.
        assert mrpd(pose_of(row), pose_of(other)) < 0.01
        for column, value in other.items():
            close = 0.05 if column.endswith(("_mm", "3")) else 2e-3
            assert row[column] == (
                pytest.approx(value, abs=close) if type(value) is float else value
            )


def pose_of(row):
    entries = [row[f"pose_{i}{j}"] for i in range(3) for j in range(4)]
    return jf.Pose(jax.numpy.float32([*entries, 0, 0, 0, 1]).reshape(4, 4))


def test_a_studys_rows_hold_each_registration(alone):
    path, rows = alone
    for row, start in zip(rows, starts(5), strict=True):
        result = jf.register(spine(), xray(), start, search=None)
        np.testing.assert_array_equal(pose_of(row).matrix, result.pose.matrix)
        assert (row["ok"], row["status"], row["site"], row["kvp"]) == (True, "OK", "007", 80)
        assert row["mrpd_mm"] < 0.2 and row["mrpd_mm"] <= row["mtre_mm"] < row["start_mtre_mm"]
    assert [row["name"] for row in rows] == ["=0", "=1", "=2", "=3", "=4"]
    assert next(csv.DictReader(path.read_text().splitlines()))["name"] == "'=0"


def test_a_start_has_the_same_error_wherever_its_trial_ends(tmp_path):
    start = off((20, 0, 0), (0, 0, 60))
    views = {"found": xray(), "misled": xray(pose=start)}
    cases = [jf.batch.Trial(name, view, start, TRUTH) for name, view in views.items()]
    first, second = study(tmp_path / "s.csv", cases)
    assert abs(first["mtre_mm"] - second["mtre_mm"]) > 1
    assert first["start_mtre_mm"] == second["start_mtre_mm"] > 50


def test_four_devices_give_the_results_of_one(alone, mesh, tmp_path, unoptimized):
    assert_same_results(drrs(mesh), study(tmp_path / "s.csv", trials(), mesh), alone[1])


def test_two_processes_resume_a_study_and_give_the_results_of_one(alone, tmp_path):
    begun = b"".join(alone[0].read_bytes().splitlines(keepends=True)[:3])
    (tmp_path / "study.csv").write_bytes(begun)
    with socket.create_server(("127.0.0.1", 0)) as free:
        address = f"127.0.0.1:{free.getsockname()[1]}"
    command = [sys.executable, batch_job.__file__, address]
    jobs = [subprocess.Popen([*command, number], cwd=tmp_path) for number in "01"]
    try:
        assert [job.wait(300) for job in jobs] == [0, 0]
    finally:
        for job in jobs:
            job.kill()
    for number in "01":
        assert_same_results(*jf.load(tmp_path / f"found{number}.npz"), alone[1])
    written = (tmp_path / "study.csv").read_bytes()
    assert written.startswith(begun) and written.count(b"\n") == 6


@pytest.mark.parametrize(("lines", "more", "left"), [(1, 0, 5), (3, 9, 3), (4, -4, 3), (4, -1, 2)])
def test_a_study_interrupted_anywhere_runs_only_the_remaining_trials(
    alone, tmp_path, monkeypatch, lines, more, left
):
    whole, calls = alone[0].read_bytes(), []
    length = sum(map(len, whole.splitlines(keepends=True)[:lines])) + more
    (tmp_path / "s.csv").write_bytes(whole[:length])

    def counted(*arguments):
        calls.append(1)
        return run_job(*arguments)

    monkeypatch.setattr("jaxfluoro.batch.studies.run_job", counted)
    assert study(tmp_path / "s.csv", trials()) == alone[1]
    assert (tmp_path / "s.csv").read_bytes() == whole and len(calls) == left


def test_rows_are_on_the_disk_before_the_study_ends(alone, tmp_path):
    def failing():
        yield from trials(2)
        raise KeyboardInterrupt

    with pytest.raises(KeyboardInterrupt):
        study(tmp_path / "s.csv", failing())
    assert (tmp_path / "s.csv").read_text().splitlines() == alone[0].read_text().splitlines()[:3]


def test_a_table_saved_by_a_spreadsheet_is_resumed(alone, tmp_path):
    text = alone[0].read_text().replace("True", "TRUE").replace("\n", "\r\n")
    (tmp_path / "s.csv").write_bytes(text.encode("utf-8-sig"))
    assert study(tmp_path / "s.csv", trials()) == alone[1]


def test_a_study_refuses_what_would_spoil_a_table(alone, tmp_path):
    first, before = next(trials()), alone[0].read_bytes()
    for given, cause in [
        ([first._replace(start=TRUTH)], "another volume, X-ray, pose"),
        ([first, first], "two trials have the name"),
        ([first._replace(name="new", notes=None)], "differ in the columns"),
        ([first._replace(notes={"score": 1})], "its own columns"),
        ([first._replace(name="a\nb")], "one line"),
    ]:
        with pytest.raises(ValueError, match=cause):
            study(alone[0], given)
    for options in (
        {"search": jf.Search()},
        {"search": None, "objective": jf.LocalNCC(detail=3.0)},
    ):
        with pytest.raises(ValueError, match="option"):
            jf.batch.study(alone[0], spine(), [first], progress=False, **options)
    assert alone[0].read_bytes() == before
    (tmp_path / "other.csv").write_text("a,b\n1,2")
    with pytest.raises(ValueError, match="not a study's table"):
        study(tmp_path / "other.csv", [first])
    assert (tmp_path / "other.csv").read_text() == "a,b\n1,2"


@pytest.mark.parametrize("count", [1, 8, 19])
def test_a_batch_of_any_length_compiles_once(count, mesh, capsys):
    traces, keys = [], jax.random.split(jax.random.key(0), count)

    def function(example, scale, name):
        traces.append(1)
        return {name: example[0] * scale + jax.random.uniform(example[1])}

    examples = np.arange(count, dtype=np.float32), keys
    found = jf.batch.apply(function, examples, np.float32(3), "sum", mesh=mesh, size=2)
    expected = 3 * examples[0] + jax.vmap(jax.random.uniform)(keys)
    np.testing.assert_allclose(found["sum"], expected, rtol=1e-6)
    assert len(traces) == 1 and f"{count}/{count}" in capsys.readouterr().err


def test_batches_of_different_lengths_are_refused():
    with pytest.raises(ValueError, match="share a leading axis"):
        jf.batch.apply(sum, (np.zeros(3), np.zeros(4)))
    with pytest.raises(ValueError, match="one stack"):
        jf.batch.render(spine(), camera(), TRUTH)
