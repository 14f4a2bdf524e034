"""Every writer, cut short by a limit on the size of files, as a full disk would cut it."""

import contextlib
import signal

import numpy as np
import pytest

import jaxfluoro as jf
from jaxfluoro.batch.table import Table
from jaxfluoro.plot.common import write_figure
from jaxfluoro.plot.movie import animate

resource = pytest.importorskip("resource")

NOISE = np.random.default_rng(0).random((24, 24, 24), np.float32)
POSE = jf.Pose.from_euler((10, -20, 30), (12.5, -34.5, 300.25))
CAMERA = jf.Camera.carm(sdd=1100, sod=750, shape=(96, 144), spacing=2)
ROWS = [{"name": str(n), "score": n / 7, "inputs": "k" * 17} for n in range(40)]


@contextlib.contextmanager
def size_limit(size):
    handler = signal.signal(signal.SIGXFSZ, signal.SIG_IGN)
    before = resource.getrlimit(resource.RLIMIT_FSIZE)
    resource.setrlimit(resource.RLIMIT_FSIZE, (size, before[1]))
    try:
        yield
    finally:
        resource.setrlimit(resource.RLIMIT_FSIZE, before)
        signal.signal(signal.SIGXFSZ, handler)


def figure():
    from matplotlib.figure import Figure

    drawn = Figure(figsize=(0.6, 0.6))
    drawn.figimage(NOISE[0])
    return drawn


def movie():
    drawn = figure()
    return animate(drawn, lambda index: drawn.images[0].set_data(NOISE[index]), [0, 1, 2])


WRITERS = {
    "pose": (".json .tfm .h5 .mat", lambda path: jf.io.write_pose(path, POSE)),
    "camera": (".json", lambda path: jf.io.write_camera(path, CAMERA)),
    "image": (
        ".png .tif .dcm",
        lambda path: jf.io.write_image(path, NOISE.reshape(96, -1), CAMERA),
    ),
    "volume": (".nii .nii.gz", lambda path: jf.io.write_volume(path, jf.Volume(NOISE, np.eye(4)))),
    "maps": (".nii .nii.gz", lambda path: jf.io.write_maps(path, NOISE)),
    "object": (".npz", lambda path: jf.save(path, (POSE, NOISE))),
    "figure": (".png .jpg .tif .webp .pdf .svg .eps", lambda path: write_figure(path, figure())),
    "movie": (".gif .webp .apng", lambda path: movie().save(path, writer="pillow")),
    "page": (".html", lambda path: movie().save(path, writer="html")),
}


def contents(folder):
    return {path: path.is_file() and path.read_bytes() for path in folder.rglob("*")}


# After a failed write, nibabel and NumPy leave their file for the garbage collector to close.
@pytest.mark.filterwarnings("ignore::pytest.PytestUnraisableExceptionWarning")
@pytest.mark.parametrize(
    "name",
    [kind + suffix for kind, (suffixes, _) in WRITERS.items() for suffix in suffixes.split()],
)
def test_a_failed_write_raises_and_changes_nothing(tmp_path, name):
    path, write = tmp_path / name, WRITERS[name.partition(".")[0]][1]
    write(path)
    before, size = contents(tmp_path), path.stat().st_size
    # A DICOM file's new UIDs may be a few digits shorter.
    for limit in (0, 20, size // 3, size // 2, size - 30, size - (12 if "dcm" in name else 1)):
        for target in (path, tmp_path / f"new {name}"):
            with size_limit(limit), pytest.raises(OSError):
                write(target)
            assert contents(tmp_path) == before


def test_a_page_of_frames_keeps_its_folder(tmp_path):
    movie().save(tmp_path / "a.html", writer="html")
    assert len(list(tmp_path.glob("a_frames/*.png"))) == 3


@pytest.mark.parametrize("room", [0, 5, 40, 333])
def test_a_studys_table_gains_whole_rows_or_none(tmp_path, room):
    path = tmp_path / "study.csv"
    table = Table(path, None)
    for rows in (ROWS[:20], ROWS[20:]):
        before = contents(tmp_path)
        with size_limit(len(before.get(path, b"")) + room), pytest.raises(OSError):
            table.append(rows)
        assert contents(tmp_path) == before
        table.append(rows)
    assert list(Table(path, None).rows) == [row["name"] for row in ROWS]
