"""Forecasters as parts of larger JAX programs."""

import equinox as eqx
import jax
import jax.numpy as jnp
import numpy as np
import optax
import pytest

import expjax as ej
from tests.games import BRIER, PRIOR, assert_close, get_results, insert_gaps, make_class_game

RANDOM = np.random.default_rng(0)
LOSSES = RANDOM.random((100, 4)) * np.array([0.8, 1, 1, 1])


def compute_hedge_weights(losses, eta, prior=1):
    weights = prior * np.exp(-eta * np.cumsum(np.pad(losses, [(1, 0), (0, 0)]), 0))
    return weights / weights.sum(1, keepdims=True)


def compute_tree_loss(prediction, outcome):
    probabilities = prediction["forecast"]
    brier = (
        (probabilities - jax.nn.one_hot(outcome["class"], 3, dtype=probabilities.dtype)) ** 2
    ).sum()
    return brier + 0 * (prediction["map"] * outcome["map"]).sum()


def convert_to_pytrees(advice, outcomes):
    maps = np.arange(advice.size * 2.0).reshape(*advice.shape, 2)
    return {"forecast": advice, "map": maps}, {"class": outcomes, "map": maps[:, 0]}


@pytest.mark.parametrize("linearize", [False, True])
def test_pytree_advice_equals_array_advice(linearize):
    rule = ej.Hedge(0.7, PRIOR)
    forecaster = ej.WeightedAverage(ej.FunctionLoss(compute_tree_loss), rule, linearize)
    advice, outcomes = make_class_game(100)
    advice[70:], _ = insert_gaps(advice[70:], outcomes[70:])
    trees = convert_to_pytrees(advice, outcomes.astype(int))
    trace = ej.run(forecaster, *trees)
    expected = ej.run(ej.WeightedAverage(BRIER, rule, linearize), advice, outcomes)
    assert_close(
        (trace.predictions["forecast"], trace.weights, trace.regret),
        (expected.predictions, expected.weights, expected.regret),
    )
    mixed = np.einsum("tk,tkij->tij", trace.weights, trees[0]["map"])
    assert_close(trace.predictions["map"][:70], mixed[:70])

    state = forecaster.init(4)
    for t in range(3):
        round_advice, outcome = jax.tree.map(lambda array, t=t: array[t], trees)
        forecast = forecaster.predict(state, round_advice)
        state = forecaster.update(state, forecast, outcome)
    assert_close(forecast.prediction, jax.tree.map(lambda x: x[2], trace.predictions))


def test_a_function_has_a_bound_only_if_declared_convex():
    def compute_absolute_error(prediction, outcome):
        return abs(prediction - outcome)

    for convex in (False, True):
        forecaster = ej.WeightedAverage(
            ej.FunctionLoss(compute_absolute_error, convex), ej.AdaHedge()
        )
        assert np.isfinite(ej.run(forecaster, LOSSES[:9], np.zeros(9)).regret_bound) == convex


@pytest.mark.parametrize(
    ("function", "advice", "outcomes", "message"),
    [
        (
            lambda p, y: jnp.sqrt(p - y),
            [[1, 1], [1, -1]],
            np.zeros(2),
            "round 1, expert 1.*gives NaN",
        ),
        (lambda p, y: p - y, np.ones((2, 2, 3)), np.zeros(2), r"one number.*\(3,\)"),
        (max, (np.ones((2, 2)), np.ones((2, 3))), [0, 0], r"`advice\[1\]` has shape \(2, 3\)"),
        (max, np.ones((2, 2)), {"y": [0, 0, 0]}, r"must start with \(2,\)"),
        (max, np.ones((2, 2)), [0, 2**24 + 1], "may be rounded"),
    ],
)
def test_function_loss_rejects_invalid_input(function, advice, outcomes, message):
    with pytest.raises(ValueError, match=message):
        ej.run(ej.WeightedAverage(ej.FunctionLoss(function), ej.Hedge(1)), advice, outcomes)


def test_experts_are_trained_through_a_forecaster_inside_a_model():
    class Model(eqx.Module):
        slopes: jax.Array
        forecaster: ej.AbstractForecaster

        def __call__(self, inputs, outcomes):
            def run_round(state, round):
                forecast = self.forecaster.predict(state, self.slopes * round[0])
                return self.forecaster.update(state, forecast, round[1]), None

            return jax.lax.scan(run_round, self.forecaster.init(2), (inputs, outcomes))[
                0
            ].total_loss

    inputs = np.random.default_rng(0).normal(size=(3, 20))
    model = Model(jnp.array([-1.0, 1.0]), ej.WeightedAverage(ej.SquareLoss(), ej.Hedge(1)))
    gradient = jax.jit(jax.grad(lambda model: jax.vmap(model)(inputs, 3 * inputs).mean()))
    for _ in range(100):
        model = eqx.tree_at(lambda m: m.slopes, model, model.slopes - 0.02 * gradient(model).slopes)
    assert abs(model.slopes[1] - 3) < 0.2


def test_allocator_equals_hedge():
    allocator = ej.Allocator(ej.Hedge(0.5, PRIOR), greatest=1)
    trace, weights = ej.run(allocator, LOSSES), compute_hedge_weights(LOSSES, 0.5, PRIOR)
    assert_close((trace.weights, trace.losses), (weights[:-1], (weights[:-1] * LOSSES).sum(1)))
    assert trace.max_regret <= trace.regret_bound < np.inf
    state = allocator.observe(ej.run(allocator, LOSSES[:-1]).state, LOSSES[-1])
    assert_close(allocator.weights(state), weights[-1])
    with pytest.raises(ValueError, match=r"`losses\[0, 0\]`.*between 0 and `greatest` = 1"):
        ej.run(allocator, LOSSES + 1)
    with pytest.raises(ValueError, match="leave out `outcomes`"):
        ej.run(allocator, LOSSES, LOSSES[:, 0])
    with pytest.raises(TypeError, match="Allocator"):
        ej.run(ej.Hedge(1), LOSSES)


def test_infinite_loss_removes_an_experts_weight():
    trace = ej.run(
        ej.Allocator(ej.Hedge(1, [0, 1, 1])), [[np.inf, 1, 1], [0, np.inf, 2], [0, 0, 3]]
    )
    assert_close(trace.losses, np.array([1, np.inf, 3]))


def test_an_optax_transformation_learns_simplex_weights():
    optimizer = optax.chain(optax.scale(-1), ej.simplex_weights(ej.Hedge(0.5)))
    start = {"tasks": jnp.asarray(PRIOR), "data": jnp.array([0.5, 0.5])}

    def run_step(carry, losses):
        params, state = carry
        gradient = jax.grad(lambda p: p["tasks"] @ losses + p["data"] @ losses[:2])(params)
        updates, state = optimizer.update(gradient, state, params)
        return (optax.apply_updates(params, updates), state), params

    _, history = jax.lax.scan(run_step, (start, optimizer.init(start)), LOSSES)
    assert_close(history["tasks"], compute_hedge_weights(-LOSSES, 0.5, PRIOR)[:-1])
    assert_close(history["data"], compute_hedge_weights(-LOSSES[:, :2], 0.5)[:-1])
    with pytest.raises(ValueError, match="vector of finite weights"):
        optimizer.init(jnp.array([0.5, -0.5]))
    with pytest.raises(ValueError, match="needs the weights"):
        optimizer.update(start, optimizer.init(start))


def test_exponential_weights_over_stacked_models():
    members = eqx.filter_vmap(lambda key: eqx.nn.MLP(2, 1, 3, 1, key=key))(
        jax.random.split(jax.random.key(0), 3)
    )
    members = eqx.tree_at(
        lambda m: m.layers[0].bias, members, replace_fn=lambda b: b.at[2].set(np.nan)
    )
    weights = ej.exponential_weights([1e6, 1e6 + np.log(3), np.nan], eta=1)
    assert_close(weights, np.array([0.75, 0.25, 0]))
    extras = {"step": np.array([7, 8, 9]), "half": jnp.array([1, 5, 9], jnp.bfloat16)}
    model, extras = ej.mix_parameters((members, extras), weights)
    bias = members.layers[0].bias
    assert_close(model.layers[0].bias, 0.75 * bias[0] + 0.25 * bias[1])
    assert np.isfinite(model(jnp.ones(2))).all()
    assert (extras["step"], extras["half"], extras["half"].dtype) == (7, 2, jnp.bfloat16)
    with pytest.raises(ValueError, match="must have a finite loss"):
        ej.exponential_weights([np.nan, np.inf], 1)
    with pytest.raises(ValueError, match="Stack the members"):
        ej.mix_parameters(members, [1, 1])


@pytest.mark.slow
def test_run_many_equals_separate_runs():
    forecaster = ej.AggregatingAlgorithm(BRIER)
    games = [
        make_class_game(100),
        insert_gaps(*make_class_game(100, seed=1)),
        make_class_game(100, seed=2),
    ]
    advice, outcomes = map(np.stack, zip(*games, strict=True))
    first = ej.run_many(forecaster, advice[:, :50], outcomes[:, :50])
    second_part = ej.run_many(forecaster, advice[:, 50:], outcomes[:, 50:], state=first.state)
    for index, game in enumerate(games):
        single_run = ej.run(forecaster, *game)
        assert_close(np.hstack([first.regret[index], second_part.regret[index]]), single_run.regret)
        assert_close(second_part.predictions[index], single_run.predictions[50:])
    constant = jax.eval_shape(lambda: ej.run_many(forecaster, advice, outcomes).total_loss)
    assert constant.shape == (3,)
    advice[2, 30, 1] = 2
    with pytest.raises(ValueError, match=r"In series 2.*round 30, expert 1"):
        ej.run_many(forecaster, advice[:, :50], outcomes[:, :50])


@pytest.mark.parametrize("length", [100, "rounds"])
@pytest.mark.slow
def test_exported_run_equals_direct_run(length):
    forecaster = ej.Calibrated(ej.AggregatingAlgorithm(BRIER), {"eta": [0.5, 1]})
    game, state = insert_gaps(*make_class_game(100)), forecaster.init(4)

    def run_case(advice, outcomes, state):
        return ej.run(forecaster, advice, outcomes, state=state)

    shape = jax.export.symbolic_shape(f"{length}, 4, 3")
    shapes = jax.ShapeDtypeStruct(shape, float), jax.ShapeDtypeStruct(shape[:1], float)
    exported = jax.export.export(jax.jit(run_case), platforms=["cpu", "cuda", "tpu"])(
        *shapes, state
    )
    actual, expected = (
        jax.export.deserialize(exported.serialize()).call(*game, state),
        run_case(*game, state),
    )
    assert_close(get_results(actual), get_results(expected))
    assert actual.guarantee.statement == expected.guarantee.statement


def test_nan_loss_of_one_expert_propagates_under_a_trace():
    forecaster = ej.WeightedAverage(
        ej.FunctionLoss(lambda p, y: jnp.sqrt(p - y)), ej.MLPoly(), False
    )
    advice = np.ones((60, 3))
    advice[50, 1] = -0.1
    trace = jax.jit(ej.run)(forecaster, advice, np.zeros(60))
    assert np.isnan(trace.total_loss) and np.isnan(trace.losses).argmax() == 50
