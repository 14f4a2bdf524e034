"""The options and files of `bodies` and `track`. Stand-ins take the solvers' place."""

import csv
import json
import sys
import threading
from pathlib import Path

import jax
import jax.numpy as jnp
import numpy as np
import pytest
import tifffile
import trimesh
from PIL import Image

import jaxfluoro as jf
from jaxfluoro import stages
from jaxfluoro.cli import build_parser, common, main, programs
from jaxfluoro.io.run import Run
from jaxfluoro.registration.result import History

FRAMES = 6
CAMERAS = "--camera a.txt --camera b.txt"
BOXES = "--body femur=box.stl --body tibia=ct.nii"
LABELS = "ct.nii --label-map labels.nii"


def pose(body, frame):
    """Body n turns about z by 2n degrees a frame, and lies at x = 10n + frame."""
    angle, matrix = np.radians(2 * body * frame), np.eye(4, dtype=np.float32)
    matrix[:2, :2] = [[np.cos(angle), -np.sin(angle)], [np.sin(angle), np.cos(angle)]]
    matrix[0, 3] = 10 * body + frame
    return matrix


def result(matrix, is_ok, xrays):
    def array(values, dtype="f4"):
        return jnp.asarray(np.array(values, dtype))

    poses = jf.Pose(array([matrix]))
    return jf.Result(
        pose=jf.Pose(array(matrix)),
        status=array(0 if is_ok else 1, "i4"),
        score=array(0.9),
        covariance=array(np.eye(6) / 1e4),
        center=array(matrix[:3, 3]),
        history=History(poses, array([0]), array([0], "i4"), array(0, "i4")),
        alternatives=poses,
        alternative_scores=array([0]),
        cameras=tuple(xray.camera for xray in xrays),
    )


class Solvers:
    """They note their arguments, and fail at the pairs (body's number, frame) in `lost`."""

    lost = ()

    def bodies(self, volume, xrays, starts, **options):
        self.volume, self.xrays, self.starts, self.options = volume, xrays, starts, options
        stages.report("searching", 1, 4)
        keys = enumerate(options["labels"] or volume)
        return {key: result(pose(n, 0), (n, 0) not in self.lost, xrays) for n, key in keys}

    def track(self, volume, frames, starts, **options):
        self.volume, self.starts, self.options = volume, starts, options
        # Each picture has one dark pixel, whose column is its frame.
        frames = [(int(np.argmax(xrays[0].image)), xrays) for xrays in frames]

        def run(n):
            each = [result(pose(n, f), (n, f) not in self.lost, xrays) for f, xrays in frames]
            return jax.tree.map(lambda *leaves: jnp.asarray(np.stack(leaves)), *each)

        if isinstance(volume, jf.Prepared):
            return run(1)
        keys = volume.keys if isinstance(volume, jf.Bodies) else volume
        return {key: run(n) for n, key in enumerate(keys)}


@pytest.fixture(autouse=True)
def solvers(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    for view, source in (("a", 0), ("b", 100)):
        Path(view).mkdir()
        for frame in range(FRAMES):
            pixels = np.full((8, 10), 200, np.uint8)
            pixels[0, frame] = 50
            Image.fromarray(pixels).save(f"{view}/{frame + 11:03}.png")
        Path(f"{view}.txt").write_text(f"{source},0,500\n0,0,0\n0,0,0\n5,4,-900\n1,10,8\n")
    labels = np.zeros((8, 8, 8))
    labels[2:6, 2:6, 1:4], labels[2:6, 2:6, 4:7] = 27, 28
    jf.io.write_volume("ct.nii", jf.Volume(labels / 500, np.eye(4), "attenuation"))
    jf.io.write_volume("labels.nii", jf.Volume(labels, np.eye(4), "attenuation"))
    trimesh.creation.box((1, 2, 3)).export("box.stl")
    stand_ins, read_mesh = Solvers(), jf.read_mesh
    monkeypatch.setattr("jaxfluoro.cli.bodies.register_bodies", stand_ins.bodies)
    monkeypatch.setattr("jaxfluoro.cli.track.track", stand_ins.track)
    # At its own resolution a mesh takes seconds.
    monkeypatch.setattr(
        jf.io,
        "read_mesh",
        lambda *given, unit, voxel_size: read_mesh(*given, unit=unit, voxel_size=2),
    )
    return stand_ins


def run(command):
    return main(command.split())


def rows_of(path):
    text = Path(path).read_text()
    return json.loads(text) if path.endswith(".json") else list(csv.DictReader(text.splitlines()))


def write_trial():
    lines = ["mayaCam_csv a.txt", "mayaCam_csv b.txt", "CameraRootDir a", "CameraRootDir b"]
    for name in ("rad", "uln"):
        tifffile.imwrite(f"{name}.tif", np.ones((5, 6, 7), np.uint8))
        lines += [f"VolumeFile {name}.tif", "VoxelSize 1 1 1"]
    Path("wrist.cfg").write_text("\n".join(lines))


def test_bodies_takes_meshes_starts_and_landmarks_by_name(solvers, capsys):
    np.savetxt("start.txt", pose(1, 3))
    np.savetxt("points.txt", 9 * np.eye(3))
    np.savetxt("clicks.txt", [[5, 2], [3, 4], [7, 6]])
    solvers.lost = [(0, 0)]
    command = f"bodies a b {CAMERAS} --frame 2 {BOXES} --unit femur=cm --material titanium"
    command += " --start tibia=start.txt --body-landmarks femur points.txt none clicks.txt"
    assert run(f"{command} --within 1 2 0 --resolution 64") == 1
    femur = solvers.volume["femur"]
    mass = np.sum(femur.values) * np.prod(femur.spacing)
    assert mass == pytest.approx(0.281 * 6000, rel=0.01) and solvers.volume["tibia"].shape[0] == 8
    assert [(np.argmax(x.image), x.camera.limits) for x in solvers.xrays] == [(2, (1, 2, 0))] * 2
    assert list(solvers.starts) == ["tibia"] and solvers.options["resolution"] == 64
    np.testing.assert_allclose(solvers.starts["tibia"].matrix, pose(1, 3), atol=1e-6)
    np.testing.assert_array_equal(solvers.options["landmarks"]["femur"].pixels[1, 0], (5, 2))
    assert [(r["name"], r["ok"]) for r in rows_of("poses.json")] == [("femur", 0), ("tibia", 1)]
    assert "--start femur=FILE" in capsys.readouterr().err


def test_bodies_writes_the_warp_and_its_json_starts_a_track(solvers, monkeypatch):
    moved = jf.Volume(np.full((3, 3, 3), 0.5), np.eye(4), "attenuation")
    still = jf.Pose.identity()
    field = jf.DisplacementField(jnp.asarray(np.ones((3, 3, 3, 3), "f4")), still.matrix, still)
    monkeypatch.setattr("jaxfluoro.cli.bodies.warp", lambda *_: moved)
    monkeypatch.setattr("jaxfluoro.cli.bodies.displacement_field", lambda *_: field)
    command = f"bodies {LABELS} a/011.png --camera a.txt --labels 27 28 --joints 0"
    solvers.lost = [(1, 0)]
    assert run(f"{command} --warped w.nii --field f.nrrd") == 1 and not Path("w.nii").exists()
    solvers.lost = []
    assert run(f"{command} --warped w.nii --field f.nrrd") == 0 and solvers.options["joints"] == 0
    assert np.max(jf.read_volume("w.nii").values) == 0.5 and Path("f.nrrd").exists()
    released = {"label", "world_from_volume", "ok", "message", "score", "center", "covariance"}
    assert set(rows_of("poses.json")[0]) >= released

    assert run(f"track {LABELS} a --camera a.txt --bodies 28 27 --pose poses.json -o r.json") == 0
    np.testing.assert_allclose(solvers.starts[28].matrix, pose(1, 0))
    heads = [(row["frame"], row["label"]) for row in rows_of("r.json")]
    assert heads[:3] == [(0, 28), (0, 27), (1, 28)]


@pytest.mark.parametrize("suffix", ["tra", "jts"])
def test_tracking_files_have_a_row_for_every_frame_and_give_starts(solvers, suffix):
    solvers.lost = [(1, 3)]
    command = f"track ct.nii a b {CAMERAS}"
    assert run(f"{command} --frame 4 --frame 3 --frame 1 -o t.{suffix} -o t.json") == 1
    track = jf.io.read_tra("t.tra")[0] if suffix == "tra" else jf.io.read_jts("t.jts")
    expected = [pose(1, f) * (1 if f in (1, 4) else np.nan) for f in range(FRAMES)]
    np.testing.assert_allclose(track.matrix, expected, atol=1e-6)
    assert [(row["frame"], row["ok"]) for row in rows_of("t.json")] == [(4, 1), (3, 0), (1, 1)]
    for options, frame in ((f"t.{suffix}", 1), (f"t.{suffix} --frame 4", 4), ("t.json", 1)):
        run(f"{command} --pose {options}")
        np.testing.assert_allclose(solvers.starts.matrix, pose(1, frame), atol=1e-6)


def test_smoothing_sees_the_frames_in_order_and_reaches_every_file(monkeypatch):
    def smooth(runs, times):
        assert times.tolist() == [11, 12, 13, 14, 15, 16]
        return dict(zip(runs, reversed(runs.values()), strict=True))

    monkeypatch.setattr("jaxfluoro.cli.motion.smooth", smooth)
    assert run(f"track a --camera a.txt {BOXES} --unit femur=cm --smooth -o k.jts -o k.json") == 0
    np.testing.assert_allclose(jf.io.read_jts("k_femur.jts").matrix[2], pose(1, 2), atol=1e-6)
    np.testing.assert_allclose(rows_of("k.json")[1]["world_from_volume"], pose(0, 0))


def test_an_autoscoper_trial_file_gives_all_inputs_and_nothing_is_overwritten(solvers, capsys):
    write_trial()
    solvers.lost = [(1, 0)]
    assert run("track wrist.cfg --rate 50") == 1 and not solvers.starts
    assert str(Path("Tracking/wrist_uln.tra")) in capsys.readouterr().err
    rows = rows_of("wrist_tracked/kinematics.csv")
    assert [row["ok"] for row in rows] == ["False"] + ["True"] * 5
    assert (rows[3]["parent"], rows[3]["child"], float(rows[3]["time"])) == ("rad", "uln", 0.06)
    assert float(rows[3]["angle_z_deg"]) == pytest.approx(6, abs=1e-3)
    assert Image.open("wrist_tracked/kinematics.png").width > 500

    Path("wrist_tracked").rename("Tracking")
    Path("wrist_tracked").mkdir()
    before = {path: path.read_bytes() for path in Path().rglob("*") if path.is_file()}
    solvers.lost = []
    assert run("track wrist.cfg") == 0
    np.testing.assert_allclose(solvers.starts["uln"].matrix, pose(1, 1), atol=1e-6)
    (track,) = jf.io.read_tra("wrist_tracked_2/wrist_uln.tra")
    np.testing.assert_allclose(track.matrix, [pose(1, f) for f in range(FRAMES)], atol=1e-6)
    for output in ("-o Tracking/wrist_rad.tra", "--plot a/011.png", "--plot b/plot.png"):
        assert run(f"track wrist.cfg {output}") == 2
    assert all(path.read_bytes() == content for path, content in before.items())


def test_jointtracks_biplane_file_gives_each_run_its_camera():
    numbers = "1000 0 0 0.5 1200 0 0 0.5 700 0 -700 0 0 1 0 1 0 -1 0 0".replace(" ", "\n")
    Path("cal.txt").write_text(f"JTA_INTCALIB_BIPLANE\n{numbers}\n")
    runs = common.runs_from(build_parser().parse_args("track ct a b --camera cal.txt".split()))
    sources = [run[1].camera.source for run in runs]
    np.testing.assert_allclose(sources, [(0, 0, 0), (700, 0, -700)], atol=0.01)


def test_later_frames_are_decoded_in_a_thread(monkeypatch):
    threads, read = [], Run.__getitem__
    monkeypatch.setattr(
        Run, "__getitem__", lambda *a: threads.append(threading.current_thread()) or read(*a)
    )
    assert run("track ct.nii a --camera a.txt") == 0
    assert [thread is threading.main_thread() for thread in threads] == [True] + [False] * 5


def test_a_cached_program_is_loaded_once_though_it_takes_its_own_output(tmp_path):
    program = jax.jit(lambda arrays, _: arrays[0] + 1, static_argnums=1)
    for _ in range(2):
        loaded, value = {}, np.zeros(3, np.float32)
        for _ in range(4):
            value = programs._run(tmp_path / "stages", loaded, program, [value], None)
        assert len(loaded) == 1 and value.tolist() == [4, 4, 4]


@pytest.mark.parametrize("is_terminal", [True, False])
def test_a_searchs_progress_is_shown_only_in_a_terminal(capsys, monkeypatch, is_terminal):
    monkeypatch.setattr(sys.stderr, "isatty", lambda: is_terminal)
    assert run(f"bodies {LABELS} a/011.png --camera a.txt --labels 27") == 0
    assert ("1 of at most 4" in capsys.readouterr().err) == is_terminal


@pytest.mark.parametrize(
    "command, cause",
    [
        ("render ct.nii --material steel", "is for a mesh"),
        ("render box.stl --labels 1", "--labels cannot apply to a mesh"),
        ("render box.stl --voxel-size 1 1 2", "three equal numbers"),
        ("bodies ct.nii a", "give the bodies"),
        (f"bodies a {BOXES} --warped w.nii", "labels of one CT"),
        (f"bodies a {BOXES} --joints 2", "labels of one CT"),
        (f"bodies a {BOXES} --radius 20", "a part of one volume"),
        (f"bodies a {BOXES} --start hip=a.txt", "the bodies are femur, tibia"),
        (f"bodies {LABELS} a --labels 27 --field labels.nii", "would be overwritten"),
        ("track box.stl a --body tibia=ct.nii", "every body by name"),
        ("track ct.nii", "give one or more X-rays"),
        ("track ct.nii a --labels 27 --bodies 28", "one rigid part"),
        ("track ct.nii a --kinematics k.csv", "two bodies"),
        (f"track a {BOXES} --rate 50", "only for --kinematics"),
        (f"track a {BOXES} --start tibia=k_tibia.jts -o k.jts", "would be overwritten"),
        ("track wrist.cfg --camera a.txt", "takes no --camera"),
        ("register ct.nii a", "choose one with --frame"),
    ],
)
def test_an_option_that_cannot_apply_is_refused(capsys, command, cause):
    assert run(command) == 2 and cause in capsys.readouterr().err
