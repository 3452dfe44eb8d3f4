"""Each bound is the paper's, and is reported only where it holds."""

import math

import jax
import numpy as np
import pytest

import expjax as ej
from tests.games import (
    BRIER,
    FORECASTERS,
    LOG,
    PRIOR,
    WITH_BOUND,
    assert_close,
    make_class_game,
    make_game_for,
)
from tests.tables.format1.cases import ScaledSquare

LENGTH, LN_K = 30, math.log(4)


def run_case(forecaster, n_classes=3):
    return ej.run(forecaster, *make_class_game(LENGTH, n_classes=n_classes))


@pytest.mark.parametrize("loss", [BRIER, LOG])
def test_formula_1_holds_up_to_the_mixability(loss):
    for eta in (0.25, 1):
        trace = run_case(ej.AggregatingAlgorithm(loss, ej.Hedge(eta, 10 * PRIOR)))
        assert_close(trace.guarantee.per_expert, -np.log(PRIOR) / eta)
        assert_close(trace.regret_bound, math.log(10) / eta)
        assert trace.guarantee.holds
    beyond = run_case(ej.AggregatingAlgorithm(loss, ej.Hedge(1.000001)))
    assert beyond.regret_bound == np.inf and not beyond.guarantee.holds


@pytest.mark.parametrize(("n_classes", "least_c"), [(2, 4), (3, 16 / 3), (10, 7.2)])
def test_weighted_average_needs_c_of_8_r_squared(n_classes, least_c):
    def compute_bound(c):
        return run_case(ej.WeightedAverage(BRIER, ej.Hedge(1 / c)), n_classes).regret_bound

    assert_close(compute_bound(least_c), least_c * LN_K)
    assert compute_bound(least_c * 0.999) == np.inf


def test_formula_30_is_reported_only_at_its_own_c():
    formula_30 = 4 * math.sqrt(LENGTH * LN_K)
    assert_close(run_case(ej.paper_forecasters(4, 3)["weak aggregating"]).regret_bound, formula_30)
    for c in (0.1, 3):
        assert run_case(ej.WeightedAverage(BRIER, ej.WeakAggregating(c))).regret_bound > formula_30


@pytest.mark.parametrize("beta", [0.1, 0.9])
def test_randomized_bounds_match_formulas_31_and_32(beta):
    paper = ej.paper_forecasters(4, 3, beta)
    for name, divisor in (("Hedge", 1 - beta), ("SAA-HA", 4 * math.log(4 / (3 + beta)))):
        trace = run_case(paper[name])
        best = np.sum(np.asarray(trace.expert_losses), 0).min()
        assert_close(trace.regret_bound, (best * math.log(1 / beta) + 2 * LN_K) / divisor - best)


@pytest.mark.parametrize(
    ("forecaster", "reason"),
    [
        (ej.Randomized(BRIER, ej.FollowTheLeader()), "FollowTheLeader has no"),
        (ej.Randomized(BRIER, ej.SimpleAverage()), "SimpleAverage has no"),
        (ej.Randomized(LOG, ej.Hedge(1)), "bounded loss"),
        (ej.WeightedAverage(LOG, ej.WeakAggregating(1)), "bounded loss"),
    ],
)
def test_missing_bound_states_its_reason(forecaster, reason):
    guarantee = run_case(forecaster).guarantee
    assert guarantee.regret == np.inf
    assert reason in guarantee.statement


def test_late_outcomes_are_learned_but_void_the_bound():
    forecaster = ej.AggregatingAlgorithm(BRIER)
    advice, outcomes = make_class_game(3)
    state = forecaster.init(4)
    forecasts = [forecaster.predict(state, each) for each in advice]
    for t in (2, 0, 1):
        state = forecaster.update(state, forecasts[t], outcomes[t])
    on_time = ej.run(forecaster, advice, outcomes).state
    assert_close(*(forecaster.predict(each, advice[0]).weights for each in (state, on_time)))
    assert forecaster.guarantee(state).regret == np.inf


@pytest.mark.parametrize(
    "changed",
    [
        ej.AggregatingAlgorithm(BRIER, ej.Hedge(1.0)),
        ej.AggregatingAlgorithm(BRIER, ej.Hedge(0.01, PRIOR)),
        ej.AggregatingAlgorithm(BRIER, ej.WeakAggregating(0.01)),
        ej.AggregatingAlgorithm(LOG, ej.Hedge(0.01)),
        ej.WeightedAverage(BRIER, ej.Hedge(0.01)),
    ],
)
def test_changed_hyperparameters_void_the_bound(changed):
    original, game = ej.AggregatingAlgorithm(BRIER, ej.Hedge(0.01)), make_class_game(LENGTH)
    state = ej.run(original, *game).state
    assert original.guarantee(state).holds and not changed.guarantee(state).holds
    resumed = ej.run(changed, *game, state=state)
    assert not resumed.guarantee.holds and not original.guarantee(resumed.state).holds
    for start in (state, original.init(4)):
        mixed = original.update(start, changed.predict(start, game[0][0]), 0)
        assert not original.guarantee(mixed).holds
    # No update has used the other values in these two states.
    assert ej.run(changed, *game, state=original.init(4)).guarantee.holds
    assert original.guarantee(ej.run(changed, game[0], np.nan * game[1], state=state).state).holds


def test_bound_holds_after_a_rescaled_or_extended_prior_and_a_wider_dtype():
    advice, outcomes = make_class_game(LENGTH)
    first, rescaled, extended, changed = (
        ej.AggregatingAlgorithm(BRIER, ej.Hedge(0.3, prior))
        for prior in ([0.6, 0.3, 0.1], [6, 3, 1], [0.3, 0.15, 0.05, 0.5], [0.3, 0.05, 0.15, 0.5])
    )
    state = ej.run(first, advice[:, :3].astype(np.float32), outcomes).state
    state = ej.run(rescaled, advice[:, :3], outcomes, state=state).state
    trace = ej.run(extended, advice, outcomes, state=extended.add_experts(state))
    assert_close(trace.regret_bound, math.log(20) / 0.3, 1e-3)
    assert not changed.guarantee(changed.add_experts(state)).holds


def test_bound_holds_after_training_a_convex_function_loss():
    advice, outcomes, state = *make_game_for(ej.OnlineRidge(1), LENGTH), None
    for scale in (1.0, 2.0):
        loss = ej.FunctionLoss(ScaledSquare(np.array(scale)), convex=True)
        trace = ej.run(ej.WeightedAverage(loss, ej.AdaHedge()), advice, outcomes, state=state)
        state = trace.state
    assert trace.max_regret <= trace.regret_bound < np.inf


def test_infinite_loss_of_the_only_awake_expert_voids_the_bound():
    advice, outcomes = make_class_game(LENGTH)
    advice[3], outcomes[3] = np.nan, 2
    advice[3, 0] = [1, 0, 0]
    trace = ej.run(ej.AggregatingAlgorithm(LOG), advice, outcomes)
    assert trace.total_loss == np.inf and not trace.guarantee.holds


@pytest.mark.parametrize("dtype", [np.float32, np.float64])
@pytest.mark.parametrize("blocks", [None, 1])
def test_bound_covers_rounding_where_it_is_attained(dtype, blocks):
    """The Bayes mixture's regret tends to ln K, here also after a change of leader."""
    forecaster = ej.AggregatingAlgorithm(LOG)
    for seed in range(20):
        advice, _ = make_class_game(1000, seed=seed, spread=[0.7, 3][seed % 2])
        leaders = np.where(np.arange(1000) < 20 * seed, 1, 0)
        outcomes = advice[np.arange(1000), leaders].argmax(-1)
        trace = ej.run(forecaster, advice.astype(dtype), outcomes, blocks=blocks, save=())
        assert LN_K - 1e-4 < trace.max_regret <= trace.regret_bound
        assert trace.regret_bound < LN_K + 1000 * 40 * np.finfo(dtype).eps


PROPERTY_CASES = [
    pytest.param(
        name, dtype, marks=() if (name, dtype) == ("aggregating-log", "f") else pytest.mark.slow
    )
    for name in sorted(WITH_BOUND)
    for dtype in "fd"
]


@pytest.mark.parametrize(("name", "dtype"), PROPERTY_CASES)
def test_regret_is_within_every_reported_bound(name, dtype):
    """Draws sleepers, zeros, delays, batches, resumptions and changed hyperparameters."""
    random, length, reported_count = np.random.default_rng(0), 24, 0

    def draw_forecaster():
        prior = random.random(4) ** random.choice([0, 1, 20]) * (random.random(4) > [0, 0, 0, 0.2])
        return FORECASTERS[name](random.choice([1, random.uniform(0.01, 1)]), prior)

    for _ in range(40):
        forecaster, state, delay, is_voided = (
            draw_forecaster(),
            None,
            1 * (random.random() < 0.1),
            False,
        )
        favorite, regrets, highest = random.integers(4), np.zeros(4), np.zeros(4)
        for _ in range(3):
            if state is not None and random.random() < 0.15:
                forecaster, is_voided = draw_forecaster(), True
            spread = random.choice([1e-7, 1, 30])
            advice, outcomes = make_game_for(forecaster, length, random.integers(2**31), spread)
            if advice.ndim == 3 and random.random() < 0.3:
                advice = advice * (advice > 0.2)
                advice /= advice.sum(-1, keepdims=True)
            if random.random() < 0.7:
                outcomes = (
                    advice[:, favorite].argmax(-1) * 1.0
                    if advice.ndim == 3
                    else advice[:, favorite]
                )
            activities = [[1], [0, 1], [0, 0.3, 1]][random.integers(3)]
            awake, size = (
                random.choice(activities, (length, 4)),
                1 if delay else random.choice([1, 4]),
            )
            options = {"delay": delay} if size == 1 else {"blocks": size, "reduction": "mean"}
            trace = ej.run(forecaster, advice.astype(dtype), outcomes, awake, state, **options)
            trace = jax.device_get(trace)
            state, is_voided = trace.state, is_voided or delay or np.isinf(trace.state.total_loss)
            if not trace.guarantee.holds:
                assert is_voided or (
                    name == "calibrated" and not state.learner_state.is_always_awake[:3].any()
                )
                continue
            # Summed again in float64, from the reported losses of each round.
            terms = awake * (np.float64(trace.losses)[:, None] - trace.expert_losses)
            counts = (~np.isnan(trace.losses)).reshape(-1, size).sum(1, keepdims=True).clip(1)
            path = regrets + (np.nansum(terms.reshape(-1, size, 4), 1) / counts).cumsum(0)
            regrets, highest = path[-1], np.maximum(highest, path.max(0))
            assert (highest <= trace.guarantee.per_expert).all()
            assert (state.regrets <= trace.guarantee.per_expert).all()
            assert trace.max_regret <= trace.regret_bound
            reported_count += 1
    assert reported_count >= 15
