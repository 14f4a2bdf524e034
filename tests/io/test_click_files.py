import json

import numpy as np
import pytest
from dicom_files import SHAPE, XA, write
from PIL import Image

import jaxfluoro as jf

NO = [np.nan, np.nan]
POINTS = "label,x,y,z\ntip,1,2,3\nleft,4,5,6\nL3 right,7,8,10\n"


@pytest.fixture(autouse=True)
def folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    return tmp_path


def text(content, name="clicks.csv"):
    with open(name, "w") as file:
        file.write(content)
    return name


def markups(name, points, system="LPS", kind="Fiducial"):
    controls = [
        {"label": label, "position": place or [0, 0, 0]}
        | {"positionStatus": "defined" if place else "undefined"}
        for label, place in points.items()
    ]
    markup = {"type": kind, "coordinateSystem": system, "controlPoints": controls}
    return text(json.dumps({"markups": [markup]}), name)


@pytest.mark.parametrize(
    "table",
    [
        "column,row\n10,20\n,\n30.5,40\n",
        "10 20\nnan nan\n30.5 40\n",
        "1,10,20\n2,,\n3,30.5,40\n",
        "y\tx\n20\t10\n\t\n40\t30.5\n",
        " ,Area,X,Y\n1,0,10,20\n2,0,NaN,NaN\n3,0,30.5,40\n",
        "name;row;col;remark\nL3 right;40;30,5;\nleft;;;hidden\nTip;20;10;\n;;;\n",
        "L3 right,30.5,40\ntip,10,20\n",
        "label u v\nleft - -\nL3 right 30.5 40\ntip 10 20\n",
        "id,column,row\n1,10,20\n2,,\n3,30.5,40\n,,\n",
        "label,x,y,z,column,row\ntip,1,2,3,10,20\nleft,4,5,6,,\nL3 right,7,8,10,30.5,40\n",
    ],
)
def test_clicks_in_a_table_are_matched_by_label_or_by_order(table):
    landmarks = jf.io.read_landmarks(text(POINTS, "ct.csv"), [None, text(table)])
    np.testing.assert_array_equal(landmarks.points, [[1, 2, 3], [4, 5, 6], [7, 8, 10]])
    np.testing.assert_array_equal(landmarks.pixels, [[NO] * 3, [[10, 20], NO, [30.5, 40]]])


@pytest.mark.parametrize(
    "table, cause",
    [
        ("10,20\n30,40\n", "2 clicks for 3 points"),
        ("tip,10,20\nlfet,30,40\n", "'lfet' is none of the points"),
        ("a,10,20\nb,30,40\nc,5,6\n", "'a' is none of the points"),
        ("tip,10,20\ntip,30,40\n", "several points or clicks"),
        ("column,row\n10,20\n5,\n30,40\n", "line 3"),
        ("x (mm),y (mm)\n1,2\n3,4\n5,6\n", "in pixels"),
        ("l,p,s\n1,2,0\n3,4,0\n5,6,0\n", "give the X-ray's file"),
    ],
)
def test_clicks_that_could_be_mismatched_are_refused(table, cause):
    with pytest.raises(ValueError, match=f"clicks.csv: .*{cause}"):
        jf.io.read_landmarks(text(POINTS, "ct.csv"), [text(table)])


def test_slicers_clicks_are_in_mm_at_the_spacing_that_itk_reads(folder):
    write(folder / "a.dcm", np.zeros(SHAPE, np.uint16), **XA | {"ImagerPixelSpacing": [0.5, 0.2]})
    Image.new("L", SHAPE[::-1]).save("b.tif", dpi=(254, 127))
    ct = {"F-1": [1, 2, 3], "F-2": [4, 5, 6], "F-3": None, "F-4": [7, 8, 10]}
    a = {"F_1-1": [2, 10, 0], "F_1-2": None, "F_1-3": [1, 1, 0], "F_1-4": [6, 20, 0]}
    b = {"F-4": [-3, -8, 0], "F-1": [-1, -4, 0]}
    clicks = [markups("a.mrk.json", a), markups("b.mrk.json", b, "RAS")]
    with pytest.warns(UserWarning, match="F-3"):
        found = jf.io.read_landmarks(markups("ct.mrk.json", ct), clicks, ["a.dcm", "b.tif"])
    np.testing.assert_allclose(found.pixels, [[[10, 20], NO, [30, 40]]] * 2, atol=1e-4)
    with pytest.raises(ValueError, match="'F-1' is not on a.dcm"):
        jf.io.read_clicks("ct.mrk.json", "a.dcm")


def test_a_plan_has_points_and_trajectories():
    plan = jf.io.read_plan(text("label,r,a,s\nscrew,1,2,3\ntumor,4,5,6\nscrew,7,8,9\n"))
    assert {label: points.tolist() for label, points in plan.items()} == {
        "screw": [[-1, -2, 3], [-7, -8, 9]],
        "tumor": [[-4, -5, 6]],
    }
    line = markups("L.mrk.json", {"L-1": [1, 2, 3], "L-2": [4, 5, 6]}, kind="Line")
    np.testing.assert_array_equal(jf.io.read_plan(line)["L-1 to L-2"], [[1, 2, 3], [4, 5, 6]])
    assert list(jf.io.read_plan(text("5 2 3\n4 5 6\n"))) == ["1", "2"]
    with pytest.raises(ValueError, match="a trajectory has two"):
        jf.io.read_plan(text("a,1,2,3\n" * 3))
