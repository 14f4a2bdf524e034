"""One small set of signatures, learned through the command line, serves all of these."""

import dataclasses

import jax
import numpy as np
import pytest
from archives import write_archive
from matplotlib.figure import Figure
from PIL import Image
from scipy.ndimage import gaussian_filter

import jaxfluoro as jf
from jaxfluoro import io, phantoms
from jaxfluoro.cli import main
from jaxfluoro.plot.segmentation import signature
from jaxfluoro.segmentation import evaluate
from jaxfluoro.segmentation.neighbors import OFFSETS, neighbor_costs
from jaxfluoro.segmentation.window import find_window

CT = phantoms.lumbar(6.0)
CAMERA = jf.Camera.carm(sdd=1100, sod=750, primary=90, shape=(40, 40), spacing=7.5)
LARGE = CAMERA.resize((80, 80))
MOVED = jf.Pose.from_euler((1, 0.5, -1), (2, 3, -3))


@pytest.fixture(scope="module")
def saved(tmp_path_factory):
    folder = tmp_path_factory.mktemp("learned")
    io.write_volume(folder / "ct.nii", CT)
    options = "--primary 90 --shape 40 40 --isocenter 0 0 0 --views 24 --bins 16 --levels 24"
    command = [
        "learn",
        folder / "ct.nii",
        "-o",
        folder / "s.npz",
        "--steps",
        1300,
        *options.split(),
    ]
    assert main(list(map(str, command))) == 0
    return folder / "s.npz"


@pytest.fixture(scope="module")
def learned(saved):
    return jf.load(saved, jf.Signatures)


@pytest.fixture(scope="module")
def truth(learned):
    return jf.render_paths(CT, CAMERA, MOVED, learned.bins)


@pytest.fixture(scope="module")
def xray():
    """Twice the size, with a rod, a round field and display gamma."""
    drr = np.array(jf.render(CT, CAMERA, MOVED)).repeat(2, 0).repeat(2, 1)
    drr[20:25, :50] += 3
    pixels = np.exp(-0.8 * drr) + 0.002 + np.random.default_rng(0).normal(0, 1e-4, drr.shape)
    return jf.Xray(
        -(np.maximum(pixels, 1e-4) ** 0.4), LARGE, np.hypot(*np.indices((80, 80)) - 39.5) < 42
    )


def test_weights_count_every_path_and_clustroids_are_paths(learned):
    used, clustroids = np.asarray(learned.weights) > 0, np.asarray(learned.clustroids)
    assert learned.weights.sum() == 24 * 40 * 40
    assert clustroids.min() >= 0 and not clustroids[~used].any()
    np.testing.assert_allclose(clustroids[used].sum(1), float(learned.bins.length), rtol=1e-5)


def test_each_method_beats_the_one_before(learned, truth):
    drr, scores = jf.render(CT, CAMERA, MOVED), []
    for method in ("likelihood", "neighbors", "context"):
        fuzzy = jf.segment(learned, drr, method)
        probabilities, weights = (
            np.asarray(fuzzy.probabilities),
            np.asarray(learned.weights)[fuzzy.levels],
        )
        assert (
            fuzzy.ok
            and probabilities.shape == (40, 40, 8)
            and not probabilities[weights == 0].any()
        )
        np.testing.assert_allclose(probabilities.sum(-1), 1, rtol=1e-5)
        if method == "likelihood":
            np.testing.assert_allclose(
                probabilities, weights / weights.sum(-1, keepdims=True), atol=1e-6
            )
            path = np.einsum("rck,rckb->rcb", probabilities, fuzzy.clustroids)
            np.testing.assert_allclose(fuzzy.path, path, atol=1e-3)
            np.testing.assert_allclose(fuzzy.bone, path @ (learned.bins.centers > 200), atol=1e-3)
        scores.append(evaluate(fuzzy, truth))
    assert scores[0].top1 < scores[1].top1 < scores[2].top1 and scores[2].top1 > 0.85
    assert jf.emd(fuzzy.unsnapped_path, truth, learned.bins).mean() < scores[2].best_emd
    # Without the padding, the tissues add up to the 324 mm across the phantom's grid.
    total = np.asarray(fuzzy.air + fuzzy.soft_tissue + fuzzy.bone)
    assert np.median(total[15:25, 15:25]) == pytest.approx(6 * CT.shape[0], rel=0.03)


def test_an_xray_gives_its_bone_and_marks_the_rod_and_the_border(learned, truth, xray):
    fuzzy = jf.segment(learned, xray)
    known, bone = (
        np.asarray(fuzzy.known),
        np.kron(learned.bins.tissues(truth)[..., 2], np.ones((2, 2))),
    )
    assert fuzzy.ok and not known[~np.asarray(xray.mask)].any()
    assert known[21:24, 10:48].mean() < 0.2 and known[32:65, 15:65].mean() > 0.95
    assert not np.asarray(fuzzy.probabilities)[~known].any()
    assert np.corrcoef(np.asarray(fuzzy.bone)[known], bone[known])[0, 1] > 0.85


def test_a_rod_is_foreign_but_enhanced_edges_are_not(learned, truth, xray):
    image, mask = np.asarray(xray.image), np.asarray(xray.mask)
    enhanced = 3 * image - 2 * gaussian_filter(image, 3) - 0.5 * gaussian_filter(image, 20)
    fuzzy = jf.segment(learned, jf.Xray(enhanced, LARGE, mask))
    foreign, rest = np.asarray(fuzzy.foreign), mask & (np.abs(np.arange(80) - 22)[:, None] > 5)
    assert fuzzy.ok and foreign[21:24, 10:48].mean() > 0.8 and foreign[rest].mean() < 0.02
    assert not (foreign & fuzzy.known).any() and "is foreign" in fuzzy.message
    bone = np.kron(learned.bins.tissues(truth)[..., 2], np.ones((2, 2)))
    assert np.corrcoef(np.asarray(fuzzy.bone)[rest], bone[rest])[0, 1] > 0.85


def test_signatures_are_saved_whole_in_little_room(saved, learned, tmp_path):
    assert saved.stat().st_size < learned.atlas.maps.nbytes / 2
    jf.save(tmp_path / "again.npz", learned)
    jax.tree.map(np.testing.assert_array_equal, jf.load(tmp_path / "again.npz"), learned)


def test_signatures_of_format_1_open_and_work(learned, truth, tmp_path):
    """That format had the costs but not their scales, and nothing about the CT's ends."""
    arrays, atlas, network = {}, learned.atlas, learned.network

    def node(value, **changes):
        if isinstance(value, jax.Array):
            arrays[name := str(len(arrays))] = value
            return {"array": name}
        if isinstance(value, tuple):
            return {"tuple": [node(item) for item in value]}
        if not dataclasses.is_dataclass(value):
            return value
        fields = {f.name: getattr(value, f.name) for f in dataclasses.fields(value)} | changes
        fields = {name: node(part) for name, part in fields.items() if part is not ...}
        return {"class": type(value).__name__, "fields": fields}

    first, *others = network.weights
    old = node(
        learned,
        neighbors=learned.neighbors,
        neighbor_points=...,
        neighbor_scales=...,
        view_range=node(learned.view_range, primary=..., secondary=..., isocenter=...),
        atlas=node(
            atlas, maps=atlas.maps[..., :-1], coarse=atlas.coarse[..., 0], fine=atlas.fine[..., 0]
        ),
        network=node(
            network,
            weights=(first[:-1], *others),
            center=network.center[:-1],
            spread=network.spread[:-1],
        ),
    )
    fuzzy = jf.segment(learned, drr := jf.render(CT, CAMERA, MOVED))
    both = [old, node(fuzzy, foreign=...)]
    back, back_fuzzy = jf.load(write_archive(tmp_path / "old.npz", both, **arrays))
    jax.tree.map(np.testing.assert_array_equal, back_fuzzy, fuzzy)
    assert back.view_range.primary == 0
    np.testing.assert_allclose(back.costs, learned.costs, rtol=0.02, atol=0.02)
    np.testing.assert_allclose(back.neighbors, learned.neighbors, atol=0.5)
    again = jf.segment(back, drr)
    assert again.ok and evaluate(again, truth).top1 > 0.85


def test_unlearned_values_and_views_are_reported(learned):
    drr = np.array(jf.render(CT, CAMERA, MOVED))
    drr[3, 4] = 50
    assert np.argwhere(~np.asarray(jf.segment(learned, drr).known)).tolist() == [[3, 4]]
    frontal = jf.segment(learned, jf.render(CT, CAMERA, jf.Pose.from_euler((0, 0, 90))))
    assert not frontal.ok and "far outside" in frontal.message
    for flat in (0.0, 255.0):
        blank = jf.segment(learned, np.full((40, 40), flat))
        assert not blank.ok and np.isfinite(blank.probabilities).all()


def test_a_cropped_camera_finds_its_place():
    window = jax.jit(find_window, static_argnums=2)(
        CAMERA, LARGE.within().crop((10, 30), (20, 40)), (20, 40)
    )
    np.testing.assert_allclose(window, [[4.75, 14.75], [0.5, 0.5]], atol=1e-3)


def test_equation_7_sums_each_known_neighbors_term():
    rng = np.random.default_rng(0)
    table, levels = rng.random((12, 5, 5, 2), np.float32), rng.integers(0, 5, (9, 7), np.int32)
    known, wanted = rng.random((9, 7)) < 0.8, np.zeros((9, 7, 2))
    for row, column, n in np.ndindex(9, 7, 12):
        at = tuple(np.clip(OFFSETS[n] + (row, column), 0, (8, 6)))
        wanted[row, column] += known[at] * table[n, levels[row, column], levels[at]]
    found = jax.jit(neighbor_costs)(table, levels, known, OFFSETS)
    np.testing.assert_allclose(found, wanted, rtol=1e-5)


def test_the_segment_command_writes_maps_and_a_figure(saved, learned, xray, tmp_path):
    io.write_image(tmp_path / "x.tif", xray)
    maps, figure, whole = (str(tmp_path / name) for name in ("m.nii", "f.png", "z.npz"))
    files = [str(saved), str(tmp_path / "x.tif"), "-o", maps, "--figure", figure, "--save", whole]
    assert main(["segment", *files]) == 0
    bone = np.asarray(jf.read_volume(maps, unit="attenuation").values)[..., 2].T
    np.testing.assert_allclose(bone, jf.segment(learned, xray).bone, atol=0.05)
    np.testing.assert_array_equal(jf.load(whole).bone, bone)
    assert (tmp_path / "f.png").read_bytes().startswith(b"\x89PNG")


@pytest.mark.parametrize("name", ["given.nii", "given.png"])
def test_the_segment_command_takes_a_map_of_what_is_foreign(saved, xray, tmp_path, name):
    given = np.zeros((80, 80), np.uint8)
    given[19:26, 10:52] = given[50:60, 30:35] = 1
    io.write_image(tmp_path / "x.tif", xray)
    io.write_maps(tmp_path / "given.nii", 0.2 + 0.7 * given)
    Image.fromarray(255 * given).save(tmp_path / "given.png")
    files = [saved, tmp_path / "x.tif", "-o", tmp_path / "m.nii", "--foreign", tmp_path / name]
    assert main(["segment", *map(str, files)]) == 0
    *_, bone, _, known, foreign = np.asarray(
        jf.read_volume(tmp_path / "m.nii", unit="attenuation").values
    ).T
    np.testing.assert_array_equal(foreign, given)
    assert not (known + bone)[given > 0].any() and known[32:48, 15:65].all()


def test_a_signature_is_drawn_one_clustroid_to_a_curve(learned):
    assert len(signature(learned, 12, ax=Figure().subplots()).patches) == learned.k[12]


def test_bad_arguments_are_refused(learned):
    with pytest.raises(ValueError, match="method must"):
        jf.segment(learned, np.zeros((40, 40)), "best")
    with pytest.raises(ValueError, match="foreign must have shape"):
        jf.segment(learned, np.zeros((40, 40)), foreign=np.zeros((4, 4)))
    with pytest.raises(ValueError, match="2\\^26 paths"):
        jf.learn_signatures(CT, CAMERA, key=jax.random.key(0), views=10**6)
    sizes = {"key": jax.random.key(0), "views": 24, "bins": 16}
    with pytest.raises(ValueError, match="only air"):
        jf.learn_signatures(
            jf.Volume(np.full(CT.shape, -1000), CT.world_from_voxel), CAMERA, **sizes
        )
    with pytest.raises(ValueError, match="denser than any bone"):
        jf.learn_signatures(
            jf.Volume(CT.values + 1000, CT.world_from_voxel, "attenuation"), CAMERA, **sizes
        )


def test_four_devices_learn_what_one_does(learned, mesh):
    sizes = {"views": 24, "bins": 16, "levels": 24, "steps": 1300}
    shared = jf.learn_signatures(CT, CAMERA, key=jax.random.key(0), mesh=mesh, **sizes)
    np.testing.assert_array_equal(shared.weights, learned.weights)
    np.testing.assert_allclose(shared.clustroids, learned.clustroids, atol=1e-3)
    # Rounding changes the examples a little, and training magnifies that.
    for name in ("center", "spread", "scale"):
        ours, theirs = (getattr(one.network, name) for one in (shared, learned))
        np.testing.assert_allclose(ours, theirs, rtol=1e-3, atol=1e-3)
    drr = jf.render(CT, CAMERA, MOVED)
    ours, theirs = (jf.segment(one, drr).bone for one in (shared, learned))
    assert np.abs(ours - theirs).mean() < 0.03 * theirs.mean()


def test_signatures_and_segmentations_print_one_line(learned):
    assert "at 24 gray levels, from 38,400 paths in views of 40 x 40 pixels)" in repr(learned)
    fuzzy = jf.segment(learned, jf.render(CT, CAMERA, MOVED))
    assert repr(fuzzy) == f"Segmentation(40 x 40 pixels, ok=True: {fuzzy.message})"
