import equinox as eqx
import jax
import jax.numpy as jnp
import numpy as np
import optax
import pytest
from scenes import CENTER, TARGETS, TRUTH, camera, mrpd, off, spine, xray

import jaxfluoro as jf
from jaxfluoro.plot.common import panels
from jaxfluoro.registration.job import checked_job

NEAR = off((4, -3, 4), (7, -9, 6))


def refine(view, start=NEAR, **options):
    return jf.register(spine(), [view], start, search=None, **options)


def test_one_view_refines_and_reports_its_steps():
    result = refine(xray())
    assert result.ok, result.message
    assert mrpd(result.pose) < 0.15 < 5 < mrpd(NEAR)
    rotation = np.asarray(result.pose.rotation)
    np.testing.assert_allclose(rotation @ rotation.T, np.eye(3), atol=1e-5)
    history = result.history.trimmed()
    assert np.isfinite(history.losses).all() and (np.diff(history.levels) >= 0).all()
    assert mrpd(jf.Pose(history.poses.matrix[0])) > 3 > mrpd(jf.Pose(history.poses.matrix[-1]))


def test_one_view_fixes_depth_poorly():
    result = refine(xray())
    variances, axes = np.linalg.eigh(result.target_covariance((0, 0, 0)))
    assert variances[2] > 9 * variances[1]
    assert abs(axes[:, 2] @ camera().direction) > 0.98
    predicted = result.target_error(TRUTH.inverse().apply(TARGETS)).mean()
    assert 0.1 < jf.mtre(result.pose, TRUTH, TARGETS) / predicted < 5
    ax = jf.plot.uncertainty(result, camera(), ax=panels(1, 1)[1][0, 0])
    across, along = np.ptp(ax.lines[0].get_xydata(), axis=0)
    assert along > 3 * across


def test_masked_pixels_and_scales_change_nothing():
    clean = xray().with_mask(np.indices((128, 128))[1] < 100)
    spoiled = jf.Xray(2.0**-40 * clean.image.at[:, 100:].set(1e4), clean.camera, clean.mask)
    expected = refine(clean).pose
    np.testing.assert_array_equal(refine(spoiled).pose.matrix, expected.matrix)
    # Another scale rounds the pivot differently, so the solver stops elsewhere in its tolerance.
    faint = eqx.tree_at(lambda ready: ready.voxels, spine(), 1e-6 * spine().voxels)
    other = jf.register(faint, clean, NEAR, search=None)
    assert other.ok and mrpd(other.pose, expected) < 0.02


@pytest.mark.parametrize(
    ("change", "status"),
    [
        (lambda image: 0 * image + 3, jf.Status.BLANK),
        (lambda image: np.random.default_rng(0).random(image.shape), jf.Status.BLANK),
        (lambda image: image.max() - image, jf.Status.POOR_MATCH),
        (lambda image: image.T, jf.Status.POOR_MATCH),
    ],
)
def test_a_wrong_image_is_not_ok(change, status):
    result = refine(jf.Xray(change(xray().image), camera()))
    assert result.status == status and not result.ok
    assert np.isfinite(result.pose.matrix).all()


def test_a_volume_out_of_view_is_reported():
    result = refine(xray(), off((0, 0, 0), (0, 0, 900)))
    assert result.status == jf.Status.OUT_OF_VIEW and "out of view" in result.message


def test_a_solver_that_stops_short_is_reported_and_the_default_one_finishes():
    clean = jf.Xray(jf.render(spine(), camera(), TRUTH), camera())
    # It takes one tiny step at each pyramid level, and so ends about a pixel off.
    solver = jf.GaussNewton(tolerance=100.0, max_move=1e-3)
    short = refine(clean, off((0, 0, 0), (1.7, 0, 0)), solver=solver)
    assert short.status == jf.Status.NOT_CONVERGED and not short.ok
    assert mrpd(short.pose) > 1 and "more steps" in short.message
    finished = refine(clean, short.pose)
    assert finished.ok and mrpd(finished.pose) < 0.15


@pytest.mark.parametrize("half", ["upper", "lower"])
def test_a_radius_finds_the_pose_of_its_own_half_of_a_bent_spine(half):
    poses = {"upper": off((3, 0, 0), (4, 0, 2)), "lower": off((-3, 0, 0), (-4, 0, -2))}
    upper, lower = (jf.render(spine(), camera(), pose) for pose in poses.values())
    bent = jf.Xray(np.where(np.arange(128)[:, None] < 64, upper, lower), camera())
    target = np.array([0, 0, 50 if half == "upper" else -50])
    result = jf.register(spine(), bent, TRUTH, target=target, radius=30)
    points = poses[half].apply(target + 20 * np.eye(3))
    assert result.ok, result.message
    assert jf.mrpd(result.pose, poses[half], points, camera()) < 0.3
    assert jf.mrpd(TRUTH, poses[half], points, camera()) > 3


def test_a_parallel_beam_fixes_all_but_the_depth(unoptimized):
    beam = np.array([0.6, 0.8, 0])
    steps = {"column_step": (1.28, -0.96, 0), "row_step": (0, 0, -1.6), "shape": (128, 128)}
    view = jf.Camera.parallel(direction=beam, detector=CENTER, **steps)
    result = refine(xray(view))
    assert result.ok, result.message
    before, after = (jf.mrpd(pose, TRUTH, TARGETS, view) for pose in (NEAR, result.pose))
    assert after < 0.3 < 5 < before
    variances, axes = np.linalg.eigh(result.target_covariance((0, 0, 0)))
    assert abs(axes[:, 2] @ beam) > 0.999 and variances[1] < 2**2 and variances[2] > 10**2


def test_a_saved_result_loads_with_every_field(tmp_path):
    result = refine(xray())
    jf.save(tmp_path / "result.npz", result)
    loaded = jf.load(tmp_path / "result.npz")
    assert loaded.message == result.message
    jax.tree.map(np.testing.assert_array_equal, loaded, result)


def test_two_views_of_different_shapes_under_jit_and_vmap(unoptimized):
    side = camera(100, shape=(90, 140), spacing=(3.0, 2.2)).window((0, 139), (1, -1), (90, 140))
    xrays, traces = [xray(), xray(side)], []

    @jax.jit
    def run(ready, xrays, starts):
        traces.append(1)
        return jax.vmap(lambda start: jf.register(ready, xrays, start, search=None))(starts)

    for sign in (1, -1):
        starts = np.stack([NEAR.matrix, off((-3, 4, 2), (8 * sign, 5, -7)).matrix])
        results = run(spine(), xrays, jf.Pose.from_matrix(starts))
        assert results.ok.all() and [bool(one.ok) for one in results] == [True, True]
        assert jax.vmap(lambda pose: jf.mtre(pose, TRUTH, TARGETS))(results.pose).max() < 0.2
    assert len(traces) == 1


def test_a_users_objective_with_optax_on_slabs():
    class Cosine(jf.AbstractObjective):
        def loss(self, drr, fixed):
            a, b = (
                jnp.diff(image) * fixed.weight[:, 1:] * fixed.weight[:, :-1]
                for image in (drr, fixed.image)
            )
            return -jnp.sum(a * b) / jnp.sqrt(jnp.sum(a**2) * jnp.sum(b**2))

    clean = jf.Xray(jf.render(spine(), camera(), TRUTH), camera())
    with pytest.raises(ValueError, match="Cosine has none"):
        refine(clean, objective=Cosine(), solver=jf.GaussNewton())
    result = refine(clean, objective=Cosine(), solver=jf.Optax(optax.adam(0.2)))
    assert result.ok and mrpd(result.pose) < 0.5
    unnamed = refine(clean, objective=Cosine())
    assert unnamed.ok and mrpd(unnamed.pose) < 0.5


@pytest.mark.parametrize("objective", [jf.NCC(), jf.GradientNCC(), jf.LocalNCC()], ids=str)
def test_correlations_ignore_gain_and_are_least_at_the_truth(objective):
    views = checked_job(spine()).scene([xray()], TRUTH, 128).views
    view = jax.tree.map(lambda leaf: leaf[0], views)
    loss = jax.jit(lambda drr: objective.loss(drr, objective.prepare(view)))
    right, wrong = (jf.render(spine(), view.camera, pose) for pose in (TRUTH, NEAR))
    assert loss(right) < loss(wrong)
    np.testing.assert_allclose(loss(7 * right + 2), loss(right), atol=2e-3)
    if isinstance(objective, jf.NCC):
        inside = np.asarray(view.weight) > 0
        expected = 1 - np.corrcoef(right[inside], view.image[inside])[0, 1]
        np.testing.assert_allclose(loss(right), expected, atol=1e-4)


def test_the_finest_resolution_follows_the_data_unless_it_is_given():
    def finest(view, volume=None, **options):
        result = jf.register(volume or spine(), view, TRUTH, search=None, **options)
        assert mrpd(result.pose) < 0.5
        return int(result.history.trimmed().levels.max())

    assert finest(xray().with_mask(abs(np.indices((128, 128)) - 63.5).max(0) < 40)) == 80
    sharp = xray(camera(shape=(400, 400), spacing=0.75))
    assert finest(sharp) == 192  # The voxels hold no more.
    assert finest(sharp, resolution=384) == 384
    # A thin plate with voxels of 0.5 mm resolves twice the 192 pixels across this field.
    texture = np.random.default_rng(0).random((30, 2, 30))
    values = jax.image.resize(texture, (480, 12, 480), "cubic")
    frame = np.array([[0.5, 0, 0, -120], [0, 0.5, 0, -3], [0, 0, 0.5, -120], [0, 0, 0, 1]])
    plate = jf.prepare(jf.Volume(values, frame, "attenuation"))
    assert finest(jf.Xray(jf.render(plate, sharp.camera, TRUTH), sharp.camera), plate) == 384


def test_bad_arguments_are_refused():
    for arguments, options, message in [
        (([],), {}, "one or more Xray"),
        (([jf.Xray(np.ones((8, 8)))], NEAR), {}, "no camera"),
        (([xray()],), {"search": None}, "needs one"),
        (([xray()], NEAR), {"radius": 30}, "from target"),
        (([xray()], NEAR), {"target": CENTER, "radius": 0}, "positive"),
        (([xray()], NEAR), {"resolution": 10}, "48 to 2048"),
    ]:
        with pytest.raises(ValueError, match=message):
            jf.register(spine(), *arguments, **options)
    with pytest.raises(ValueError, match="0 to 180 degrees"):
        jf.Search(degrees=-1)


def test_a_real_wrist_bone_refines_to_one_pose_from_two_starts(data):
    wrist = jf.datasets.wrist()
    ready = jf.prepare(wrist.radius)
    targets = wrist.pose.apply(ready.corners)
    moved = wrist.pose.perturb((0.03, -0.04, 0.03, 1.5, -2, 1), targets.mean(0))
    first, second = (jf.register(ready, wrist.xrays, p, search=None) for p in (wrist.pose, moved))
    assert first.ok and second.ok
    assert jf.mtre(first.pose, second.pose, targets) < 0.2
    assert jf.mtre(first.pose, wrist.pose, targets) < 1
