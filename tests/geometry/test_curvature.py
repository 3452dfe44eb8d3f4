"""Hyperbolic spaces of any curvature: the scaling law, the Euclidean limit and derivatives."""

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from scipy.spatial.distance import cdist

import expjax as ej
from tests.geometry.oracles import compute_error

MODELS = [ej.Hyperbolic, pytest.param(ej.PoincareBall, marks=pytest.mark.slow)]
STEPS = np.random.default_rng(0).normal(size=(7, 4))
RADII = np.array([0.3, 1.0, 2.5])
RADIAL_FUNCTIONS = {
    "heat": lambda space: space.log_heat_kernel(0.7, RADII),
    "green": lambda space: space.log_green(0.4, RADII),
    "poisson": lambda space: space.log_poisson_kernel(0.7, RADII),
    "spherical": lambda space: space.spherical(1.3, RADII),
    "log_spherical": lambda space: space.sign_and_log_spherical(1.3, RADII)[1],
    "volume": lambda space: space.log_volume_density(RADII),
    "c_function": lambda space: space.log_c_function(RADII - 0.5j).real,
    "plancherel": lambda space: space.log_plancherel_density(RADII),
    "rho": lambda space: space.rho,
    "sample": lambda space: space.sample_distance(jax.random.key(0), RADII),
    "transform": lambda space: space.spherical_transform(lambda r: jnp.exp(-r * r), RADII).value,
    "inverse": lambda space: (
        space.inverse_spherical_transform(lambda lam: jnp.exp(-lam), RADII, cutoff=3.0).value
    ),
}


@pytest.mark.parametrize("curvature", [-1e-6, -0.3, -9.0])
def test_heat_kernel_of_h3_in_closed_form(curvature):
    t, r = 0.7, np.sqrt(-curvature) * RADII
    expected = np.log(r / np.sinh(r)) + curvature * t - RADII**2 / (4 * t)
    actual = ej.Hyperbolic(3, np.array(curvature)).log_heat_kernel(t, RADII)
    assert compute_error(actual, expected - 1.5 * np.log(4 * np.pi * t)) < 1e-14


@pytest.mark.slow
@pytest.mark.parametrize("name", RADIAL_FUNCTIONS)
def test_radial_functions_match_a_scaled_root_system(name):
    function = RADIAL_FUNCTIONS[name]
    traced = jax.jit(lambda curvature: function(ej.Hyperbolic(3, curvature)))(-0.36)
    assert compute_error(traced, function(ej.RankOne(2, root_length=0.6))) < 1e-11


@pytest.mark.parametrize("model", MODELS)
def test_points_and_kernels_obey_the_scaling_law(model):
    scale, unit, space = 0.6, model(4), model(4, -0.36)
    X, unit_X = space.from_tangent(STEPS), unit.from_tangent(scale * STEPS)
    assert compute_error(X, unit_X / scale) < 1e-14
    assert compute_error(space.distance(space.origin, X), np.linalg.norm(STEPS, axis=1)) < 1e-14
    expected = ej.HeatKernel(unit, 0.7 * scale**2)(unit_X)
    assert compute_error(ej.HeatKernel(space, 0.7)(X), expected) < 1e-14


@pytest.mark.slow
@pytest.mark.parametrize("model", MODELS)
def test_geodesics_and_diffusion_obey_the_scaling_law(model):
    scale, unit, space, key = 0.6, model(4), model(4, -0.36), jax.random.key(0)
    X = space.from_tangent(STEPS)
    v = space.log_map(X[0], X)
    assert compute_error(space.exp_map(X[0], v), X) < 1e-13
    assert compute_error(space.norm(X[0], v), space.distance(X[0], X)) < 1e-13
    expected = scale * unit.score(0.7 * scale**2, scale * X)
    assert compute_error(space.score(0.7, X), expected) < 1e-13
    expected = unit.sample_brownian(key, 0.7 * scale**2, scale * X) / scale
    assert compute_error(space.sample_brownian(key, 0.7, X), expected) < 1e-13
    expected = ej.MaternKernel(unit, 1.5, 2 * scale)(scale * X)
    assert compute_error(ej.MaternKernel(space, 1.5, 2)(X), expected) < 1e-13


def test_models_have_the_documented_coordinates():
    space = ej.Hyperbolic(4, -0.25)
    X = np.asarray(space.from_tangent(STEPS))
    assert compute_error((X[:, 1:] ** 2).sum(1) - X[:, 0] ** 2, -4) < 1e-14
    P = space.to_poincare(X)
    assert (
        compute_error(np.linalg.norm(P, axis=1), 2 * np.tanh(np.linalg.norm(STEPS, axis=1) / 4))
        < 1e-14
    )
    assert compute_error(space.from_poincare(P), X) < 1e-14
    assert ej.symmetric_space(space, "R^1").roots.rho_squared == pytest.approx(0.25 * 1.5**2)


@pytest.mark.slow
@pytest.mark.parametrize("model", MODELS)
@pytest.mark.parametrize(("dtype", "tolerance"), [(np.float64, 1e-11), (np.float32, 1e-5)])
def test_limit_of_zero_curvature_is_euclidean(model, dtype, tolerance):
    space, steps = model(4, -1e-13), np.random.default_rng(0).normal(size=(100, 4))
    X, r = space.from_tangent(steps.astype(dtype)), cdist(steps, steps)
    assert compute_error(ej.HeatKernel(space, 0.7)(X), np.exp(-r * r / 2.8)) < tolerance
    assert compute_error(ej.MaternKernel(space, 0.5, 2)(X), np.exp(-r / 2)) < 100 * tolerance


@pytest.mark.slow
def test_gradient_in_the_curvature():
    def compute_total(kernel):
        return kernel(kernel.space.from_tangent(STEPS)).sum()

    def build_kernel(curvature):
        return ej.MaternKernel(ej.Hyperbolic(4, np.array(curvature)), 1.5, 2.0)

    low, high = (compute_total(build_kernel(-0.3 + step)) for step in (-1e-5, 1e-5))
    gradient = jax.grad(compute_total)(build_kernel(-0.3))
    assert compute_error(gradient.space.curvature, (high - low) / 2e-5) < 1e-8


def test_only_an_array_curvature_is_a_constrained_leaf():
    assert jax.tree.leaves(ej.Hyperbolic(2, -0.5)) == []
    parameters, rebuild = ej.unconstrain(ej.HeatKernel(ej.Hyperbolic(2, np.array(-0.5)), 1.0))
    moved = rebuild(jax.tree.map(lambda leaf: leaf - 3, parameters))
    assert moved.space.curvature == pytest.approx(-0.5 * np.exp(-3))


@pytest.mark.parametrize("curvature", [0, 1.0, np.nan, -np.inf, np.array([-1.0, -2])])
def test_invalid_curvature_raises(curvature):
    with pytest.raises(ValueError, match="`curvature` must be a negative"):
        ej.PoincareBall(2, curvature)


def test_points_are_validated_at_the_curvature():
    with pytest.raises(ValueError, match="on the hyperboloid"):
        ej.Hyperbolic(2, -0.5).distance([1.0, 0, 0], [1.0, 0, 0])
    distances = jax.vmap(lambda each: ej.PoincareBall(2, each).distance([0.0, 0], [1.5, 0]))
    assert np.isnan(distances(np.array([-0.25, -1, 0, 1]))).tolist() == [False, True, True, True]
