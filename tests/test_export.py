"""Lowering for accelerators, which needs none. It shows what would be compiled, not how it runs.

Each entry point is traced with float64 on, and must still compute in float32 alone.
"""

import re

import equinox as eqx
import jax
import numpy as np
import optax
import pytest
from analytic import blobs, carm

import jaxfluoro as jf

KEY = jax.random.key(0)


def differentiated(function):
    def both(*arguments):
        image, pull = eqx.filter_vjp(function, *arguments)
        return image, pull(image)

    return both


def learning(ct, camera, pose):
    return jf.learn_signatures(ct, camera, pose, key=KEY, views=3, bins=10, levels=8, steps=1)


def segmenting(ct, camera, pose):
    signatures, xray = learning(ct, camera, pose), photograph(ct, camera, pose)
    each = [jf.segment(signatures, xray, method=m) for m in ("likelihood", "neighbors", "context")]
    paths = jf.render_paths(ct, camera, pose, signatures.bins, soft=True)
    fuzzy, layers = each[-1], jf.prepare_layers(ct, signatures.bins)
    objective = jf.WeightedSum(
        (1.0, jf.PathEMD(layers, fuzzy)), (1.0, jf.PathInformation(layers, fuzzy))
    )
    return (
        [one.bone for one in each],
        jf.emd(paths[..., None, :], fuzzy.clustroids, signatures.bins),
        jf.emd_matrix(paths[0], paths[1], signatures.bins),
        jf.register(ct, xray, pose, search=None, objective=objective),
    )


def photograph(ct, camera, pose):
    return jf.Xray.from_intensity(jf.Detector()(jf.render(ct, camera, pose), key=KEY), camera)


def with_prior(ct, camera, pose):
    xray = photograph(ct, camera, pose)
    learned, simulated = (
        jf.learn_prior(ct, xray, pose),
        jf.simulate_prior(ct, camera, pose, key=KEY),
    )
    objective = jf.WeightedSum(
        (1.0, jf.WithPrior(learned, jf.PatternIntensity())),
        (1.0, jf.WithPrior(simulated, jf.MutualInformation())),
        (1.0, jf.NCC()),
        (1.0, jf.GradientNCC()),
    )
    solver = jf.Optax(optax.adam(0.2))
    return (
        jf.register(ct, xray, pose, search=None, objective=objective, solver=solver),
        jf.match_histogram(learned.counts.sum(0), learned.counts.sum(1)),
    )


def labeled(ct, camera, pose):
    return jf.render_labels(ct.with_labels(ct.values > 0), camera, pose, labels=[0, 1])


ENTRY_POINTS = {
    "render": differentiated(jf.render),
    "labels": labeled,
    "slabs": differentiated(lambda ct, *view: jf.render(jf.build_slabs(ct, *view), *view)),
    "search": lambda ct, camera, pose: jf.register(ct, photograph(ct, camera, pose)),
    "track": lambda ct, camera, pose: jf.track(ct, [photograph(ct, camera, pose)], pose),
    "bodies": lambda ct, camera, pose: jf.register_bodies(
        {"a": jf.Volume(ct.values, ct.world_from_voxel, ct.unit, distances=ct.values)},
        photograph(ct, camera, pose),
        pose,
        search=None,
    ),
    "priors": with_prior,
    "segmentation": segmenting,
}


@pytest.mark.parametrize("name", ENTRY_POINTS)
def test_it_lowers_for_cuda_and_tpu_in_exact_float32_with_no_callback(name):
    leaves, structure = jax.tree.flatten((blobs(), carm(), jf.Pose.identity()))

    def flat(*leaves):
        return jax.tree.leaves(ENTRY_POINTS[name](*structure.unflatten(leaves)))

    with jax.enable_x64():
        exported = jax.export.export(jax.jit(flat), platforms=["cuda", "tpu"])(*leaves)
    assert np.float64 not in {out.dtype.type for out in exported.out_avals}
    text = exported.mlir_module()
    assert "callback" not in " ".join(re.findall(r"custom_call @\S+", text))
    products = re.findall(r"stablehlo\.(?:dot_general|convolution).*", text)
    assert not [line for line in products if "HIGHEST" not in line]
    # Python's own numbers arrive as float64 scalars, and are rounded before they meet an array.
    assert not set(re.findall(r"tensor<[\dx]+x(?:f64|complex<f64>)>", text))
