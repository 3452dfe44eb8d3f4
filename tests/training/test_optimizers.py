"""`simplex_weights` under optax's wrappers, and `unconstrain` on a model."""

import equinox as eqx
import jax
import jax.numpy as jnp
import numpy as np
import optax
import pytest
from scipy.special import softmax

import expjax as ej

from ..games import assert_close

LOSSES = np.array([0.2, 1.5, 0.4])
SCHEDULE = optax.warmup_cosine_decay_schedule(0.0, 0.5, 5, 20)


def run_optimizer(optimizer, losses, params=None, **options):
    params = jnp.full(3, 1 / 3) if params is None else params
    state, history = optimizer.init(params), []
    for row in losses:
        updates, state = optimizer.update(row, state, params, **options)
        history.append(params := optax.apply_updates(params, updates))
    return jax.tree.map(lambda *rows: np.stack(rows), *history)


@pytest.mark.parametrize(
    "build",
    [
        optax.inject_hyperparams(lambda rate: ej.simplex_weights(ej.Hedge(rate))),
        lambda rate: ej.simplex_weights(ej.Hedge(2.0), lambda step: rate(step) / 2),
    ],
)
def test_schedule_scales_only_the_current_step(build):
    with jax.numpy_dtype_promotion("standard"):
        weights = run_optimizer(build(SCHEDULE), [LOSSES] * 25)
        rates = np.cumsum([SCHEDULE(step) for step in range(25)])
    assert_close(weights, softmax(-rates[:, None] * LOSSES, 1), 1e-6)
    assert (np.diff(weights[:, 0]) >= 0).all()


@pytest.mark.slow
@pytest.mark.parametrize("rule", [ej.FixedShare(1, 0.1), ej.BOA(), ej.AdaHedge()])
def test_rate_of_zero_changes_nothing(rule):
    optimizer = optax.inject_hyperparams(ej.simplex_weights, static_args="rule")(
        rule, optax.piecewise_constant_schedule(1.0, {3: 0.0})
    )
    with jax.numpy_dtype_promotion("standard"):
        weights = run_optimizer(optimizer, [LOSSES] * 6)
    assert weights[2, 0] > 0.4
    assert_close(weights[3:], weights[[2, 2, 2]], 1e-12)


@pytest.mark.parametrize("value", [np.inf, -np.inf, 1e300])
def test_overflowed_loss_is_ignored(value):
    optimizer = optax.chain(optax.scale(-1), ej.simplex_weights(ej.Hedge(1.0)))
    actual, expected = (
        run_optimizer(optimizer, [LOSSES, np.array([0.2, x, 0.4]), LOSSES]) for x in (value, np.nan)
    )
    assert np.isfinite(actual).all()
    assert_close(actual, expected, 0)


@pytest.mark.slow
@pytest.mark.parametrize("dtype", [jnp.float32, jnp.bfloat16])
def test_tiny_weight_stays_positive_and_recovers(dtype):
    losses = np.array([[0, 300, 0]] * 10 + [[0, -1000, 0]] * 3, np.float32)
    with jax.numpy_dtype_promotion("standard"):
        weights = run_optimizer(
            ej.simplex_weights(ej.Hedge(1.0)), losses, jnp.full(3, 1 / 3, dtype)
        )
    assert (weights.astype(float) > 0).all()
    assert_close(weights[-1], np.full(3, 1 / 3), 0.01)


@pytest.mark.slow
def test_awake_and_probabilities_apply_under_partition():
    transforms = {"model": optax.sgd(0.1), "mixture": ej.simplex_weights(ej.Hedge(1.0))}
    optimizer = optax.partition(transforms, {name: name for name in transforms})
    params = {"model": jnp.zeros(2), "mixture": jnp.full(3, 1 / 3)}
    gradient = {"model": jnp.ones(2), "mixture": LOSSES}
    awake = np.array([1.0, 0, 1])
    for option in awake, {"mixture": awake}, {"model": jnp.ones(2), "mixture": awake}:
        weights = run_optimizer(optimizer, [gradient], params, awake=option)["mixture"]
        assert_close(weights[0], softmax([-0.2, -0.3, -0.4]))
    gradient["mixture"] = np.array([np.nan, 0.6, np.nan])
    weights = run_optimizer(optimizer, [gradient], params, probabilities=[0.5, 0.25, 0.25])
    assert_close(weights["mixture"][0], softmax([0, -2.4, 0]))
    with pytest.raises(ValueError, match=r"no entry for `params\['mixture'\]`"):
        run_optimizer(optimizer, [gradient], params, awake={"other": awake})


@pytest.mark.slow
@pytest.mark.parametrize(
    ("probabilities", "message"),
    [
        ([0.5, -0.25, 0.25], r"`probabilities\[1\]` is -0.25.*between 0 and 1"),
        ([50.0, 0.25, 0.25], r"`probabilities\[0\]` is 50.*between 0 and 1"),
        ([0.5, 0.0, 0.5], r"`probabilities\[1\]` is 0.*positive where there is a loss"),
        ([0.5, np.nan, 0.5], r"`probabilities\[1\]` is nan.*positive where there is a loss"),
    ],
)
def test_invalid_probabilities_raise_or_propagate_nan(probabilities, message):
    optimizer, params = ej.simplex_weights(ej.Hedge(1.0)), jnp.full(3, 1 / 3)
    arguments = np.array([np.nan, 0.6, np.nan]), optimizer.init(params), params
    with pytest.raises(ValueError, match=message):
        optimizer.update(*arguments, probabilities=probabilities)
    updates, _ = jax.jit(optimizer.update)(*arguments, probabilities=np.array(probabilities))
    assert np.isnan(updates).all()


@pytest.mark.slow
def test_zero_probability_is_accepted_for_an_unsampled_or_sleeping_entry():
    optimizer, probabilities = ej.simplex_weights(ej.Hedge(1.0)), np.array([0, 0.5, 0.5])
    gradient = np.array([np.nan, 0.6, np.nan])
    weights = run_optimizer(optimizer, [gradient], probabilities=probabilities)
    assert_close(weights[0], softmax([0, -1.2, 0]))
    weights = run_optimizer(optimizer, [LOSSES], probabilities=probabilities, awake=[0, 1, 1])
    assert_close(weights[0], softmax([-1.9, -3, -0.8]))


class Model(eqx.Module):
    layer: eqx.nn.MLP
    forecasters: dict
    kernels: list
    state: ej.State
    noise: jax.Array = ej.constraints.positive.field()


def build_model():
    share = ej.WeightedAverage(ej.SquareLoss(), ej.FixedShare(0.5, 0.1, [0.5, 0.5, 0]))
    forecasters = {
        "share": share,
        "bounded": ej.AggregatingAlgorithm(ej.SquareLoss(0, 2), ej.Hedge(0.25)),
        "levels": ej.WeightedAverage(ej.PinballLoss([0.1, 0.9])),
    }
    kernels = [ej.MaternKernel(ej.Hyperbolic(2), 1.5, 2.0)]
    layer = eqx.nn.MLP(2, 3, 4, 1, key=jax.random.key(0))
    return Model(layer, forecasters, kernels, share.init(3), jnp.array(0.3))


@pytest.mark.slow
def test_any_coordinates_of_a_model_are_valid():
    model = build_model()
    params, rebuild = ej.unconstrain(model)
    assert params.layer.layers[0].weight is model.layer.layers[0].weight
    assert_close(*(eqx.filter(x, eqx.is_array) for x in (rebuild(params), model)))
    for shift in -50.0, 50.0:
        moved = jax.tree.map(lambda x, by=shift: x + by if eqx.is_array(x) else x, params)
        rebuilt = eqx.filter_jit(rebuild)(moved)
        rule, bounded = rebuilt.forecasters["share"].rule, rebuilt.forecasters["bounded"]
        assert min(rule.eta, rebuilt.noise, rebuilt.kernels[0].lengthscale) > 0
        assert 0 <= rule.alpha <= 1
        assert_close(rule.prior, model.forecasters["share"].rule.prior)
        assert rebuilt.kernels[0].nu >= 0.01
        assert bounded.rule.eta <= bounded.loss.mixability == 0.5
        assert_close(
            (rebuilt.forecasters["levels"].loss, rebuilt.state),
            (model.forecasters["levels"].loss, model.state),
            0,
        )


@pytest.mark.slow
def test_adam_keeps_a_rate_positive():
    """The experts take turns, so the gradient drives η down for ever."""
    advice, outcomes = np.tile([[0.0, 1], [1, 0]], (10, 1)), np.zeros(20)
    model = {"forecaster": ej.WeightedAverage(ej.SquareLoss(), ej.Hedge(0.5))}
    (params, rebuild), optimizer = ej.unconstrain(model), optax.adam(0.1)

    def run_step(carry, _):
        loss, gradient = jax.value_and_grad(
            lambda params: ej.run(rebuild(params)["forecaster"], advice, outcomes).total_loss
        )(carry[0])
        updates, state = optimizer.update(gradient, carry[1])
        return (optax.apply_updates(carry[0], updates), state), loss

    with jax.numpy_dtype_promotion("standard"):
        (params, _), losses = jax.lax.scan(run_step, (params, optimizer.init(params)), length=100)
    assert (np.diff(losses) < 0).all()
    assert 0 < rebuild(params)["forecaster"].rule.eta < 0.05
