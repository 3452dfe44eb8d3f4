"""Exponential and logarithmic maps of matrices, and Fréchet means."""

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from pyriemann.geometry.mean import mean_riemann
from scipy import linalg

import expjax as ej
from tests.geometry.oracles import compute_error

MATRIX_SPACES = [ej.SPD(3), pytest.param(ej.HPD(3), marks=pytest.mark.slow)]


def sample_points(space, count, scale=1.0, dtype=np.float64):
    steps = scale * np.random.default_rng(0).normal(size=(count, space.dimension))
    return np.asarray(space.from_tangent(steps.astype(dtype))), steps


@pytest.mark.parametrize("space", MATRIX_SPACES)
def test_matrix_maps_against_scipy(space):
    X, steps = sample_points(space, 4)
    v = np.asarray(space.log_map(X[0], X))
    assert (
        compute_error(abs(v - [X[0] @ linalg.logm(np.linalg.solve(X[0], x)) for x in X]), 0) < 1e-11
    )
    assert compute_error(abs(space.exp_map(X[0], v) - X), 0) < 1e-11
    assert compute_error(space.norm(X[0], v), space.distance(X[0], X)) < 1e-12
    assert compute_error(space.distance(space.origin, X), np.linalg.norm(steps, axis=1)) < 1e-13
    assert compute_error(abs(space.from_tangent(linalg.logm(X[1])) - X[1]), 0) < 1e-12


@pytest.mark.slow
@pytest.mark.parametrize("space", MATRIX_SPACES)
@pytest.mark.parametrize("scale", [0, 1])
def test_matrix_derivatives_also_at_repeated_eigenvalues(space, scale):
    start, direction = np.random.default_rng(0).normal(size=(2, 2, space.dimension))
    weights = np.arange(9.0).reshape(3, 3)

    def compute_total(step):
        x, y = space.from_tangent(scale * start + step * direction)
        v = space.log_map(x, y)
        result = space.exp_map(x, v / 3) + v
        return (weights * (result.real + result.imag)).sum()

    value_and_gradient = jax.jit(jax.value_and_grad(compute_total))
    difference = (value_and_gradient(1e-5)[0] - value_and_gradient(-1e-5)[0]) / 2e-5
    assert compute_error(value_and_gradient(0.0)[1], difference) < 1e-6


@pytest.mark.parametrize("space", MATRIX_SPACES)
def test_frechet_mean_against_pyriemann(space):
    X, weights = sample_points(space, 4)[0], np.array([1.0, 2, 0, 5])
    expected = mean_riemann(X, sample_weight=weights, tol=1e-14, maxiter=500)
    assert space.distance(space.frechet_mean(X, weights), expected) < 1e-10


@pytest.mark.slow
@pytest.mark.parametrize(
    ("space", "scale", "dtype", "tolerance"),
    [
        (ej.Hyperbolic(3, -0.3), 8, np.float64, 1e-9),
        (ej.Hyperbolic(2), 2.5, np.float32, 1e-4),
        (ej.PoincareBall(5), 1, np.float64, 1e-13),
        (ej.SPD(6), 2, np.float64, 1e-9),
        (ej.SPD(6), 0.8, np.float32, 1e-4),
    ],
)
def test_frechet_mean_is_stationary(space, scale, dtype, tolerance):
    X, _ = sample_points(space, 30, scale, dtype)
    mean = space.frechet_mean(X)
    assert mean.dtype == dtype
    assert space.norm(mean, space.log_map(mean, X).mean(0)) < tolerance


@pytest.mark.slow
@pytest.mark.parametrize("space", [ej.Hyperbolic(3, -0.5), ej.SPD(2)])
def test_frechet_mean_of_two_points_and_its_gradient(space):
    def compute_total(steps, fraction, is_closed_form):
        X = space.from_tangent(steps)
        if is_closed_form:
            return space.exp_map(X[0], fraction * space.log_map(X[0], X[1])).sum()
        return space.frechet_mean(X, jnp.stack([1 - fraction, fraction])).sum()

    function = jax.jit(jax.value_and_grad(compute_total, (0, 1)), static_argnums=2)
    results = (function(sample_points(space, 2)[1], 0.3, flag) for flag in (False, True))
    assert max(jax.tree.leaves(jax.tree.map(compute_error, *results))) < 1e-11


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda space: space.exp_map(np.eye(2), [[0, 1], [0, 0]]), "conjugate transpose"),
        (lambda space: space.from_tangent(np.ones(4)), r"shape \[..., 3\] or \[..., 2, 2\]"),
        (lambda space: space.frechet_mean(np.eye(2)), r"`X` must have shape \[points, 2, 2\]"),
        (lambda space: space.frechet_mean([np.eye(2)], [1, 1]), "`weights` has 2 entries"),
        (lambda space: space.frechet_mean([np.eye(2)], [-1]), "`weights` must be"),
    ],
)
def test_invalid_input_raises(call, message):
    with pytest.raises(ValueError, match=message):
        call(ej.SPD(2))


@pytest.mark.parametrize("size", [4, 16, 64])
def test_average_referenced_covariances_stored_in_float32_are_rejected(size):
    signals = np.random.default_rng(0).normal(size=(20, size, 300))
    signals -= signals.mean(1, keepdims=True)
    stored = np.float32(signals @ signals.mT)
    for x in [*stored, *np.float64(stored)]:
        with pytest.raises(ValueError, match="share a null space"):
            ej.SPD(size).distance(x, x)
    if size == 4:
        assert np.isnan(jax.jit(ej.SPD(size).distance)(np.float64(stored), np.eye(size))).all()
