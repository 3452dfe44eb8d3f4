"""What every forecaster must do."""

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

import expjax as ej
from tests.games import (
    FORECASTERS,
    N_EXPERTS,
    PRIOR,
    SERIES,
    WITH_BOUND,
    assert_close,
    get_results,
    insert_gaps,
    make_game_for,
)

# Long enough for the parallel path. Lengths from 65 to 128 share one compilation.
LENGTH = 120


@pytest.fixture(params=FORECASTERS, scope="module")
def name(request):
    yield request.param
    jax.clear_caches()


@pytest.fixture
def forecaster(name):
    return FORECASTERS[name](0.8, PRIOR)


@pytest.fixture
def games(forecaster):
    """One for the parallel path, and one for the sequential path."""
    full_run = make_game_for(forecaster, LENGTH)
    return full_run, insert_gaps(*full_run)


def test_run_equals_live_use(forecaster, games):
    for advice, outcomes in games:
        trace = ej.run(forecaster, advice, outcomes)
        state = forecaster.init(N_EXPERTS)
        for t in range(LENGTH):
            forecast = forecaster.predict(state, advice[t])
            state = forecaster.update(state, forecast, outcomes[t])
            live_results = forecast.prediction, forecast.weights, np.max(np.asarray(state.regrets))
            series = (np.asarray(each) for each in (trace.predictions, trace.weights, trace.regret))
            assert_close(live_results, [each[t] for each in series])
        assert_close(state.total_loss, trace.total_loss)
        assert_close(forecaster.guarantee(state), trace.guarantee)


def test_saved_series_are_consistent(forecaster, games):
    for advice, outcomes in games:
        trace = jax.device_get(ej.run(forecaster, advice, outcomes))
        assert_close(trace.expert_losses, forecaster.scoring_loss(advice, outcomes[:, None]))
        regret = np.nancumsum(trace.losses[:, None] - trace.expert_losses, 0).max(1)
        assert_close((trace.regret, trace.max_regret), (regret, regret.max()))
        assert_close(trace.total_loss, np.nansum(trace.losses))
        asleep = np.isnan(advice.reshape(LENGTH, N_EXPERTS, -1)).any(-1)
        assert (trace.weights[asleep] == 0).all()
        assert_close(trace.weights.sum(1), ~asleep.all(1))


def test_forecaster_can_be_built_under_jit_vmap_and_grad(name, forecaster, games):
    """Against plain runs, and their finite differences."""

    def run_case(rate, prior, advice, outcomes):
        # A traced `awake` compiles only the general path. Only an open loop has other formulas.
        awake = None if forecaster.is_open_loop else jnp.ones((LENGTH, N_EXPERTS))
        trace = ej.run(FORECASTERS[name](rate, prior), advice, outcomes, awake)
        return trace.total_loss, get_results(trace)

    transformed = jax.jit(jax.vmap(jax.grad(run_case, (0, 1, 2), has_aux=True), (0, None, 0, 0)))
    random, rates, step = np.random.default_rng(1), np.array([0.3, 0.8]), 1e-6
    for advice, outcomes in games:
        batch = (np.stack(pair) for pair in zip(games[0], (advice, outcomes), strict=True))
        gradients, actual = jax.tree.map(
            lambda x: np.asarray(x)[1], transformed(rates, PRIOR, *batch)
        )
        point = (0.8, PRIOR, advice)
        assert_close(actual, run_case(*point, outcomes)[1])
        # Within the simplex, or the interval.
        advice_direction = make_game_for(forecaster, LENGTH, seed=1)[0] - np.nan_to_num(advice)
        for index, direction in enumerate((1.0, random.normal(size=N_EXPERTS), advice_direction)):
            above, below = (
                run_case(
                    *point[:index], point[index] + h * direction, *point[index + 1 :], outcomes
                )[0]
                for h in (step, -step)
            )
            assert_close(np.sum(gradients[index] * direction), (above - below) / (2 * step), 1e-6)


def test_predictions_are_causal(forecaster, games):
    other_advice, other_outcomes = make_game_for(forecaster, LENGTH, seed=2)
    for (advice, outcomes), t in zip(games, (37, 70), strict=True):
        before = ej.run(forecaster, advice, outcomes)
        after = ej.run(
            forecaster,
            np.concatenate([advice[: t + 1], other_advice[t + 1 :]]),
            np.concatenate([outcomes[:t], other_outcomes[t:]]),
        )
        for series in ("predictions", "weights"):
            assert_close(
                *(np.asarray(each.saved[series])[: t + 1] for each in (before, after)), 1e-13
            )
        assert before.total_loss != after.total_loss


def test_resumed_run_equals_single_run(forecaster):
    game = make_game_for(forecaster, 200)
    for advice, outcomes in (game, insert_gaps(*game)):
        first = ej.run(forecaster, advice[:71], outcomes[:71])
        second = ej.run(
            forecaster, advice[71 : LENGTH + 20], outcomes[71 : LENGTH + 20], state=first.state
        )
        full_run = ej.run(forecaster, advice[:LENGTH], outcomes[:LENGTH])
        for series in SERIES:
            joined = np.concatenate([first.saved[series], second.saved[series]])
            assert_close(joined[:LENGTH], full_run.saved[series])
        assert_close(first.total_loss + second.total_loss, second.state.total_loss)
        assert jax.tree.map(jax.typeof, second.state) == jax.tree.map(
            jax.typeof, forecaster.init(N_EXPERTS)
        )


def test_float32_stays_float32_and_close(name, forecaster, games):
    for advice, outcomes in games:
        with jax.enable_x64(False):
            single = ej.run(FORECASTERS[name](0.8, PRIOR), advice, outcomes)
        floats = [x for x in jax.tree.leaves(single) if jnp.issubdtype(x.dtype, jnp.floating)]
        assert {leaf.dtype.name for leaf in floats} == {"float32"}
        series, bounds, totals = get_results(ej.run(forecaster, advice, outcomes))
        assert_close(get_results(single)[::2], (series, totals), 5e-5)
        # The float32 bound has the larger allowance for rounding.
        single_bounds = np.asarray(single.guarantee.per_expert, float)
        assert (single_bounds >= np.asarray(bounds)).all()
        assert_close(single_bounds, bounds, LENGTH * 128 * np.finfo(np.float32).eps)


@given(
    seed=st.integers(0, 2**32 - 1),
    rate=st.sampled_from([1.0]) | st.floats(0.01, 1),
    prior=st.lists(st.floats(1e-3, 1), min_size=N_EXPERTS, max_size=N_EXPERTS),
    spread=st.floats(0.01, 30),
    absence=st.sampled_from([0, 0.3, 0.8]),
    fractional=st.booleans(),
    biased=st.booleans(),
)
def test_bound_holds(name, seed, rate, prior, spread, absence, fractional, biased):
    forecaster = FORECASTERS[name](rate, np.array(prior))
    advice, outcomes = make_game_for(forecaster, LENGTH, seed, spread)
    if biased:  # in favour of the expert with the least prior, which brings regret to the bound
        favorite = advice[:, np.argmin(prior)]
        outcomes = favorite.argmax(-1) * 1.0 if favorite.ndim == 2 else favorite
    random = np.random.default_rng(seed)
    awake = (random.random((LENGTH, N_EXPERTS)) >= absence) * 1.0
    if fractional:
        awake *= random.random(awake.shape)
    trace = jax.device_get(ej.run(forecaster, advice, outcomes, awake))
    regrets = np.nancumsum(awake * (trace.losses[:, None] - trace.expert_losses), 0)
    assert_close(trace.regret, regrets.max(1), 1e-9)
    is_voided = name == "calibrated" and (awake < 1).any()
    assert np.isinf(trace.regret_bound) == (name not in WITH_BOUND or is_voided)
    assert (regrets <= trace.guarantee.per_expert + 1e-9).all()
    assert trace.max_regret <= trace.regret_bound + 1e-9


LEVELS = np.array([0.2, 0.5, 0.9])
# The table's games do not suit these, which reject sleepers or take other forecasts.
OTHERS = {
    "ridge": (ej.OnlineRidge(0.5, forget=0.01), lambda x: x),
    "vovk-azoury-warmuth": (ej.VovkAzouryWarmuth(0.5), lambda x: x),
    "quantiles": (ej.WeightedAverage(ej.PinballLoss(LEVELS)), lambda x: x[..., None] + LEVELS),
    "crps": (ej.AggregatingAlgorithm(ej.CRPSLoss([-1, 1, 3])), lambda x: x[..., None] < [0, 1, 9]),
}


@pytest.mark.parametrize("row", OTHERS)
def test_other_forecasters_agree_live_resumed_and_traced(row):
    forecaster, as_advice = OTHERS[row]
    numbers, outcomes = make_game_for(ej.OnlineRidge(1), LENGTH)
    advice = as_advice(numbers).astype(float)
    outcomes[::7] = np.nan
    full_run, state = ej.run(forecaster, advice, outcomes), forecaster.init(N_EXPERTS)
    assert_close(get_results(jax.jit(ej.run)(forecaster, advice, outcomes)), get_results(full_run))
    for t in range(50):
        forecast = forecaster.predict(state, advice[t])
        state = forecaster.update(state, forecast, outcomes[t])
        assert_close(forecast.prediction, np.asarray(full_run.predictions)[t])
    second_part = ej.run(forecaster, advice[50:], outcomes[50:], state=state)
    assert_close(second_part.saved, jax.tree.map(lambda series: series[50:], full_run.saved))
