import weakref

import jax
import numpy as np
import pytest
from scenes import TRUTH, camera, mrpd, off, spine, xray

import jaxfluoro as jf


def test_tracking_follows_skips_a_blank_frame_and_searches_after_a_jump():
    poses = [off((0.8 * n, -0.5 * n, 0.3 * n), (1.5 * n, n, -n)) for n in range(6)]
    poses += [off((-10, 8, 12), (-25, 10, 30)), off((-10, 9, 12), (-24, 10, 31))]
    frames = [xray(pose=pose) for pose in poses]
    frames[3] = jf.Xray(np.zeros((128, 128)), camera())
    results = jf.track(spine(), frames, TRUTH)
    assert results.ok.tolist() == [number != 3 for number in range(8)]
    for number in np.flatnonzero(results.ok):
        assert mrpd(jf.Pose(results.pose.matrix[number]), poses[number]) < 0.3


def test_frames_may_come_from_a_generator_and_are_not_kept():
    poses, alive = [off((0.5 * n, 0, 0), (n, 0, -n)) for n in range(8)], []

    def frames():
        for pose in poses:
            assert sum(reference() is not None for reference in alive) <= 2
            alive.append(weakref.ref(frame := xray(pose=pose)))
            yield frame

    results = jf.track(spine(), frames(), TRUTH, target=(0, 0, 10))
    assert len(results) == 8 and len(results[2:5]) == 3 and results[-1].pose.matrix.shape == (4, 4)
    for result, pose in zip(results, poses, strict=True):
        assert result.ok and mrpd(result.pose, pose) < 0.3
    np.testing.assert_allclose(results[0].center, TRUTH.apply((0, 0, 10)), atol=1e-3)
    with pytest.raises(IndexError):
        results[8]
    with pytest.raises(TypeError, match="one result"):
        results[0][0]


def test_tracking_takes_an_objective_and_a_solver_under_jit(unoptimized):
    poses = [off((0.5 * n, 0, 0), (n, 0, -n)) for n in range(1, 4)]
    frames = [jf.Xray(jf.render(spine(), camera(), pose), camera()) for pose in poses]

    @jax.jit
    def follow(ready, frames, objective, solver):
        return jf.track(ready, frames, TRUTH, search=None, objective=objective, solver=solver)

    results = follow(spine(), frames, jf.GradientNCC(), jf.HillClimbing(max_steps=20))
    assert results.history.losses.shape == (3, 80) and (results.history.losses[:, 0] > 0).all()
    assert all(mrpd(one.pose, pose) < 0.3 for one, pose in zip(results, poses, strict=True))


def test_frames_must_be_alike():
    with pytest.raises(ValueError, match="same number and shapes"):
        jf.track(spine(), [xray(), [xray(), xray()]], TRUTH)
