import json

import numpy as np
import pytest
import SimpleITK as sitk

import jaxfluoro as jf

POSE = jf.Pose.from_euler((10, -20, 70), (4, -6, 3))
TABLE = [[1.5, -2, 300], [4, 0.25, -6]]


@pytest.mark.parametrize(
    "text",
    [
        "1.5 -2 300\n4 0.25 -6",
        "1.5,-2,3e2\r\n4,.25,-6\r\n",
        "1.5, -2, 300,\r4, 0.25, -6,\r",
        "\ufeff1.5\t-2\t300\t\t\n\t\t\n4\t0.25\t-6",
        "sep=;\n1,5;-2;300\n4;0,25;\u22126",
        "1,5 -2 300\n4 0,25 -6",
        "[[ 1.5  -2.  300. ]\n [ 4.    0.25 -6. ]]",
        "[[1.5, -2, 300],\n [4, 0.25, -6]]",
        "[1.5 -2 300;\n4 0.25 -6]",
        'Beads of 3 May 2026\nname,x,y,z\n"bead 1","1.5",-2,300\n\nbead 2,4,0.25,-6 # 2 tries',
    ],
)
@pytest.mark.parametrize("encoding", ["utf-8", "utf-16"])
def test_tables_as_people_type_them(tmp_path, text, encoding):
    (tmp_path / "a.txt").write_bytes(
        text.removeprefix("\ufeff" * (encoding != "utf-8")).encode(encoding)
    )
    np.testing.assert_array_equal(jf.io.read_table(tmp_path / "a.txt"), TABLE)


@pytest.mark.parametrize(
    "text, cause",
    [
        ("1 2 3\n4 5\n6 7 8", "line 2 has 2 numbers, not 3"),
        ("1,2,3\n4,,6", "line 2: '' is not a number"),
        ("1 2 3\n4 x 6\n7 8 9", "line 2: 'x' is not a number"),
        ("1 2\n3 4o\n5 6", "line 2"),
        ("1 2 nan", "line 1 holds NaN"),
        ("1,234;2;3", "'1,234' could be a decimal mark"),
        ("1,2,3\n#DIV/0!,5,6", "line 2: '#DIV/0' is not a plain number"),
        ("1,(2.5),3", "line 1: .* is not a plain number"),
        ("hello", "no rows of numbers"),
    ],
)
def test_doubtful_tables_name_the_line(tmp_path, text, cause):
    (tmp_path / "a.txt").write_text(text)
    with pytest.raises(ValueError, match=cause):
        jf.io.read_table(tmp_path / "a.txt")


@pytest.mark.parametrize("name", ["a.json", "a.tfm", "a.h5", "a.mat", "A.TFM"])
def test_poses_read_back(tmp_path, name):
    jf.io.write_pose(tmp_path / name, POSE)
    np.testing.assert_allclose(jf.io.read_pose(tmp_path / name).matrix, POSE.matrix, atol=1e-5)


def test_itk_moves_the_volume_the_way_that_the_pose_does(tmp_path):
    bead = np.array([8.0, 3, -5])
    image = sitk.GaussianSource(sitk.sitkFloat32, [48] * 3, [2] * 3, bead, origin=[-24] * 3)
    jf.io.write_pose(tmp_path / "a.tfm", POSE)
    moved = sitk.GetArrayFromImage(sitk.Resample(image, sitk.ReadTransform(tmp_path / "a.tfm"))).T
    centroid = (np.indices(moved.shape) * moved).sum((1, 2, 3)) / moved.sum() - 24
    np.testing.assert_allclose(centroid, POSE.apply(bead), atol=0.02)


def test_typed_poses(tmp_path):
    path = tmp_path / "a.txt"
    for rows in (3, 4):
        np.savetxt(path, POSE.matrix[:rows], "%.4f", delimiter=",")
        np.testing.assert_allclose(jf.io.read_pose(path).matrix, POSE.matrix, atol=1e-4)
    for matrix, cause in ((np.diag([2, 1, 1, 1]), "not rigid"), (POSE.matrix.T, "transposed")):
        np.savetxt(path, matrix)
        with pytest.raises(ValueError, match=f"a.txt: .*{cause}"):
            jf.io.read_pose(path)


def test_cameras_read_back(tmp_path):
    camera = jf.Camera.carm(sdd=1000, sod=700, shape=(40, 50), spacing=1, primary=20)
    jf.io.write_camera(tmp_path / "a.json", camera)
    back = jf.io.read_camera(tmp_path / "a.json")
    np.testing.assert_array_equal(back.matrix, camera.matrix)
    assert back.shape == (40, 50)
    (tmp_path / "a.json").write_text("[1, 2]")
    with pytest.raises(ValueError, match="not a camera"):
        jf.io.read_camera(tmp_path / "a.json")


def test_a_header_orders_the_columns(tmp_path):
    (tmp_path / "a.csv").write_text("Z (mm),x,y\n3,1,2")
    np.testing.assert_array_equal(
        jf.io.read_table(tmp_path / "a.csv", ("x", "y", "z")), [[1, 2, 3]]
    )


@pytest.mark.parametrize("name", ["a.tfm", "a.mat", "composite.tfm", "a.json"])
def test_a_transform_that_is_cut_off_is_refused(tmp_path, name):
    path = tmp_path / name
    turn = sitk.VersorRigid3DTransform((0.1, 0.2, 0.3, 0.927), (1, 2, 3), (10, 20, 35.5))
    if name == "a.json":
        jf.io.write_pose(path, POSE)
    else:
        sitk.WriteTransform(sitk.CompositeTransform([turn]) if "composite" in name else turn, path)
        back = jf.io.read_pose(path).apply(turn.TransformPoint((7, 8, 9)))
        np.testing.assert_allclose(back, (7, 8, 9), atol=1e-4)
    whole = path.read_bytes()
    for length in range(len(whole) - (name == "a.json")):
        path.write_bytes(whole[:length])
        with pytest.raises(ValueError, match="truncated|empty"):
            jf.io.read_pose(path)


def test_a_failed_registrations_pose_must_be_asked_for(tmp_path):
    path = tmp_path / "a.json"
    jf.io.write_pose(path, POSE, ok=False)
    with pytest.raises(ValueError, match="failed.*allow_failed=True"):
        jf.io.read_pose(path)
    np.testing.assert_allclose(
        jf.io.read_pose(path, allow_failed=True).matrix, POSE.matrix, atol=1e-6
    )


@pytest.mark.parametrize(
    "space, scale", [("RAS mm", (-1, -1, 1)), ("lps", (1, 1, 1)), ("RAS m", (-1e3, -1e3, 1e3))]
)
def test_a_declared_space_is_converted(tmp_path, space, scale):
    path, point = tmp_path / "a.json", np.array([1.0, 2, 3])
    matrix = np.asarray(POSE.matrix).tolist()
    path.write_text(json.dumps({"world_from_volume": matrix, "space": space}))
    moved = jf.io.read_pose(path).apply(point * scale)
    np.testing.assert_allclose(moved, POSE.apply(point) * np.array(scale), rtol=1e-5)
    camera = jf.Camera.carm(sdd=1000, sod=700, shape=(40, 50), spacing=1, primary=20)
    entries = {"pixel_from_world": np.asarray(camera.matrix).tolist(), "shape": [40, 50]}
    path.write_text(json.dumps(entries | {"space": space}))
    pixel = jf.io.read_camera(path).project(point * scale)
    np.testing.assert_allclose(pixel, camera.project(point), atol=1e-3)
    path.write_text(json.dumps({"world_from_volume": matrix, "space": "voxels"}))
    with pytest.raises(ValueError, match="must be LPS or RAS"):
        jf.io.read_pose(path)
    with pytest.raises(ValueError, match="written in LPS mm"):
        jf.io.write_pose(path, POSE, space="RAS mm")
