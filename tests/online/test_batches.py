"""`predict_batch`, `update_batch` and their reductions."""

import jax
import numpy as np
import pytest

import expjax as ej
from tests.games import (
    BRIER,
    FORECASTERS,
    PRIOR,
    assert_close,
    insert_gaps,
    make_class_game,
    make_game_for,
)

SIZE, COUNT = 5, 8
HEDGE = ej.AggregatingAlgorithm(BRIER)
LEVELS = np.array([0.2, 0.5, 0.9])
CASES = {name: FORECASTERS[name](0.8, PRIOR) for name in FORECASTERS} | {
    "ridge": ej.OnlineRidge(0.5, forget=0.01),
    "quantiles": ej.WeightedAverage(ej.PinballLoss(LEVELS), smoothing=1),
}
QUICK_NAMES = "aggregating-brier", "default"
NAMES = [
    pytest.param(name, marks=() if name in QUICK_NAMES else pytest.mark.slow) for name in CASES
]


def build_game(name):
    """With sleepers where they are allowed, and one batch with no outcome."""
    is_numeric = name in ("ridge", "quantiles")
    advice, outcomes = make_game_for(ej.OnlineRidge(1) if is_numeric else CASES[name], SIZE * COUNT)
    if name != "ridge":
        advice, outcomes = insert_gaps(advice, outcomes)
    outcomes[2 * SIZE : 3 * SIZE] = np.nan
    return advice[..., None] + LEVELS if name == "quantiles" else advice, outcomes


def scan_batches(forecaster, advice, outcomes, reduction, delay=0):
    def run_batch(state, batch):
        forecasts = forecaster.predict_batch(state, batch[0])
        state = forecaster.update_batch(state, forecasts, batch[1], reduction=reduction)
        return state, (forecasts.prediction, forecasts.weights)

    batches = tuple(x.reshape(-1, SIZE, *x.shape[1:]) for x in (advice, outcomes))
    state, series = jax.lax.scan(run_batch, forecaster.init(4, delay=delay), batches)
    return state, *(x.reshape(-1, *x.shape[2:]) for x in series)


@pytest.mark.parametrize(("reduction", "delay"), [(None, 0), ("mean", 2)])
@pytest.mark.parametrize("name", NAMES)
def test_scan_over_batches_equals_run(name, reduction, delay):
    game = build_game(name)
    trace = ej.run(CASES[name], *game, blocks=SIZE, reduction=reduction, delay=delay)
    actual = scan_batches(CASES[name], *game, reduction, delay)
    assert_close(actual, (trace.state, trace.predictions, trace.weights))


@pytest.mark.parametrize("name", NAMES)
def test_mean_reduction_ignores_row_order_and_sums_batch_means(name):
    advice, outcomes = build_game(name)
    order = (
        np.random.default_rng(0).permuted(np.arange(len(advice)).reshape(-1, SIZE), axis=1).ravel()
    )
    trace, shuffled = (
        jax.device_get(ej.run(CASES[name], advice[at], outcomes[at], blocks=SIZE, reduction="mean"))
        for at in (np.arange(len(advice)), order)
    )
    assert_close((shuffled.predictions, shuffled.regret), (trace.predictions[order], trace.regret))
    counts = (~np.isnan(trace.losses)).reshape(COUNT, SIZE).sum(1).clip(1)
    regrets = (trace.losses[:, None] - trace.expert_losses).reshape(COUNT, SIZE, -1)
    regret = (np.nansum(regrets, 1) / counts[:, None]).cumsum(0).max(1)
    assert_close((trace.regret, trace.max_regret), (regret.repeat(SIZE), regret.max()))
    assert_close(trace.total_loss, (np.nansum(trace.losses.reshape(COUNT, SIZE), 1) / counts).sum())
    assert trace.max_regret <= trace.regret_bound


def test_mean_reduction_is_hedge_on_mean_losses_and_keeps_the_bound():
    advice, _ = make_class_game(SIZE * COUNT, spread=3)
    outcomes, importance = advice[:, 0].argmax(-1), np.linspace(0.2, 1, len(advice))
    trace = ej.run(HEDGE, advice, outcomes, blocks=SIZE, reduction="mean", importance=importance)
    losses = importance[:, None] * BRIER(advice, outcomes[:, None])
    totals = losses.reshape(COUNT, SIZE, 4).mean(1).cumsum(0)
    assert_close(trace.weights[SIZE::SIZE], jax.nn.softmax(-totals[:-1]))
    assert_close(trace.regret_bound, np.log(4))
    assert 0.3 < trace.max_regret <= trace.regret_bound and trace.state.rounds == COUNT


def test_mean_reduction_of_ridge_solves_the_weighted_regression():
    advice, outcomes = make_game_for(ej.OnlineRidge(1), SIZE * COUNT)
    trace = ej.run(
        ej.OnlineRidge(0.5, np.zeros(4)), advice, outcomes, blocks=SIZE, reduction="mean"
    )
    rows, targets = advice[:-SIZE], outcomes[:-SIZE]
    expected = np.linalg.solve(0.5 * np.eye(4) + rows.T @ rows / SIZE, rows.T @ targets / SIZE)
    assert_close(trace.weights[-1], expected)


@pytest.mark.slow
def test_ragged_labels_equal_live_batches_in_run_run_many_and_sweep():
    advice, outcomes = insert_gaps(*make_class_game(14))
    labels = np.repeat([[3, 1, 3, 7], [0, 0, 5, 5]], [2, 5, 1, 6], 1)
    options = {"reduction": "mean", "delay": 1, "save": "predictions"}
    many = ej.run_many(
        HEDGE, np.stack([advice] * 2), np.stack([outcomes] * 2), blocks=labels, **options
    )
    for index, cuts in enumerate(([2, 7, 8], [7])):
        state, predictions = HEDGE.init(4, delay=1), []
        for rows in np.split(np.arange(14), cuts):
            forecasts = HEDGE.predict_batch(state, advice[rows])
            state = HEDGE.update_batch(state, forecasts, outcomes[rows], reduction="mean")
            predictions.append(forecasts.prediction)
        actual = jax.tree.map(lambda x, at=index: x[at], (many.predictions, many.state))
        assert_close(actual, (np.concatenate(predictions), state))
    swept = ej.sweep(HEDGE, {"eta": [0.5, 1]}, advice, outcomes, blocks=labels[0], **options)
    single_run = ej.run(HEDGE, advice, outcomes, blocks=labels[0], **options)
    assert_close((swept.predictions[1], single_run.predictions), (many.predictions[0],) * 2)


def test_live_prediction_uses_the_delayed_state_and_run_can_be_a_scan_body():
    advice, outcomes = make_class_game(24)
    expected, state = ej.run(HEDGE, advice, outcomes, delay=2), HEDGE.init(4, delay=2)
    for index in range(8):
        forecast = HEDGE.predict(state, advice[index])
        assert_close(forecast.prediction, expected.predictions[index])
        state = HEDGE.update(state, forecast, outcomes[index])

    def run_part(state, part):
        trace = ej.run(HEDGE, *part, state=state, delay=2)
        return trace.state, trace.predictions

    parts = advice[8:].reshape(4, 4, 4, 3), outcomes[8:].reshape(4, 4)
    state, predictions = jax.lax.scan(run_part, state, parts)
    assert_close((state, predictions.reshape(16, 3)), (expected.state, expected.predictions[8:]))


def test_batch_update_accepts_pytrees_and_empty_batches():
    loss = ej.FunctionLoss(lambda prediction, outcome: (prediction["mean"] - outcome["y"]) ** 2)
    advice, outcomes = make_game_for(ej.OnlineRidge(1), SIZE)
    states = []
    for each, batch in (
        (loss, ({"mean": advice}, {"y": outcomes})),
        (ej.SquareLoss(), (advice, outcomes)),
    ):
        forecaster = ej.WeightedAverage(each, ej.Hedge(1))
        state = forecaster.init(4)
        for rows in (slice(0), slice(None)):
            part = jax.tree.map(lambda array, rows=rows: array[rows], batch)
            state = forecaster.update_batch(
                state, forecaster.predict_batch(state, part[0]), part[1]
            )
        states.append((state.regrets, state.rounds))
    assert_close(*states)
    assert states[0][1] == SIZE


def test_invalid_batches_are_rejected():
    advice, outcomes = make_class_game(SIZE)
    state = HEDGE.init(4)
    forecasts = HEDGE.predict_batch(state, advice)
    with pytest.raises(ValueError, match=r"`outcomes\[3\]` is 7 \(round 3\)"):
        HEDGE.update_batch(state, forecasts, np.where(np.arange(SIZE) == 3, 7, outcomes))
    with pytest.raises(ValueError, match=r"`advice\[0, 0\]`.*sum to 1"):
        HEDGE.predict_batch(state, advice / 2)
    with pytest.raises(ValueError, match="`reduction` must be None or 'mean'"):
        HEDGE.update_batch(state, forecasts, outcomes, reduction="sum")
    with pytest.raises(TypeError, match="that `predict` returned"):
        HEDGE.update(state, forecasts, outcomes[0])
    with pytest.raises(ValueError, match="`blocks` cannot be traced"):
        jax.jit(lambda x: ej.run(HEDGE, advice, outcomes, blocks=x, reduction="mean"))(outcomes)


@pytest.mark.parametrize(
    "call",
    [
        lambda game: ej.run(HEDGE, *game, delay=10**12),
        lambda game: HEDGE.init(4, delay=10**9),
        lambda game: ej.run_many(HEDGE, *(np.stack([x] * 1000) for x in game), delay=10**5),
        lambda game: ej.sweep(
            CASES["fixed-share"], dict.fromkeys(["eta", "alpha"], [0.5] * 10**5), *game
        ),
        lambda game: ej.sweep(
            CASES["fixed-share"], dict.fromkeys(["eta", "alpha"], [0.5] * 4000), *game
        ),
        lambda game: ej.Calibrated(HEDGE, {"eta": np.ones(10**6)}).init(1000),
    ],
)
def test_huge_delay_or_grid_is_rejected_with_its_limit(call):
    with pytest.raises(ValueError, match="but the limit is"):
        call(make_class_game(3))
