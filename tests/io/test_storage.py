from functools import partial

import equinox as eqx
import jax
import jax.numpy as jnp
import numpy as np
import pytest
from archives import write_archive

import jaxfluoro as jf
from jaxfluoro import phantoms
from jaxfluoro.segmentation import path_bins

POSE = jf.Pose.from_euler((10, 20, 30), (1, 2, 3))


def test_trees_come_back_the_same(tmp_path):
    camera = jf.Camera.carm(sdd=1000, sod=700, shape=(4, 5), spacing=1)
    plain = {"a": (1, 2.5, True, None, "é"), "b": [jnp.arange(3), np.ones(2)]}
    tree = (POSE, jf.Xray(np.ones((4, 5)), camera), phantoms.lumbar(16), jf.Detector(), plain)
    jf.save(tmp_path / "any name", tree)
    back = jf.load(tmp_path / "any name")
    assert eqx.tree_equal(back, tree, typematch=True)
    assert jax.tree.structure(back) == jax.tree.structure(tree)


def test_version_1_opens_as_it_is_documented(tmp_path):
    fields = {"matrix": {"array": "0"}, "shape": {"tuple": [4, 5]}}
    path = write_archive(
        tmp_path / "a.npz", {"class": "Camera", "fields": fields}, **{"0": np.eye(3, 4, dtype="f4")}
    )
    assert eqx.tree_equal(jf.load(path), jf.Camera.from_matrix(np.eye(3, 4), (4, 5)))


def test_results_by_label_come_back_under_their_labels(tmp_path):
    jf.save(tmp_path / "a.npz", {27: POSE, np.int64(3): None, "27": 1})
    back = jf.load(tmp_path / "a.npz")
    assert list(back) == [27, 3, "27"] and eqx.tree_equal(back[27], POSE)


def test_a_prepared_volume_is_saved_as_its_volume(tmp_path):
    ready = jf.prepare(phantoms.lumbar(8))
    for value in (ready, jax.tree.map(lambda leaf: jnp.stack([leaf, leaf]), ready)):
        jf.save(tmp_path / "a.npz", value)
        jax.tree.map(
            partial(np.testing.assert_allclose, atol=1e-7), jf.load(tmp_path / "a.npz"), value
        )
        assert (tmp_path / "a.npz").stat().st_size < value.voxels.nbytes / 20


@pytest.mark.parametrize("has_zeros", [False, True])
def test_version_1_buffers_are_migrated(tmp_path, has_zeros):
    """Format 1 held each pyramid, with or without zeros after it, and no more."""
    ready = jf.prepare(phantoms.lumbar(8))
    layers = jf.prepare_layers(ready, path_bins(ready, 16))
    zeros = has_zeros * ready.grid.reach
    arrays = {
        "voxels": ready.voxels[: ready.length + zeros],
        "grid_frames": ready.grid_frames[: len(ready.shapes)],
        "corners": ready.corners,
        "flat": np.pad(layers.pyramids, ((0, 0), (0, zeros))).ravel(),
        "table": layers.table,
        "edges": layers.bins.edges,
        "length": layers.bins.length,
    }

    def node(name, *same, **more):
        return {"class": name, "fields": {key: {"array": key} for key in same} | more}

    shapes = {"tuple": [{"tuple": list(shape)} for shape in ready.shapes]}
    value = [
        node("Prepared", "voxels", "grid_frames", "corners", labels=None, shapes=shapes),
        node("Layers", "table", voxels={"array": "flat"}, bins=node("PathBins", "edges", "length")),
    ]
    jf.save(tmp_path / "new.npz", jf.load(write_archive(tmp_path / "old.npz", value, **arrays)))
    back, back_layers = jf.load(tmp_path / "new.npz")
    np.testing.assert_allclose(back.voxels, ready.voxels, atol=1e-7)
    np.testing.assert_array_equal(back.grid_frames, ready.grid_frames)
    back_layers.check_volume(back)
    camera = jf.Camera.carm(sdd=1000, sod=700, shape=(16, 16), spacing=25)
    view = back.pyramid.grid_for(jnp.float32(20)), camera, POSE
    found, expected = (eqx.filter_jit(one.project)(*view) for one in (back_layers, layers))
    assert expected.max() > 1
    np.testing.assert_allclose(found, expected, atol=1e-4)


def test_a_failed_write_leaves_the_old_file(tmp_path, monkeypatch):
    def full_disk(file, **_):
        file.write(b"half")
        raise OSError("no space left")

    jf.save(tmp_path / "a.npz", POSE)
    monkeypatch.setattr(np, "savez", full_disk)
    with pytest.raises(OSError, match="no space"):
        jf.save(tmp_path / "a.npz", jf.Pose.identity())
    assert eqx.tree_equal(jf.load(tmp_path / "a.npz"), POSE)
    assert [path.name for path in tmp_path.iterdir()] == ["a.npz"]


def test_only_the_packages_own_classes_are_stored_or_built(tmp_path):
    class Pose(eqx.Module):
        matrix: int

    for value in (Pose(1), np.array([object()]), print, jax.random.key(0)):
        with pytest.raises(TypeError, match="cannot be saved"):
            jf.save(tmp_path / "a.npz", value)
    with pytest.raises(ValueError, match="Linear, which this jaxfluoro does not know"):
        jf.load(write_archive(tmp_path / "a.npz", {"class": "Linear", "fields": {}}))
    with pytest.raises(ValueError, match="allow_pickle"):
        jf.load(write_archive(tmp_path / "a.npz", {"numpy": "x"}, x=np.array([{}])))


def test_bad_files_name_the_cause(tmp_path):
    path = tmp_path / "a.npz"
    jf.save(path, POSE)
    with pytest.raises(ValueError, match="holds a Pose, not a Camera"):
        jf.load(path, jf.Camera)
    path.write_bytes(path.read_bytes()[:-40])
    with pytest.raises(ValueError, match="truncated"):
        jf.load(path)
    with pytest.raises(ValueError, match="version 3.*upgrade"):
        jf.load(write_archive(path, None, version=3))
    with pytest.raises(ValueError, match="lacks its field 'matrix'"):
        jf.load(write_archive(path, {"class": "Pose", "fields": {}}))
    np.savez(path, values=np.ones(3))
    with pytest.raises(ValueError, match="not one that jaxfluoro.save wrote"):
        jf.load(path)
