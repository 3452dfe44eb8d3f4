"""Delays, blocks, importance and experts who join."""

import jax
import numpy as np
import pytest

import expjax as ej
from expjax._online.driver import plan
from tests.games import BRIER, assert_close, insert_gaps, make_class_game

DEFAULT, HEDGE = ej.WeightedAverage(BRIER), ej.AggregatingAlgorithm(BRIER)
ADVICE, OUTCOMES = insert_gaps(*make_class_game(100))
DAYS = np.repeat(np.arange(40), np.random.default_rng(0).integers(1, 6, 40))[:100]


def run_live(forecaster, known_before):
    """Outcomes 0 to known_before[t] − 1 are learned before forecast t."""
    state, forecasts, learned = forecaster.init(4), [], 0
    for advice, known in zip(ADVICE, known_before, strict=True):
        for t in range(learned, known):
            state = forecaster.update(state, forecasts[t], OUTCOMES[t])
        learned = max(learned, known)
        forecasts.append(forecaster.predict(state, advice))
    return np.stack([forecast.prediction for forecast in forecasts])


@pytest.mark.parametrize(
    ("options", "known_before"),
    [
        ({"delay": 3}, np.arange(100) - 3),
        ({"blocks": 7}, np.arange(100) // 7 * 7),
        ({"blocks": DAYS.astype(str)}, np.searchsorted(DAYS, DAYS)),
        ({"blocks": DAYS, "delay": 3}, np.searchsorted(DAYS, DAYS - 3)),
    ],
)
def test_late_outcomes_equal_live_use(options, known_before):
    trace = ej.run(DEFAULT, ADVICE, OUTCOMES, **options)
    assert_close(trace.predictions, run_live(DEFAULT, known_before))


def test_outcome_first_affects_the_prediction_after_the_delay():
    advice, outcomes = make_class_game(100)
    other = np.where(np.arange(100) == 40, (outcomes + 1) % 3, outcomes)
    one, two = (ej.run(DEFAULT, advice, each, delay=3).predictions for each in (outcomes, other))
    assert (np.asarray(one) != np.asarray(two)).any(1).argmax() == 44


def test_delay_is_preserved_across_calls_and_chunks(monkeypatch):
    full_run = ej.run(DEFAULT, ADVICE, OUTCOMES, delay=3)
    first = ej.run(DEFAULT, ADVICE[:70], OUTCOMES[:70], delay=3)
    second_part = ej.run(DEFAULT, ADVICE[70:], OUTCOMES[70:], None, first.state, 3)
    assert_close(second_part.predictions, full_run.predictions[70:])
    with pytest.raises(ValueError, match="run with `delay=3`, but it is now 0"):
        ej.run(DEFAULT, ADVICE, OUTCOMES, state=first.state)
    monkeypatch.setattr(plan, "_CPU_ELEMENTS", 2**8)
    traced = jax.jit(lambda advice: ej.run(DEFAULT, advice, OUTCOMES, delay=3).predictions)
    assert_close(traced(ADVICE), full_run.predictions)


def test_only_late_outcomes_void_the_bound():
    game = ADVICE[:30], OUTCOMES[:30]
    assert_close(ej.run(HEDGE, *game, blocks=1).regret_bound, np.log(4), 1e-12)
    assert ej.run(HEDGE, *game, blocks=2).regret_bound == np.inf
    swept = ej.sweep(HEDGE, {"eta": [0.5, 1]}, *game, delay=1)
    assert (swept.regret_bound == np.inf).all()
    assert_close(swept.total_loss[1], ej.run(HEDGE, *game, delay=1).total_loss)


def test_importance_scales_the_losses():
    advice, outcomes = make_class_game(30)
    importance = np.random.default_rng(0).random(30) * (np.arange(30) != 4)
    trace = ej.run(HEDGE, advice, outcomes, importance=importance)
    losses = importance[:, None] * BRIER(advice, outcomes[:, None])
    assert_close(trace.weights[-1], jax.nn.softmax(-losses[:-1].sum(0)))
    assert_close(trace.total_loss, importance @ BRIER(trace.predictions, outcomes))
    assert trace.state.rounds == 29 and trace.max_regret <= trace.regret_bound < np.inf
    assert ej.run(HEDGE, advice, outcomes, importance=2 * importance).regret_bound == np.inf
    state = HEDGE.init(4)
    state = HEDGE.update(state, HEDGE.predict(state, advice[0]), outcomes[0], importance[0])
    assert_close(state.total_loss, trace.losses[0])
    with pytest.raises(ValueError, match=r"`importance\[0\]` is -.*not negative"):
        ej.run(HEDGE, advice, outcomes, importance=-importance)


@pytest.mark.parametrize(
    ("forecaster", "delay"), [(HEDGE, 0), (DEFAULT, 3), (ej.WeightedAverage(BRIER, ej.OGD()), 0)]
)
def test_added_experts_equal_sleeping_experts(forecaster, delay):
    advice, outcomes = make_class_game(100)
    first = ej.run(forecaster, advice[:70, :2], outcomes[:70], delay=delay)
    state = forecaster.add_experts(first.state, 2)
    assert (state.regrets[2:] == 0).all()
    second_part = ej.run(forecaster, advice[70:], outcomes[70:], state=state, delay=delay)
    if isinstance(forecaster.rule, ej.OGD):  # whose steps depend on the weight left to those awake
        assert_close(second_part.weights[0, 2:], np.array([0.25, 0.25]))
        return
    advice[:70, 2:] = np.nan
    full_run = ej.run(forecaster, advice, outcomes, delay=delay)
    assert_close(
        (second_part.weights, second_part.regret), (full_run.weights[70:], full_run.regret[70:])
    )


def test_outcomes_may_come_out_of_order():
    state = HEDGE.init(4)
    advice, outcomes = make_class_game(5)
    forecasts = [HEDGE.predict(state, each) for each in advice]
    for t in (3, 0, 4, 2, 1):
        state = HEDGE.update(state, forecasts[t], outcomes[t])
    expected = jax.nn.softmax(-BRIER(advice, outcomes[:, None]).sum(0))
    assert_close(HEDGE.predict(state, advice[0]).weights, expected)
