"""A series' running scale: it sets outliers aside, and puts all series' losses in one unit.

Forecasts here have the axes [entries, experts], where a point forecast has one entry.
"""

from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Bool, Float

from ..._core.arrays import snap_value
from ..losses.base import AbstractBuiltinLoss, AbstractLoss
from ..numerics.export import serializable
from ..numerics.ranks import select_middle_values

_MEMORY = 100
# An outlier is this many scales from the median. The limit is wider until the scale has had this
# many updates.
_OUTLIER_DISTANCE, _WARMUP_COUNT = 12, 2
# The limit of an expert whose latest forecasts were all outliers is narrower by this fraction.
_OUTLIER_NARROWING, _OUTLIER_MEMORY = 0.75, 3
# An error counts for at most this many scales, and its loss for the square of that.
_MAX_ERROR = 10
# Stands for an infinite loss, as of a class that was given no probability.
_INFINITE_LOSS = 30.0


@serializable
class ScaleSums(NamedTuple):
    """Discounted sums over updates of a batch's means, or one row's terms."""

    errors: Array
    losses: Array
    # The outcomes' distances from the last one.
    changes: Array
    # Errors of exactly 0 are not counted, so that a long run of zeros leaves the scale as it is.
    nonzero_count: Array
    negative_count: Array
    # For each expert, its distances from the median where it was no outlier.
    distances: Array
    # In a state, that of the last update alone.
    outcome: Array
    # For each expert, in a state: the fraction of its latest forecasts that were outliers.
    outlier_rates: Array

    def compute_means(self) -> tuple[Array, ...]:
        """The scales of the errors, the losses and the changes. They are 0 at first."""
        return tuple(divide_or_zero(jnp.stack(self[:3]), self.nonzero_count))


@serializable
class Screening(NamedTuple):
    """What was known of a row's scale when it was forecast."""

    # 0 for sleepers and outliers.
    mass: Float[Array, " experts"]
    is_outlier: Bool[Array, " experts"]
    middle_values: Float[Array, "2 entries"]
    # The experts' median distance from their median.
    spread: Float[Array, ""]
    sums: ScaleSums


class ScaledRow(NamedTuple):
    """A row with its outcome. Its losses and slopes are in units of the series' loss scale."""

    loss: AbstractLoss
    outcome: Array
    # That of one forecast.
    shape: tuple[int, ...]
    error_scale: Array
    inverse_loss_scale: Array
    # Makes the row's losses non-negative.
    loss_offset: Array

    @property
    def tolerance(self) -> float:
        """A scaled difference that is smaller may be only rounding."""
        return float(jnp.finfo(self.outcome.dtype).eps) ** 0.5

    def compute_losses(self, forecasts: Float[Array, "entries count"]) -> Array:
        losses = _compute_finite_losses(self.loss, forecasts.reshape(*self.shape, -1), self.outcome)
        return (losses - self.loss_offset) * self.inverse_loss_scale

    def compute_slopes(self, forecasts: Float[Array, "entries count"]) -> Array:
        """The gradient of each forecast's loss."""
        if is_on_outcome_scale(self.loss):
            # Rounding must not decide on which side of a kink a forecast lies.
            forecasts = snap_value(forecasts, self.outcome, self.tolerance * self.error_scale)
        slopes = jax.grad(lambda x: self.compute_losses(x).sum())(forecasts)
        return jnp.where(jnp.isfinite(slopes), slopes, 0)

    def clip_regrets(self, regrets: Array) -> Array:
        """Rules that set their own rates would magnify a regret that is only rounding."""
        limit = 10 * _MAX_ERROR**2
        return jnp.where(abs(regrets) > self.tolerance, jnp.clip(regrets, -limit, limit), 0)


def is_on_outcome_scale(loss: AbstractLoss) -> bool:
    """Whether a forecast is in the outcome's units, so that any real number is a valid one."""
    return isinstance(loss, AbstractBuiltinLoss) and loss.has_units


def init_scale(n_experts: int, dtype: np.dtype) -> ScaleSums:
    zero, zeros = jnp.zeros((), dtype), jnp.zeros(n_experts, dtype)
    return ScaleSums(zero, zero, zero, zero, zero, zeros, zero, zeros)


def screen_advice(loss: AbstractLoss, sums: ScaleSums, advice: Array, mass: Array) -> Screening:
    """Sets aside the forecasts that are far from the median, for the series and for this row."""
    lower, upper = select_middle_values(advice, mass)
    (error_scale, _, change_scale), count = sums.compute_means(), sums.nonzero_count
    middle_values, center = jnp.stack([lower, upper]), (lower + upper) / 2
    factor, movement = _OUTLIER_DISTANCE * (1 + _WARMUP_COUNT / (1 + count)), 0
    if is_on_outcome_scale(loss):
        # Of two middle values, one that is beyond the usual changes of the outcome is no median.
        last_outcome = jnp.where(count > 0, sums.outcome, center)
        reach = factor / 2 * change_scale
        center, lower, upper = (
            jnp.clip(last_outcome + x, lower, upper) for x in (0, -reach, reach)
        )
        # Where the median has left the last outcome, the experts may differ by as much: they
        # foresee a jump, or only some have followed one.
        movement = abs(center - last_outcome)[:, None]
    spreads, _ = select_middle_values(abs(advice - center[:, None]), mass)
    scales = jnp.maximum(error_scale, spreads)[:, None]
    usual = jnp.maximum(scales, divide_or_zero(sums.distances, count)[None])
    limits = factor * (1 - _OUTLIER_NARROWING * sums.outlier_rates[None]) * usual + movement
    distances = jnp.maximum(lower[:, None] - advice, advice - upper[:, None])
    is_outlier = ((distances > limits) & (scales > 0)).any(0) & (mass > 0) & loss.has_units
    # With many entries, each expert could be an outlier in one of them.
    is_outlier &= (~is_outlier & (mass > 0)).any()
    return Screening(
        jnp.where(is_outlier, 0, mass), is_outlier, middle_values, spreads.mean(), sums
    )


def scale_row(
    loss: AbstractLoss,
    screening: Screening,
    advice: Array,
    outcome: Array,
    importance: Array | None,
) -> tuple[ScaledRow, ScaleSums]:
    """The row in scaled units, and its terms of the scale. `advice` has a forecast's own axes."""
    mass, is_outlier, middle_values, spread, sums = screening
    (error_scale, loss_scale, change_scale), count = sums.compute_means(), sums.nonzero_count
    shape, is_kept = advice.shape[:-1], mass > 0
    advice = loss.fill_forecasts(is_kept, advice)
    losses = jnp.where(is_kept, _compute_finite_losses(loss, advice, outcome), 0)
    offset = jnp.minimum(losses.min(), 0)
    mean_loss = (mass * losses).sum() / mass.sum() - offset
    error, middle_loss, last_outcome = spread, mean_loss, jnp.zeros_like(spread)
    if is_on_outcome_scale(loss):
        # Of two middle values the nearer counts, since the other may be an undetected outlier.
        nearest = jnp.where(middle_values.sum(0) < 2 * outcome, *middle_values[::-1])
        error, last_outcome = abs(nearest - outcome).mean(), outcome
        middle_loss = loss.compute_losses(nearest.reshape(shape), outcome)
    limit = _MAX_ERROR * jnp.maximum(error_scale, spread)
    factor = jnp.where((error > limit) & (limit > 0), divide_or_zero(limit, error), 1)
    is_counted = error > 0 if is_on_outcome_scale(loss) else mean_loss > 0
    nonzero, negative = (x.astype(error.dtype) for x in (is_counted, last_outcome < 0))
    lower, upper = middle_values[:, :, None]
    values = advice.reshape(-1, len(mass))
    distances = jnp.maximum(lower - values, values - upper).max(0)
    change = jnp.where(count > 0, abs(last_outcome - sums.outcome), factor * error)
    change = jnp.where(count > 1, jnp.minimum(change, _MAX_ERROR * change_scale + limit), change)
    terms = ScaleSums(
        factor * error,
        factor**2 * middle_loss,
        change,
        nonzero,
        negative,
        jnp.where(is_kept, distances, 0),
        last_outcome,
        is_outlier.astype(error.dtype),
    )

    # The row's own size is part of its scale, which bounds its influence.
    row_error = jnp.maximum(error, spread / 2)
    row_loss = jnp.maximum(middle_loss, mean_loss / 4)
    error_scale = (count * error_scale + row_error) / (count + 1)
    loss_scale = jnp.maximum(
        (count * loss_scale + row_loss) / (count + 1), row_loss / _MAX_ERROR**2
    )
    inverse = divide_or_zero(jnp.ones_like(error) if importance is None else importance, loss_scale)
    return ScaledRow(loss, outcome, shape, error_scale, inverse, offset), terms


def update_scale(sums: ScaleSums, means: ScaleSums) -> ScaleSums:
    updated = jax.tree.map(lambda total, mean: (1 - 1 / _MEMORY) * total + mean, sums, means)
    rates = sums.outlier_rates + (means.outlier_rates - sums.outlier_rates) / _OUTLIER_MEMORY
    return updated._replace(outcome=means.outcome, outlier_rates=rates)


def divide_or_zero(numerator: Array, denominator: Array) -> Array:
    """For a `denominator` that is not negative. Also the derivatives are finite at 0."""
    is_positive = denominator > jnp.finfo(denominator.dtype).tiny ** 0.5
    return jnp.where(is_positive, numerator / jnp.where(is_positive, denominator, 1), 0)


def _compute_finite_losses(loss: AbstractLoss, advice: Array, outcome: Array) -> Array:
    losses = loss.compute_expert_losses(advice, outcome)
    return (
        losses
        if loss.finite_above == -jnp.inf
        else jnp.where(jnp.isinf(losses), _INFINITE_LOSS, losses)
    )
