"""Logistic responses and outliers, as reweighted least squares."""

import jax
import jax.numpy as jnp
from jaxtyping import Array

from ..._core.products import dot
from .sample import RowValues, Sample, WorkingResponses

# In log odds: the limits on the point of expansion, and on its change in one Newton step.
_MAX_LOG_ODDS, _MAX_LOG_ODDS_STEP = 12.0, 2.0
# A row is an outlier beyond this many robust standard deviations, if it supplies at least
# `_HIGH_LEVERAGE` of some column's squared norm. For other rows, the threshold is higher.
_OUTLIER_THRESHOLD, _HIGH_LEVERAGE = 3.0, 0.1
# The fraction of the residuals that the robust standard deviation winsorises.
_WINSORIZED_FRACTION = 0.03
# A column is rare if it deviates from its usual value in at most this many rows.
_MAX_RARE_COUNT = 3.01


def init_responses(sample: Sample) -> WorkingResponses:
    zeros = jnp.zeros_like(sample.y)
    responses = WorkingResponses(sample.y, zeros + 1, zeros)
    return expand_logistic_loss(sample, responses, zeros) if sample.is_logistic else responses


def expand_logistic_loss(
    sample: Sample, previous: WorkingResponses, predictor: RowValues
) -> WorkingResponses:
    """Newton's approximation at `predictor`, or as near to it as one step may go."""
    step = jnp.clip(predictor - previous.predictor, -_MAX_LOG_ODDS_STEP, _MAX_LOG_ODDS_STEP)
    predictor = jnp.clip(previous.predictor + step, -_MAX_LOG_ODDS, _MAX_LOG_ODDS)
    positive, negative = jax.nn.sigmoid(predictor), jax.nn.sigmoid(-predictor)
    values = predictor + sample.y / positive - (1 - sample.y) / negative
    return WorkingResponses(values, positive * negative, predictor)


def compute_held_out_deviance(
    sample: Sample, responses: WorkingResponses, predictor: RowValues, variances: RowValues
) -> Array:
    """The leave-one-out deviance, by one Newton step from the fit for each row."""
    residuals = _compute_held_out_residuals(sample, responses, predictor, variances)
    return 2 * dot(
        sample.weights, jax.nn.softplus((1 - 2 * sample.y) * (responses.values - residuals))
    )


def _compute_held_out_residuals(
    sample: Sample, responses: WorkingResponses, predictor: RowValues, variances: RowValues
) -> RowValues:
    """Without one copy of each row. `variances` are those of `predictor`, over σ²."""
    leverages = jnp.minimum(sample.weights, 1) * responses.precisions * variances
    return (responses.values - predictor) / jnp.maximum(1 - leverages, 0.01)


def downweight_outliers(
    sample: Sample,
    responses: WorkingResponses,
    predictor: RowValues,
    variances: RowValues,
    coef: Array,
    remaining_dof: Array,
) -> WorkingResponses:
    """Bound the influence of one row on any coefficient, and leave all other rows their weight.

    Leave-one-out residuals reveal an outlier even if a rare column has fitted it. The threshold
    grows as a row's leverage falls, so with skewed noise the fit still tends to the mean.
    """
    eps, weights = jnp.finfo(predictor.dtype).eps, sample.weights
    common = predictor - _compute_unconfirmed_effects(sample, coef, responses.values - predictor)
    squares = _compute_held_out_residuals(sample, responses, common, variances) ** 2
    order = jnp.argsort(-squares)
    index = (jnp.cumsum(weights[order]) > _WINSORIZED_FRACTION * weights.sum() + 0.501).argmax()
    variance = dot(weights, jnp.minimum(squares, squares[order[index]])) / weights.sum() + eps

    squared_norms = dot(weights, sample.x**2)
    fractions = (sample.x**2 / jnp.where(squared_norms > 0, squared_norms, 1)[None]).max(1)
    limits = variance * (_OUTLIER_THRESHOLD * (1 + 5 / remaining_dof)) ** 2
    limits *= _HIGH_LEVERAGE / jnp.clip(fractions, 0.1 / weights.sum(), _HIGH_LEVERAGE)
    precisions = jnp.maximum((limits / jnp.maximum(squares, limits)) ** 2, eps**2)
    return WorkingResponses(sample.y, precisions, predictor)


def _compute_unconfirmed_effects(sample: Sample, coef: Array, residuals: RowValues) -> RowValues:
    """The part of the predictor that is due to rare columns which may have fitted outliers.

    An effect is confirmed if it improves the fit of each of its rows, and has at least two.
    """
    x, weights = sample.x, sample.weights
    is_present = (weights > 0)[:, None]
    low = x.min(0, where=is_present, initial=jnp.inf, keepdims=True)
    high = x.max(0, where=is_present, initial=-jnp.inf, keepdims=True)
    deviations = jnp.where(low + high > 0, x - low, x - high)
    counts = dot(weights, (deviations != 0).astype(x.dtype))
    is_worse = jnp.abs(residuals[:, None] + deviations * coef[None]) < jnp.abs(residuals[:, None])
    is_confirmed = (counts > 1.5) & ~(is_worse & is_present).any(0)
    is_suspect = (counts <= _MAX_RARE_COUNT) & sample.is_shrunk & ~is_confirmed
    return dot(deviations, jnp.where(is_suspect, coef, 0))
