"""The losses of each row, and the totals of a state, whose difference is the regret."""

import dataclasses
from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Bool, Float

from .._core.arrays import attach_derivatives, mask_invalid
from .._core.batching import compute_once_if_equal
from .._core.reductions import min_over
from .feedback import compute_charges, zero_if_infinite
from .learner import AbstractLearner
from .numerics.summation import CompensatedSum, RunningSums, compute_running_sums
from .records import Rounds, RowForecast, State, TrainingExample, fill_unless
from .rules.base import AbstractRule


class RowLosses(NamedTuple):
    """Of one row, or of many with rounds last. Totals grow by `own`, `charges` and `errors`."""

    is_counted: Bool[Array, "*rounds"]
    own: Float[Array, "*rounds"]
    charges: Float[Array, "experts *rounds"]
    # A bound on the rounding error of `own`.
    errors: Float[Array, "*rounds"]
    # As reported: NaN for a sleeper, or without an outcome.
    experts: Float[Array, "experts *rounds"]


class Report(NamedTuple):
    """The series that `run` can save, and the loss that each update adds to the total."""

    predictions: Array
    weights: Array
    losses: Array
    expert_losses: Array
    regret: Array
    added_loss: Array

    def select(self, save: tuple[str, ...]) -> "Report":
        """With None for the other series, since a `while` loop would still compute them."""
        return self._replace(**{name: None for name in self._fields[:-1] if name not in save})


def score_rows(
    forecaster: AbstractLearner, forecast: RowForecast, rounds: Rounds
) -> tuple[TrainingExample, RowLosses]:
    """For one row or many, on internal axes."""
    loss, advice, importance = forecaster.scoring_loss, rounds.advice, rounds.importance
    is_known = loss.is_known(rounds.outcomes)
    if importance is not None:
        is_known &= importance != 0
        importance = jnp.where(is_known, importance, 1)
    is_counted, shape = is_known & forecast.is_issued, advice.shape[: loss.forecast_ndim]
    awake = jnp.ones(advice.shape[len(shape) :], advice.dtype)
    # A loss may be NaN at a placeholder outcome, which must reach no result and no gradient.
    _, placeholder_outcome = loss.get_placeholders(shape)
    example = TrainingExample(
        loss.fill_forecasts(is_counted, forecast.prediction),
        fill_unless(is_counted, forecast.weights, 0),
        loss.fill_forecasts(is_known, advice),
        fill_unless(is_known, rounds.outcomes, placeholder_outcome),
        awake if rounds.awake is None else rounds.awake,
        importance,
        forecast.auxiliary,
    )
    own, experts = forecaster.compute_losses(loss, *example[:4])
    errors = _estimate_rounding_errors(forecaster, *jax.lax.stop_gradient((example, own)))
    if importance is not None:
        own, experts = importance * own, importance[None] * experts
    charges = experts if rounds.awake is None else compute_charges(own[None], experts, rounds.awake)
    added = (fill_unless(is_counted, values, 0) for values in (own, charges, errors))
    is_scored = (example.awake > 0) & is_known[None]
    return example, RowLosses(is_counted, *added, experts=jnp.where(is_scored, experts, jnp.nan))


def add_to_totals(forecaster: AbstractLearner, state: State, losses: RowLosses) -> State:
    """For one update."""
    state = _count_updates(forecaster, state, losses)
    has_bound = type(forecaster.rule).get_bound is not AbstractRule.get_bound
    # Compensation costs a quarter of a simple rule's step. float64 needs it only to meet a bound.
    add = CompensatedSum.plus_rounded
    if losses.own.dtype.itemsize > 4 and not has_bound:
        add = CompensatedSum.plus_uncompensated
    loss, charges = add(state.loss, losses.own), add(state.charges, losses.charges)
    return dataclasses.replace(state, loss=loss, charges=charges)


def add_running_sums(
    forecaster: AbstractLearner, state: State, losses: RowLosses, charges: RunningSums
) -> tuple[State, Float[Array, " rounds"], Array]:
    """`add_to_totals` for a whole dense chunk, with each round's regret and the added loss."""
    own, fixed = compute_running_sums(losses.own), jax.lax.stop_gradient((state.charges, charges))
    offset, leader = attach_derivatives(
        compute_once_if_equal(_compute_leader, *fixed), _compute_leader(state.charges, charges)
    )
    updated = dataclasses.replace(
        _count_updates(forecaster, state, losses),
        loss=own.add_to(state.loss),
        charges=charges.add_to(state.charges),
    )
    regret = own.get_prefix_sums(state.loss, offset) - leader
    return updated, regret, own.tile_sums.high[-1] + own.tile_sums.low[-1]


def build_report(
    outputs: tuple[Array, Array], losses: RowLosses, regret: Array, added_loss: Array, state: State
) -> Report:
    """On internal axes. Losses are NaN if `state`, which follows the rows, is invalid."""
    own, experts, regret, added_loss = (
        mask_invalid(~jnp.isnan(state.total_loss), values)
        for values in (losses.own, losses.experts, regret, added_loss)
    )
    return Report(*outputs, jnp.where(losses.is_counted, own, jnp.nan), experts, regret, added_loss)


def _compute_leader(totals: CompensatedSum, charges: RunningSums) -> tuple[Array, Array]:
    """The smallest total charge after each round, as an offset for each tile and a remainder."""
    offset = jax.lax.stop_gradient(charges.get_tile_offsets(totals).high).min(0)
    offset = zero_if_infinite(offset)
    return offset, min_over(charges.get_prefix_sums(totals, offset[None]))


def _count_updates(forecaster: AbstractLearner, state: State, losses: RowLosses) -> State:
    count, dtype = losses.is_counted.sum(dtype=state.rounds.dtype), losses.errors.dtype
    errors = losses.errors.sum(), count.astype(dtype) * _get_relative_error(forecaster, dtype)
    rounding_errors = state.rounding_errors + jnp.stack(errors)
    return dataclasses.replace(state, rounds=state.rounds + count, rounding_errors=rounding_errors)


def _estimate_rounding_errors(
    forecaster: AbstractLearner, example: TrainingExample, own: Array
) -> Array:
    relative = _get_relative_error(forecaster, own.dtype)
    error = relative * abs(own)
    if forecaster.blends_advice:
        loss = forecaster.scoring_loss
        error += loss.estimate_rounding_error(example.prediction, example.outcome, relative)
    return zero_if_infinite(error if example.importance is None else example.importance * error)


def _get_relative_error(forecaster: AbstractLearner, dtype: np.dtype) -> float:
    return forecaster.rounding_ulps * float(jnp.finfo(dtype).eps)
