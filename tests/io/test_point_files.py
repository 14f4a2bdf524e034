import json

import numpy as np
import pytest

import jaxfluoro as jf
from jaxfluoro.io.points import read_points

NAMES = ("x", "y", "z", "column", "row")
PAIRS = np.array([[1.5, 2, -3, 40, 50], [4, -5, 6, 70, 80]])
POINTS, RAS = PAIRS[:, :3], PAIRS[:, :3] * (-1, -1, 1)


@pytest.fixture
def file(tmp_path):
    def write(text, name="a.csv"):
        (tmp_path / name).write_text(text)
        return tmp_path / name

    return write


TABLES = {
    "row first": "x,y,z,row,col\n1.5,2,-3,50,40\n4,-5,6,80,70",
    "v and u": "V\tU\tX\tY\tZ\n50\t40\t1.5\t2\t-3\n80\t70\t4\t-5\t6",
    "r and c": "x y z r c\n1.5 2 -3 50 40\n4 -5 6 80 70",
    "units": "x (cm) y (mm) z (mm) y (px) x (px)\n.15 2 -3 50 40\n.4 -5 6 80 70",
    "a line of units": "x,y,z,y,x\ncm,mm,mm,px,px\n.15,2,-3,50,40\n.4,-5,6,80,70",
    "a tab, then commas": "a\t1.5, 2, -3, 40, 50\nb\t4, -5, 6, 70, 80",
    "spaces after commas": "bead 7, 1.5, 2, -3, 40, 50\nbead 9, 4, -5, 6, 70, 80",
    "names before lists": "tip: 1.5, 2, -3, 40, 50\nend (4, -5, 6, 70, 80)",
    "long names": "imageY,imageX,ct_x,ct_y,ct_z\n50,40,1.5,2,-3\n80,70,4,-5,6",
    "two pairs": "x,y,X,Y,Z\n40,50,1.5,2,-3\n70,80,4,-5,6",
    "RAS": "label,r,a,s,u,v\nA,-1.5,-2,-3,40,50\nB,-4,5,6,70,80",
    "a comment": "# x y z row column\n1.5 2 -3 50 40\n4 -5 6 80 70",
    "a sentence": "Beads as (x, y, z, row, column):\n1.5 2 -3 50 40\n4 -5 6 80 70",
    "a title that is no header": "Beads x y z and their pixels\n1.5 2 -3 40 50\n4 -5 6 70 80",
    "remarks": "1.5,2,-3,40,50,single\n4,-5,6,70,80,mean",
    "a title with numbers": "Scan,3,2026\nx,y,z,v,u\n1.5,2,-3,50,40\n4,-5,6,80,70",
    "marks in names": 'name,x,y,z,u,v\na; b|c # 1,1.5,2,-3,40,50\n"d, 7 8",4,-5,6,70,80',
    "marks in names, no header": "a; b,1.5,2,-3,40,50\nc|d,4,-5,6,70,80",
    "numbers in names": "name x y z u v\nbead 1 1.5 2 -3 40 50\nbead 2 4 -5 6 70 80",
    "numbers as names": "name;x;y;z;u;v\n12;1,5;2;-3;40;50\n3;4;-5;6;70;80",
    "an id": "id,x,y,z,u,v\n17,1.5,2,-3,40,50\n9,4,-5,6,70,80",
    "a numbered column": "#,x,y,z,v,u\n1,1.5,2,-3,50,40\n2,4,-5,6,80,70",
    "pandas": ",x,y,z,u,v\n0,1.5,2,-3,40,50\n1,4,-5,6,70,80",
    "R": '"x" "y" "z" "u" "v"\n"1" 1.5 2 -3 40 50\n"2" 4 -5 6 70 80',
    "an index, no header": "1 1.5 2 -3 40 50\n2 4 -5 6 70 80",
    "more columns": "x,x err,y,z,note,u,v,weight\n1.5,9,2,-3,ok,40,50,1\n4,9,-5,6,,70,80,",
    "summaries": "n,x,y,z,u,v\na,1.5,2,-3,40,50\nb,4,-5,6,70,80\nTotal:,5.5,-3,3,,\nMax,4,2,6,7,8",
    "a total, no header": "1.5 2 -3 40 50\n4 -5 6 70 80\nTOTAL 5.5 -3 3 110 130",
    "points named min and max": "min,1.5,2,-3,40,50\nmax,4,-5,6,70,80",
}


@pytest.mark.parametrize("name", TABLES)
def test_columns_are_found_by_name(file, name):
    np.testing.assert_allclose(jf.io.read_table(file(TABLES[name]), NAMES), PAIRS)


@pytest.mark.parametrize(
    "text, cause",
    [
        ("x,y,z,i,j\n1,2,3,4,5", "line 1: .*'column' and 'row'"),
        ("x,y,z,u,v,row\n1,2,3,4,5,6", "line 1: .*exactly one column for 'row'"),
        ("n,x,y,z,u,v\na,1,2,3,4,5\nb,1,?,?,?,?", "line 3: '.' is not a number"),
        ("a,1,2,3,4,5\nb,1,?,?,?,?", "line 2 lacks"),
        ("id,x,y,z,u,v\n1,1,2,3,4,5\n2,1,2,3,4", "line 3"),
        ("id x y z u v\n1 1 2 3 4 5\n2 1 2 3 4", "line 3"),
        ("n,x,y,z,u,v\na,1,5,2,3,4,5", "line 2 has 7 cells"),
        ("x,y,z,u,v\n1,5,2,3,4,5\n4,5,6,7,8", "line 2 has 6 cells"),
        ("x y z u v\n1 2 3 4 5\nx y z v u\n1 2 3 5 4", "line 3 is a second header"),
        ("7 1 2 3 4 5\n3 1 2 3 4 5", "6 numbers, not 5; a header"),
        ("1 2 3 4 5\n2 1 1 1 1\n1 1 0 2 3\n4 4 4 7 9", "line 4 is the sum"),
    ],
)
def test_doubtful_points_are_refused(file, text, cause):
    with pytest.raises(ValueError, match=cause):
        jf.io.read_table(file(text), NAMES)


def markups(points, **entries):
    controls = [{"label": "F", "position": point} for point in points.tolist()]
    return json.dumps({"markups": [{"type": "Fiducial", "controlPoints": controls} | entries]})


def fcsv(points, version="5.6", system="LPS", ending=""):
    lines = [f"# Markups fiducial file version = {version}"]
    lines += [f"# CoordinateSystem = {system}"] * bool(system)
    lines += ["# columns = id,x,y,z,ow,ox,oy,oz,vis,sel,lock,label,desc,associatedNodeID"]
    lines += [f'7,{x},{y},{z},0,0,0,1,1,1,0,"tip, 2",,{ending}' for x, y, z in points]
    return "\n".join(lines)


SLICER = {
    "lps.mrk.json": markups(POINTS, coordinateSystem="LPS"),
    "ras.json": markups(RAS, coordinateSystem="RAS"),
    "microns.mrk.json": markups(POINTS * 1000, coordinateUnits=["um", "UCUM", "micrometer"]),
    "lps.fcsv": fcsv(POINTS, ending=",2,0"),
    "ras.fcsv": fcsv(RAS, system="RAS"),
    "numbered.txt": fcsv(RAS, "4.10", "0"),
    "old.fcsv": fcsv(RAS, "4.3", None),
}


@pytest.mark.parametrize("name", SLICER)
def test_slicers_points_come_in_lps_mm(file, name):
    path = file(SLICER[name], name)
    np.testing.assert_allclose(read_points(path), POINTS)
    np.testing.assert_allclose(jf.io.read_table(path), POINTS)
    np.testing.assert_allclose(jf.io.read_table(path, ("z", "x")), POINTS[:, [2, 0]])
    with pytest.raises(ValueError, match="not column or row"):
        jf.io.read_table(path, NAMES)
    with pytest.raises(ValueError, match="takes no space="):
        read_points(path, space="RAS")


def test_points_that_were_never_placed_are_left_out(file):
    value = json.loads(markups(POINTS))
    unplaced = {"label": "apex", "position": [0, 0, 0], "positionStatus": "undefined"}
    value["markups"][0]["controlPoints"].insert(1, unplaced)
    for text in (json.dumps(value), fcsv(POINTS) + "\n8,0,0,0,0,0,0,1,1,1,0,apex,,,0,0"):
        with pytest.warns(UserWarning, match="never placed.*apex"):
            np.testing.assert_allclose(read_points(file(text)), POINTS)


def test_the_space_is_asked_for_where_it_is_unknown(file):
    path = file(fcsv(RAS, system=None))
    with pytest.raises(ValueError, match="space='RAS'"):
        read_points(path)
    np.testing.assert_allclose(read_points(path, space="RAS"), POINTS)
    np.testing.assert_allclose(read_points(file("-1.5 -2 -3\n-4 5 6"), space="RAS"), POINTS)
    np.testing.assert_allclose(read_points(file(TABLES["RAS"])), POINTS)
    for text, cause in ((fcsv(RAS, system="2"), "LPS or RAS"), (fcsv(RAS)[:-27], "ends early")):
        with pytest.raises(ValueError, match=cause):
            read_points(file(text))
