import re

import equinox as eqx
import jax
import numpy as np
from scenes import TARGETS, TRUTH, camera, mrpd, off, spine, xray

import jaxfluoro as jf
from jaxfluoro.registration.candidates import single_candidate
from jaxfluoro.registration.search import rounds

FAR = off((18, -15, 17), (35, -30, 38))


def test_the_default_search_finds_a_far_pose():
    result = jf.register(spine(), [xray()], FAR)
    assert result.ok and mrpd(result.pose) < 0.15
    np.testing.assert_array_equal(result.alternatives.matrix[0], result.pose.matrix)


def test_a_new_patient_detector_and_range_compile_only_their_own_small_programs(caplog):
    jf.register(spine(), [xray()], FAR)
    other = jf.phantoms.lumbar(spacing=(2.3, 2.2, 2.9))
    view = xray(camera(primary=40, shape=(100, 120), spacing=2.6), volume=other)
    start, options = off((9, 3, 1), (5, 9, 2)), {"search": jf.Search(15, 60), "target": np.zeros(3)}
    with jax.log_compiles():
        result = jf.register(other, [view], start, **options)
    compiled = set(re.findall(r"compilation of jit\((\w+)\)", caplog.text))
    assert {"_prepare", "_window"} <= compiled
    assert not compiled & {"_solve", "_pyramid", "correlate", "screen", "assess", "_survey"}
    assert result.ok and jf.mrpd(result.pose, TRUTH, TARGETS, view.camera) < 0.3


def test_another_step_limit_takes_the_same_steps():
    usual = jf.register(spine(), [xray()], FAR)
    other = jf.register(spine(), [xray()], FAR, solver=jf.GaussNewton(max_steps=31))
    np.testing.assert_allclose(other.pose.matrix, usual.pose.matrix, atol=1e-4)
    assert other.history.count == usual.history.count


def test_a_search_reaches_what_the_solver_alone_does():
    # The correlation ranks the true pose low in this faint lateral view.
    view = camera(88.5, secondary=1.5, isocenter=(-4, -8, 6), sod=720, spacing=2.2)
    pixels = np.rint(4000 * jf.Detector()(jf.render(spine(), view), key=None))
    start, search = jf.Pose.from_euler((2, 1, 3), (10, 11, 13)), jf.Search(7, 40)
    result = jf.register(spine(), jf.Xray.from_intensity(pixels, view), start, search=search)
    assert result.ok and jf.mtre(result.pose, jf.Pose.identity(), 50 * np.eye(3)) < 0.5


def test_a_search_that_ends_short_of_a_match_is_refined_from_the_coarsest_level(monkeypatch):
    beside = single_candidate(off((4, -3, 4), (7, -9, 6)))._replace(confidence=np.float32(0.5))
    monkeypatch.setattr("jaxfluoro.registration.search.proposal.find", lambda *_: beside)
    result = jf.register(spine(), xray(), FAR)
    assert result.ok and mrpd(result.pose) < 0.15
    assert result.history.levels[0] < result.history.trimmed().levels[-1]


def test_a_good_match_far_outside_the_range_does_not_end_the_search(monkeypatch):
    drifted = single_candidate(off((0, 0, 0), 110 * camera().direction))
    refine, calls = rounds.refine_candidates, []

    def misled_at_first(*arguments):
        found, refined = refine(*arguments)
        calls.append(1)
        return drifted._replace(confidence=np.float32(3)) if len(calls) == 1 else found, refined

    monkeypatch.setattr(rounds, "refine_candidates", misled_at_first)
    result = jf.register(spine(), xray(), off((3, -2, 3), (5, -6, 4)))
    assert len(calls) == 2 and result.ok and jf.mtre(result.pose, TRUTH, TARGETS) < 2


def test_other_anatomy_is_not_ok():
    drr = jf.render(jf.phantoms.vessels(spacing=2), camera(isocenter=(0, 0, 0)))
    result = jf.register(spine(), jf.Xray(drr, camera()), FAR)
    assert result.status == jf.Status.POOR_MATCH
    # No time goes into polishing a pose that matches nothing.
    assert result.history.count == 1


def test_a_start_far_out_of_view_is_reported():
    result = jf.register(spine(), xray(), off((0, 0, 0), (0, 0, 600)))
    assert result.status == jf.Status.OUT_OF_VIEW


def test_an_inverted_image_that_matches_beside_the_truth_is_not_ok():
    # Ripples are their own negative half a period away, which here is 4 pixels.
    volume = spine().volume
    ripples = np.cos(np.arange(volume.shape[2]) * 2.5 * 2 * np.pi / 12.5)
    values = volume.values * (1 + 0.04 * ripples.astype(np.float32))
    ready = jf.prepare(eqx.tree_at(lambda volume: volume.values, volume, values))
    drr = jf.render(ready, camera(), TRUTH)
    beside = off((0, 0, 0), TRUTH.rotation[:, 2] * -6.25)
    result = jf.register(ready, jf.Xray(drr.max() - drr, camera()), beside, search=None)
    assert result.score > 0.3 and result.status == jf.Status.POOR_MATCH
    assert jf.register(ready, jf.Xray(drr, camera()), TRUTH, search=None).ok


def test_a_body_that_repeats_is_ambiguous():
    volume = spine().volume
    values = np.asarray(volume.values)
    period = 14
    repeated = values[:, :, 45 + np.arange(values.shape[2]) % period]
    ready = jf.prepare(
        eqx.tree_at(lambda volume: volume.values, volume, jax.numpy.asarray(repeated))
    )
    view = camera(spacing=1.6)
    result = jf.register(ready, xray(view, volume=ready), off((3, 2, -4), (5, 3, 12)))
    assert result.status == jf.Status.AMBIGUOUS
    first, second = np.linalg.inv(result.alternatives.matrix[:2]) @ np.asarray(TRUTH.matrix)
    periods = abs(first[2, 3] - second[2, 3]) / (2.5 * period)
    assert periods > 0.5 and abs(periods - round(periods)) < 0.05
    assert jf.register(ready, xray(view, volume=ready), TRUTH, search=None).status == result.status


def test_a_flipped_image_is_reported():
    # Seen from behind, the volume casts nearly the flipped image.
    flipped = jf.Xray(xray().image[:, ::-1], camera())
    result = jf.register(spine(), flipped, off((0, 0, 180), (0, 0, 0)))
    assert result.status == jf.Status.MIRRORED


def test_with_no_start_the_volume_is_found():
    turned = off((0, 0, 130), (10, -20, 30), off((15, 0, 0), (0, 0, 0)))
    turned = turned.perturb((*2.0 * camera().direction, 0, 0, 0), TRUTH.apply((0, 0, 0)))
    view = xray(pose=turned)
    result = jf.register(spine(), view)
    assert result.ok and mrpd(result.pose, turned) < camera().pixel_size(TRUTH.shift) / 5
