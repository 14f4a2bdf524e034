"""Wrong poses that must not be ok, right ones that must, and registering from clicks."""

import jax
import numpy as np
import pytest
from scenes import TRUTH, camera, mrpd, off, spine, xray

import jaxfluoro as jf

CLOSE = off((2, -1, 2), (2, -3, 2))
#: L2 lies where L3 should.
LEVEL_OFF = TRUTH @ jf.Pose.from_euler((0, 0, 0), (2, -4, -36))
POINTS = np.array([(47, 28, 4), (0, 60, 27), (-41, 28, -32), (-3, 9, 70), (3, 6, -70)], float)


def collimated(view, side):
    return view.with_mask(abs(np.indices((128, 128)) - 63.5).max(0) < side / 2)


def clicks(cameras, count):
    pixels = np.stack([one.project(TRUTH.apply(POINTS[:count])) for one in cameras])
    angles = np.random.default_rng(0).uniform(0, 2 * np.pi, pixels.shape[:2])
    return pixels + 2 * np.stack([np.cos(angles), np.sin(angles)], -1)


@pytest.mark.parametrize("part", [{"labels": 2}, {"target": (-2, 4, 36), "radius": 30}], ids=str)
def test_a_vertebra_that_settles_on_its_neighbor_is_not_ok(part):
    result = jf.register(spine(), xray(), LEVEL_OFF, search=None, **part)
    assert mrpd(result.pose) > 20 and not result.ok


def test_the_right_vertebra_is_found_after_a_wrong_one_has_drifted_in_depth():
    ct, truth = jf.prepare(jf.phantoms.lumbar()), jf.Pose.from_euler((3, -5, 8), (6, -10, 4))
    view = jf.Camera.carm(primary=25, sdd=1100, sod=750, shape=(256, 256), spacing=1.2)
    pixels = jf.Detector()(jf.render(ct, view, truth), key=jax.random.key(0))
    start = truth @ jf.Pose.from_euler((0, 0, 0), (2, -4, -36))
    result = jf.register(ct, jf.Xray.from_intensity(pixels, view), start, labels=2, search=None)
    assert result.status == jf.Status.AMBIGUOUS
    assert jf.mrpd(result.alternatives[1], truth, np.asarray(result.center)[None], view) < 2
    assert result.alternative_scores[2] < result.alternative_scores[1] / 2


def test_tracking_does_not_follow_a_jump_onto_the_next_vertebra():
    frames = [xray(), xray(pose=LEVEL_OFF)]
    first, second = jf.track(spine(), frames, TRUTH)
    assert first.ok and second.ok and mrpd(second.pose, LEVEL_OFF) < 0.3
    assert jf.track(spine(), frames, TRUTH, search=None).ok.tolist() == [True, False]


def test_a_right_pose_in_a_narrow_field_is_ok():
    for view, part in ((collimated(xray(), 66), {}), (xray(), {"target": (0, 0, 0), "radius": 40})):
        result = jf.register(spine(), view, CLOSE, search=None, **part)
        assert result.ok and mrpd(result.pose) < 1


def test_the_score_is_the_best_alternatives_and_the_error_is_printed():
    result = jf.register(spine(), xray(), CLOSE)
    assert result.alternative_scores[0] == result.score == result.alternative_scores.max()
    assert "mm across the beam and" in repr(result)


def test_the_message_for_a_bent_spine_recommends_register_bodies():
    moved = off((6, 0, 0), (6, 0, 3))
    upper = jf.render(spine(), camera(), moved) - jf.render(spine(), camera(), TRUTH)
    drr = jf.render(spine(), camera(), TRUTH) + upper * (np.arange(128) < 40)[:, None]
    result = jf.register(spine(), jf.Xray(drr, camera()), TRUTH, search=None)
    assert result.status == jf.Status.PARTS_DISAGREE and "register_bodies" in result.message


@pytest.mark.parametrize(("primaries", "count"), [((15, 100), 3), ((15,), 4)], ids=str)
def test_clicks_need_no_start(primaries, count):
    cameras = [camera(primary) for primary in primaries]
    landmarks = jf.Landmarks(POINTS[:count], clicks(cameras, count))
    result = jf.register(spine(), [xray(one) for one in cameras], landmarks=landmarks)
    assert result.ok and mrpd(result.pose) < 0.2


def test_one_bad_click_does_no_harm():
    pixels = clicks([camera()], 5)
    pixels[0, 3] += (25, -30)
    result = jf.register(spine(), xray(), landmarks=jf.Landmarks(POINTS, pixels))
    assert result.ok and mrpd(result.pose) < 0.2


def test_clicks_on_the_wrong_vertebra_are_reported():
    pixels = np.asarray(camera().project(LEVEL_OFF.apply(POINTS)))[None]
    result = jf.register(
        spine(), xray(), CLOSE, search=None, landmarks=jf.Landmarks(POINTS, pixels)
    )
    assert result.status == jf.Status.CLICKS_DISAGREE and mrpd(result.pose) < 0.2
