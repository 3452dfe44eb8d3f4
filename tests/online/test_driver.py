"""Long runs: chunks, precision, memory and compilation."""

import tracemalloc

import jax
import numpy as np
import optax
import pytest

import expjax as ej
from tests.games import BRIER, assert_close, get_results, make_class_game

FORECASTER = ej.AggregatingAlgorithm(BRIER)


def scan_live_updates(forecaster, advice, outcomes):
    def run_round(state, round):
        forecast = forecaster.predict(state, round[0])
        state = forecaster.update(state, forecast, round[1])
        return state, (forecast.prediction, forecast.weights, state.regrets.max())

    state, series = jax.lax.scan(run_round, forecaster.init(advice.shape[1]), (advice, outcomes))
    return (*series, state.total_loss)


@pytest.mark.parametrize("shape", [(150_001, 8, 3), (4_099, 300, 5), (70, 70_000, 2)])
@pytest.mark.slow
def test_many_chunks_equal_a_scan_of_live_updates(shape):
    advice, outcomes = make_class_game(*shape)
    # Only some of the chunks need the sequential path.
    advice[len(advice) // 2, 0], outcomes[::7] = np.nan, np.nan
    expected = scan_live_updates(FORECASTER, advice, outcomes)
    for run in (ej.run, jax.jit(ej.run)):
        trace = run(FORECASTER, advice, outcomes)
        assert_close((trace.predictions, trace.weights, trace.regret, trace.total_loss), expected)
    on_device = ej.run(FORECASTER, *jax.device_put((advice, outcomes)), save="predictions")
    assert_close(on_device.predictions, expected[0])


@pytest.mark.slow
@pytest.mark.parametrize("eta", [0.5, 2000.0])
def test_gradients_propagate_across_chunks(eta):
    advice, outcomes = make_class_game(3_001, 200, 3)
    direction = make_class_game(3_001, 200, 3, seed=1)[0] - advice

    def compute_total_loss(run_game, eta, shift):
        forecaster = ej.AggregatingAlgorithm(BRIER, ej.Hedge(eta))
        return run_game(forecaster, advice + shift * direction, outcomes)

    gradient = jax.grad(compute_total_loss, (1, 2))
    actual = gradient(lambda *game: ej.run(*game).total_loss, eta, 0.0)
    assert np.isfinite(actual).all()
    assert_close(actual, gradient(lambda *game: scan_live_updates(*game)[-1], eta, 0.0), 1e-8)


@pytest.mark.parametrize("outer", [jax.jacfwd, jax.jacrev])
@pytest.mark.slow
def test_second_derivatives_match_reference(outer):
    advice, outcomes = make_class_game(100)
    direction = make_class_game(100, seed=1)[0] - advice

    def compute_total_loss(point):
        forecaster = ej.AggregatingAlgorithm(BRIER, ej.Hedge(point[0]))
        return ej.run(forecaster, advice + point[1] * direction, outcomes).total_loss

    point, gradient = np.array([0.5, 0.1]), jax.jit(jax.grad(compute_total_loss))
    expected = [(gradient(point + h) - gradient(point - h)) / 2e-6 for h in 1e-6 * np.eye(2)]
    assert_close(jax.jit(outer(jax.grad(compute_total_loss)))(point), np.array(expected), 1e-6)


@pytest.mark.slow
@pytest.mark.parametrize("sleepers", [False, True])
def test_float32_weights_are_accurate_after_a_million_rounds(sleepers):
    advice, outcomes = make_class_game(10**6, 5, spread=0.01)
    if sleepers:
        advice[::3, 0] = np.nan
    reference_trace = ej.run(FORECASTER, advice, outcomes, save="weights")
    with jax.enable_x64(False):
        single = ej.run(ej.AggregatingAlgorithm(BRIER), advice, outcomes, save="weights")
    # The comparison would be vacuous if one expert had all the weight.
    assert np.median(np.max(reference_trace.weights[::100], 1)) < 0.99
    assert np.abs(np.asarray(single.weights) - np.asarray(reference_trace.weights)).max() < 1e-3
    assert_close(single.max_regret, reference_trace.max_regret, 1e-3)
    assert_close(single.total_loss, reference_trace.total_loss, 1e-6)


@pytest.mark.parametrize("save", [(), ("predictions", "weights")])
@pytest.mark.slow
def test_compiled_working_memory_does_not_grow(save):
    def get_working_bytes(length):
        game = jax.ShapeDtypeStruct((length, 8, 3), float), jax.ShapeDtypeStruct((length,), int)
        lowered = jax.jit(lambda *game: ej.run(FORECASTER, *game, save=save)).lower(*game)
        return lowered.compile().memory_analysis().temp_size_in_bytes

    assert get_working_bytes(10**8) < 1.1 * get_working_bytes(10**7)


@pytest.mark.skipif(jax.default_backend() != "cpu", reason="an accelerator needs its own copy")
def test_numpy_input_is_not_copied_whole():
    advice, outcomes = np.broadcast_to([0.2, 0.3, 0.5], (2 * 10**6, 8, 3)), np.zeros(2 * 10**6)
    tracemalloc.start()
    trace = ej.run(FORECASTER, advice, outcomes, save=())
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak < advice.nbytes / 4
    assert_close(trace.total_loss, 0.98 * len(outcomes))


def test_hyperparameters_do_not_recompile(caplog):
    game = make_class_game(100)
    ej.run(FORECASTER, *game)
    rules = [ej.Hedge(eta) for eta in (2, 0.5, np.float32(0.25), jax.numpy.array(0.1))]
    with jax.log_compiles():
        for rule in rules:
            ej.run(ej.AggregatingAlgorithm(BRIER, rule), *game)
        assert "Compiling" not in caplog.text
        ej.run(FORECASTER, *make_class_game(3, 13))
        assert "Compiling" in caplog.text


def test_inputs_are_neither_modified_nor_aliased():
    advice, outcomes = make_class_game(128)
    expected = jax.device_get(get_results(ej.run(FORECASTER, advice.copy(), outcomes.copy())))
    trace = ej.run(FORECASTER, advice, outcomes)
    assert_close((advice, outcomes), make_class_game(128), 0)
    advice[:], outcomes[:] = 0, 0
    assert_close(get_results(trace), expected, 0)


def test_valid_data_pass_under_debug_nans():
    game = make_class_game(100)

    def compute_total_loss(forecaster):
        return ej.run(forecaster, *game).total_loss

    with jax.debug_nans(True):
        value, gradient = jax.value_and_grad(compute_total_loss)(FORECASTER)
        assert_close(compute_total_loss(FORECASTER), value)
    assert np.isfinite(gradient.rule.eta)


@pytest.mark.parametrize("length", [1, 47, 48, 49, 97])
@pytest.mark.slow
def test_lengths_near_the_tile_size_match_live_updates_under_jit(length):
    game = make_class_game(length)
    trace = jax.jit(ej.run)(FORECASTER, *game)
    actual = trace.predictions, trace.weights, trace.regret, trace.total_loss
    assert_close(actual, scan_live_updates(FORECASTER, *game))


def test_run_accepts_zero_rounds_and_one_expert():
    advice, outcomes = make_class_game(100, 1)
    assert_close(ej.run(FORECASTER, advice, outcomes).predictions, advice[:, 0])
    empty = ej.run(FORECASTER, advice[:0], outcomes[:0])
    assert (empty.predictions.shape, empty.total_loss) == ((0, 3), 0)


def test_unsaved_series_error_names_the_save_argument():
    trace = ej.run(FORECASTER, *make_class_game(5), save="losses")
    with pytest.raises(AttributeError, match="save="):
        _ = trace.weights


def test_optax_updates_a_forecaster_directly():
    game, optimizer = make_class_game(40), optax.sgd(1e-2)
    loss, gradient = jax.value_and_grad(lambda f: ej.run(f, *game).total_loss)(FORECASTER)
    updates, _ = optimizer.update(gradient, optimizer.init(FORECASTER))
    assert ej.run(optax.apply_updates(FORECASTER, updates), *game).total_loss < loss


@pytest.mark.parametrize("rule", [ej.Hedge(0.1), ej.MLPoly()])
@pytest.mark.slow
def test_single_sleeper_late_in_a_long_run_is_detected(rule):
    random = np.random.default_rng(0)
    advice, outcomes = random.normal(size=(9001, 37)), random.normal(size=9001)
    advice[7777, 3] = np.nan
    forecaster = ej.WeightedAverage(ej.SquareLoss(), rule)
    eager, compiled = (f(forecaster, advice, outcomes) for f in (ej.run, jax.jit(ej.run)))
    assert eager.weights[7777, 3] == 0
    assert_close(get_results(eager), get_results(compiled), 1e-8)
