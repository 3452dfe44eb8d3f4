"""`LogLoss(from_logits=True)`, gates, and several axes of rows."""

import jax
import jax.numpy as jnp
import mpmath
import numpy as np
import pytest
from scipy.special import log_softmax, logsumexp, softmax

import expjax as ej

from ..games import FORECASTERS, PRIOR, assert_close, get_results, make_game_for

LOGITS = ej.LogLoss(from_logits=True, ignore_index=-100)
BUILDERS = {
    "mixture": lambda loss: ej.WeightedAverage(loss, ej.Hedge(1)),
    "aggregating": lambda loss: ej.AggregatingAlgorithm(loss, ej.FixedShare(0.5, 0.05)),
    "default": ej.WeightedAverage,
    "randomized": lambda loss: ej.Randomized(loss, ej.Hedge(1)),
    "calibrated": lambda loss: ej.Calibrated(ej.AggregatingAlgorithm(loss), {"eta": [0.5, 1]}),
}
NAMES = ["mixture", *(pytest.param(x, marks=pytest.mark.slow) for x in list(BUILDERS)[1:])]


def make_logits(*shape, scale=1.0, seed=0):
    random = np.random.default_rng(seed)
    return scale * random.normal(size=shape), random.integers(shape[-1], size=shape[:-2])


@pytest.mark.parametrize("name", NAMES)
def test_logits_masks_padding_and_one_hot_labels_give_the_plain_result(name):
    logits, labels = make_logits(20, 3, 4)
    logits[3, 1] = np.nan
    expected = ej.run(BUILDERS[name](ej.LogLoss()), softmax(logits, -1), labels)
    masked = np.pad(logits + 7, [(0, 0), (0, 0), (0, 14)], constant_values=-np.inf)
    masked, padded = np.insert(masked, 5, 0.0, 0), np.insert(labels, 5, -100)
    for outcomes in padded, 1.0 * (padded[:, None] == np.arange(18)):
        trace = ej.run(BUILDERS[name](LOGITS), masked, outcomes)
        predictions = np.delete(np.asarray(trace.predictions), 5, 0)
        assert_close(np.exp(predictions[:, :4]), expected.predictions)
        assert (predictions[:, 4:] == -np.inf).all()
        assert_close(get_results(trace)[1:], get_results(expected)[1:], 1e-9)


@pytest.mark.parametrize("build", [ej.AggregatingAlgorithm, BUILDERS["mixture"]])
@pytest.mark.parametrize("dtype", [np.float32, pytest.param(jnp.bfloat16, marks=pytest.mark.slow)])
def test_bayes_mixture_is_exact_where_float32_underflows(build, dtype):
    logits, labels = make_logits(200, 4, 6, scale=100)
    logits = logits.astype(dtype)
    logs = np.take_along_axis(log_softmax(logits.astype(float), -1), labels[:, None, None], -1)
    assert logs.max(1).min() < -120
    exact = -mpmath.log(sum(mpmath.exp(total) for total in logs.sum(0).ravel()) / 4)
    trace = ej.run(build(LOGITS), logits, labels)
    assert trace.total_loss.dtype == np.float32
    assert abs(float(trace.total_loss) / exact - 1) < 1e-6
    assert trace.max_regret <= trace.regret_bound < 1.5


@pytest.mark.slow
def test_soft_labels_give_the_cross_entropy_and_keep_the_bound():
    logits, _ = make_logits(20, 3, 4, scale=3)
    labels = np.random.default_rng(1).dirichlet(np.ones(4), 20)
    expected = -(labels[:, None] * log_softmax(logits, -1)).sum(-1)
    assert_close(LOGITS(logits[:, 0], labels), expected[:, 0])
    forecaster = BUILDERS["mixture"](LOGITS)
    state = forecaster.init(3)
    forecasts = forecaster.predict_batch(state, logits)
    state = forecaster.update_batch(state, forecasts, labels, reduction="mean")
    assert_close(forecaster.weights(state), softmax(-expected.mean(0)))
    assert_close(forecaster.guarantee(state).regret, np.log(3))


@pytest.mark.parametrize("name", NAMES)
def test_training_step_accepts_batches_of_tokens(name):
    forecaster, (logits, labels) = BUILDERS[name](LOGITS), make_logits(2, 5, 3, 20)
    gate = np.random.default_rng(2).normal(size=(2, 5, 3))
    logits[..., -1], labels, gate[0, 0, 1] = -np.inf, np.minimum(labels, 18), -np.inf
    labels[1, 3:] = -100

    def run_step(logits, gate, labels):
        forecasts = forecaster.predict_batch(start, logits, gate_logits=gate)
        state = forecaster.update_batch(start, forecasts, labels, reduction="mean")
        return LOGITS(forecasts.prediction, labels).sum() + state.total_loss, state

    start, compute = forecaster.init(3), jax.jit(jax.value_and_grad(run_step, (0, 1), True))
    (total, state), gradients = compute(logits, gate, labels)
    flat = (x.reshape(10, *x.shape[2:]) for x in (logits, gate, labels))
    assert_close((total, state), run_step(*flat))
    direction = np.random.default_rng(3).normal(size=gate.shape)
    ends = [compute(logits, gate + step * direction, labels)[0][0] for step in (1e-6, -1e-6)]
    assert_close((gradients[1] * direction).sum(), (ends[0] - ends[1]) / 2e-6, 1e-6)
    assert np.isfinite(gradients[0]).all()
    assert not np.asarray(gradients[0])[1, 3:].any()
    assert not forecaster.guarantee(state).holds
    (total, state), gradients = compute(logits, gate, np.full_like(labels, -100))
    assert_close(
        (total, state, gradients), (0, start, (np.zeros_like(logits), np.zeros_like(gate))), 0
    )


@pytest.mark.slow
def test_gated_average_is_a_softmax_mixture():
    logits, labels = make_logits(6, 3, 4)
    gate = 100 * np.random.default_rng(1).normal(size=(6, 3))
    logs = logsumexp(log_softmax(gate, -1)[..., None] + log_softmax(logits, -1), 1)
    for loss, advice, expected in (
        (LOGITS, logits, logs),
        (ej.BrierLoss(), softmax(logits, -1), np.exp(logs)),
    ):
        forecaster = ej.WeightedAverage(loss)
        forecasts = forecaster.predict_batch(forecaster.init(3), advice, gate_logits=gate)
        assert_close(forecasts.prediction, expected)
    forecaster = BUILDERS["mixture"](LOGITS)
    start = forecaster.init(3)
    forecasts = forecaster.predict_batch(start, logits, gate_logits=np.full((6, 3), 2.0))
    state = forecaster.update_batch(start, forecasts, labels, reduction="mean")
    assert forecaster.guarantee(state).holds
    gated = forecaster.predict(state, logits[0], gate_logits=gate[0] / 100)
    assert_close(gated.weights, softmax(np.log(forecaster.weights(state)) + gate[0] / 100))


@pytest.mark.slow
@pytest.mark.parametrize("name", [*FORECASTERS, "levels", "ridge", "function"])
def test_weights_are_those_of_the_next_forecast(name):
    forecaster = {
        "levels": lambda *_: ej.WeightedAverage(ej.PinballLoss([0.2, 0.5, 0.9]), smoothing=1),
        "ridge": lambda *_: ej.OnlineRidge(1),
        "function": lambda *_: ej.WeightedAverage(ej.FunctionLoss(lambda p, y: (p.sum() - y) ** 2)),
        **FORECASTERS,
    }[name](0.5, PRIOR)
    advice, outcomes = make_game_for(forecaster, 9)
    trace = ej.run(forecaster, advice, np.append(outcomes[:-1], np.nan))
    assert_close(forecaster.weights(trace.state), trace.weights[-1])


@pytest.mark.slow
def test_invalid_input_is_rejected():
    forecaster, (logits, labels) = BUILDERS["mixture"](LOGITS), make_logits(6, 3, 4)
    state = forecaster.init(3)
    for value in np.inf, -np.inf:
        invalid = logits.copy()
        invalid[2, 1] = value
        with pytest.raises(ValueError, match=r"advice\[2, 1\].*no logit"):
            ej.run(forecaster, invalid, labels)
    for outcomes, message in (
        (labels - 1, "class index"),
        (np.ones((6, 4)), "sum to 1"),
        (np.eye(6), "6 classes"),
    ):
        with pytest.raises(ValueError, match=message):
            ej.run(forecaster, logits, outcomes)
    gate = np.full((6, 3), np.nan)
    with pytest.raises(ValueError, match=r"gate_logits\[0, 0\]"):
        forecaster.predict_batch(state, logits, gate_logits=gate)
    assert np.isnan(jax.jit(forecaster.predict_batch)(state, logits, None, gate).prediction).all()
    with pytest.raises(ValueError, match="need probabilities"):
        ej.best_convex(LOGITS, logits, labels)
    ridge = ej.OnlineRidge(1)
    with pytest.raises(ValueError, match="gate_logits"):
        ridge.predict(ridge.init(3), np.ones(3), gate_logits=np.zeros(3))
