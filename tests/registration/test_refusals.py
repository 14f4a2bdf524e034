"""Arguments that are refused before anything is solved, and the names of statuses."""

import functools

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from scenes import camera, spine

import jaxfluoro as jf
from jaxfluoro.registration.branches import is_found
from jaxfluoro.registration.multibody.assembly import unpacked
from jaxfluoro.registration.result import History
from jaxfluoro.registration.views import may_have_twin

VOXELS = np.random.default_rng(0).random((2, 30, 8, 6))
VOLUMES = {
    "bone": jf.Volume(VOXELS[0], np.diag([1, 2, 3, 1]), "attenuation"),
    "implant": jf.Volume(VOXELS[1, :9], np.eye(4), "attenuation", distances=VOXELS[0, :9]),
}


@functools.cache
def blank():
    return jf.Xray(np.zeros((128, 128)), camera())


class ForTheBone(jf.AbstractObjective):
    def check(self, volume):
        if volume.shapes[0] != VOLUMES["bone"].shape:
            raise ValueError("it was made for the bone")

    def loss(self, drr, fixed):
        raise AssertionError("nothing is solved")


@pytest.mark.parametrize("verb", [jf.register_bodies, jf.track])
def test_an_objective_is_checked_against_each_body(verb):
    def run(bodies):
        return verb(bodies, [blank()], jf.Pose.identity(), objective=ForTheBone())

    message = "does not suit 'implant': it was made for the bone"
    with pytest.raises(ValueError, match=message):
        run(VOLUMES)
    with pytest.raises(ValueError, match=message):
        jax.eval_shape(run, jf.prepare_bodies(VOLUMES))


def test_an_objective_sees_each_body_as_it_was_given():
    bone, implant = (body.volume for body in unpacked(jf.prepare_bodies(VOLUMES)))
    for found, given in zip((bone, implant), VOLUMES.values(), strict=True):
        np.testing.assert_array_equal(found.values, given.values)
        np.testing.assert_allclose(found.world_from_voxel, given.world_from_voxel, atol=1e-6)
    assert bone.distances is None
    np.testing.assert_allclose(implant.distances, VOLUMES["implant"].distances, atol=1e-5)


@pytest.mark.parametrize("joints", [0, 1.0])
def test_track_refuses_joints_for_one_volume(joints):
    with pytest.raises(ValueError, match="joints holds several bodies.*prepare_bodies"):
        jf.track(spine(), [blank()], jf.Pose.identity(), joints=joints)


@pytest.mark.parametrize("verb", [jf.register, jf.register_bodies])
def test_a_label_map_is_refused_where_label_values_are_meant(verb):
    with pytest.raises(TypeError, match="chooses values of the volume's label map"):
        verb(VOLUMES["bone"], blank(), labels=np.ones((30, 8, 6), int))


def test_only_a_mesh_in_one_view_is_tracked_on_from_an_ambiguous_pose():
    status = np.array([jf.Status.OK, jf.Status.AMBIGUOUS, jf.Status.POOR_MATCH])
    for is_mesh, views, expected in ((True, 1, True), (True, 2, False), (False, 1, False)):
        assert is_found(status, may_have_twin(is_mesh, views)).tolist() == [True, expected, False]


def test_results_name_their_statuses():
    poses, zeros = jf.Pose(jnp.zeros((2, 1, 4, 4))), jnp.zeros((2, 1))
    status = jnp.array([jf.Status.OK, jf.Status.NOT_CONVERGED], jnp.int32)
    history = History(poses, zeros, zeros.astype(int), status)
    numbers = zeros[:, 0], jnp.zeros((2, 6, 6)), jnp.zeros((2, 3))
    results = jf.Result(poses[:, 0], status, *numbers, history, poses, zeros)
    assert results.status_name == ["OK", "NOT_CONVERGED"]
    assert [result.status_name for result in results] == ["OK", "NOT_CONVERGED"]
