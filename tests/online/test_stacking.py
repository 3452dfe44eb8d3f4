"""`Stacking`, the baselines that it builds on, and `Screened`."""

import equinox as eqx
import jax
import numpy as np
import pytest
import scipy.stats

import expjax as ej
from tests.games import BRIER, assert_close, make_class_game

SQUARE = ej.SquareLoss()
STACKING = ej.Stacking(SQUARE)
LENGTH = 250
OUTLIERS = [lambda x: 20 * x, lambda x: 1e5 * x, lambda x: 0 * x - 9999]
slow = pytest.mark.slow


def simulate_game(deviations=(0.5, 1, 1, 2, 2), seed=0):
    random = np.random.default_rng(seed)
    outcomes = 10 + random.normal(size=LENGTH)
    noise = random.normal(size=(LENGTH, len(deviations))) * np.array(deviations)
    return outcomes[:, None] + noise, outcomes


def run_to_host(forecaster, *game, **options):
    return jax.device_get(ej.run(forecaster, *game, **options))


@pytest.mark.parametrize("n_experts", [6, pytest.param(60, marks=slow)])
def test_baselines_equal_numpy_and_scipy_with_ties_and_sleepers(n_experts):
    advice, outcomes = simulate_game([2] * n_experts)
    advice = advice.round()
    advice[::3, 1] = np.nan
    median = run_to_host(ej.Median(SQUARE), advice, outcomes)
    assert_close(median.predictions, np.nanmedian(advice, 1))
    trimmed = run_to_host(ej.TrimmedMean(SQUARE), advice, outcomes)
    assert_close(trimmed.predictions, scipy.stats.trim_mean(advice, 0.2, 1, nan_policy="omit"))
    assert_close(
        run_to_host(ej.Median(SQUARE), advice[:, ::-1], outcomes).weights[:, ::-1], median.weights
    )


@slow
def test_median_supports_quantiles_and_binary_probabilities():
    advice = np.sort(np.random.default_rng(0).random((20, 5, 2)), 2)
    trace = run_to_host(ej.Median(ej.PinballLoss([0.2, 0.8])), advice, np.zeros(20))
    assert_close(trace.predictions, np.median(advice, 1))
    advice[..., 1] = 1 - advice[..., 0]
    assert_close(
        run_to_host(ej.Median(BRIER), advice, np.zeros(20)).predictions, np.median(advice, 1)
    )


def test_stacking_is_equivariant_in_units_and_expert_order():
    advice, outcomes = simulate_game()
    advice[:100, 2] = np.nan
    expected = run_to_host(STACKING, advice, outcomes)
    actual = run_to_host(STACKING, 1e6 * advice[:, ::-1] + 1e9, 1e6 * outcomes + 1e9)
    assert_close(actual.weights[:, ::-1], expected.weights, 1e-7)
    assert_close((actual.predictions - 1e9) / 1e6, expected.predictions, 1e-7)
    assert_close(expected.weights.sum(1), np.ones(LENGTH))
    assert not expected.weights[:100, 2].any()


def test_stacking_learns_inverse_variance_weights_and_a_common_bias():
    advice, outcomes = simulate_game()
    precisions = np.array([0.5, 1, 1, 2, 2]) ** -2.0
    trace = run_to_host(STACKING, advice + 1, outcomes)
    assert trace.losses[50:].mean() < 1.4 / precisions.sum()
    assert trace.weights[50:].mean(0) == pytest.approx(precisions / precisions.sum(), abs=0.12)
    bias = trace.predictions - (trace.weights * (advice + 1)).sum(1)
    assert bias[50:].mean() == pytest.approx(-1, abs=0.15)


@pytest.mark.parametrize("corrupt", OUTLIERS)
@pytest.mark.parametrize("rounds", [slice(50, 51), slice(50, None)])
@pytest.mark.parametrize("awake_count", [2, 3, 5])
def test_outlier_costs_no_more_than_a_missing_forecast(awake_count, rounds, corrupt):
    blank, outcomes = simulate_game()
    blank[:, awake_count:] = np.nan
    corrupted = blank.copy()
    corrupted[rounds, 0], blank[rounds, 0] = corrupt(blank[rounds, 0]), np.nan
    expected, actual = (run_to_host(STACKING, advice, outcomes) for advice in (blank, corrupted))
    assert actual.total_loss < 1.05 * expected.total_loss
    assert not actual.weights[rounds, 0].any()


def test_outlier_outcome_does_not_stop_learning():
    advice, outcomes = simulate_game()
    clean = run_to_host(STACKING, advice, outcomes)
    corrupted = run_to_host(STACKING, advice, np.where(np.arange(LENGTH) == 20, 1e9, outcomes))
    assert corrupted.losses[40:].sum() < 1.1 * clean.losses[40:].sum()


def test_level_shift_predicted_by_all_experts_is_not_an_outlier():
    advice, outcomes = simulate_game()
    jump = 1e4 * (np.arange(LENGTH) >= 100)
    expected, actual = (
        run_to_host(STACKING, advice, outcomes),
        run_to_host(STACKING, advice + jump[:, None], outcomes + jump),
    )
    assert_close(actual.predictions - jump, expected.predictions, 1e-8)


def test_only_expert_that_predicts_a_level_shift_regains_its_weight():
    advice, outcomes = simulate_game()
    advice[100:, 3] += 1e3
    outcomes[100:] += 1e3
    assert run_to_host(STACKING, advice, outcomes).weights[120:, 3].min() > 0.9


def test_far_worse_of_two_experts_does_not_outweigh_the_better():
    advice, outcomes = simulate_game([0.01, 0.3, 1, 1, 1])
    advice[:, 2:] = np.nan
    assert run_to_host(STACKING, advice, outcomes).weights[20:, 0].min() > 0.9


def test_nonnegative_series_with_exact_zeros_gets_nonnegative_forecasts():
    advice, outcomes = simulate_game()
    trace = run_to_host(STACKING, np.maximum(advice - 10.5, 0), np.maximum(outcomes - 11, 0))
    assert trace.predictions.min() == 0
    assert_close(run_to_host(STACKING, 0 * advice, 0 * outcomes).predictions, np.zeros(LENGTH))


@slow
def test_quantiles_do_not_cross_and_improve_on_the_mean():
    advice, outcomes = simulate_game()
    levels = np.array([0.1, 0.45, 0.5, 0.9])
    advice, loss = advice[..., None] + 0.2 * scipy.stats.norm.ppf(levels), ej.PinballLoss(levels)
    trace = run_to_host(ej.Stacking(loss), advice, outcomes)
    assert (np.diff(trace.predictions) >= 0).all()
    assert trace.total_loss < 0.8 * loss(advice.mean(1), outcomes).sum()


@slow
@pytest.mark.parametrize("loss", [BRIER, ej.LogLoss()])
def test_class_forecasts_are_convex_combinations(loss):
    advice, outcomes = make_class_game(LENGTH)
    advice[::7, 0] = np.eye(3)[0]
    trace = run_to_host(ej.Stacking(loss), advice, outcomes)
    assert trace.weights.min() >= 0
    assert_close(trace.predictions, (trace.weights[..., None] * advice).sum(1))
    assert trace.total_loss < 1.01 * loss(advice.mean(1), outcomes).sum()


@slow
def test_base_forecasters_learn_independently():
    advice, outcomes = simulate_game()
    bases = [ej.Median(SQUARE), ej.WeightedAverage(SQUARE, ej.MLPoly()), ej.OnlineRidge(1.0)]
    stacking = ej.Stacking(SQUARE, bases, ej.SimpleAverage([1, 2, 5]))
    trace, members = (
        run_to_host(stacking, advice, outcomes),
        [run_to_host(x, advice, outcomes) for x in bases],
    )
    for name in ("predictions", "weights"):
        assert_close(trace.saved[name], np.average([x.saved[name] for x in members], 0, [1, 2, 5]))
    advice[50, 0] = 1e9
    trace = run_to_host(ej.Stacking(SQUARE, bases, ej.BOA()), advice, outcomes)
    assert_close(trace.predictions, (trace.weights * advice).sum(1))
    assert trace.total_loss < members[0].total_loss


@slow
def test_live_batches_saved_states_and_new_experts_equal_one_run(tmp_path):
    advice, outcomes = simulate_game()
    advice[:20, 4] = np.nan
    expected = run_to_host(STACKING, advice[:40], outcomes[:40], blocks=10, reduction="mean")
    forecaster, state = STACKING, STACKING.init(4)
    for start in range(0, 40, 10):
        if start == 20:
            ej.save(tmp_path / "state", forecaster, forecaster.add_experts(state))
            forecaster, state, *_ = ej.load(tmp_path / "state")
        rows = slice(start, start + 10)
        forecasts = forecaster.predict_batch(state, advice[rows, : len(state.regrets)])
        assert_close(forecasts.prediction, expected.predictions[rows])
        state = forecaster.update_batch(state, forecasts, outcomes[rows], reduction="mean")


@slow
def test_vmapped_gradients_equal_finite_differences():
    advice, outcomes = (array[:40] for array in simulate_game())
    advice[5, 1], advice[9, 2], outcomes[7] = np.nan, 1e6, np.nan
    direction = np.random.default_rng(1).normal(size=advice.shape)

    def compute_loss(point):
        forecaster = eqx.tree_at(lambda f: f.layers.mixing_rate, STACKING, point[0])
        return ej.run(forecaster, advice + point[1] * direction, outcomes).total_loss

    points = np.array([1.4, 0]) + 1e-6 * np.r_[[[0, 0]], np.eye(2), -np.eye(2)]
    losses, gradients = jax.jit(jax.vmap(jax.value_and_grad(compute_loss)))(points)
    assert_close(gradients[0], (losses[1:3] - losses[3:]) / 2e-6, 1e-5)


@slow
def test_run_many_and_sweep_equal_single_runs():
    games = [simulate_game(seed=seed) for seed in range(16)]
    traces = ej.run_many(STACKING, *map(np.stack, zip(*games, strict=True)))
    expected = run_to_host(STACKING, *games[3])
    assert_close(traces.predictions[3], expected.predictions)
    losses = ej.sweep(STACKING, {"mixing_rate": [1.4, 0.1]}, *games[3]).total_loss
    assert_close(losses[0], expected.total_loss)
    assert losses[1] != losses[0]


@slow
def test_float32_is_close_under_a_large_offset():
    advice, outcomes = ((array + 1e4).astype(np.float32) for array in simulate_game())
    expected = run_to_host(STACKING, advice.astype(float), outcomes.astype(float))
    with jax.enable_x64(False):
        actual = run_to_host(ej.Stacking(SQUARE), advice, outcomes)
    assert actual.predictions.dtype == np.float32
    assert actual.total_loss == pytest.approx(expected.total_loss, 0.01)


@pytest.mark.parametrize(
    ("build", "message"),
    [
        (lambda: ej.TrimmedMean(SQUARE, 0.6), "from 0 to 0.5"),
        (lambda: ej.Median(ej.LogLoss(from_logits=True)), "from_logits"),
        (lambda: ej.Stacking(SQUARE, []), "at least one"),
        (lambda: ej.Stacking(SQUARE, [ej.Median(BRIER)]), "another shape"),
        (lambda: ej.Stacking(SQUARE, rule=ej.BOA([1, 2])), "weighs 4 members"),
        (lambda: ej.Forgetting(ej.Screened(ej.OGD()), 0.1), "OGD keeps no running sums"),
    ],
)
def test_invalid_arguments_are_rejected(build, message):
    with pytest.raises(ValueError, match=message):
        build()


@pytest.mark.parametrize("corrupt", OUTLIERS)
@pytest.mark.parametrize("index", [0, 1, 50])
def test_default_rule_recovers_from_an_outlier(index, corrupt):
    (advice, outcomes), forecaster = simulate_game(), ej.WeightedAverage(SQUARE)
    clean = run_to_host(forecaster, advice, outcomes)
    advice[index, 0] = corrupt(advice[index, 0])
    corrupted = run_to_host(forecaster, advice, outcomes)
    assert corrupted.losses[index + 20 :].sum() < 1.2 * clean.losses[index + 20 :].sum()


def test_screened_rule_is_unchanged_without_outliers_and_follows_a_lasting_change():
    losses = np.random.default_rng(0).random((100, 4))
    screened, plain = ej.Allocator(ej.Screened(ej.MLPoly())), ej.Allocator(ej.MLPoly())
    assert_close(run_to_host(screened, losses).weights, run_to_host(plain, losses).weights)
    losses[50:, :3] += 1e6
    assert run_to_host(screened, losses).weights[53:, 3].min() > 0.9
