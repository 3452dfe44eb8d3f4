"""A forecaster over forecasters: its members' forecasts are the advice of an outer one."""

from typing import Any

import jax.numpy as jnp
from jaxtyping import Array

from ..._core.arrays import append_axes
from ..records import RowForecast, TrainingExample
from .base import AbstractRuleForecaster


def mix_members(
    outer: AbstractRuleForecaster, state: Any, members: RowForecast, gate: Array | None = None
) -> RowForecast:
    """`members` are on a first axis, and become `auxiliary`. The weights are the experts'."""
    is_available, _, is_issued = outer.rule.find_available_experts(members.is_issued.astype(float))
    log_weights = outer.rule.compute_log_weights(state, is_available)
    log_weights = log_weights if gate is None else log_weights + gate
    prediction, fractions = outer.combine_advice(
        outer.rule.apply_prior(log_weights, is_available),
        convert_to_advice(outer, members.prediction),
    )
    weights = (append_axes(fractions, members.weights) * members.weights).sum(0)
    return RowForecast(prediction, weights, is_issued, members)


def convert_to_advice(outer: AbstractRuleForecaster, predictions: Array) -> Array:
    return jnp.moveaxis(predictions, 0, outer.loss.forecast_ndim)


def replace_forecast(example: TrainingExample, member: RowForecast) -> TrainingExample:
    """The example from which a member learns."""
    prediction, weights, _, auxiliary = member
    return example._replace(prediction=prediction, weights=weights.T, auxiliary=auxiliary)
