"""Intervals, selection, and the designs on which one sparse posterior fails."""

import jax
import numpy as np
import pytest
from scipy import stats
from sklearn.linear_model import LassoCV

import expjax as ej
from benchmarks.sparse_designs import OTHERS, Design, GenotypeDesign, draw_graded_effects
from tests.batch.test_sparse import TALL, UNSCALED, WIDE

pytestmark = pytest.mark.slow


def test_selection_is_benjamini_hochberg_on_the_intervals_p_values():
    fit = ej.sparse_ewa(*TALL.draw_sample(0)[:2])
    adjusted = stats.false_discovery_control(fit.p_values)
    for rate in (1e-30, 0.1, 0.6, 0.9):
        np.testing.assert_array_equal(fit.select_columns(rate), adjusted <= rate)
    index = np.argsort(fit.p_values)[5]
    limits = np.array(fit.coef_interval(1 - fit.p_values[index]))[:, index]
    assert abs(limits).min() == pytest.approx(0, abs=1e-9)


def test_orthogonal_intervals_equal_least_squares():
    x = np.linalg.qr(np.random.default_rng(0).normal(size=(60, 12)))[0]
    y = x @ np.arange(12) + np.random.default_rng(1).normal(size=60)
    fit = ej.sparse_ewa(x, y, ej.GaussianNoise(1.0), **UNSCALED)
    np.testing.assert_allclose(fit.coef_interval(), stats.norm.interval(0.95, x.T @ y), atol=1e-6)


def test_intervals_cover_weak_effects_and_selection_keeps_its_rate():
    records, false_fractions = [], []
    for seed in range(2000, 2100):
        x, y, coef, sizes = draw_graded_effects(Design(100, 200, 10, 0.7), seed)
        fit = ej.sparse_ewa(x, y)
        low, high = np.array([fit.coef_interval(), fit.credible_interval()]).swapaxes(0, 1)
        records.append([sizes, *((low <= coef) & (coef <= high))])
        selected = np.array(fit.select_columns(0.1))
        false_fractions.append(selected[sizes == 0].sum() / max(selected.sum(), 1))
    sizes, is_covered, is_credibly_covered = np.swapaxes(records, 0, 1)
    for low, high in (0, 0), (1, 3), (4, 6), (7, 10):
        assert is_covered[(low <= sizes) & (sizes <= high)].mean() >= 0.9
    assert is_credibly_covered[sizes == 2].mean() < 0.8
    assert np.mean(false_fractions) < 0.1


@pytest.mark.filterwarnings("ignore::sklearn.exceptions.ConvergenceWarning")
@pytest.mark.parametrize("design", [OTHERS["Eight adjacent effects, 100 × 200"], GenotypeDesign()])
def test_error_is_below_the_lassos(design):
    errors = []
    for x, y, coef in map(design.draw_sample, range(2000, 2012)):
        estimates = np.array([ej.sparse_ewa(x, y).coef, LassoCV().fit(x, y).coef_])
        errors.append(((estimates - coef) ** 2).sum(1))
    error, lasso_error = np.mean(errors, 0)
    assert error < 1.1 * lasso_error


@pytest.mark.parametrize("errors", [[15], [15, 15, 0], [15, -15, 30], [1e6]])
def test_rare_column_does_not_fit_outliers(errors):
    rows = 7 + np.arange(len(errors))
    x, y, coef = GenotypeDesign().draw_sample(2000)
    x[:, 9], y[rows] = np.isin(np.arange(300), rows), y[rows] + errors
    fit = ej.sparse_ewa(x, y)
    low, high = fit.coef_interval()
    assert ((fit.coef - coef) ** 2).sum() < 0.4
    assert low[9] < 0 < high[9]
    assert (fit.row_weights[rows[np.nonzero(errors)]] < 0.05).all()


@pytest.mark.parametrize(("row_count", "effect"), [(2, 15), (3, 15), (6, 8)])
def test_rare_column_keeps_an_effect_that_all_its_rows_show(row_count, effect):
    x, y, _ = GenotypeDesign().draw_sample(2000)
    x[:, 9] = np.arange(300) < row_count
    y += effect * x[:, 9]
    expected = np.linalg.lstsq(np.c_[x[:, [9, 0, 1, 2, 3, 4]], np.ones(300)], y)[0][0]
    assert ej.sparse_ewa(x, y).coef[9] == pytest.approx(expected, abs=0.7)


def test_grouped_columns_converge_in_few_steps():
    for seed in range(10):
        fit = ej.sparse_ewa(*OTHERS["Groups of 10 at 0.95"].draw_sample(seed)[:2])
        assert fit.converged and fit.steps < 200


def test_dense_signal_selects_a_ridge_expert():
    x, y, coef = WIDE._replace(nonzero_count=150).draw_sample(0)
    fit = ej.sparse_ewa(x, y)
    assert fit.expert_weights["ridge"] + fit.expert_weights["weak_ridge"] > 0.5
    assert ((fit.coef - coef) ** 2).sum() < 0.8 * 150


@pytest.mark.parametrize("nonzero_count", [10, 150])
def test_screened_fit_finds_all_effects(nonzero_count):
    """The working set has 100 columns, so the second case must fall back on all of them."""
    x, y, coef = Design(600, 240, nonzero_count, 0.5).draw_sample(0)
    y = x @ coef + (y - x @ coef) / y.std()
    fit, support = ej.sparse_ewa(x, y), coef != 0
    oracle = np.linalg.lstsq(np.c_[x[:, support], np.ones(600)], y)[0][:-1]
    assert fit.converged
    assert ((fit.coef - coef) ** 2).sum() < 1.5 * ((oracle - 1) ** 2).sum()


@pytest.mark.parametrize("effect", [30.0, 45.0, 150.0, 3000.0, 30000.0])
@pytest.mark.parametrize("design", [Design(170, 330, 12), Design(300, 60, 6)])
def test_strong_effects_in_float32_fit_as_the_true_support_does(design, effect):
    x, y, coef = design.draw_sample(901)
    mean, y, support = effect * x @ coef, y + (effect - 1) * x @ coef, coef != 0
    support_error = ((x[:, support] @ np.linalg.lstsq(x[:, support], y)[0] - mean) ** 2).mean()
    step_counts = []
    for copy in (x[:, coef.argmin()].copy(), x[:, coef.argmax()]):
        x[:, coef.argmin()] = copy
        with jax.enable_x64(False):
            fit = ej.sparse_ewa(x, y)
        assert fit.converged and fit.coef.dtype == np.float32
        assert ((x @ np.asarray(fit.coef) - mean) ** 2).mean() < 2 * support_error
        step_counts.append(fit.steps)
    assert step_counts[1] <= 2 * step_counts[0]


@pytest.mark.parametrize("effect", [1.0, 10.0, 1000.0])
def test_duplicate_column_adds_few_steps_at_any_effect_size(effect):
    x, y, coef = Design(100, 200, 10).draw_sample(100)
    y, source, copy = y + (effect - 1) * x @ coef, coef.argmax(), coef.argmin()
    plain = ej.sparse_ewa(x, y)
    x[:, copy] = x[:, source]
    fit = ej.sparse_ewa(x, y)
    assert fit.converged
    assert fit.steps <= 2 * plain.steps
    assert abs(fit.coef[source] + fit.coef[copy] - plain.coef[source]) < 0.1
