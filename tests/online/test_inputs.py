"""Invalid input raises if it is concrete, and gives NaN if it is traced."""

import equinox as eqx
import jax
import numpy as np
import pytest

import expjax as ej
from tests.games import BRIER, LOG, assert_close, make_class_game

FORECASTER = ej.AggregatingAlgorithm(BRIER)
jitted_run = jax.jit(ej.run)

BAD_VALUES = [
    ("advice", (70, 2), [-0.1, 0.6, 0.5], r"round 70, expert 2.*negative"),
    ("advice", (70, 2), [0.3, 0.3, 0.3], r"round 70, expert 2.*sum to 1"),
    ("advice", (70, 0), [np.inf, 0, 0], r"round 70, expert 0.*above 1"),
    ("outcomes", 70, 3, r"round 70.*class index from 0 to 2"),
    ("outcomes", 70, -1, r"round 70.*class index"),
    ("outcomes", 70, 0.5, r"round 70.*class index"),
    ("outcomes", 70, np.inf, r"round 70.*class index"),
    ("awake", (70, 1), 1.5, r"round 70, expert 1.*between 0 and 1"),
    ("awake", (70, 1), np.nan, r"round 70, expert 1.*between 0 and 1"),
]


@pytest.mark.parametrize(("name", "index", "value", "message"), BAD_VALUES)
def test_invalid_values_raise_or_propagate_nan(name, index, value, message):
    advice, outcomes = make_class_game(100)
    arrays = {"advice": advice, "outcomes": outcomes, "awake": np.ones((100, 4))}
    valid_trace = ej.run(FORECASTER, **arrays)
    arrays[name][index] = value
    with pytest.raises(ValueError, match=f"`{name}.*{message}"):
        ej.run(FORECASTER, **arrays)
    with pytest.raises(ValueError, match=message):
        jax.jit(lambda forecaster: ej.run(forecaster, **arrays))(FORECASTER)
    trace = jitted_run(FORECASTER, **arrays)
    assert_close(trace.predictions[:70], valid_trace.predictions[:70])
    for nan_result in (
        trace.predictions[71:],
        trace.regret[70:],
        trace.total_loss,
        trace.regret_bound,
    ):
        assert np.isnan(nan_result).all()
    with pytest.raises(ValueError, match="`state` holds NaN"):
        ej.run(FORECASTER, *make_class_game(100), np.ones((100, 4)), trace.state)


def test_invalid_advice_without_an_outcome_is_rejected():
    advice, outcomes = make_class_game(100)
    advice[-1, 0], outcomes[-1] = 0.5, np.nan
    with pytest.raises(ValueError, match="round 99, expert 0"):
        ej.run(FORECASTER, advice, outcomes)


def test_large_class_index_does_not_overflow():
    with jax.enable_x64(False), pytest.raises(ValueError, match="class index"):
        ej.run(FORECASTER, make_class_game(2)[0], np.array([0, 2**32]))


def test_rounded_probabilities_are_accepted():
    advice, outcomes = make_class_game(100)
    trace = ej.run(FORECASTER, advice.round(2), outcomes)
    assert_close(trace.predictions, ej.run(FORECASTER, advice, outcomes).predictions, 0.03)


def test_sleeping_expert_advice_is_not_validated():
    advice, outcomes = make_class_game(100)
    awake = np.random.default_rng(0).random((100, 4)) < 0.7
    expected = ej.run(FORECASTER, np.where(awake[..., None], advice, np.nan), outcomes)
    actual = ej.run(FORECASTER, np.where(awake[..., None], advice, -7), outcomes, awake)
    assert_close(actual.saved, expected.saved)


@pytest.mark.parametrize(
    ("changes", "message"),
    [
        ({"advice": np.full((5, 3), 1 / 3)}, r"\[rounds, experts, classes\]"),
        ({"advice": np.ones((5, 4, 1))}, "at least two classes"),
        ({"advice": np.ones((5, 0, 3))}, "at least one expert"),
        ({"advice": [[[0.5, 0.5]], [[1]]]}, "ragged"),
        ({"outcomes": np.zeros(4)}, r"`outcomes` must have shape \(5,\)"),
        ({"outcomes": np.eye(5, 3)}, "not one-hot"),
        ({"outcomes": list("HDAHD")}, "real numbers"),
        ({"awake": np.ones(4)}, "`awake` must have shape"),
        ({"state": FORECASTER.init(3)}, "`state` is for experts"),
        ({"forecaster": ej.Randomized(BRIER, ej.Hedge(1, [1, 2]))}, "`prior` has shape"),
        ({"save": ["weight"]}, "the series are"),
    ],
)
def test_mismatched_arguments_are_rejected(changes, message):
    advice, outcomes = make_class_game(5)
    with pytest.raises(ValueError, match=message):
        ej.run(**{"forecaster": FORECASTER, "advice": advice, "outcomes": outcomes, **changes})


@pytest.mark.parametrize(
    ("build", "message"),
    [
        *((lambda eta=eta: ej.Hedge(eta), "`eta`") for eta in (0, -1, np.nan, np.inf, [1, 2])),
        *((lambda p=p: ej.Hedge(1, p), "`prior`") for p in ([], [1, -1], [0, 0], [1, np.nan], 1)),
        (lambda: ej.WeakAggregating(0), "`c`"),
        (lambda: ej.SquareLoss(1, 1), "below `high`"),
        (lambda: ej.SquareLoss(0), "both"),
        (lambda: ej.AggregatingAlgorithm(ej.SquareLoss()), "not mixable"),
        (lambda: ej.Randomized(LOG, ej.Hedge(1), substitute=True), "bounded loss"),
        (lambda: ej.Rescored(FORECASTER, ej.SquareLoss()), "probabilities"),
    ],
)
def test_invalid_hyperparameters_are_rejected(build, message):
    with pytest.raises(ValueError, match=message):
        build()
    with pytest.raises(ValueError, match=message):
        jax.jit(build)()


def test_class_instead_of_instance_is_rejected():
    with pytest.raises(TypeError, match=r"BrierLoss\(\)"):
        ej.AggregatingAlgorithm(ej.BrierLoss)


def test_hyperparameters_that_bypass_the_constructor_are_validated():
    game = make_class_game(10)
    with pytest.raises(ValueError, match=r"`rule\.eta`"):
        ej.run(eqx.tree_at(lambda f: f.rule.eta, FORECASTER, np.array(-1.0)), *game)

    def compute_total_loss(eta):
        return ej.run(ej.AggregatingAlgorithm(BRIER, ej.Hedge(eta)), *game).total_loss

    for values in jax.vmap(jax.value_and_grad(compute_total_loss))(np.array([1.0, 0.0, -1.0])):
        assert np.isnan(values).tolist() == [False, True, True]


def test_numbers_outside_the_interval_are_rejected():
    forecaster = ej.AggregatingAlgorithm(ej.SquareLoss(0, 1))
    with pytest.raises(ValueError, match=r"`advice\[0, 1\]` is 1.5.*interval"):
        ej.run(forecaster, [[0, 1.5]], [1])
    with pytest.raises(ValueError, match=r"`outcomes\[0\]` is -2.*interval"):
        ej.run(forecaster, [[0, 1]], [-2])


def test_live_use_is_checked():
    state = FORECASTER.init(2)
    with pytest.raises(ValueError, match=r"expert 1.*sum to 1"):
        FORECASTER.predict(state, [[0.5, 0.5], [0.5, 0.9]])
    with pytest.raises(ValueError, match="class index"):
        FORECASTER.update(state, FORECASTER.predict(state, np.eye(2)), 2)
