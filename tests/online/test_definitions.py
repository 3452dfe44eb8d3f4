"""The algorithms against their definitions, written out plainly."""

import math

import jax
import mpmath
import numpy as np
import pytest

import expjax as ej
from tests.games import BRIER, LOG, PRIOR, assert_close, insert_gaps, make_class_game


def compute_brier(forecasts, outcome):
    return ((forecasts - np.eye(forecasts.shape[-1])[int(outcome)]) ** 2).sum(-1)


def run_reference_algorithm(advice, outcomes, eta, prior):
    """With the level found by bisection, and sleepers charged the learner's loss."""
    weights, predictions = prior.copy(), []
    for round_advice, outcome in zip(advice, outcomes, strict=True):
        awake = ~np.isnan(round_advice[:, 0])
        if not awake.any():
            predictions.append(round_advice[0])
            continue
        losses = np.stack([compute_brier(round_advice[awake], o) for o in range(advice.shape[-1])])
        mix_losses = -np.log(np.exp(-eta * losses) @ weights[awake]) / eta
        low, high = mix_losses.min(), mix_losses.max() + 2
        for _ in range(60):
            s = (low + high) / 2
            low, high = (s, high) if np.maximum(s - mix_losses, 0).sum() < 2 else (low, s)
        predictions.append(np.maximum(s - mix_losses, 0) / 2)
        if not np.isnan(outcome):
            own = compute_brier(predictions[-1], outcome)
            weights *= np.exp(-eta * np.where(awake, compute_brier(round_advice, outcome), own))
            weights /= weights.sum()
    return np.array(predictions)


@pytest.mark.parametrize("n_classes", [2, 4, 7, 20])
@pytest.mark.parametrize("eta", [0.3, 1, 20])
@pytest.mark.slow
def test_aggregating_algorithm_matches_algorithm_1(n_classes, eta):
    game = make_class_game(100, n_classes=n_classes, spread=3)
    forecaster = ej.AggregatingAlgorithm(BRIER, ej.Hedge(eta, PRIOR))
    for advice, outcomes in (game, insert_gaps(*game)):
        predictions = ej.run(forecaster, advice, outcomes).predictions
        assert_close(predictions, run_reference_algorithm(advice, outcomes, eta, PRIOR))


@pytest.mark.parametrize("eta", [1e-12, 1e-3, 1e3, 1e6])
@pytest.mark.parametrize(("dtype", "tolerance"), [(np.float64, 1e-7), (np.float32, 1e-3)])
@pytest.mark.slow
def test_extreme_rates_match_high_precision_reference(eta, dtype, tolerance):
    advice, _ = make_class_game(100, n_classes=2)
    forecaster = ej.AggregatingAlgorithm(BRIER, ej.Hedge(eta, PRIOR))
    actual = ej.run(forecaster, advice.astype(dtype), np.full(100, np.nan)).predictions[:10, 0]
    with mpmath.workdps(50):

        def compute_mix_loss(round_advice, outcome):
            terms = zip(PRIOR, compute_brier(round_advice, outcome), strict=True)
            return -mpmath.log(sum(w * mpmath.exp(-eta * mpmath.mpf(x)) for w, x in terms)) / eta

        expected = [
            float(0.5 + (compute_mix_loss(each, 1) - compute_mix_loss(each, 0)) / 4)
            for each in advice[:10]
        ]
    assert_close(actual, np.array(expected), tolerance)


def test_log_loss_gives_the_bayes_mixture():
    advice, outcomes = make_class_game(100)
    trace = ej.run(ej.AggregatingAlgorithm(LOG, ej.Hedge(1, PRIOR)), advice, outcomes)
    likelihoods = np.cumprod(advice[np.arange(100), :, outcomes.astype(int)], 0)
    posterior = PRIOR * np.vstack([np.ones(4), likelihoods[:-1]])
    posterior /= posterior.sum(1, keepdims=True)
    assert_close(trace.weights, posterior)
    assert_close(trace.predictions, np.einsum("tk,tkn->tn", posterior, advice))
    assert_close(trace.total_loss, -np.log(likelihoods[-1] @ PRIOR))


def test_zero_probability_removes_an_experts_weight():
    advice, outcomes = make_class_game(100)
    advice[10, 0], outcomes[10] = [1, 0, 0], 2
    trace = jax.device_get(ej.run(ej.AggregatingAlgorithm(LOG), advice, outcomes))
    assert trace.expert_losses[10, 0] == np.inf
    assert (trace.weights[11:, 0] == 0).all()
    with np.errstate(divide="ignore"):
        likelihoods = advice[np.arange(100), :, outcomes.astype(int)].prod(0)
    assert_close(trace.total_loss, -np.log(likelihoods.mean()))
    assert trace.max_regret <= math.log(4) + 1e-12


def test_forecasts_continue_after_all_losses_are_infinite():
    advice, outcomes = make_class_game(100)
    advice[10], outcomes[10] = [1, 0, 0], 2
    trace = ej.run(ej.AggregatingAlgorithm(LOG), advice, outcomes)
    outcomes[10] = np.nan
    assert trace.total_loss == np.inf
    assert_close(
        trace.predictions, ej.run(ej.AggregatingAlgorithm(LOG), advice, outcomes).predictions
    )


@pytest.mark.parametrize(("low", "width"), [(0, 1), (-5e4, 3e6), (7, 1e-3)])
def test_square_loss_is_the_binary_brier_game_in_any_units(low, width):
    advice, outcomes = make_class_game(100, n_classes=2)
    brier_trace = ej.run(ej.AggregatingAlgorithm(BRIER), advice, outcomes)
    forecaster = ej.AggregatingAlgorithm(ej.SquareLoss(low, low + width))
    trace = ej.run(forecaster, low + width * advice[..., 1], low + width * outcomes)
    assert_close((trace.predictions - low) / width, brier_trace.predictions[:, 1])
    assert_close(trace.weights, brier_trace.weights)
    # The bound covers the rounding of 100 predictions near `low`, at a slope of up to 2 · `width`.
    allowance = 2 * trace.regret_bound / width**2 - math.log(4)
    assert 0 < allowance < 100 * 32 * np.finfo(float).eps * (2 + abs(low) / width)


def test_linearized_rule_is_exponentiated_gradient():
    advice, outcomes = np.random.default_rng(0).normal(size=(30, 4)), np.linspace(-1, 1, 30)
    forecaster = ej.WeightedAverage(ej.SquareLoss(), ej.Hedge(0.2, PRIOR), linearize=True)
    weights = [PRIOR]
    for x, y in zip(advice[:-1], outcomes, strict=False):
        moved = weights[-1] * np.exp(-0.2 * 2 * (weights[-1] @ x - y) * x)
        weights.append(moved / moved.sum())
    assert_close(ej.run(forecaster, advice, outcomes).weights, np.array(weights))


def test_leaders_tie_whatever_the_order_of_their_losses():
    advice = np.tile([[0.1, 0.3], [0.7, 0.1], [0.3, 0.7]], (40, 1))
    forecaster = ej.WeightedAverage(ej.SquareLoss(), ej.FollowTheLeader())
    weights = np.asarray(ej.run(forecaster, advice, np.zeros(120)).weights)
    assert_close(weights, np.tile([[0.5, 0.5], [1, 0], [0, 1]], (40, 1)))


def test_an_expert_without_prior_changes_nothing():
    advice, outcomes = make_class_game(100)
    without = ej.run(ej.AggregatingAlgorithm(BRIER), advice[:, 1:], outcomes)
    trace = ej.run(ej.AggregatingAlgorithm(BRIER, ej.Hedge(1, [0, 5, 5, 5])), advice, outcomes)
    assert_close(trace.predictions, without.predictions)
    assert_close(trace.guarantee.per_expert, np.array([np.inf, *[math.log(3)] * 3]))


def test_draws_follow_the_weights():
    weights = np.tile([0.7, 0, 0.3], (20_000, 1))
    weights[0] = 0
    chosen = np.asarray(ej.Randomized.draw(jax.random.key(0), weights))
    assert chosen[0] == -1
    assert_close(np.bincount(chosen[1:]) / len(chosen), weights[1], 0.01)
