"""Sample weights, sparse input, unshrunk columns and the logistic likelihood."""

import jax
import numpy as np
import pytest
from scipy import sparse, stats
from scipy.special import expit
from sklearn.linear_model import LogisticRegression

import expjax as ej
from benchmarks.sparse_accuracy import split_folds
from benchmarks.sparse_designs import load_real_data
from expjax._batch import host_loops
from expjax._batch.sparse import pilot, regression
from expjax._core import progress
from tests.batch.test_sparse import TALL

X, Y, COEF = TALL.draw_sample(0)
LABELS = np.random.default_rng(0).binomial(1, expit(X @ COEF)).astype(float)

pytestmark = pytest.mark.slow


@pytest.mark.parametrize("likelihood", ["gaussian", "logistic"])
@pytest.mark.parametrize("seed", range(3))
def test_integer_weights_equal_repeated_rows(likelihood, seed):
    weights = np.random.default_rng(seed).multinomial(60, np.full(60, 1 / 60))
    y = LABELS if likelihood == "logistic" else Y + 20 * (np.arange(60) == weights.argmin() + 1)
    weighted = ej.sparse_ewa(X, y, sample_weight=weights, likelihood=likelihood)
    repeated = ej.sparse_ewa(X.repeat(weights, 0), y.repeat(weights), likelihood=likelihood)
    np.testing.assert_allclose(weighted.coef, repeated.coef, atol=1e-8)
    np.testing.assert_allclose(weighted.coef_interval(), repeated.coef_interval(), atol=1e-8)
    np.testing.assert_allclose(
        weighted.predict_interval(X), repeated.predict_interval(X), atol=1e-8
    )


def test_fractional_weights_and_sparse_input_equal_the_plain_fit():
    expected = ej.sparse_ewa(X, Y)
    fit = ej.sparse_ewa(sparse.csc_array(X), Y, sample_weight=np.full(60, 1 / 60))
    np.testing.assert_allclose(fit.coef, expected.coef, atol=1e-9)
    np.testing.assert_allclose(fit.predict(sparse.coo_matrix(X)), expected.fitted, atol=1e-9)


def test_unshrunk_columns_equal_least_squares():
    columns = np.c_[X, np.ones(60)]
    coef, (residual_sum,), *_ = np.linalg.lstsq(columns, Y)
    errors = np.sqrt(residual_sum / 47 * np.diag(np.linalg.inv(columns.T @ columns)))
    fit = ej.sparse_ewa(X, Y, unshrunk=range(12))
    np.testing.assert_allclose([*fit.coef, fit.intercept], coef, atol=1e-7)
    expected = stats.t.interval(0.95, 47, coef[:-1], errors[:-1])
    np.testing.assert_allclose(fit.coef_interval(), expected, atol=1e-6)
    # The normal equation holds for an unshrunk column among shrunk ones.
    residual = Y - ej.sparse_ewa(X, Y, unshrunk=[-1]).fitted
    assert abs(X[:, -1] @ residual) < 1e-6 < abs(X[:, 0] @ residual)


def test_unshrunk_logistic_fit_equals_maximum_likelihood():
    x = np.c_[X[:, COEF != 0], np.zeros((60, 9))]
    fit = ej.sparse_ewa(x, LABELS, likelihood="logistic", unshrunk=[0, 1, 2])
    expected = LogisticRegression(alpha=0, tol=1e-12).fit(x, LABELS)
    np.testing.assert_allclose(fit.predict(x), expected.predict_proba(x)[:, 1], atol=1e-6)
    columns = np.c_[x[:, :3], np.ones(60)]
    information = columns.T * np.asarray(fit.fitted * (1 - fit.fitted))[None] @ columns
    errors = np.sqrt(np.diag(np.linalg.inv(information)))
    np.testing.assert_allclose(fit.standard_error[:3], errors[:3], rtol=1e-5)


def test_separable_labels_give_a_finite_fit_also_in_float32():
    labels = X[:, 0] > 0
    fit = ej.sparse_ewa(X, labels, likelihood="logistic")
    with jax.enable_x64(False):
        float32_fit = ej.sparse_ewa(X, labels, likelihood="logistic")
    assert fit.converged and float32_fit.converged
    np.testing.assert_array_equal(fit.fitted > 0.5, labels)
    np.testing.assert_allclose(np.asarray(float32_fit.fitted), fit.fitted, atol=5e-3)


def test_oscillating_logistic_rounds_reach_the_fixed_point_of_short_steps(monkeypatch):
    x, y = load_real_data("iris", 50)
    *_, (x, labels, new_x, _) = split_folds(x[y > 0], y[y > 0] - 1)
    fit = ej.sparse_ewa(x, labels, likelihood="logistic")
    assert fit.converged

    def fit_with_constant_damping(damping):
        monkeypatch.setattr(pilot, "_LOGISTIC_DAMPING", damping)
        monkeypatch.setattr(pilot, "_DAMPING_DECREASE", 1.0)
        pilot._init_pilot.clear_cache()
        pilot._finish_round.clear_cache()
        return ej.sparse_ewa(x, labels, likelihood="logistic")

    try:
        expected = fit_with_constant_damping(0.3)
        with pytest.warns(ej.ConvergenceWarning, match="still changing"):
            fit_with_constant_damping(0.5)
    finally:
        jax.clear_caches()
    assert expected.converged
    np.testing.assert_allclose(fit.predict(new_x), expected.predict(new_x), atol=0.01)


def test_default_fit_under_jit_vmap_and_grad():
    y = Y + 4 * (np.arange(60) == 3)
    direction = np.random.default_rng(1).normal(size=X.shape)

    def compute_summary(step):
        fit = ej.sparse_ewa(X + step * direction, y, solver=ej.EP(1e-10, 5000))
        return (fit.coef**3).sum() + fit.standard_error.sum()

    steps = np.array([0, 1e-5, -1e-5])
    values, slopes = jax.jit(jax.vmap(jax.value_and_grad(compute_summary)))(steps)
    assert values[0] == pytest.approx(float(compute_summary(0.0)))
    assert slopes[0] == pytest.approx(float(values[1] - values[2]) / 2e-5, rel=1e-4)


def test_long_fit_shows_progress_and_gives_the_same_result(monkeypatch, capsys):
    expected = ej.sparse_ewa(X, Y)
    monkeypatch.setattr(host_loops, "_OPERATIONS_PER_CHUNK", 1)
    monkeypatch.setattr(regression, "_MIN_PROGRESS_OPERATIONS", 1)
    monkeypatch.setattr(progress, "_DELAY_SECONDS", 0)
    ej.sparse_ewa(X, Y, progress=False)
    assert not capsys.readouterr().err
    np.testing.assert_array_equal(ej.sparse_ewa(X, Y).coef, expected.coef)
    assert "sparse_ewa" in capsys.readouterr().err
