"""Distances and kernels on positive definite matrices."""

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from scipy import linalg, special

import expjax as ej
from tests.geometry.oracles import compute_error

pytestmark = pytest.mark.slow

SPD3 = ej.SPD(3)


def sample_normal(space, *shape, seed=0):
    real, imaginary = np.random.default_rng(seed).normal(size=(2, *shape))
    return real + 1j * imaginary if isinstance(space, ej.HPD) else real


def sample_covariances(space, count, seed=0, samples=3):
    size = space.rank
    data = sample_normal(space, count, size, samples * size, seed=seed)
    return data @ data.conj().mT / (samples * size)


@pytest.mark.parametrize("space", [ej.SPD(1), ej.SPD(2), SPD3, ej.HPD(4), ej.SPD(9), ej.SPD(13)])
def test_log_eigenvalues_against_scipy(space):
    X, Y = sample_covariances(space, 4), sample_covariances(space, 5, seed=1)
    expected = np.log([[linalg.eigvalsh(y, x)[::-1] for y in Y] for x in X])
    assert compute_error(space.log_eigenvalues(X[:, None], Y), expected) < 1e-13


def test_distances_are_accurate_at_extreme_scales():
    X, units = sample_covariances(SPD3, 1)[0], np.array([1e-40, 1, 1e60])
    assert SPD3.distance(X, X) == 0
    root = linalg.sqrtm(X)
    near = root @ linalg.expm(1e-9 * np.array([[0, 1, 0], [1, 0, 0], [0, 0, 0.0]])) @ root
    assert SPD3.distance(X, near) == pytest.approx(2**0.5 * 1e-9, rel=1e-5)
    assert SPD3.distance(1e-200 * X, 1e200 * X) == pytest.approx(3**0.5 * 400 * np.log(10))

    # With such units, the eigenvalues are the pivots of Cholesky's method, largest first.
    graded, order = X * np.outer(units, units), np.ix_([2, 1, 0], [2, 1, 0])
    pivots = 2 * np.log(np.diag(np.linalg.cholesky(graded[order])))
    assert compute_error(SPD3.log_eigenvalues(np.eye(3), graded), pivots) < 1e-14


@pytest.mark.parametrize("space", [SPD3, ej.HPD(3), ej.SPD(4)])
def test_heat_gram_is_invariant_positive_definite_and_matches_radial_function(space):
    X, A, kernel = (
        sample_covariances(space, 60),
        sample_normal(space, space.rank, space.rank),
        ej.HeatKernel(space, 1.5),
    )
    gram = np.asarray(kernel(X))
    assert (gram == gram.T).all() and (np.diag(gram) == 1).all()
    assert compute_error(kernel(A @ X @ A.conj().T), gram) < 1e-11
    assert compute_error(kernel(np.linalg.inv(X)), gram) < 1e-10
    assert np.linalg.eigvalsh(gram)[0] > 0

    radial = space.log_heat_kernel(1.5, space.log_eigenvalues(X[:7, None], X))
    assert compute_error(kernel.log(X[:7], X), radial - radial[0, 0]) < 1e-12
    assert compute_error(kernel(X[:7], X), gram[:7]) < 1e-12


@pytest.mark.parametrize("count", [0, 1, 2, 5])
def test_symmetric_gram_equals_cross_gram_at_small_sizes(count):
    X, kernel = sample_covariances(ej.SPD(2), count), ej.HeatKernel(ej.SPD(2), 0.7)
    np.testing.assert_allclose(kernel(X), kernel(X, X.copy()), rtol=1e-13)


@pytest.mark.parametrize("n", [4, 10])
@pytest.mark.parametrize("samples", [10, 1000])
def test_least_squares_gram_eigenvalues_exceed_negative_jitter(n, samples):
    X = sample_covariances(ej.SPD(n), 300, samples=samples)
    for t in 0.1, 1.0, 10.0, 100.0:
        assert np.linalg.eigvalsh(ej.HeatKernel(ej.SPD(n), t)(X))[0] > -1e-6


def test_matern_on_hpd_equals_euclidean_matern_times_phi0():
    space, nu = ej.HPD(3), 0.8
    X = sample_covariances(space, 12)
    H = np.asarray(space.log_eigenvalues(X[0], X[1:]))
    heights = H @ space.roots.positive.T
    log_phi0 = np.log(heights / np.sinh(heights)).sum(1)
    # The last two reach, and pass, the sharpest peak that is integrated.
    for lengthscale in 1.7, 1e-3, 2e-6, 1e-8:
        z = np.sqrt(2 * nu) * np.linalg.norm(H, axis=1) / lengthscale
        euclidean = np.log(2 * (z / 2) ** nu * special.kve(nu, z) / special.gamma(nu)) - z
        logs = ej.MaternKernel(space, nu, lengthscale).log(X)
        assert compute_error(logs[0, 1:], euclidean + log_phi0) < 1e-12


def compute_log_matern_from_heat(space, nu, lengthscale, X):
    """Of the first matrix with each. Before the first time, the terms are a geometric series."""
    t = np.exp(np.arange(-45, 12, 0.1))[:, None]
    log_heat = space.log_heat_kernel(t, space.log_eigenvalues(X[0], X))
    log_weights = (nu + space.dimension / 2) * np.log(t) - 2 * nu * t / lengthscale**2
    terms = np.array(log_heat + log_weights + space.roots.rho_squared * t)
    terms[0] -= np.log(-np.expm1(-0.1 * nu))
    mixture = special.logsumexp(terms, 0)
    return mixture - mixture[0]


@pytest.mark.parametrize("space", [SPD3, ej.SPD(5)])
def test_matern_is_a_mixture_of_heat_kernels(space):
    X = sample_covariances(space, 6)
    for last in X[-1].copy(), np.diag(np.geomspace(1e-30, 1e30, space.rank)):
        X[-1] = last
        logs = ej.MaternKernel(space, 1.5, 2.0).log(X)[0]
        assert compute_error(logs, compute_log_matern_from_heat(space, 1.5, 2.0, X)) < 1e-11


def test_matern_with_minimum_nu_on_large_matrices():
    space = ej.SPD(8)
    X = sample_covariances(space, 3)
    logs = ej.MaternKernel(space, 0.01, 1.0).log(X)[0]
    assert compute_error(logs, compute_log_matern_from_heat(space, 0.01, 1.0, X)) < 1e-11


def test_matern_and_its_gradient_in_float32():
    def compute_total(kernel, X):
        return kernel.log(X).sum()

    X, kernel = sample_covariances(SPD3, 6), ej.MaternKernel(SPD3, 1.5, 2.0)
    narrow, wide = (
        jax.value_and_grad(compute_total, (0, 1))(kernel, x) for x in (np.float32(X), X)
    )
    assert max(jax.tree.leaves(jax.tree.map(compute_error, narrow, wide))) < 2e-5


def test_value_is_independent_of_batch_range():
    random = np.random.default_rng(0)
    t, H = np.geomspace(1e-2, 1e4, 50), random.uniform(-4.5, 4.5, (50, 3))
    near, H[0] = np.asarray(SPD3.log_heat_kernel(t, H.copy())), [90, 0, 0]
    assert compute_error(near[1:], SPD3.log_heat_kernel(t, H)[1:]) < 1e-13


@pytest.mark.parametrize(
    "kernel",
    [
        ej.HeatKernel(SPD3, 0.8),
        ej.MaternKernel(ej.SPD(2), 2.5, 1.0),
        ej.MaternKernel(SPD3, 2.5, 1.0),
        ej.HeatKernel(ej.SPD(4), 0.8),
        ej.HeatKernel(ej.HPD(3), 0.8),
    ],
)
def test_gradients_at_equal_matrices_and_repeated_eigenvalues(kernel):
    space, size = kernel.space, kernel.space.rank
    spike, other = np.diag([5.0] + [1] * (size - 1)), sample_covariances(space, 1)[0]
    X = np.stack([np.eye(size), np.eye(size), 2 * np.eye(size), spike, other])
    direction, weights = sample_covariances(space, 5, seed=2), np.arange(25.0).reshape(5, 5)

    def compute_total(step):
        moved = jax.tree.map(lambda leaf: leaf + step, kernel)
        return (weights * moved(X + step.astype(X.dtype) * direction)).sum()

    along = jax.jit(compute_total)
    difference = (along(jnp.array(1e-5)) - along(jnp.array(-1e-5))) / 2e-5
    assert jax.jit(jax.grad(compute_total))(jnp.array(0.0)) == pytest.approx(
        float(difference), rel=1e-7
    )


def test_distance_gradient_matches_closed_form():
    X, Y = sample_covariances(SPD3, 2)
    assert (jax.grad(SPD3.distance)(X, X) == 0).all()
    inverse = np.linalg.inv(Y)
    expected = 2 * linalg.logm(np.linalg.solve(X, Y)) @ inverse
    assert compute_error(jax.grad(SPD3.squared_distance, 1)(X, Y), expected) < 1e-12


def test_second_derivatives_are_correct_or_nan():
    space, X = ej.SPD(2), np.array([[2.0, 1], [1, 3]])
    direction = np.array([[0.3, 1], [1, -0.5]])

    def compute_squared_distance(step, start):
        return space.squared_distance(X, start + step * direction)

    slope, second_derivative = (
        jax.jit(jax.grad(compute_squared_distance)),
        jax.jit(jax.hessian(compute_squared_distance)),
    )
    difference = (slope(1e-5, np.eye(2)) - slope(-1e-5, np.eye(2))) / 2e-5
    assert compute_error(second_derivative(0.0, np.eye(2)), difference) < 1e-8
    assert np.isnan(second_derivative(0.0, 2 * X))


def test_float32_vmap_over_time_matches_float64():
    X, t = sample_covariances(SPD3, 30), np.array([0.1, 1, 10])
    swept = jax.vmap(lambda t: ej.HeatKernel(SPD3, t)(np.float32(X)))(np.float32(t))
    assert swept.dtype == np.float32
    assert compute_error(swept, [ej.HeatKernel(SPD3, time)(X) for time in t]) < 1e-5


INVALID_MATRICES = {
    "negative eigenvalue": np.diag([1.0, -1, 1]),
    "singular in float64": np.outer([1.0, 2, 3], [1, 2, 3])
    + np.outer([0.1, 0.7, 0], [0.1, 0.7, 0]),
    "must be symmetric": np.triu(np.ones((3, 3))),
    "must be finite": np.diag([1, np.nan, 1]),
}


@pytest.mark.parametrize("cause", INVALID_MATRICES)
def test_error_names_the_first_invalid_matrix(cause):
    X, kernel = sample_covariances(SPD3, 9), ej.HeatKernel(SPD3, 1.0)
    X[3], X[5:] = INVALID_MATRICES[cause], list(INVALID_MATRICES.values())
    with pytest.raises(ValueError, match=rf"(?s)`X\[3\]` is .*{cause}"):
        kernel(X)
    bad = np.isin(np.arange(9), [3, 5, 6, 7, 8])
    assert (np.isnan(jax.jit(type(kernel).__call__)(kernel, X)) == (bad[:, None] | bad)).all()


def test_invalid_shape_or_dtype_raises():
    hermitian = sample_covariances(ej.HPD(3), 1)[0]
    with pytest.raises(ValueError, match=r"must have shape \[..., 3, 3\], but has \(2, 2\)"):
        SPD3.distance(np.eye(3), np.eye(2))
    with pytest.raises(ValueError, match="`y` must hold real numbers"):
        SPD3.distance(np.eye(3), hermitian)
    with pytest.raises(ValueError, match=r"(?s)`x` is .*j.* must be Hermitian"):
        ej.HPD(3).distance(hermitian + 1j, np.eye(3))
    with pytest.raises(NotImplementedError, match=r"on SPD\(40\).*log_heat_envelope"):
        ej.HeatKernel(ej.SPD(40), 1.0)(np.eye(40))
