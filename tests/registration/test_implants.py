"""Registering metal, on X-rays that are traced exactly through a solid made of balls."""

import dataclasses
import functools

import jax
import jax.numpy as jnp
import numpy as np
from scenes import TRUTH, camera, off

import jaxfluoro as jf
from jaxfluoro.registration.branches import on_one_branch
from jaxfluoro.registration.result import History
from jaxfluoro.similarity import rings

# Centers and radii. The solid is nearly symmetric about x = 0.
BALLS = np.array(
    [(-20, 0, 0, 14), (20, 0, 0, 13.5), (0, 14, 12, 12), (0, 20, 30, 7), (0, -14, 6, 9)]
)
METAL = 1.0
VIEW = camera(spacing=1.5)


@functools.cache
def implant():
    points = np.moveaxis(np.indices((81, 81, 81)), 0, -1) - 40.0
    distances = (BALLS[:, 3] - np.linalg.norm(points[..., None, :] - BALLS[:, :3], axis=-1)).max(-1)
    frame = jf.Pose.from_euler((0, 0, 0), (-40, -40, -40)).matrix
    values = METAL * np.clip(distances + 0.5, 0, 1)
    return jf.prepare(jf.Volume(values, frame, "attenuation", distances=distances))


def photograph(pose):
    """Each pixel averages the intensities of 16 rays, and gets 10% of scatter."""
    fine = VIEW.resize((512, 512))
    directions = np.asarray(fine.rays(np.stack(np.indices((512, 512))[::-1], -1))[1], float)
    directions /= np.linalg.norm(directions, axis=-1, keepdims=True)
    centers = np.asarray(pose.apply(BALLS[:, :3]) - fine.source, float)
    squared = BALLS[:, 3] ** 2 - (centers**2).sum(1) + (directions @ centers.T) ** 2
    passed = np.exp(-2 * METAL * np.sqrt(np.maximum(squared, 0)).sum(-1))
    return jf.Xray(np.log(1.1 / (passed.reshape(128, 4, 128, 4).mean((1, 3)) + 0.1)), VIEW)


def error(pose, truth):
    return float(jf.mtre(pose, truth, truth.apply(BALLS[:, :3])))


def test_an_implant_is_found_with_no_start_and_its_symmetric_pose_is_an_alternative():
    truth = off((80, 30, -60), 120 * np.asarray(VIEW.direction) + (15, 0, -10))
    result = jf.register(implant(), photograph(truth))
    found, twin = sorted(
        (jf.Pose(m) for m in result.alternatives.matrix[:2]), key=lambda p: error(p, truth)
    )
    # An outline that is half a voxel too far out would put it about 20 mm too deep.
    assert error(found, truth) < 4
    assert result.status in (jf.Status.OK, jf.Status.AMBIGUOUS)
    # The twin shows the two large balls in each other's places.
    swapped = VIEW.project(twin.apply(BALLS[[1, 0, 2], :3]))
    np.testing.assert_allclose(swapped, VIEW.project(truth.apply(BALLS[:3, :3])), atol=2)


def test_a_prepared_mesh_gives_its_distances_back():
    distances = np.asarray(implant().volume.distances)
    np.testing.assert_allclose(distances[[20, 5], 40, 40], [14, -1], atol=1e-4)


def test_tracking_does_not_flip_between_symmetric_poses():
    count = 6
    true = np.stack([off((2 * n, 0, 20), (0, 0, 0)).matrix for n in range(count)])
    twin = np.stack([off((2 * n, 0, -20), (0, 0, 0)).matrix for n in range(count)])
    matrices, scores = np.stack([true, twin, twin, twin], 1), np.tile([0.6, 0.57, 0, 0], (count, 1))
    matrices[3, :2] = twin[3], true[3]
    zeros = jnp.zeros(count)
    results = jf.Result(
        jf.Pose(jnp.asarray(matrices[:, 0])),
        jnp.full(count, int(jf.Status.AMBIGUOUS)),
        zeros + 0.6,
        jnp.zeros((count, 6, 6)),
        jnp.zeros((count, 3)),
        History(TRUTH, zeros, zeros.astype(int), jnp.int32(0)),
        jf.Pose(jnp.asarray(matrices)),
        jnp.asarray(scores),
    )
    chosen = on_one_branch(results)
    np.testing.assert_array_equal(chosen.pose.matrix, true)
    assert chosen.ok.all()
    # If the two poses score the same in every frame, neither can be trusted.
    even = dataclasses.replace(results, alternative_scores=jnp.asarray(0.6 * (scores > 0)))
    assert not on_one_branch(even).ok.any()
    # A later frame is ok beside the one before, so it is only as sure as the first.
    steady = jf.Pose(jnp.asarray(np.stack([true, twin, twin, twin], 1)))
    for first in (jf.Status.AMBIGUOUS, jf.Status.OK):
        status = jnp.full(count, int(jf.Status.OK)).at[0].set(int(first))
        run = on_one_branch(dataclasses.replace(even, status=status, alternatives=steady))
        assert run.status.tolist() == [first] * count


def test_a_round_template_is_found_at_its_place_and_roll():
    def blobs(shape, center, roll):
        spots = np.array([9, 5j, -6 - 4j]) * np.exp(1j * roll) + center[1] + 1j * center[0]
        rows, columns = np.indices(shape)
        return np.exp(-(np.abs((columns + 1j * rows)[..., None] - spots) ** 2) / 4).sum(-1)

    @jax.jit
    def best(image, template):
        block = rings.block_at(image, jnp.array([2, 4]))
        return rings.best_places(block, rings.harmonics(template[None]), jnp.ones(128, bool))

    template = blobs((rings.SIDE,) * 2, (rings.RADIUS,) * 2, 0)
    scores, places = best(blobs((48, 48), (20, 28), rings.ROLLS[31]), template)
    assert scores.argmax() == 31
    assert divmod(int(places[31, 0]), 16) == (20 - 2 - rings.RADIUS, 28 - 4 - rings.RADIUS)
