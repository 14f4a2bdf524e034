import jax
import numpy as np
import pytest
import trimesh
import xraydb
from numpy.testing import assert_allclose

import jaxfluoro as jf
from jaxfluoro.meshes.solid import voxelize
from jaxfluoro.projection.materials import MATERIALS, attenuation_of
from jaxfluoro.projection.tissues import render_materials


def per_mm(formula, density, kev):
    return xraydb.material_mu(formula, 1000 * np.asarray(kev, float), density) / 10


# By chemical formula. The contrast is a liter: 0.92 mol of iohexol and 36.1 mol of water.
FORMULAS = {
    "water": ("H2O", 1.0),
    "iodine": ("(C19H26I3N3O9)0.9193(H2O)36.14", 1.406),
    "tantalum": ("Ta", 16.65),
    "titanium": ("Ti1.880Al0.2224V0.0785", 4.43),
    "metal": ("Co1.120Cr0.5385Mo0.0625", 8.3),
    "PEEK": ("C19H12O3", 1.3),
    "PMMA cement": ("(C5H8O2)0.899(BaSO4)0.04285", 1.28),
}


@pytest.mark.parametrize("name", FORMULAS)
def test_attenuations_are_those_where_water_has_its_own(name):
    assert attenuation_of("water") == pytest.approx(0.02, rel=1e-5)
    assert attenuation_of(name) == pytest.approx(per_mm(*FORMULAS[name], [64.02])[0], rel=0.002)


def test_compositions_are_whole_and_bad_materials_are_refused():
    assert_allclose([sum(each.elements.values()) for each in MATERIALS.values()], 100, atol=0.02)
    assert attenuation_of(0.3) == 0.3
    for bad in ("unobtainium", -1.0, np.nan):
        with pytest.raises(ValueError, match="material"):
            attenuation_of(bad)
    with pytest.raises(ValueError, match="one shape"):
        jf.Detector()({"water": np.zeros((4, 4)), "bone": np.zeros((4, 5))}, key=None)


def test_each_material_hardens_the_beam_as_a_fine_spectrum_does():
    names, kvps = ["water", "iodine", "tantalum", "titanium"], np.array([50, 70, 120], np.float32)
    mm = np.array([[300, 0, 0, 0], [0, 5, 0, 0], [0, 0, 0.3, 0], [0, 0, 0, 6], [150, 2, 0.1, 3]])
    drrs = {name: mm[:, i] * attenuation_of(name) for i, name in enumerate(names)}
    found = jax.jit(jax.vmap(lambda kvp: jf.Detector(kvp).transmission(drrs)))(kvps)
    kev = np.arange(20.01, 120, 0.02)
    curves = np.array([per_mm(*FORMULAS[name], kev) for name in names])
    energy = np.maximum(kvps[:, None] - kev, 0) * np.exp(-15 * curves[0])
    exact = energy @ np.exp(-mm @ curves).T / energy.sum(1, keepdims=True)
    assert_allclose(np.log(found), np.log(exact), rtol=0.002)


def test_a_screw_in_a_cts_xray_has_a_gradient_by_its_pose():
    camera = jf.Camera.from_matrix(
        np.array([[1000, 0, 15.5, 15500], [0, 1000, 15.5, 15500], [0, 0, 1, 1000.0]]), (32, 32)
    )
    hu = np.broadcast_to(np.repeat([-1000, 50, 800, 3000], 2)[:, None, None], (8, 8, 8))
    matrix = np.diag([4.0, 4, 4, 1])
    matrix[:3, 3] = -14
    ct = jf.Volume(hu, matrix)
    body = render_materials(ct, camera)
    assert_allclose(body["water"] + body["bone"], jf.render(ct, camera), atol=1e-5)
    assert body["bone"][16, 11] == 0 and body["water"][16, 28] == 0
    assert 0.4 < body["bone"][16, 20] / (32 * 0.036) < 0.8

    rod = trimesh.creation.cylinder(3, segment=[(-8, -4, -3), (8, 4, 3)])
    screw = voxelize(rod.vertices, rod.faces, "titanium", voxel_size=1.0)
    weights = np.sin(np.arange(32) / 4)[:, None] + np.cos(np.arange(32) / 5 + 1)

    @jax.jit
    @jax.value_and_grad
    def loss(twist):
        drr = jf.render(screw, camera, jf.Pose.identity().perturb(twist, np.zeros(3)))
        return (weights * jf.Detector().transmission(body | {"titanium": drr})).sum()

    twist, steps = np.float32([0.1, 0.2, 0.3, 1, 2, 3]), np.float32([0.01] * 3 + [0.05] * 3)
    changes = np.array([loss(twist + s)[0] - loss(twist - s)[0] for s in np.diag(steps)]) / 2
    assert_allclose(loss(twist)[1] * steps, changes, atol=0.02 * np.abs(changes).max())
