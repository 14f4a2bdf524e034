"""The files of Autoscoper and JointTrack."""

import itertools

import numpy as np
import pytest
import tifffile
from PIL import Image
from scipy.spatial.transform import Rotation

import jaxfluoro as jf

MAYACAM = (
    "image size\n96,72\n\ncamera matrix\n900,0,40\n0,900,30\n0,0,1\n\n"
    "rotation\n1,0,0\n0,1,0\n0,0,1\n\ntranslation\n0\n0\n500\n"
)
TRIAL = """# A comment
Version 1.1
mayaCam_csv Calibration/cam 1.txt
CameraRootDir ./cam 1/
VolumeFile Models/left bone.tif
VolumeFlip 0 0 0
VoxelSize 0.5 0.25 2
RenderResolution 512 512
"""
# A shift, and then angles in degrees.
ROWS = np.array([[10, -20, 30, 40, -50, 60], [np.nan] * 6, [1, 2, 3, -170, 80, 5]])


def matrices(axes):
    """`ROWS` as the product of one turn about each of these axes."""
    stack = np.full((3, 4, 4), np.nan)
    for index in (0, 2):
        a, b, c = (
            Rotation.from_rotvec(np.eye(3)["xyz".index(axis)] * angle, degrees=True).as_matrix()
            for axis, angle in zip(axes, ROWS[index, 3:], strict=True)
        )
        stack[index] = np.vstack([np.column_stack([a @ b @ c, ROWS[index, :3]]), (0, 0, 0, 1)])
    return stack


def assert_close(actual, expected):
    np.testing.assert_allclose(actual, expected, atol=1e-3)


@pytest.fixture
def study(tmp_path):
    """A trial whose volume has 5 columns, 7 rows and 6 pages, and one bright voxel (1, 2, 4)."""
    folder = tmp_path / "study"
    for name in ("Calibration", "cam 1", "Models"):
        (folder / name).mkdir(parents=True)
    (folder / "Calibration/cam 1.txt").write_text(MAYACAM)
    for number in (7, 8):
        Image.new("L", (96, 72), 200).save(folder / f"cam 1/frame.{number:04}.tif")
    pages = np.zeros((6, 7, 5), np.uint16)
    pages[4, 2, 1] = 1234
    tifffile.imwrite(folder / "Models/left bone.tif", pages)
    return folder


def trial_of(study, text):
    (study / "trial.cfg").write_text(text, encoding="utf-8-sig", newline="\r\n")
    return jf.io.read_trial(study / "trial.cfg")


@pytest.mark.parametrize("flips", list(itertools.product((0, 1), repeat=3)))
def test_a_volume_lies_where_autoscoper_samples_it(study, flips):
    trial = trial_of(study, TRIAL.replace("Flip 0 0 0", "Flip {} {} {}".format(*flips)))
    volume = trial.volumes["left bone"]
    (voxel,) = np.argwhere(np.asarray(volume.values) == 1234)
    center = np.asarray(volume.world_from_voxel)[:3] @ (*voxel, 1)
    # The box is 2.5 x 1.75 x -12 mm. Rows count from its top, and pages from z = 0.
    assert_close(center, np.where(flips, (1.75, 0.625, -3), (0.75, 1.125, -9)))


def test_a_trial_from_another_machine(study):
    text = TRIAL.replace("Version 1.1\n", "").replace("./cam 1/", "/home/someone/study/cam 1")
    text = text.replace("Calibration/", "C:\\Users\\A B\\data\\\\calibration\\")
    trial = trial_of(study, text + "VolumeFile models\\Left Bone.tif\nVoxelSize\t1, 1, 1\n")
    assert list(trial.volumes) == ["left bone", "left bone_2"]
    (run,) = trial.runs
    assert run.numbers == [7, 8] and run[1].camera.shape == (72, 96)
    assert_close(run[1].camera.project([10, 0, 0]), (58, 30))
    names = ["trial.cfg", "Calibration/cam 1.txt", "cam 1", *["Models/left bone.tif"] * 2]
    assert all(path.samefile(study / n) for path, n in zip(trial.paths, names, strict=True))


@pytest.mark.parametrize(
    "old, new, cause",
    [
        ("VoxelSize", "# VoxelSize", "VoxelSize for each; this file has 1 and 0"),
        ("0.25 2", "0.25", "line 7: .*three numbers"),
        ("0.25 2", "0.25 -2", "line 7: .*positive"),
        ("left bone", "right bone", "right bone.tif: no such file.*line 5"),
        ("1.1", "2.0", "version 2.0"),
    ],
)
def test_faults_of_a_trial_are_named(study, old, new, cause):
    with pytest.raises((ValueError, FileNotFoundError), match=cause):
        trial_of(study, TRIAL.replace(old, new))


def test_frames_that_autoscoper_would_pair_otherwise(study):
    (study / "other").mkdir()
    for number in (9, 10, 11):
        Image.new("L", (96, 72)).save(study / f"other/{number}.tif")
    with pytest.warns(match="10 before frame 9"), pytest.raises(ValueError, match=r"\[2, 3\]"):
        trial_of(study, TRIAL + "mayaCam_csv Calibration/cam 1.txt\nCameraRootDir other\n")


def test_mayacam_1(tmp_path):
    # Turned 90 degrees about x and then about z, the camera looks along -x, with y right and z up.
    (tmp_path / "cam.csv").write_text("500,0,0\n90,0,90\n0.7,-0.6,-90\n41,42,-900\n0.1,96,72\n")
    camera = jf.io.read_camera(tmp_path / "cam.csv")
    assert camera.shape == (72, 96)
    assert_close(camera.project([[0, 0, 0], [0, 10, 5]]), [(40, 30), (58, 21)])
    assert_close(camera.direction, (-1, 0, 0))


@pytest.mark.parametrize("count", [1, 3, 8])  # Three matrices are as wide as eight xyzypr.
@pytest.mark.parametrize("layout", ["rows", "columns", "xyzypr"])
def test_every_layout_of_a_tra(tmp_path, layout, count):
    expected = matrices("zyx")
    table = {"rows": expected, "columns": expected.mT, "xyzypr": ROWS}[layout].reshape(3, -1)
    table = np.hstack([np.roll(table, volume, 0) for volume in range(count)])
    np.savetxt(tmp_path / "a.tra", table, "%.16f", " " if count == 3 else ",", "\r\n")
    poses = jf.io.read_tra(tmp_path / "a.tra")
    assert_close([p.matrix for p in poses], [np.roll(expected, n, 0) for n in range(count)])


def test_the_units_of_a_tra(tmp_path):
    np.savetxt(tmp_path / "a.tra", np.hstack([ROWS[:, :3] / 10, np.radians(ROWS[:, 3:])]))
    (pose,) = jf.io.read_tra(tmp_path / "a.tra", cm=True, radians=True)
    assert_close(pose.matrix, matrices("zyx"))


def test_written_tracks_keep_their_untracked_frames(tmp_path):
    first, second = (jf.Pose(jf.Pose.identity().matrix @ matrices(a)) for a in ("zyx", "zxy"))
    jf.io.write_tra(tmp_path / "a.tra", {"radius": first, "ulna": second})
    assert (tmp_path / "a.tra").read_text().splitlines()[1] == ",".join(["NaN"] * 32)
    table = np.loadtxt(tmp_path / "a.tra", delimiter=",")
    assert_close(table.reshape(3, 2, 4, 4), np.stack([first.matrix, second.matrix], 1))
    jf.io.write_jts(tmp_path / "a.jts", second)
    lines = (tmp_path / "a.jts").read_text().splitlines()
    assert lines[0] == "JT_EULER_312" and lines[3].startswith("NOT_OPTIMIZED,")
    assert_close(np.loadtxt(lines[2::2], delimiter=","), ROWS[::2])
    assert_close(jf.io.read_jts(tmp_path / "a.jts").matrix, second.matrix)
    with pytest.raises(ValueError, match=r"equally many frames, not \[3, 1\]"):
        jf.io.write_tra(tmp_path / "b.tra", [first, jf.Pose.identity()])


@pytest.mark.parametrize(
    "read, text, cause",
    [
        (jf.io.read_tra, "1,2,3,4,5,6\n1,2,3", "line 2 has 3 numbers"),
        (jf.io.read_tra, "1,2,3,4,5,6\nlost\n1,2,3,4,5,6", "line 2: 'lost'"),
        (jf.io.read_tra, "1,2,3,4,5,6,7", "7 numbers"),
        (jf.io.read_tra, "2,0,0,0,0,1,0,0,0,0,1,0,0,0,0,1", "not rigid"),
        (jf.io.read_tra, "1,0,0,5,0,1,0,0,0,0,1,0,0,0,0,1," * 2 + "7," * 16, "last row"),
        (jf.io.read_jts, "1,2,3,4,5,6", "JT_EULER_312"),
        (jf.io.read_jts, "JT_EULER_312\nx_rot,y_rot,z_rot\n1,2,3,4,5,6", "in this order"),
        (jf.io.read_camera, "JT_INTCALIB\n1000\n0\n0\n0.5", "needs the image's shape"),
        (jf.io.read_camera, "JT_INTCALIB\n1000\n0\n0", "takes 4 numbers, not 3"),
    ],
)
def test_faults_of_a_text_file_are_named(tmp_path, read, text, cause):
    (tmp_path / "a.txt").write_text(text)
    with pytest.raises(ValueError, match=f"a.txt: .*{cause}"):
        read(tmp_path / "a.txt")


def test_jointtrack_calibrations(study):
    (path := study / "calibration.txt").write_text("JT_INTCALIB\n1000\n3\n2\n0.5\n")
    camera = jf.read_xray(study / "cam 1/frame.0007.tif", path).camera
    # The principal point is 6 pixels right of the center (47.5, 35.5), and 4 above it.
    assert_close(camera.project([[0, 0, -800], [4, 2, -800]]), [(53.5, 31.5), (63.5, 26.5)])
    assert_close(camera.direction, (0, 0, -1))
    path.write_text("JTA_INTCALIB_BIPLANE 1000 3 2 .5 900 0 0 .25\n600,0,-800\n0 0 1 0 1 0 -1 0 0")
    first, second = jf.io.read_cameras(path, (72, 96))
    assert_close(first.matrix, camera.matrix)
    assert_close(second.project([0, 1, -802]), (59.5, 29.5))
    with pytest.raises(ValueError, match="holds 2 cameras"):
        jf.io.read_camera(path, (72, 96))
