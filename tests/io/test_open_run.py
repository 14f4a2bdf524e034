import tracemalloc

import numpy as np
import pytest
from dicom_files import XA, write
from pydicom import uid

import jaxfluoro as jf

SYNTAXES = {
    "plain": {},
    "bare": {"bare": True},
    "rle": {"syntax": uid.RLELossless},
    "deflated": {"syntax": uid.DeflatedExplicitVRLittleEndian},
}


def write_run(path, count, **options):
    """Noisy frames, of which the nth is darkest at row 10 + n, and at a primary angle of n."""
    pixels = np.random.default_rng(0).integers(30000, 31000, (count, 72, 96), np.uint16)
    pixels[np.arange(count), 10 + np.arange(count) % 50, 40] = 9000
    angles = {"PositionerPrimaryAngle": 0, "PositionerPrimaryAngleIncrement": 1}
    return write(path, pixels, **XA | angles | options)


def number_of(xray):
    x, y, _ = xray.camera.direction
    number = int(np.asarray(xray.image)[:, 40].argmax()) - 10
    assert np.degrees(np.arctan2(x, -y)) == pytest.approx(number, abs=0.01)
    return number


@pytest.mark.parametrize("syntax", SYNTAXES)
def test_a_run_is_a_sequence(tmp_path, syntax):
    path = write_run(tmp_path / "run", 5, **SYNTAXES[syntax])
    run = jf.io.open_run(path)
    assert len(run) == 5 and list(map(number_of, run)) == [0, 1, 2, 3, 4]
    assert number_of(run[-1]) == 4 and list(map(number_of, run[3:0:-2])) == [3, 1]
    assert list(map(number_of, jf.io.open_run(path, frames=[4, 2]))) == [4, 2]
    with pytest.raises(IndexError):
        run[5]


@pytest.mark.parametrize("syntax", ["plain", "bare", "rle"])
def test_a_frame_is_read_without_the_others(tmp_path, syntax):
    path = write_run(tmp_path / "run", 40 if syntax == "rle" else 200, **SYNTAXES[syntax])
    jf.read_xray(path)  # compiles
    tracemalloc.start()
    run = jf.io.open_run(path)
    numbers = [number_of(run[index]) for index in (39, 7)]
    held = tracemalloc.get_traced_memory()[0]
    tracemalloc.stop()
    assert numbers == [39, 7] and held < path.stat().st_size / 3


def test_faults_are_reported_with_the_files_name(tmp_path):
    path = write_run(tmp_path / "run", 5)
    with pytest.raises(ValueError, match="run: there is no frame 5"):
        jf.io.open_run(path, frames=[5])
    with pytest.raises(ValueError, match="run: position applies only"):
        jf.io.open_run(path, position="HFS")
    path.write_bytes(path.read_bytes()[:-500])
    with pytest.raises(ValueError, match="run: .*truncated"):
        jf.io.open_run(path)[0]
