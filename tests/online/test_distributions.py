"""Quantiles, expectiles and distribution functions."""

import numpy as np
import pytest
from scipy.stats import norm

import expjax as ej
from tests.games import assert_close

pytestmark = pytest.mark.slow

RANDOM = np.random.default_rng(0)
LEVELS, GRID = np.array([0.1, 0.4, 0.5, 0.6, 0.9]), np.linspace(-3, 3, 9) ** 3 / 9
OUTCOMES = RANDOM.normal(size=100)
MEANS, SCALES = RANDOM.normal(size=(100, 3, 1)), np.array([0.1, 1, 3])[:, None]
QUANTILES, CDFS = norm.ppf(LEVELS, MEANS, SCALES), norm.cdf(GRID, MEANS, SCALES)


def test_losses_match_their_definitions():
    assert ej.AbsoluteLoss()(1, 4) == 3
    assert ej.PercentageLoss()(-5, -4) == 0.25
    assert_close(ej.PinballLoss(0.9)([1, 7], 4), np.array([2.7, 0.3]))
    assert_close(ej.PinballLoss([0.1, 0.9])([1, 7], 4), 0.3)
    assert_close(ej.ExpectileLoss(0.9)([1, 7], 4), np.array([8.1, 0.9]))


@pytest.mark.parametrize("outcome", [-7, 0.05, 3, 4])
def test_crps_equals_that_of_the_discrete_distribution(outcome):
    probabilities = np.diff([0, *CDFS[0, 2, :-1], 1])
    expected = (
        probabilities @ abs(GRID - outcome)
        - probabilities @ abs(GRID[:, None] - GRID) @ probabilities / 2
    )
    assert_close(ej.CRPSLoss(GRID)(CDFS[0, 2], outcome), expected)


def test_the_aggregating_algorithm_keeps_its_bound_under_crps():
    trace = ej.run(ej.AggregatingAlgorithm(ej.CRPSLoss(GRID)), CDFS, 2 * OUTCOMES)
    assert (np.diff(trace.predictions) >= 0).all()
    mix = -3 * np.log((trace.weights * np.exp(-np.asarray(trace.expert_losses) / 3)).sum(1))
    assert (trace.losses <= mix + 1e-12).all()
    assert_close(trace.regret_bound, 3 * np.log(3))


def test_each_level_has_its_own_weights_and_quantiles_never_cross():
    awake = np.ones((100, 3))
    for activity in (1, 0.3):
        awake[50:60, 1] = activity
        trace = ej.run(ej.WeightedAverage(ej.PinballLoss(LEVELS)), QUANTILES, OUTCOMES, awake)
        single_run = [
            ej.run(ej.WeightedAverage(ej.PinballLoss(level)), QUANTILES[..., i], OUTCOMES, awake)
            for i, level in enumerate(LEVELS)
        ]
        crossing = np.stack([each.predictions for each in single_run], 1)
        assert (np.diff(crossing) < 0).any()
        assert_close(trace.weights, np.stack([each.weights for each in single_run], 2))
        assert_close(trace.predictions, np.sort(crossing))
        assert trace.total_loss <= np.mean([each.total_loss for each in single_run])


def test_smoothing_solves_the_penalised_problem():
    loss = ej.PinballLoss(LEVELS)
    unsmoothed, smooth = ej.WeightedAverage(loss), ej.WeightedAverage(loss, smoothing=3)
    state = ej.run(unsmoothed, QUANTILES, OUTCOMES, np.ones((100, 3))).state
    differences = np.diff(np.eye(5), axis=0)
    weights = unsmoothed.predict(state, QUANTILES[0]).weights
    expected = np.linalg.solve(np.eye(5) + 3 * differences.T @ differences, weights.T).T
    forecast = smooth.predict(state, QUANTILES[0])
    assert_close(forecast.weights, expected)
    assert smooth.add_experts(smooth.update(state, forecast, 0.0)).regrets.shape == (4,)


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda: ej.PercentageLoss()(1, 0), "percentage of zero"),
        (lambda: ej.PinballLoss([0.9, 0.1]), "increasing vector"),
        (lambda: ej.PinballLoss(50), "strictly between 0 and 1"),
        (lambda: ej.PinballLoss(LEVELS)([1, 2], 0), "There are 5 levels"),
        (lambda: ej.CRPSLoss([0, 1, 2])([0.2, 0.5, 0.3], 1), "cannot fall"),
        (lambda: ej.CRPSLoss([0, 1, 2])([1, 2, 3], 1), "between 0 and 1"),
        (lambda: ej.CRPSLoss([1, 1]), "increasing"),
        (lambda: ej.AggregatingAlgorithm(ej.AbsoluteLoss()), "not mixable"),
        (lambda: ej.WeightedAverage(ej.SquareLoss(), smoothing=1), "across levels"),
    ],
)
def test_invalid_input_is_rejected(call, message):
    with pytest.raises(ValueError, match=message):
        call()
