import jax
import numpy as np
import pytest
from analytic import assert_same, blobs, carm, parallel

import jaxfluoro as jf

POSE = jf.Pose.from_euler((10, -20, 15), (1, -2, 1.5))
covers = jax.jit(jf.Slabs.covers)


@pytest.fixture(scope="module")
def ready():
    return jf.prepare(blobs())


@pytest.mark.parametrize("view", ["frontal", "oblique", "parallel"])
def test_slabs_stand_in_for_the_volume_at_nearby_poses(ready, view):
    camera = {"frontal": carm(), "oblique": carm(50, 30), "parallel": parallel((0.2, 1, 0))}[view]
    slabs = jf.build_slabs(ready, camera, POSE)
    for pose in (POSE, POSE.perturb((0.015, -0.01, 0.01, 0.7, -1, 0.5))):
        assert covers(slabs, camera, pose)
        # The slabs are interpolated once more, which costs these small blobs 2% of their peak.
        assert_same(jf.render(slabs, camera, pose), jf.render(blobs(), camera, pose), 0.03)
    for twist in [(0, 0, 0.1, 0, 0, 0), (0, 0, 0, 0, 0, 6)]:
        assert not covers(slabs, camera, POSE.perturb(twist))


def test_the_slabs_gradient_matches_finite_differences(ready):
    camera = carm(50, 30)
    slabs, weights = jf.build_slabs(ready, camera, POSE), np.indices(camera.shape).prod(0) / 100

    def loss(twist):
        return (jf.render(slabs, camera, POSE.perturb(twist)) * weights).sum()

    steps = np.repeat([2e-3, 2e-2], 3)
    expected = [(loss(step) - loss(-step)) / 2 for step in np.diag(steps)]
    assert_same(jax.jit(jax.grad(loss))(np.zeros(6)) * steps, expected, 0.02)


def test_slabs_refuse_labels_and_a_single_layer(ready):
    with pytest.raises(ValueError, match="count >= 2"):
        jf.build_slabs(ready, carm(), count=1)
    with pytest.raises(ValueError, match="no labels"):
        jf.render(jf.build_slabs(ready, carm()), carm(), labels=1)
