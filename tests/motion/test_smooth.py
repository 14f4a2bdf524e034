import jax
import numpy as np
import pytest
from runs import FAR, FRAMES, matrices, moved, run, twists

import jaxfluoro as jf
from jaxfluoro.motion import smooth

NUMBERS = np.arange(FRAMES)
DEVIATIONS = np.r_[np.radians([0.3, 0.3, 0.3]), 0.2, 0.2, 1.0]


def noisy(amount, share=1.0, failed=(), wander=0.0):
    """A run, its truth, and its shared error. The pivot wanders by so many mm about the body."""
    random = np.random.default_rng(0)
    truth = FAR @ matrices(amount[:, None] * [0.5, 0.2, 0.1], amount[:, None] * [20, 5, -10])
    origins, shared = truth[:, :3, 3], DEVIATIONS * (1 - share) ** 0.5
    errors = shared + random.normal(size=(FRAMES, 6)) * DEVIATIONS * share**0.5
    offsets, transport = (
        wander * random.normal(size=(FRAMES, 3)),
        np.tile(np.eye(6), (FRAMES, 1, 1)),
    )
    transport[:, 3:, :3] = np.cross(np.eye(3), offsets[:, None]).mT
    covariance = transport * DEVIATIONS**2 @ transport.mT
    poses = matrices(errors[:, :3], errors[:, 3:], origins) @ truth
    return run(poses, origins + offsets, covariance, failed), truth, shared


def errors_of(result, truth):
    return twists(result.pose.matrix, truth, truth[:, :3, 3])


def variances(result):
    return np.diagonal(np.asarray(result.covariance), axis1=1, axis2=2)


def rms(values):
    return np.sqrt(np.mean(np.square(values)))


def test_noise_falls_and_failed_frames_are_bridged():
    failed = [0, 40, 41, 42, 119]
    raw, truth, _ = noisy(np.sin(NUMBERS / 20), failed=failed)
    found = smooth({"femur": raw})["femur"]
    errors = errors_of(found, truth)
    assert rms(errors / DEVIATIONS) < 0.5
    assert rms(errors[failed] / DEVIATIONS) < 1
    assert 0.5 < rms(errors / variances(found) ** 0.5) < 1.1
    assert np.median(variances(found) / DEVIATIONS**2) < 0.6
    np.testing.assert_array_equal(found.status, raw.status)
    views = np.asarray(found.view_covariances)
    np.testing.assert_allclose(views[:, 0], found.covariance, rtol=1e-5, atol=1e-10)


def test_a_pivot_that_wanders_changes_nothing():
    fixed, wandering = (smooth(noisy(np.sin(NUMBERS / 20), wander=mm)[0]) for mm in (0, 10))
    truth = noisy(np.sin(NUMBERS / 20))[1]
    assert rms((errors_of(fixed, truth) - errors_of(wandering, truth)) / DEVIATIONS) < 0.15
    center = moved(np.linalg.inv(fixed.pose.matrix), np.asarray(fixed.center))
    assert np.abs(center).max() < 4


def test_a_sudden_motion_is_kept():
    raw, truth, _ = noisy(1.0 * (NUMBERS >= 60))
    errors = errors_of(smooth(raw), truth) / DEVIATIONS
    assert np.abs(errors[55:65]).max() < 3.5
    assert rms(errors) < 0.65


def test_shared_errors_neither_hide_small_motions_nor_leave_the_covariance():
    # The tremor is well within the stated errors, but far above the jitter.
    raw, truth, shared = noisy(0.005 * np.sin(NUMBERS / 3), share=1e-4)
    found = smooth(raw)
    assert rms((errors_of(found, truth) - shared) / DEVIATIONS) < 0.01
    np.testing.assert_allclose(variances(found) / DEVIATIONS**2, 1, atol=0.01)


def test_times_and_a_given_process_noise():
    seconds = np.cumsum(np.random.default_rng(1).uniform(0.002, 0.03, FRAMES))
    raw, truth, _ = noisy(3 * seconds)
    clock = 1.7e9 + seconds

    def error(**options):
        return rms(errors_of(smooth(raw, **options), truth) / DEVIATIONS)

    assert error(times=clock) < 0.3 < 0.7 < error()
    assert error(times=clock, process_noise=(1, 1)) < 0.3
    assert error(times=clock, process_noise=(1e5, 1e5)) == pytest.approx(1, abs=0.1)


def test_rough_cameras_keep_the_smaller_relative_covariance():
    raw = noisy(np.sin(NUMBERS / 20), share=1e-3)[0]
    rough = run(raw.pose.matrix, raw.center, raw.covariance, views=np.asarray(raw.covariance) / 100)
    found = np.diagonal(np.asarray(smooth(rough).view_covariances)[:, 0], axis1=1, axis2=2)
    assert (0.01 < found / DEVIATIONS**2).all() and (found / DEVIATIONS**2 < 0.012).all()


def test_runs_that_cannot_be_smoothed():
    raw = noisy(0.0 * NUMBERS, failed=range(3, FRAMES))[0]
    np.testing.assert_array_equal(smooth(raw).pose.matrix, raw.pose.matrix)
    assert isinstance(jax.eval_shape(smooth, raw), jf.Result)
    with pytest.raises(ValueError, match="must rise"):
        smooth(raw, times=0 * NUMBERS)
    with pytest.raises(ValueError, match="positive"):
        smooth(raw, process_noise=(0, 1))
    with pytest.raises(ValueError, match="a run from track"):
        smooth([raw])
