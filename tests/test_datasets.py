"""Phantoms and public data."""

import functools
import hashlib
import http.server
import threading

import numpy as np
import pooch
import pytest

import jaxfluoro as jf
from jaxfluoro import datasets, phantoms


def test_the_lumbar_phantom_is_anatomy_in_lps():
    ct = phantoms.lumbar(2)
    hu, labels = np.asarray(ct.values), np.asarray(ct.labels.values)
    matrix = np.asarray(ct.world_from_voxel)

    def at(*point):
        return tuple(np.rint(np.linalg.solve(matrix, (*point, 1))[:3]).astype(int))

    assert labels[at(0, 0, 0)] == 3 and 100 < hu[at(0, 0, 0)] < 300 and hu[labels == 3].max() > 700
    assert labels[at(0, 55, -8)] == 3  # The spinous process points backwards.
    assert hu[at(55, -68, 88)] < -900 < hu[at(-55, -68, 88)]  # The stomach is on the left.
    heights = [np.nonzero(labels == label)[2].mean() for label in range(1, 7)]
    assert (np.diff(heights) < 0).all()
    assert len({(labels == label).sum() for label in range(1, 6)}) == 5


def test_vessels_are_sparse_and_seeded():
    first, again, other = (np.asarray(phantoms.vessels(2, seed=seed).values) for seed in (0, 0, 1))
    assert 0.002 < (first > 0).mean() < 0.05
    assert (first == again).all() and (first != other).any()


@pytest.fixture
def host(tmp_path, monkeypatch):
    """A loopback server in place of the real one, with an empty cache."""
    (tmp_path / "served").mkdir()
    handler = functools.partial(http.server.SimpleHTTPRequestHandler, directory=tmp_path / "served")
    with http.server.HTTPServer(("127.0.0.1", 0), handler) as server:
        threading.Thread(target=server.serve_forever, args=(0.01,), daemon=True).start()
        monkeypatch.setattr(datasets, "_HOST", f"http://127.0.0.1:{server.server_port}")
        monkeypatch.setattr(pooch, "os_cache", lambda name: tmp_path / "cache")
        monkeypatch.setenv("no_proxy", "127.0.0.1")
        monkeypatch.delenv("JAXFLUORO_DATA", raising=False)
        yield tmp_path / "served"
        server.shutdown()


def test_downloads_are_checked_and_kept(host, monkeypatch):
    entry = ("remote.bin", hashlib.sha256(b"right").hexdigest())
    monkeypatch.setattr(datasets, "FILES", {"wrist/a.bin": entry})
    (host / "remote.bin").write_bytes(b"wrong")
    with pytest.raises(ValueError, match="SHA256"):
        datasets.fetch("wrist/a.bin")
    (host / "remote.bin").write_bytes(b"right")
    assert datasets.fetch("wrist/a.bin").read_bytes() == b"right"
    (host / "remote.bin").unlink()
    assert datasets.fetch("wrist/a.bin").read_bytes() == b"right"


def test_a_data_folder_is_never_downloaded_into(host, monkeypatch):
    monkeypatch.setenv("JAXFLUORO_DATA", str(host))
    with pytest.raises(FileNotFoundError, match="JAXFLUORO_DATA"):
        datasets.lumbar_ct()


def test_checksums_are_those_of_the_real_files(data):
    for name, (_, sha256) in datasets.FILES.items():
        assert hashlib.sha256((data / name).read_bytes()).hexdigest() == sha256


def test_the_wrist(data):
    wrist = datasets.wrist()
    for xray in wrist.xrays:
        image, mask = np.asarray(xray.image), np.asarray(xray.mask)
        # The intensifier's gray rim is 15 of 255, which would be 2.8 here.
        assert 0.7 < mask.mean() < 0.8 and image.max() < 2
        column, row = np.rint(xray.camera.project(wrist.pose.apply(wrist.radius.center))).astype(
            int
        )
        assert mask[row, column] and image[row, column] > 0.2
    assert len(wrist.later_xrays) == 2 and isinstance(wrist.pose, jf.Pose)


def test_the_wrists_bones_start_near_their_fits(data):
    volumes, poses = datasets.wrist_bones()
    fits = np.load(data / "wrist/fits.npz")
    for name, key in {"radius": "rad_99", "ulna": "uln_99", "metacarpals": "mc2_mc3_99"}.items():
        error = (np.asarray(poses[name].matrix) - fits[key]) @ (*volumes[name].center, 1)
        assert np.linalg.norm(error) < 1.5


def test_the_lumbar_labels_mark_bone(data):
    ct = datasets.lumbar_ct(labels=True)
    assert np.asarray(ct.values)[np.asarray(ct.labels.values) == 29].mean() > 150


def test_the_knees(data):
    meshes, runs = datasets.knee()
    assert [run.numbers[::43] for run in runs] == [[0, 258], [522, 780]]
    assert all(path.is_file() for path in meshes.values())
    meshes, xrays, poses = datasets.knee_single()
    for name, path in meshes.items():
        vertices = np.array([line.split()[1:] for line in path.open() if "vertex" in line], float)
        matrix = np.asarray(xrays[2].camera.matrix) @ np.asarray(poses[name].matrix)[2]
        column, row, depth = matrix[:, :3] @ vertices.T + matrix[:, 3:]
        seen = np.asarray(xrays[2].image)[(row / depth).astype(int), (column / depth).astype(int)]
        assert np.median(seen) > 0.8  # Metal; the tissue around it is under 0.5.
