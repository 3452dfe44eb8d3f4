"""The methods of a forecaster that users call one round, or one batch, at a time.

A call should cost little more than JAX's dispatch. For input that `jit` accepts unchanged, shapes
are therefore checked while tracing, and the checks run on the host only if the result is invalid.
"""

import dataclasses
import math
from typing import Any

import jax
import jax.core
import jax.numpy as jnp
import numpy as np
from jax.typing import DTypeLike
from jaxtyping import Array

from .._core.arrays import cast_floats, get_working_dtype, is_traced, validate_count
from .._core.batching import match_varying_axes
from .._core.devices import gather_to_host
from .._core.violations import merge_violations
from .feedback import zero_if_infinite
from .fingerprint import compute_digest, record_hyperparameters, record_updates, restrict_bound
from .guarantee import Guarantee
from .history import get_visible_state, start_block
from .learner import AbstractLearner
from .losses.categorical import AbstractCategoricalLoss
from .numerics.scan import scan_in_tiles
from .precision import check_float32_cast
from .records import Forecast, Rounds, RowForecast, State, transpose_tree
from .step import cast_and_check, learn_rows, mask_forecast, prepare_prediction, start_state
from .validation import (
    check_expert_count,
    check_state,
    get_gate_violations,
    has_valid_outcome,
    mask_rounds,
    raise_if_invalid,
    replace_loss,
    validate_advice,
    validate_gate,
    validate_outcomes,
    validate_shape,
)

_start_state = jax.jit(start_state, static_argnums=(2, 3, 4))


def init(forecaster: AbstractLearner, n_experts: int, dtype: DTypeLike, delay: int) -> State:
    n_experts, delay = validate_count("n_experts", n_experts, 1), validate_count("delay", delay, 0)
    check_expert_count(forecaster, n_experts)
    return _start_state(forecaster, None, n_experts, get_working_dtype(np.empty(0, dtype)), delay)


def predict(
    forecaster: AbstractLearner, state: State, advice: Any, awake: Any, gate: Any, is_batch: bool
) -> Forecast:
    arguments = forecaster, state, advice, awake, gate, is_batch
    if (
        isinstance(state, State)
        and _is_lossless_under_jit(advice)
        and _is_lossless_under_jit(awake)
        and _is_lossless_under_jit(gate)
    ):
        forecast = _jit_validate_and_predict(*arguments)
        if (
            not isinstance(forecast.version, jax.core.Tracer)
            and _get_min_entry(forecast.version) >= 0
        ):
            check_float32_cast(forecaster.loss, advice)
            return forecast
    return _validate_and_predict(*arguments)


def update(
    forecaster: AbstractLearner,
    state: State,
    forecast: Forecast,
    outcomes: Any,
    importance: Any,
    is_batch: bool,
    is_mean: bool = False,
) -> State:
    if not isinstance(forecast, Forecast) or bool(forecast.is_issued.ndim) != is_batch:
        method = "predict_batch" if is_batch else "predict"
        raise TypeError(f"`update{method[7:]}` needs the `Forecast` that `{method}` returned.")
    arguments = forecaster, state, forecast, outcomes, importance, is_mean
    if (
        isinstance(state, State)
        and _is_lossless_under_jit(outcomes)
        and _is_lossless_under_jit(importance)
    ):
        total = (updated := _jit_validate_and_update(*arguments)).total_loss
        if not isinstance(total, jax.core.Tracer) and not math.isnan(np.asarray(total)):
            return updated
    return _validate_and_update(*arguments)


def compute_weights(forecaster: AbstractLearner, state: State, awake: Any) -> Array:
    check_state(state, None)
    awake = validate_shape("awake", awake, state.log_prior.shape)
    weights = _compute_weights(forecaster, state, awake)
    if is_traced(weights) or np.isnan(gather_to_host(weights)).any():
        raise_if_invalid(weights, forecaster, state, _build_row(forecaster, state, awake))
    return weights


def add_experts(forecaster: AbstractLearner, state: State, count: int) -> State:
    count = validate_count("count", count, 1)
    check_state(state, None)
    check_expert_count(forecaster, len(state.log_prior) + count)
    return _add_experts(forecaster, state, count)


@jax.jit
def compute_guarantee(forecaster: AbstractLearner, state: State) -> Guarantee:
    forecaster, state = cast_and_check(forecaster, state, state.total_loss.dtype)
    state = record_hyperparameters(forecaster, state, len(state.log_prior))
    return jax.tree.map(lambda x: restrict_bound(x, state), forecaster.compute_guarantee(state))


def _validate_and_predict(
    forecaster: AbstractLearner, state: State, advice: Any, awake: Any, gate: Any, is_batch: bool
) -> Forecast:
    has_classes = is_batch and isinstance(forecaster.loss, AbstractCategoricalLoss)
    ndim = max(getattr(advice, "ndim", 0) - 2, 1) if has_classes else int(is_batch)
    forecaster, advice, awake = validate_advice(forecaster, advice, awake, ["rows"] * ndim)
    check_state(state, advice.shape[ndim])
    check_float32_cast(forecaster.loss, advice)
    gate, shape = validate_gate(gate, advice.shape[: ndim + 1]), advice.shape[:ndim]
    rows, gate = _merge_rows((Rounds(advice, None, awake), gate), shape)
    forecast = _predict_rows(forecaster, state, rows.to_floats(), gate)
    raise_if_invalid(forecast.weights, forecaster, state, rows)
    if ndim < 2:
        return forecast
    return jax.tree.map(lambda x: x.reshape(*shape, *x.shape[1:]), forecast)


def _validate_and_update(
    forecaster: AbstractLearner,
    state: State,
    forecast: Forecast,
    outcomes: Any,
    importance: Any,
    is_mean: bool,
) -> State:
    shape = forecast.is_issued.shape
    check_state(state, forecast.awake.shape[-1])
    forecaster, outcomes, importance = validate_outcomes(forecaster, outcomes, importance, shape)
    forecast, outcomes, importance = _merge_rows((forecast, outcomes, importance), shape)
    rows = Rounds(forecast.advice, outcomes, forecast.awake, importance)
    updated = _update_state(forecaster, state, forecast, rows.to_floats(), is_mean)
    raise_if_invalid(updated.total_loss, forecaster, state, rows)
    return updated


_jit_validate_and_predict = jax.jit(_validate_and_predict, static_argnums=5)
_jit_validate_and_update = jax.jit(_validate_and_update, static_argnums=5)


@jax.jit
def _predict_rows(forecaster: AbstractLearner, state: State, rows: Rounds, gate: Any) -> Forecast:
    dtype = get_working_dtype(rows.advice, state.total_loss)
    inputs = rows.astype(dtype), None if gate is None else gate.astype(dtype)
    forecaster, state, (rows, gate) = match_varying_axes((forecaster, state, inputs))
    forecaster, state = cast_and_check(forecaster, state, dtype)
    rows = transpose_tree(mask_rounds(forecaster, transpose_tree(rows)))
    learner_state, rounds_known = get_visible_state(state, blocks_ahead=1)
    predict_rows, advice, awake = prepare_prediction(forecaster, rows)
    identifier = _get_identifier(forecaster)
    if gate is not None:
        is_valid = rows.is_advice_valid & ~merge_violations(get_gate_violations(gate)).any(-1)
        rows = dataclasses.replace(rows, is_advice_valid=is_valid)
        # `update` treats a gated forecast as one made with other hyperparameters.
        identifier = jnp.where((gate == gate[..., :1]).all(-1), identifier, identifier ^ 1)
        awake, gate = jnp.where(gate > -jnp.inf, awake, 0), zero_if_infinite(gate)
    forecast = predict_rows(learner_state, advice, awake, gate)
    prediction, weights = transpose_tree(mask_forecast(forecast.transpose_outputs(), rows, state))
    is_valid = rows.is_advice_valid & ~jnp.isnan(state.total_loss)
    version = jnp.where(is_valid, rounds_known, -1), identifier
    return Forecast(
        forecaster.loss.unpack_forecasts(prediction),
        weights,
        forecast.auxiliary,
        rows.advice,
        rows.awake,
        forecast.is_issued,
        jnp.stack(jnp.broadcast_arrays(*version), -1),
    )


@jax.jit(static_argnums=4)
def _update_state(
    forecaster: AbstractLearner, state: State, forecast: Forecast, rows: Rounds, is_mean: bool
) -> State:
    axes = ["rows"] * forecast.is_issued.ndim
    loss, prediction = forecaster.loss.validate_forecasts("forecast", forecast.prediction, axes)
    dtype = get_working_dtype(forecast.weights, state.total_loss)
    issued = RowForecast(prediction, forecast.weights, forecast.is_issued, forecast.auxiliary)
    batch = cast_floats(issued, dtype), rows.astype(dtype), forecast.version
    forecaster, state, batch = match_varying_axes((replace_loss(forecaster, loss), state, batch))
    forecaster, before = cast_and_check(forecaster, state, dtype)
    issued, rows, version = batch
    rounds_known, identifier = jnp.unstack(version, axis=-1)
    is_outcome_valid = has_valid_outcome(loss, transpose_tree(rows))
    rows = dataclasses.replace(
        rows,
        is_advice_valid=rounds_known >= 0,
        is_outcome_valid=jnp.broadcast_to(is_outcome_valid, rounds_known.shape),
    )
    batch = issued, rows, jnp.where(identifier == _get_identifier(forecaster), rounds_known, -1)

    def apply_update(state: State, batch: tuple[RowForecast, Rounds, Array]) -> tuple[State, None]:
        return learn_rows(forecaster, state, *batch)[0], None

    state = start_block(before, True)
    if rounds_known.size:
        is_sequence = axes and not is_mean
        state, _ = (
            scan_in_tiles(apply_update, state, batch) if is_sequence else apply_update(state, batch)
        )
    return record_updates(forecaster, before, state, prediction.shape[len(axes) :])


@jax.jit
def _compute_weights(forecaster: AbstractLearner, state: State, awake: Any) -> Array:
    forecaster, state = cast_and_check(forecaster, state, state.total_loss.dtype)
    row = _build_row(forecaster, state, awake).astype(state.total_loss.dtype)
    row = mask_rounds(forecaster, transpose_tree(row))
    learner_state, _ = get_visible_state(state, blocks_ahead=1)
    forecast = forecaster.predict_row(learner_state, row.advice, row.awake, None)
    return mask_forecast(forecast.transpose_outputs(), row, state)[1].T


def _build_row(forecaster: AbstractLearner, state: State, awake: Any) -> Rounds:
    """With valid placeholders for the advice, on which weights do not depend."""
    shape = forecaster.level_shape or (2,) * forecaster.loss.forecast_ndim
    placeholder, _ = forecaster.loss.get_placeholders(shape)
    return Rounds(jnp.full((len(state.log_prior), *shape), placeholder), None, awake)


def _merge_rows[Tree](tree: Tree, shape: tuple[int, ...]) -> Tree:
    """Several first axes, of this `shape`, become one."""
    if len(shape) < 2:
        return tree
    return jax.tree.map(lambda x: x.reshape(math.prod(shape), *x.shape[len(shape) :]), tree)


@jax.jit(static_argnums=2)
def _add_experts(forecaster: AbstractLearner, state: State, count: int) -> State:
    forecaster, history = cast_floats(forecaster, state.total_loss.dtype), state.history
    state = record_hyperparameters(forecaster, state, len(state.log_prior) + count)
    if history is not None:
        grown = jax.vmap(lambda entry: forecaster.grow_learner(entry, count))(history.learner_state)
        history = history._replace(learner_state=grown)
    return dataclasses.replace(
        state,
        learner_state=forecaster.grow_learner(state.learner_state, count),
        charges=state.charges.append_entries(count, state.loss),
        # An adaptive bound depends on the number of experts in earlier rounds.
        is_bounded=state.is_bounded & (not forecaster.rule.has_adaptive_bound),
        history=history,
    )


def _get_identifier(forecaster: AbstractLearner) -> Array:
    """A hash that is not negative, by which `update` detects changed hyperparameters."""
    return (compute_digest(forecaster, with_prior=True)[0] >> 1).astype(jnp.int32)


def _is_lossless_under_jit(value: Any) -> bool:
    """Whether `jit` accepts `value` with no loss of information."""
    if type(value) is np.ndarray:
        return value.dtype.char in "fd"
    if isinstance(value, int | np.integer):
        return abs(int(value)) < 2**24
    return value is None or isinstance(value, float | jax.Array) or type(value) is np.float32


def _get_min_entry(array: Array) -> int:
    return min(np.asarray(array).ravel().tolist(), default=0)
