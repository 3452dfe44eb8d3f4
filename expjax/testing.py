"""Checks of your own rule or loss against what the library requires. Call them from a test.

Each raises an `AssertionError` that names the property that fails. They compute in float64,
whatever JAX's mode is.
"""

from collections.abc import Callable
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np

from ._core.arrays import cast_floats
from ._online.driver.run import run
from ._online.feedback import Feedback
from ._online.forecasters.aggregating import AggregatingAlgorithm
from ._online.forecasters.weighted_average import WeightedAverage
from ._online.losses.base import AbstractLoss, validate_loss
from ._online.losses.brier import BrierLoss
from ._online.rules.base import AbstractRule, validate_rule
from ._online.rules.hedge import Hedge
from ._online.trace import Trace
from ._online.validation import RoundArguments, validate_rounds

__all__ = ["check_loss", "check_rule"]

_ROUND_COUNT, _DEFAULT_EXPERT_COUNT = 64, 4
_TOLERANCE, _FLOAT32_TOLERANCE, _GRADIENT_TOLERANCE = 1e-9, 1e-3, 1e-4
_DIFFERENCE_STEP = 1e-6


def check_rule(rule: AbstractRule, n_experts: int | None = None) -> None:
    """Tests a rule on seeded forecasts of three classes, with and without sleeping experts.

    Call it from a test of your own rule. It checks that the state keeps its shapes and dtypes, that
    weights are probabilities, that `run` agrees with `predict` and `update`, that float32 is close
    to float64, that derivatives match finite differences, and that the regret is within any bound
    that the rule reports.

    Args:
        rule: The rule, with the hyperparameters to check.
        n_experts: The number of experts. By default it is the length of the rule's prior, or else
            4.
    """
    prior = validate_rule(rule).prior
    n_experts = n_experts or (_DEFAULT_EXPERT_COUNT if prior is None else len(prior))
    random = np.random.default_rng(0)
    advice = random.dirichlet(np.ones(3), (_ROUND_COUNT, n_experts))
    # These outcomes favour one expert, which brings the regret near its bound.
    outcomes = advice[:, -1].argmax(-1).astype(float)
    awake = random.choice([0, 0.5, 1, 1], (_ROUND_COUNT, n_experts))
    with jax.enable_x64(True):
        rule = cast_floats(rule, np.dtype(float))
        forecaster = WeightedAverage(BrierLoss(), rule)
        _check_state_types(rule, n_experts)
        for activity in (None, awake):
            trace = _check_run(forecaster, advice, outcomes, activity)
            _check_bound(trace)
            _check_bound(run(AggregatingAlgorithm(BrierLoss(), rule), advice, outcomes, activity))
        direction = random.dirichlet(np.ones(3), advice.shape[:2]) - advice

        def compute_total(step: Any) -> Any:
            scaled = jax.tree.map(lambda leaf: leaf * (1 - _DIFFERENCE_STEP - step), forecaster)
            return run(
                scaled, advice + (step + 0.5) * direction, outcomes, awake, save=()
            ).total_loss

        _check_derivative(compute_total, "the total loss")


def check_loss(loss: AbstractLoss, advice: Any, outcomes: Any) -> None:
    """Tests a loss on your data, including the properties that it declares.

    Call it from a test of your own loss. It checks that losses are finite, that `run` agrees with
    `predict` and `update`, that float32 is close to float64, that derivatives match finite
    differences, and that the data contradict none of `convex`, `greatest` and `exp_concavity`.

    Args:
        loss: The loss, with the hyperparameters to check.
        advice: Valid forecasts as for `run`, of two or more experts who do not sleep.
        outcomes: Their outcomes, of which none is missing.
    """
    with jax.enable_x64(True):
        forecaster = WeightedAverage(cast_floats(validate_loss(loss), np.dtype(float)), Hedge(1))
        advice = jax.tree.map(lambda leaf: np.asarray(leaf, float), advice)
        losses = np.asarray(_check_run(forecaster, advice, outcomes, None).expert_losses)
        _assert_condition(
            np.isfinite(losses).all(), "every expert must have a finite loss in every round"
        )
        validated, rounds = validate_rounds(forecaster, RoundArguments(advice, outcomes))
        loss, forecasts = validated.loss, rounds.advice
        others, other_losses = np.roll(forecasts, 1, 1), np.roll(losses, 1, 1)

        def compute_mixed_losses(fraction: Any) -> Any:
            mixed = jnp.asarray((1 - fraction) * forecasts + fraction * others)
            return loss.compute_expert_losses(mixed.T, jnp.asarray(rounds.outcomes, float).T).T

        _check_derivative(lambda step: compute_mixed_losses(0.3 + step).sum(), "the loss")
        slack, middle = _TOLERANCE * np.abs(losses).max(), np.asarray(compute_mixed_losses(0.5))
        if loss.convex:
            holds = middle <= (losses + other_losses) / 2 + slack
            _assert_condition(
                holds.all(), "`convex` is true, but the mean of two forecasts loses more"
            )
        if loss.greatest is not None:
            holds = (losses >= 0) & (losses <= np.asarray(loss.greatest) + slack)
            _assert_condition(holds.all(), "every loss must lie between 0 and `greatest`")
        if rate := float(loss.exp_concavity(float(max([2, *forecasts.shape[2:]])))):
            mix_loss = (np.log(2) - np.logaddexp(-rate * losses, -rate * other_losses)) / rate
            holds = middle <= mix_loss + slack
            _assert_condition(
                holds.all(), "exp(−`exp_concavity` · loss) must be concave in the forecast"
            )


def _check_state_types(rule: AbstractRule, n_experts: int) -> None:
    for dtype in (np.float32, np.float64):
        cast = cast_floats(rule, np.dtype(dtype))
        state, ones = cast.init(n_experts, np.dtype(dtype)), jnp.ones(n_experts, dtype)
        updated = jax.eval_shape(cast.update, state, Feedback(ones[0], ones, ones))
        before, after = (jax.tree.map(lambda x: (x.shape, x.dtype), x) for x in (state, updated))
        _assert_condition(
            before == after, f"`update` must keep the state's types {before}, but gave {after}"
        )


def _check_run(forecaster: WeightedAverage, advice: Any, outcomes: Any, awake: Any) -> Trace:
    trace = run(forecaster, advice, outcomes, awake)
    weights = np.asarray(trace.weights)
    is_normalized = np.isclose(weights.sum(1), 1) | (weights == 0).all(1)
    _assert_condition(is_normalized.all() and weights.min() >= 0, "weights must be probabilities")
    state = forecaster.init(weights.shape[1])
    for index, expected in enumerate(weights):
        row = jax.tree.map(lambda array, at=index: np.asarray(array)[at], (advice, outcomes, awake))
        forecast = forecaster.predict(state, row[0], row[2])
        state = forecaster.update(state, forecast, row[1])
        _assert_close(forecast.weights, expected, _TOLERANCE, "live use must agree with `run`")
    single = run(forecaster, jax.tree.map(lambda x: x.astype(np.float32), advice), outcomes, awake)
    _assert_close(single.weights, weights, _FLOAT32_TOLERANCE, "float32 must be close to float64")
    return trace


def _check_bound(trace: Trace) -> None:
    regrets, bounds = np.asarray(trace.state.regrets), np.asarray(trace.guarantee.per_expert)
    _assert_condition(
        trace.max_regret <= trace.regret_bound and (regrets <= bounds).all(),
        f"the regrets {regrets} must be within the reported bounds {bounds}",
    )


def _check_derivative(function: Callable[[Any], Any], name: str) -> None:
    difference = (function(_DIFFERENCE_STEP) - function(-_DIFFERENCE_STEP)) / (2 * _DIFFERENCE_STEP)
    message = f"the derivative of {name} must match a finite difference"
    _assert_close(jax.grad(function)(0.0), difference, _GRADIENT_TOLERANCE, message)


def _assert_close(actual: Any, expected: Any, tolerance: float, message: str) -> None:
    np.testing.assert_allclose(actual, expected, tolerance, tolerance, False, f"Failed: {message}.")


def _assert_condition(condition: Any, message: str) -> None:
    if not condition:
        raise AssertionError(f"Failed: {message}.")
