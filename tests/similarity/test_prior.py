"""The objectives of Liao et al., tested mostly through their losses."""

import equinox as eqx
import jax
import jax.numpy as jnp
import numpy as np
import optax
import pytest
from archives import write_archive
from PIL import Image

import jaxfluoro as jf
from jaxfluoro import io, phantoms
from jaxfluoro.cli import main
from jaxfluoro.registration.views import View

CT = jf.prepare(phantoms.lumbar(6.0))


def turned(angle):
    return jf.Camera.carm(sdd=1100, sod=750, primary=angle, shape=(48, 48), spacing=7.0)


CAMERAS = [turned(0), turned(60)]
DRRS = [jf.render(CT, camera) for camera in CAMERAS]
PIXELS = [jf.Detector()(drr, key=jax.random.key(i)) for i, drr in enumerate(DRRS)]
XRAYS = [jf.Xray.from_intensity(*pair) for pair in zip(PIXELS, CAMERAS, strict=True)]
PRIOR = jf.learn_prior(CT, XRAYS[1])
PI = jf.PatternIntensity()


@eqx.filter_jit
def losses(objective, image, drrs, weight):
    view = View(image, weight, CAMERAS[0], jnp.zeros(2), jnp.ones(2), jnp.int32(0))
    fixed = objective.prepare(view)
    return jax.vmap(lambda drr: objective.loss(drr, fixed))(drrs)


def shifted(image):
    return jnp.stack([jnp.roll(image, shift, 1) for shift in range(-4, 5)])


WEIGHT = jnp.pad(jnp.ones((48, 40)), ((0, 0), (4, 4)))


@pytest.mark.parametrize(
    "objective",
    [
        PI,
        jf.MutualInformation(),
        jf.MutualInformation(normalized=False, parzen=False),
    ],
)
def test_the_loss_is_least_at_the_truth_whatever_is_masked_or_scaled(objective):
    drrs = shifted(DRRS[0])
    found = losses(objective, XRAYS[0].image, drrs, WEIGHT)
    assert found.argmin() == 4 and 0 <= found.min() and found.max() <= 1
    spoiled = (jnp.where(WEIGHT > 0, image, 99) for image in (4 * XRAYS[0].image, drrs / 1024))
    np.testing.assert_allclose(losses(objective, *spoiled, WEIGHT), found, atol=1e-5)
    assert losses(objective, XRAYS[0].image, 0 * drrs, WEIGHT).min() > found.min()


def test_mapping_restores_the_minimum_after_a_change_of_window():
    training = jf.unit_range(DRRS[0])
    prior, seen = jf.Prior.from_images(training, training, WEIGHT), training**3
    curves = {
        mapping: losses(jf.PriorDivergence(prior, mapping=mapping), seen, shifted(training), WEIGHT)
        for mapping in ("exact", "smooth", "none")
    }
    for mapping in ("exact", "smooth"):
        assert curves[mapping].argmin() == 4 and curves[mapping].min() < 0.1
    assert curves["none"].min() > 0.5


def test_with_prior_weighs_its_two_terms_by_alpha():
    both, alone, plain = (
        losses(objective, XRAYS[0].image, shifted(DRRS[0]), WEIGHT)
        for objective in (jf.WithPrior(PRIOR, PI, 0.3), jf.PriorDivergence(PRIOR), PI)
    )
    np.testing.assert_allclose(both, 0.3 * alone + 0.7 * plain, atol=1e-6)


def test_the_gradient_matches_differences():
    # The mapping jumps at a gray level that training left empty, and no slope adds up to a jump.
    filled = jf.Prior(PRIOR.counts + jnp.eye(256, dtype=jnp.int32))
    objective = jf.WeightedSum((1, jf.PriorDivergence(filled)), (0.5, jf.MutualInformation()))

    @jax.jit
    @jax.value_and_grad
    def along(blend):
        drr = DRRS[0] + blend * (jnp.roll(DRRS[0], 2, 1) - DRRS[0])
        return losses(objective, XRAYS[0].image, drr[None], WEIGHT)[0]

    # The slope jumps as pixels change bins, so its integral needs many points.
    values, slopes = np.array([along(blend) for blend in np.linspace(0.2, 0.8, 601, dtype="f4")]).T
    assert np.trapezoid(slopes, dx=0.001) == pytest.approx(values[-1] - values[0], rel=0.1)


def test_the_smooth_mapping_has_no_spike_in_its_slope_at_an_empty_gray_level():
    slopes = jax.jacfwd(jf.match_smoothly)(jnp.float32([1, 2, 1]), jnp.float32([2, 0, 2]))
    assert abs(slopes).max() < 1


def test_pairs_with_different_display_windows_merge_into_one_joint_histogram():
    other = jf.Xray(XRAYS[1].image ** 2, CAMERAS[1], XRAYS[1].mask)
    both = jf.learn_prior(CT, [XRAYS[1], other], [jf.Pose.identity()] * 2)
    assert both.counts.sum() == 2 * PRIOR.counts.sum()
    assert (
        jf.jsd(both.joint(), PRIOR.joint())
        < 0.03
        < jf.jsd(jf.learn_prior(CT, other).joint(), PRIOR.joint())
    )


def prepared(prior, cameras):
    """Each X-ray's joint histogram, and whether it counts."""
    views = [
        View(XRAYS[0].image, WEIGHT, camera, jnp.zeros(2), jnp.ones(2), jnp.int32(index))
        for index, camera in enumerate(cameras)
    ]
    objective = jf.WithPrior(prior, PI)
    objective.check_cameras(cameras)
    fixed = objective.prepare_all(jax.tree.map(lambda *leaves: jnp.stack(leaves), *views))[0]
    return fixed.prior.counts, fixed.applies.tolist()


def test_each_xray_gets_the_prior_of_its_own_view():
    frontal, both = jf.learn_prior(CT, XRAYS[0]), jf.learn_prior(CT, XRAYS)
    assert repr(both).endswith("in 2 views)")
    for prior, cameras in ((both, [turned(55), turned(8)]), ([PRIOR, frontal], CAMERAS)):
        counts, applies = prepared(prior, cameras)
        np.testing.assert_array_equal(counts, [PRIOR.counts, frontal.counts])
        assert applies == [True, True]
    assert prepared(PRIOR, CAMERAS)[1] == [False, True]
    assert prepared(PRIOR, [turned(0), turned(10)])[1] == [True, True]


def test_merging_priors_of_one_view_adds_their_counts_also_under_jit():
    merged = PRIOR.merge(PRIOR), jax.jit(jf.Prior.merge)(PRIOR, PRIOR)
    assert len(merged[0].views) == 1
    for prior in merged:
        assert prior.nearest(CAMERAS[1].direction)[0].counts.sum() == 2 * PRIOR.counts.sum()


def test_a_prior_of_format_1_opens_and_applies_to_views_of_similar_direction(tmp_path):
    node = {"class": "Prior", "fields": {"counts": {"array": "0"}}}
    old = jf.load(write_archive(tmp_path / "a.npz", node, **{"0": PRIOR.counts}), jf.Prior)
    counts, applies = prepared(old, [turned(0), turned(10)])
    assert (counts == PRIOR.counts).all() and all(applies)


@pytest.mark.parametrize(
    ("call", "reason"),
    [
        (lambda: jf.register(CT, XRAYS, objective=PI, solver=jf.GaussNewton()), "residuals"),
        (
            lambda: jf.register(
                CT,
                XRAYS,
                objective=jf.WithPrior(PRIOR, PI, mapping="exact"),
                solver=jf.Optax(optax.adam(1)),
            ),
            "gradient",
        ),
        (lambda: jf.register(CT, XRAYS, objective=jf.WithPrior([PRIOR] * 3, PI)), "not 3 for 2"),
        (
            lambda: jf.register(CT, XRAYS, objective=jf.WithPrior(jf.Prior(PRIOR.counts), PI)),
            "60 degrees apart, and the prior does not know its view",
        ),
        (
            lambda: jf.PriorDivergence(PRIOR).check_cameras([CAMERAS[0], turned(-45)]),
            "learned 60 degrees from the nearest",
        ),
        (lambda: jf.WithPrior(PRIOR, PI, alpha=1.5), "alpha"),
        (lambda: jf.WithPrior(PRIOR, PI, mapping="eq8"), "mapping"),
        (lambda: jf.WeightedSum((-1, PI)), "weights"),
        (lambda: jf.HillClimbing(stride=0.0), "stride"),
        (lambda: jf.learn_prior(CT, XRAYS, [jf.Pose.identity()]), "one for each"),
        (
            lambda: jf.learn_prior(CT, XRAYS[0], jf.Pose.from_euler((0, 0, 0), (0, 0, 900))),
            "out of view",
        ),
    ],
)
def test_bad_objectives_solvers_and_training_pairs_are_refused(call, reason):
    with pytest.raises(ValueError, match=reason):
        call()


def test_the_command_line_learns_a_prior_and_registers_two_views_with_it(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    # The 48-pixel views above have pixels of 5 mm, too coarse for a limit of 2 mm.
    ct = phantoms.lumbar(2.5)
    io.write_volume("ct.nii", ct)
    for name, camera in zip("ab", [camera.resize((128, 128)) for camera in CAMERAS], strict=True):
        pixels = jf.Detector()(jf.render(ct, camera), key=jax.random.key(0))
        Image.fromarray(np.uint16(50000 * pixels)).save(f"{name}.png")
        np.savetxt(f"{name}.txt", camera.matrix)
    np.savetxt("start.txt", jf.Pose.from_euler((3, -2, 3), (6, -5, 7)).matrix)
    given = "ct.nii a.png b.png --camera a.txt --camera b.txt --pose start.txt"
    assert main(f"prior {given} --simulate".split()) == 0
    assert main(f"register {given} --alpha 0.2".split()) == 2
    main(f"register {given} --no-search --objective pi --prior prior.npz".split())
    targets = np.random.default_rng(0).uniform(-45, 45, (50, 3))
    assert jf.mtre(io.read_pose("pose.json"), jf.Pose.identity(), targets) < 0.5


def test_a_prior_and_a_prepared_volume_print_one_line():
    assert repr(jf.Prior.from_images(DRRS[0], DRRS[0])) == "Prior(2,304 pixels at 256 gray levels)"
    ready = jf.prepare(jf.Volume(np.ones((30, 8, 9)), np.eye(4)))
    assert repr(ready) == "Prepared(30 x 8 x 9 voxels, 2 levels)"
