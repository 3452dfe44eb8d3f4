"""Affine estimators and parametric families."""

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from scipy.special import softmax

import expjax as ej

N, P = 24, 5
RANDOM = np.random.default_rng(0)
X = RANDOM.normal(size=(N, P))
TRUTH = X @ [1, 0.5, 0.2, 0, 0]
Y = TRUTH + 0.8 * RANDOM.normal(size=N)
NOISE = ej.GaussianNoise(0.8)
PENALTIES = np.geomspace(0.1, 100, P)


def build_ridge():
    matrices = [X @ np.linalg.solve(X.T @ X + p * np.eye(P), X.T) for p in PENALTIES]
    return ej.RidgePath(X, PENALTIES), np.array(matrices), np.zeros((N, P)), 8


def build_nested():
    matrices = [X[:, :k] @ np.linalg.pinv(X[:, :k]) for k in range(1, P + 1)]
    return ej.Projections(X * [1, 1e-9, 1e9, 1, 1]), np.array(matrices), np.zeros((N, P)), 4


def build_arbitrary():
    random = np.random.default_rng(1)
    matrices = build_ridge()[1] + 0.03 * random.normal(size=(P, N, N))
    offsets = 0.1 * random.normal(size=(N, P))
    return ej.Smoothers(matrices, offsets), matrices, offsets, 8


@pytest.mark.parametrize("build", [build_ridge, build_nested, build_arbitrary])
def test_affine_weights_and_divergence(build):
    family, matrices, offsets, ratio = build()
    members = (matrices @ Y).T + offsets
    risks = ((members - Y[:, None]) ** 2).sum(0) + 2 * 0.64 * np.trace(matrices, axis1=1, axis2=2)
    fit = ej.affine_ewa(family, Y, NOISE)
    np.testing.assert_allclose(fit.weights, softmax(-risks / (ratio * 0.64)), atol=1e-10)
    np.testing.assert_allclose(fit.fitted, members @ fit.weights, atol=1e-10)
    divergence = np.trace(jax.jacfwd(lambda y: ej.affine_ewa(family, y, NOISE).fitted)(Y))
    assert fit.sure == pytest.approx(((Y - fit.fitted) ** 2).sum() + (2 * divergence - N) * 0.64)
    assert fit.guarantee.holds == (build is not build_arbitrary)


@pytest.mark.parametrize("build", [build_ridge, build_nested])
def test_affine_oracle_inequality(build):
    family, matrices, _, _ = build()
    responses = TRUTH + 0.8 * np.random.default_rng(2).normal(size=(2000, N))
    fits = jax.vmap(lambda y: ej.affine_ewa(family, y, NOISE))(responses)
    risks = ((matrices @ TRUTH - TRUTH) ** 2).sum(1) + 0.64 * (matrices**2).sum((1, 2))
    risk = ((np.asarray(fits.fitted) - TRUTH) ** 2).sum(1).mean()
    assert risk <= (risks + np.asarray(fits.guarantee.remainders[0])).min()


def test_affine_prediction_and_estimated_noise_in_float32():
    fit = ej.affine_ewa(ej.RidgePath(X.astype("f")), Y.astype("f"))
    assert fit.fitted.dtype == np.float32
    np.testing.assert_allclose(fit.predict(X[:4]), fit.fitted[:4], atol=1e-5)
    residual_sum = np.linalg.lstsq(X, Y)[1][0]
    assert fit.noise.sigma == pytest.approx((residual_sum / (N - P)) ** 0.5, rel=0.05)
    assert fit.noise_estimated
    assert not fit.guarantee.holds


def test_duplicate_columns_count_once():
    family = ej.Projections(X[:, [0, 0, 1, 1, 2]])
    np.testing.assert_allclose(family.traces, [1, 1, 2, 2, 3])


def test_chosen_columns_against_least_squares():
    supports = np.array([[1, 0, 1, 0, 0], [0, 0, 0, 1, 1]])
    coefficients = ej.Projections(X, supports).coefficients(Y)
    for support, found in zip(supports, coefficients.T, strict=True):
        np.testing.assert_allclose(found, np.linalg.lstsq(X * support, Y)[0], atol=1e-12)


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda: ej.RidgePath(X, [1, -1]), r"`penalties\[1\]` is -1"),
        (lambda: ej.Projections(X, [[0, 1]]), "mask of shape"),
        (lambda: ej.Projections(X, [range(P)]), "true or false"),
        (lambda: ej.Projections(X, [[0.5] * P]), "true or false"),
        (lambda: ej.quadrature_ewa(np.multiply, 1, Y, [1.0], [-1]), "`weights` must be"),
        (lambda: ej.Smoothers(np.ones((2, 3, 4))), "4 columns"),
        (lambda: ej.affine_ewa(ej.Projections(X), Y[1:]), "24 rows, but `y` has 23"),
        (lambda: ej.affine_ewa(X, Y), "RidgePath"),
        (lambda: ej.affine_ewa(ej.Projections(X), Y, ej.LaplaceNoise(1)), "GaussianNoise"),
    ],
)
def test_invalid_family_raises_with_its_name(call, message):
    with pytest.raises((ValueError, TypeError), match=message):
        call()


def evaluate_line(parameters, x):
    return parameters["slope"] * x


def compute_conjugate_posterior():
    """Of the slope, under a standard normal prior and at temperature 4σ²."""
    precision = 1 + 2 * X[:, 0] @ X[:, 0] / 2.56
    return 2 * X[:, 0] @ Y / 2.56 / precision, 1 / precision


def test_quadrature_against_the_conjugate_posterior():
    nodes = np.linspace(-6, 6, 200)
    fit = ej.quadrature_ewa(
        evaluate_line, X[:, 0], Y, {"slope": nodes}, np.exp(-(nodes**2) / 2), NOISE
    )
    mean, variance = compute_conjugate_posterior()
    assert fit.converged
    assert fit.mean_parameters["slope"] == pytest.approx(mean)
    assert fit.degrees_of_freedom == pytest.approx(2 * variance * X[:, 0] @ X[:, 0] / 2.56)
    np.testing.assert_allclose(fit.predict(np.array([1.0, 2.0])), [mean, 2 * mean])
    with pytest.warns(ej.ConvergenceWarning, match="effective_sample_size"):
        assert not ej.quadrature_ewa(
            evaluate_line, X[:, 0], Y, {"slope": 20 * nodes}, None, NOISE
        ).converged


@pytest.mark.parametrize("centre", [0.0, 1.0])
@pytest.mark.slow
def test_importance_sampling_reports_its_true_error(centre):
    def fit_from_key(key):
        return ej.sampled_ewa(
            evaluate_line,
            jnp.asarray(X[:, 0]),
            Y,
            lambda key: {"slope": centre + jax.random.normal(key)},
            key,
            draws=1000,
            log_ratio=(lambda parameters: -centre * parameters["slope"]) if centre else None,
            noise=NOISE,
        )

    fits = jax.jit(jax.vmap(fit_from_key))(jax.random.split(jax.random.key(0), 200))
    scores = (
        fits.fitted[:, 0] - compute_conjugate_posterior()[0] * X[0, 0]
    ) / fits.monte_carlo_error[:, 0]
    assert abs(scores.mean()) < 0.25
    assert 0.85 < scores.std() < 1.15
    slopes = fits.mean_parameters["slope"]
    np.testing.assert_allclose(slopes * X[0, 0], fits.fitted[:, 0])
    np.testing.assert_allclose(fits.predict(X[:1, 0]), fits.fitted[:, :1])
    assert 100 < fits.effective_sample_size.min() <= fits.effective_sample_size.max() < 500
