"""A prepared volume with its shapes as data, against the same with constant ones."""

import equinox as eqx
import jax.numpy as jnp
import numpy as np
import pytest
from analytic import blobs, carm

import jaxfluoro as jf
from jaxfluoro.projection.beam import cast
from jaxfluoro.projection.grid import bordered_shape, reach_of
from jaxfluoro.projection.pyramid import buffer_length
from jaxfluoro.projection.render import project
from jaxfluoro.projection.sweep import _fused, sweep

POSE = jf.Pose.from_euler((10, -20, 40), (3, 2, -4))


def test_the_finest_level_renders_what_render_does():
    ready = jf.prepare(blobs())
    grid = ready.pyramid.grid_for(jnp.float32(0))
    found = eqx.filter_jit(project)(grid, carm(), POSE, whole_slices=True)
    expected = jf.render(ready, carm(), POSE)
    np.testing.assert_allclose(found, expected, atol=1e-5 * expected.max())


def test_an_accelerators_loop_sums_what_the_cpus_does():
    volume = jf.phantoms.lumbar(2.5)  # Rays cross more slices than one chunk holds.
    camera = jf.Camera.carm(sdd=1100, sod=750, primary=70, shape=(12, 12), spacing=30)

    @eqx.filter_jit
    def both(grid):
        rays = cast(grid, camera, POSE.matrix).rays()
        return _fused(grid, rays, True), sweep(grid, rays, True)

    for found, expected in zip(
        *both(jf.prepare(volume).pyramid.grid_for(jnp.float32(0))), strict=True
    ):
        np.testing.assert_allclose(found, expected, atol=1e-4 * abs(expected).max())


@pytest.mark.parametrize("side", [256, 512])
def test_cts_of_any_length_fall_into_three_size_classes(side):
    shapes = [bordered_shape((side, side, slices)) for slices in range(20, 601)]
    used = [(int(np.prod(shape) * 1.16), reach_of(shape)) for shape in shapes]
    lengths = [buffer_length(*pair) for pair in used]
    assert len(set(lengths)) <= 3
    assert all(
        length >= size + length // 32 for length, (size, _) in zip(lengths, used, strict=True)
    )
