"""Derivatives of a registered pose, against registering again."""

import equinox as eqx
import jax
import jax.numpy as jnp
import numpy as np
import pytest
from scenes import CENTER, TRUTH, camera, off, spine, xray

import jaxfluoro as jf

START = off((1, -1, 1), (2, -1, 2))


class Blend(jf.AbstractLeastSquares):
    """Compares the DRR with a blend of the X-ray and a shifted copy, which moves the optimum."""

    share: jax.Array

    def residuals(self, drr, fixed):
        image = fixed.image + self.share * (jnp.roll(fixed.image, 1, 0) - fixed.image)
        return jf.GradientNCC().residuals(
            drr, jf.GradientNCC().prepare(eqx.tree_at(lambda view: view.image, fixed, image))
        )


def height(view, **options):
    result = jf.register(spine(), view, START, search=None, **options)
    return result.pose.apply(TRUTH.inverse().apply(CENTER))[2]


def test_the_gradient_by_the_pixels_matches_differences():
    view = xray()
    change = jnp.roll(view.image, 1, 0) - view.image

    def by_pixels(image, **options):
        return height(jf.Xray(image, view.camera, view.mask), **options)

    slope = jnp.vdot(jax.grad(by_pixels)(view.image), change)
    # The default tolerance leaves 0.02 mm open, which is a tenth of the difference itself.
    exact = jf.GaussNewton(tolerance=0.001)
    ahead, behind = (by_pixels(view.image + step * change, solver=exact) for step in (0.1, -0.1))
    assert abs(slope) > 0.5 and float(slope) == pytest.approx(float(ahead - behind) / 0.2, rel=0.1)


def test_the_derivative_by_an_objectives_parameter_matches_differences():
    clean = jf.Xray(jf.render(spine(), camera(), TRUTH), camera())

    def by_share(share):
        return height(clean, objective=Blend(share))

    slope = jax.jvp(by_share, (jnp.float32(0.3),), (jnp.float32(1),))[1]
    ahead, behind = (by_share(jnp.float32(share)) for share in (0.4, 0.2))
    assert abs(slope) > 0.5 and float(slope) == pytest.approx(float(ahead - behind) / 0.2, rel=0.1)


def test_derivatives_that_are_not_supported_say_so():
    view = xray()

    def score(image):
        return jf.register(spine(), jf.Xray(image, view.camera), START, search=None).score

    def by_voxels(voxels):
        ready = eqx.tree_at(lambda ready: ready.voxels, spine(), voxels)
        return jf.register(ready, view, START, search=None).pose.shift[0]

    def by_camera(matrix):
        return height(view.with_camera(jf.Camera(matrix, (128, 128))))

    def brightness(twist):
        return jf.render(spine(), camera(), TRUTH.perturb(twist)).mean()

    def tracked(image):
        return jf.track(spine(), [jf.Xray(image, view.camera)], START).pose.shift.sum()

    for derivative, point, message in [
        (jax.grad(score), view.image, "only the pose"),
        (jax.grad(by_voxels), spine().voxels, "not by the volume"),
        (jax.grad(by_camera), view.camera.matrix, "the cameras"),
        (jax.hessian(brightness), np.zeros(6, np.float32), "second derivatives"),
        (jax.jacfwd(jax.jacfwd(brightness)), np.zeros(6, np.float32), "second derivatives"),
        (jax.grad(tracked), view.image, "track has no derivative"),
    ]:
        with pytest.raises(NotImplementedError, match=message):
            derivative(point)
