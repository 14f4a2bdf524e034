"""Runs that are folders of numbered pictures."""

import numpy as np
import pytest
from dicom_files import XA, write
from PIL import Image

import jaxfluoro as jf
from jaxfluoro.io.inputs import is_part_of
from jaxfluoro.io.xray import world_of


def marked(row, shape=(72, 96)):
    pixels = np.random.default_rng(0).integers(200, 210, shape, np.uint8)
    pixels[row, 40] = 60
    return pixels


def marks(run):
    return [int(np.asarray(xray.image)[:, 40].argmax()) for xray in run]


def fill(folder, names):
    for index, name in enumerate(names):
        Image.fromarray(marked(10 + index)).save(folder / name)


@pytest.mark.parametrize("pattern", ["{}.png", "cam1 take.{}.TIF", "{}_cam2.tif"])
def test_frames_come_in_the_order_of_their_numbers(tmp_path, pattern):
    fill(tmp_path, [pattern.format(number) for number in (9, 10, 100)] + ["preview.jpg"])
    for name in ("Thumbs.db", ".DS_Store", "._" + pattern.format(9), "9.xml", "notes.txt"):
        (tmp_path / name).write_text("no picture")
    run = jf.io.open_run(tmp_path)
    assert run.numbers == [9, 10, 100] and marks(run) == [10, 11, 12]
    assert run[::-2].numbers == [100, 9]
    assert marks(jf.read_run(tmp_path, frames=[2, 0])) == [12, 10]
    assert is_part_of(tmp_path / pattern.format(9), tmp_path)
    assert is_part_of(tmp_path / pattern.format(11), tmp_path)
    assert not is_part_of(tmp_path / "poses.csv", tmp_path)


def test_dicom_files_keep_their_own_cameras(tmp_path):
    for number in (2, 10):
        pixels = marked(10 + number).astype(np.uint16) * 100
        write(tmp_path / f"{number}.dcm", pixels, **XA | {"PositionerPrimaryAngle": number})
    run = jf.io.open_run(tmp_path)
    angles = [np.degrees(np.arctan2(x, -y)) for x, y, _ in (xray.camera.direction for xray in run)]
    assert marks(run) == [12, 20] and angles == pytest.approx([2, 10], abs=0.01)
    assert jf.io.open_run(tmp_path / "10.dcm").numbers == [0] and world_of(tmp_path) == "isocenter"


@pytest.mark.parametrize(
    "names",
    [
        ["cam1_1.tif", "cam1_2.tif", "cam2_3.tif"],
        ["1_cam1.tif", "1_cam2.tif", "2_cam1.tif"],
        ["a1.tif", "a2.png"],
        ["a1.tif", "a01.tif"],
        ["a1.tif", "a1 - Copy.tif"],
        ["a1.tif", "background.tif"],
    ],
)
def test_mixed_series_are_refused(tmp_path, names):
    fill(tmp_path, names)
    with pytest.raises(ValueError, match=f"not one series.*{names[-1]}"):
        jf.io.open_run(tmp_path)


def test_a_file_is_judged_only_when_its_frame_is_read(tmp_path):
    with pytest.raises(ValueError, match="no numbered pictures"):
        jf.io.open_run(tmp_path)
    fill(tmp_path, ["1.tif"])
    Image.fromarray(marked(10, (72, 90))).save(tmp_path / "2.tif")
    (tmp_path / "3.tif").write_text("no picture")
    page = Image.fromarray(marked(10))
    page.save(tmp_path / "4.tif", save_all=True, append_images=[page])
    run = jf.io.open_run(tmp_path)
    assert len(run) == 4 and marks(run[:1]) == [10]
    for index, cause in enumerate([r"\(72, 90\), but 1.tif", "damaged", "holds 2 frames"], 1):
        with pytest.raises(ValueError, match=f"{index + 1}.tif: .*{cause}"):
            run[index]
    with pytest.raises(ValueError, match="this is a folder"):
        jf.read_xray(tmp_path)
