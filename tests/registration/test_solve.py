"""The solve loop, on unknowns and terms of its own as well as on a rigid pose."""

import equinox as eqx
import jax
import jax.numpy as jnp
import numpy as np
import optax
import pytest
from scenes import TRUTH, camera, mrpd, off, spine, xray

import jaxfluoro as jf
from jaxfluoro.registration.job import checked_job
from jaxfluoro.registration.problem import Problem, prepared
from jaxfluoro.registration.pyramid import level_of
from jaxfluoro.registration.solve import descend_from
from jaxfluoro.registration.solvers import Step
from jaxfluoro.registration.terms.base import AbstractTerm, Linearization
from jaxfluoro.registration.terms.image import ImageTerm
from jaxfluoro.registration.unknowns import AbstractUnknowns

NEAR = off((4, -3, 4), (7, -9, 6))


class PrincipalPoint(AbstractUnknowns):
    """Two unknowns, which are no pose: how far the image has slipped, in (rows, columns)."""

    volume: object

    @property
    def size(self):
        return 2

    def move(self, values, step):
        return values + step

    def place(self, values, view):
        return view.camera.crop(values / view.step, view.camera.shape), TRUTH


class Spring(AbstractTerm):
    """`stiffness / 2 * |values - rest|^2`, whose Hessian is claimed `claimed` times as large."""

    rest: jax.Array
    stiffness: float
    claimed: float = 1.0

    def loss(self, unknowns, values, level, fixed):
        return self.stiffness / 2 * jnp.sum((values - self.rest) ** 2)

    def linearize(self, unknowns, values, tangents, level, fixed):
        gradient = self.stiffness * tangents @ (values - self.rest)
        hessian = self.claimed * self.stiffness * tangents @ tangents.T
        return Linearization(self.loss(unknowns, values, level, fixed), gradient, hessian)


@eqx.filter_jit
def slip(job, scene, terms, solver):
    level = level_of(scene.views, scene.center)
    problem = Problem(PrincipalPoint(job.volume), tuple(terms), prepared(terms, level))
    return descend_from(problem, solver, jnp.zeros(2))


def solve_for_slip(terms, solver):
    slipped = jf.Xray(jf.render(spine(), camera().crop((1.5, -1), (128, 128)), TRUTH), camera())
    job = checked_job(spine())
    return slip(job, job.scene([slipped], TRUTH, 128), terms, solver)


@pytest.mark.parametrize(
    "solver", [jf.GaussNewton(), jf.HillClimbing(tolerance=0.02), jf.Optax(optax.adam(0.2))]
)
def test_each_solver_minimizes_a_sum_of_terms_over_two_unknowns(solver):
    springs = [Spring(jnp.array([2.0, 0]), 1.0), Spring(jnp.array([-2.0, 4]), 3.0)]
    np.testing.assert_allclose(solve_for_slip(springs, solver).values, (-1, 3), atol=0.05)


def test_an_image_term_can_solve_for_a_cameras_principal_point():
    terms = [ImageTerm(jf.NCC()), Spring(jnp.zeros(2), 1e-8)]
    np.testing.assert_allclose(solve_for_slip(terms, jf.GaussNewton()).values, (1.5, -1), atol=0.03)


def test_a_step_that_raises_the_loss_is_rejected():
    # With a tenth of the true curvature, the first step would end nine times as far off.
    terms, solver = [Spring(jnp.array([0.3, 0]), 1.0, 0.1)], jf.GaussNewton(30, 0.01, 10.0)
    found = solve_for_slip(terms, solver)
    losses = found.trace.losses[: found.trace.length]
    assert losses[1] == losses[0] and (np.diff(losses) <= 0).all()
    np.testing.assert_allclose(found.values, (0.3, 0), atol=0.01)


class Onward(jf.AbstractSolver):
    stride: float
    is_done: bool
    max_steps: int = 3

    def init(self, problem, pose):
        return ()

    def step(self, problem, pose, state):
        moved = problem.move(pose, jnp.float32([self.stride, 0]))
        return Step(moved, problem.loss(pose), state, jnp.array(self.is_done))


@pytest.mark.parametrize(
    ("solver", "best", "steps"),
    [
        (Onward(2, False), 4, 3),
        (Onward(1, False), 3, 3),
        (Onward(3, True), 3, 1),
        (Onward(9, True), 0, 1),
    ],
)
def test_a_users_solver_ends_at_the_best_of_all_its_steps(solver, best, steps):
    found = solve_for_slip([Spring(jnp.array([3.2, 0]), 1.0)], solver)
    np.testing.assert_allclose(found.values, (best, 0), atol=1e-5)
    assert found.trace.length == steps


def test_a_refinement_that_coarse_pyramid_levels_mislead_ends_no_worse_than_its_start():
    class Misleading(jf.AbstractLeastSquares):
        def prepare(self, view):
            # At the coarse pyramid levels the X-ray lies a vertebra away.
            image = jnp.roll(view.image, 5 * (len(view.image) == 48), 0)
            return jf.LocalNCC().prepare(eqx.tree_at(lambda view: view.image, view, image))

        def loss(self, drr, fixed):
            return jf.LocalNCC().loss(drr, fixed)

        def residuals(self, drr, fixed):
            return jf.LocalNCC().residuals(drr, fixed)

    result = jf.register(spine(), xray(), TRUTH, search=None, objective=Misleading())
    assert result.ok and mrpd(result.pose) < 0.15
    assert set(result.history.trimmed().levels.tolist()) == {128}


def test_gauss_newton_minimizes_a_sum_and_is_its_default():
    both = jf.WeightedSum((1.0, jf.LocalNCC()), (0.5, jf.GradientNCC()))
    result = jf.register(spine(), xray(), NEAR, search=None, objective=both)
    named = jf.register(spine(), xray(), NEAR, search=None, objective=both, solver=jf.GaussNewton())
    assert result.ok and mrpd(result.pose) < 0.2
    np.testing.assert_array_equal(result.pose.matrix, named.pose.matrix)


def test_jit_takes_any_objective_or_solver():
    view = checked_job(spine()).scene([xray()], TRUTH, 64).views
    view = jax.tree.map(lambda leaf: leaf[0], view)
    prior = jf.Prior.from_images(view.image, view.image)
    objective = jf.WeightedSum(
        (1.0, jf.LocalNCC(detail=1.5)),
        (0.5, jf.MutualInformation(bins=16, parzen=False)),
        (0.5, jf.WithPrior(prior, jf.PatternIntensity(radius=2), mapping="exact")),
    )

    def loss(objective, solvers, view):
        assert [solver.max_steps for solver in solvers] == [30, 40, 100]
        return objective.loss(jnp.roll(view.image, 1, 0), objective.prepare(view))

    arguments = objective, (jf.GaussNewton(), jf.HillClimbing(), jf.Optax(optax.adam(1))), view
    np.testing.assert_allclose(jax.jit(loss)(*arguments), eqx.filter_jit(loss)(*arguments), 1e-4)
