"""The path for dense data agrees with the general path, and is selected only where it is valid."""

import jax
import numpy as np
import pytest

import expjax as ej
from expjax._online.driver.plan import Path, Plan, select_path
from expjax._online.records import Rounds
from tests.games import BRIER, FORECASTERS, LOG, PRIOR, assert_close, make_class_game, make_game_for


@pytest.mark.parametrize(
    ("name", "value"),
    [
        ("aggregating-brier", np.nan),
        ("aggregating-log", 0),
        ("bayes-rescored", 0),
        ("default", 1e200),
        ("default", -np.inf),
    ],
)
def test_one_irregular_entry_disables_the_dense_path(name, value):
    forecaster = FORECASTERS[name](0.8, PRIOR)
    advice, outcomes = make_game_for(forecaster, 200)
    assert select_path(Plan(()), forecaster, Rounds(advice, outcomes)).path == Path.DENSE
    awake = np.where(np.eye(200, 4), 0.5, 1)
    assert select_path(Plan(()), forecaster, Rounds(advice, outcomes, awake)).path == Path.GENERAL
    advice[131, 2] = value
    assert select_path(Plan(()), forecaster, Rounds(advice, outcomes)).path != Path.DENSE


@pytest.mark.slow
@pytest.mark.parametrize("name", ["aggregating-log", "default", "calibrated-square", "fixed-share"])
def test_gradient_is_equal_for_concrete_and_traced_data(name):
    def compute_total_loss(rate, advice, outcomes):
        return ej.run(FORECASTERS[name](rate, PRIOR), advice, outcomes).total_loss

    game = make_game_for(FORECASTERS[name](0.8, PRIOR), 70)
    concrete = jax.value_and_grad(compute_total_loss)(0.8, *game)
    assert np.isfinite(concrete).all()
    assert_close(concrete, jax.jit(jax.value_and_grad(compute_total_loss))(0.8, *game))


def test_invalid_eta_affects_only_its_batch_element():
    game = make_class_game(64)

    def run_case(eta):
        trace = ej.run(ej.Randomized(BRIER, ej.Hedge(eta)), *game)
        return trace.total_loss, trace.predictions

    (losses, predictions), (gradients, _) = jax.vmap(lambda eta: jax.jvp(run_case, (eta,), (1.0,)))(
        np.array([0.5, -1])
    )
    assert all(np.isfinite(x[0]).all() for x in (losses, predictions, gradients))
    assert all(np.isnan(x[1]).all() for x in (losses, predictions, gradients))


@pytest.mark.parametrize("moves", [1e-3, 1e-200, 0])
def test_share_rule_recovers_a_weight_near_underflow(moves):
    """Expert 1 has a relative weight of e⁻⁹⁰⁰, and then recovers."""
    advice = np.tile([[1 - np.exp(-30), np.exp(-30)], [np.exp(-30), 1 - np.exp(-30)]], (64, 1, 1))
    outcomes, transition = np.arange(64) >= 30, np.array([[1, moves], [moves, 1]])
    trace = ej.run(ej.AggregatingAlgorithm(LOG, ej.MarkovShare(1, transition)), advice, outcomes)
    with np.errstate(divide="ignore"):
        log_weights, log_moves = np.zeros(2), np.log(transition)
    for t in range(64):
        assert_close(trace.weights[t], np.exp(log_weights - np.logaddexp(*log_weights)))
        log_weights = log_weights + np.log(advice[t, :, int(outcomes[t])])
        log_weights = np.logaddexp(*(log_weights[:, None] + log_moves))


@pytest.mark.slow
@pytest.mark.parametrize("kind", [ej.FixedShare, ej.MarkovShare])
def test_share_rules_and_gradients_are_accurate_on_extreme_games(kind):
    """An `importance` of 1 changes nothing, but takes the general path."""

    @jax.jit
    def run_case(rule, losses, importance):
        def compute_total_loss(rule):
            trace = ej.run(ej.Allocator(rule), losses, importance=importance)
            return trace.total_loss, trace.weights

        (total, weights), gradients = jax.value_and_grad(compute_total_loss, has_aux=True)(rule)
        return weights, jax.tree.map(
            lambda value, gradient: value * gradient / total, rule, gradients
        )

    random = np.random.default_rng(0)
    for _ in range(150):
        losses = random.random((96, 5)) * 10 ** random.uniform(-3, 3) + random.random(5)
        prior = random.random(5) ** random.choice([1, 30]) * (random.random(5) > 0.2) + np.eye(5)[0]
        moves = random.random((5, 5)) ** random.choice([1, 200]) * (random.random((5, 5)) > 0.3)
        share = random.choice([0, 1e-12, 0.1, 1]) if kind is ej.FixedShare else moves + np.eye(5)
        rule = kind(10 ** random.uniform(-3, 2), share, prior)
        results = run_case(rule, losses, None)
        assert all(np.isfinite(leaf).all() for leaf in jax.tree.leaves(results))
        assert_close(results, run_case(rule, losses, np.ones(96)), 1e-9)


@pytest.mark.slow
@pytest.mark.parametrize("alpha", [1e-7, 2e-4, 1e-2])
def test_fixed_share_is_accurate_in_float32_over_a_million_rounds(alpha):
    losses = 0.5 + 1e-5 * np.arange(3) + 1e-3 * np.random.default_rng(0).normal(size=(10**6, 3))
    losses, allocator = losses.astype(np.float32), ej.Allocator(ej.FixedShare(0.1, alpha))
    single, double = (ej.run(allocator, losses.astype(t), save="weights") for t in "fd")
    assert_close(single.weights, double.weights, 1e-4)
