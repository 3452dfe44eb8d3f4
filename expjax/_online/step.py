"""The two operations on a state, a prediction and an update, and the step made of them.

They receive masked input in users' axes, and check nothing.
"""

import dataclasses
from collections.abc import Callable
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array

from .._core.arrays import cast_floats, mask_invalid, select_tree
from .._core.constraints import satisfies_constraints
from .feedback import average_rows
from .fingerprint import compute_digest
from .history import get_visible_state, resize_history, start_block
from .learner import AbstractLearner
from .numerics.summation import CompensatedSum
from .records import Rounds, RowForecast, State, fill_unless, transpose_tree
from .regret import Report, RowLosses, add_to_totals, build_report, score_rows

_MAX_STATE_BYTES = 2**30


def init_state(forecaster: AbstractLearner, n_experts: int, dtype: np.dtype) -> State:
    forecaster = cast_floats(forecaster, dtype)
    return State(
        learner_state=forecaster.init_learner_state(n_experts, dtype),
        loss=CompensatedSum.zeros((), dtype),
        charges=CompensatedSum.zeros((n_experts,), dtype),
        rounds=jnp.zeros((), jnp.int32),
        is_bounded=jnp.array(True),
        n_outcomes=jnp.array(2, jnp.int32),
        log_prior=jax.lax.stop_gradient(forecaster.rule.get_log_prior(n_experts, dtype)),
        digest=compute_digest(forecaster),
        rounding_errors=jnp.zeros(2, dtype),
    )


def start_state(
    forecaster: AbstractLearner, state: State | None, n_experts: int, dtype: np.dtype, delay: int
) -> State:
    """`state` in `dtype`, or the initial one, with the history that `delay` requires."""
    state = init_state(forecaster, n_experts, dtype) if state is None else cast_floats(state, dtype)
    if delay or forecaster.copy_count > 1:
        cause = f"`delay={delay}`" if delay else f"A grid of {forecaster.copy_count:,} points"
        check_state_size(cause, state.learner_state, delay + 1)
    return resize_history(state, delay and delay + 1)


def check_state_size(cause: str, state: Any, copy_count: int) -> None:
    """Call it while tracing, before anything is allocated."""
    size = copy_count * sum(leaf.size * leaf.dtype.itemsize for leaf in jax.tree.leaves(state))
    if size > _MAX_STATE_BYTES:
        raise ValueError(
            f"{cause} needs {size / 2**30:,.1f} GiB of state, but the limit is "
            f"{_MAX_STATE_BYTES // 2**30} GiB. Use a smaller value, or split the work."
        )


def cast_and_check[Learner: AbstractLearner](
    forecaster: Learner, state: State, dtype: np.dtype
) -> tuple[Learner, State]:
    """Both in `dtype`, with NaN in the state if a hyperparameter violates its constraint."""
    forecaster, state = cast_floats((forecaster, state), dtype)
    return forecaster, propagate_nan(satisfies_constraints(forecaster), state)


def propagate_nan(is_valid: Array, state: State) -> State:
    """A NaN total marks a state that received invalid input, and makes later results NaN."""
    loss = state.loss._replace(high=mask_invalid(is_valid, state.loss.high))
    return dataclasses.replace(state, loss=loss)


def run_step(
    forecaster: AbstractLearner, save: tuple[str, ...], carry: tuple[State, Array], rows: Rounds
) -> tuple[tuple[State, Array], Report]:
    """Predicts one row, or a batch of rows, and makes one update from the outcomes.

    The carry's second element is the largest regret so far against each expert.
    """
    state, max_regrets = carry
    if rows.is_block_start is not None:
        state = start_block(state, rows.is_block_start.ravel()[0] > 0)
    learner_state, rounds_known = get_visible_state(state)
    predict, advice, awake = prepare_prediction(forecaster, rows)
    forecast = predict(learner_state, advice, awake, None)
    outputs = mask_forecast(forecast.transpose_outputs(), rows, state)
    state, losses, added_loss = learn_rows(forecaster, state, forecast, rows, rounds_known)
    regret = jnp.broadcast_to(state.regrets.max(), losses.is_counted.shape)
    report = build_report(outputs, transpose_tree(losses), regret, added_loss, state)
    return (state, jnp.maximum(max_regrets, state.regrets)), transpose_tree(report.select(save))


def prepare_prediction(
    forecaster: AbstractLearner, rows: Rounds
) -> tuple[Callable[..., RowForecast], Array, Array]:
    """`predict_row` and its advice and `awake`, for one row or for a batch with rows first."""
    advice, awake = rows.advice, rows.awake
    if awake is None:
        awake = jnp.ones(advice.shape[: advice.ndim - forecaster.loss.forecast_ndim], advice.dtype)
    if awake.ndim == 1:
        return forecaster.predict_row, advice.T, awake
    return jax.vmap(forecaster.predict_row, (None, 0, 0, 0)), jnp.moveaxis(advice, 1, -1), awake


def mask_forecast(forecast: RowForecast, rows: Rounds, state: State) -> tuple[Array, Array]:
    """The prediction and weights to report, on internal axes."""
    is_valid = ~jnp.isnan(state.total_loss)
    if rows.is_advice_valid is not None:
        is_valid &= rows.is_advice_valid
    prediction, weights = (
        mask_invalid(jnp.broadcast_to(is_valid, values.shape), values)
        for values in (forecast.prediction, fill_unless(forecast.is_issued, forecast.weights, 0))
    )
    return fill_unless(forecast.is_issued, prediction, jnp.nan), weights


def learn_rows(
    forecaster: AbstractLearner,
    state: State,
    forecast: RowForecast,
    rows: Rounds,
    rounds_known: Array,
) -> tuple[State, RowLosses, Array]:
    """One update, from one row or from a batch's means. The last result is the loss it adds."""

    def score_row(forecast: RowForecast, row: Rounds) -> tuple[Any, RowLosses]:
        forecast = forecast._replace(weights=forecast.weights.T)
        example, losses = score_rows(forecaster, forecast, transpose_tree(row))
        return forecaster.compute_feedback(example), losses

    importance = jnp.zeros(forecast.is_issued.shape) if rows.importance is None else rows.importance
    if forecast.is_issued.ndim:
        feedback, losses = jax.vmap(score_row)(forecast, rows)
        feedback = forecaster.average_feedback(feedback, losses.is_counted)
        importance, *means = (average_rows(x, losses.is_counted) for x in (importance, *losses[1:]))
        added = RowLosses(losses.is_counted.any(), *means)
    else:
        feedback, losses = score_row(forecast, rows)
        added = losses
    is_late = (losses.is_counted & (rounds_known != state.rounds)).any()
    learned = forecaster.update_learner(state.learner_state, feedback)
    state = dataclasses.replace(
        add_to_totals(forecaster, state, added),
        learner_state=select_tree(added.is_counted, learned, state.learner_state),
        is_bounded=state.is_bounded & ~is_late & ~(added.is_counted & (importance > 1)),
    )
    if rows.is_advice_valid is not None:
        is_valid = (rows.is_advice_valid & rows.is_outcome_valid).all()
        state = propagate_nan(is_valid & ~jnp.isnan(added.charges.sum()), state)
    return state, losses, added.own
