import numbers
from typing import Any, Self, final

import equinox as eqx
import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, ArrayLike

from ..._core.arrays import AnyArray, as_real_array
from ..._core.log_domain import compute_safe_log, softmax
from ..._core.reductions import sum_over
from ..._core.violations import ViolationMasks
from ..component import replace_static_field
from ..numerics.logits import mix_logits, normalize_logits, split_logits
from .base import AbstractLoss
from .categorical import AbstractCategoricalLoss, encode_one_hot

# Replaces the infinite loss of a zero probability, whose product with η has no gradient.
_ZERO_PROBABILITY_LOSS = 1e20
# With more classes, a gather is faster than a masked sum.
_MAX_MASKED_CLASSES = 16


@final
class LogLoss(AbstractCategoricalLoss):
    """The log loss, or cross-entropy: −ln of the probability that was given to the outcome.

    Choose it for class probabilities or logits when you measure likelihood. With it,
    `AggregatingAlgorithm` is the Bayes mixture. The loss is unbounded: an expert who gave the
    outcome probability zero has no weight from then on. Forecasts are divided by their sum, since
    one that summed to 1.01 would gain in every round.

    Args:
        from_logits: Whether advice is logits, with −inf for a masked class. Predictions are then
            log probabilities, and nothing leaves the log domain. An outcome may then also be a
            soft label: a probability for each class, or all zeros for padding.
        ignore_index: An outcome that marks padding, such as −100. Nothing is learned from it.
    """

    from_logits: bool = eqx.field(static=True, default=False)
    ignore_index: int | None = eqx.field(static=True, default=None)
    # Set from the shape of the outcomes. Every bound holds for both kinds.
    has_soft_labels: bool = eqx.field(static=True, default=False, metadata={"affects_bound": False})

    def __init__(self, from_logits: bool = False, ignore_index: int | None = None) -> None:
        if not isinstance(ignore_index, numbers.Integral | None):
            raise ValueError(f"`ignore_index` must be an integer or None, but is {ignore_index!r}.")
        self.from_logits, self.has_soft_labels = bool(from_logits), False
        self.ignore_index = None if ignore_index is None else int(ignore_index)

    def __call__(self, prediction: ArrayLike, outcome: ArrayLike) -> Array:
        """The loss of each forecast: 0 for padding, and NaN where it or its outcome is NaN."""
        outcome = as_real_array("outcome", outcome)
        is_soft = self.from_logits and outcome.shape == np.shape(prediction)
        loss = self._replace_label_kind(is_soft and jnp.issubdtype(outcome.dtype, jnp.floating))
        losses = AbstractLoss.__call__(loss, prediction, outcome)
        return jnp.where(jnp.broadcast_to(loss._is_padding(outcome.T).T, losses.shape), 0, losses)

    def exp_concavity(self, n_outcomes: Array | float) -> float:
        return 1.0

    def evaluate(self, prediction: Array, outcome: Array) -> Array:
        if not self.from_logits:
            return -compute_safe_log(_select_class(prediction, outcome) / sum_over(prediction))
        if self.has_soft_labels:
            logs, labels = _normalize_logits(prediction), outcome / sum_over(outcome)[None]
            return -sum_over(labels * jnp.where((labels == 0) & (logs == -jnp.inf), 0, logs))
        shifted, log_total = split_logits(prediction.T)
        return log_total.T - _select_class(shifted.T, outcome)

    # The rest is for the driver.

    @property
    def is_logarithmic(self) -> bool:
        return self.from_logits

    @property
    def outcome_ndim(self) -> int:
        return int(self.has_soft_labels)

    @property
    def finite_above(self) -> float:
        return -_ZERO_PROBABILITY_LOSS / 10 if self.from_logits else 1 / _ZERO_PROBABILITY_LOSS

    def validate_outcomes(
        self, name: str, value: Any, shape: tuple[int, ...]
    ) -> tuple[Self, AnyArray]:
        if self.from_logits and value is not None:
            labels = as_real_array(name, value)
            if labels.ndim and labels.shape[:-1] == shape:
                return self._replace_label_kind(True), labels
        return self._replace_label_kind(False), super().validate_outcomes(name, value, shape)[1]

    def get_forecast_violations(self, forecasts: Any) -> ViolationMasks:
        if not self.from_logits:
            return super().get_forecast_violations(forecasts)
        return {"no logit can be +inf, nor all be −inf": abs(forecasts.T.max(-1).T) == np.inf}

    def get_outcome_violations(self, outcomes: Any, shape: tuple[int, ...]) -> ViolationMasks:
        if not self.has_soft_labels:
            violations = super().get_outcome_violations(outcomes, shape)
        elif len(outcomes) == shape[0]:
            violations = super().get_forecast_violations(outcomes)
        else:
            raise ValueError(
                f"A soft label has {len(outcomes)} classes, but the logits have {shape[0]}."
            )
        return {text: mask & ~self._is_padding(outcomes) for text, mask in violations.items()}

    def is_known(self, outcomes: Any) -> Any:
        return super().is_known(outcomes) & ~self._is_padding(outcomes)

    def is_missing(self, forecasts: Any) -> Any:
        return super().is_missing(forecasts.T.max(-1).T[None] if self.from_logits else forecasts)

    def get_placeholders(self, shape: tuple[int, ...]) -> tuple[float, float]:
        return 1 / shape[0], self.has_soft_labels / shape[0]

    def get_extreme_outcomes(self, n_outcomes: int) -> tuple[Array, Array]:
        if self.from_logits:
            raise ValueError("This needs `LogLoss()` of probabilities, without `from_logits`.")
        return super().get_extreme_outcomes(n_outcomes)

    def average(self, weights: Array, advice: Array) -> Array:
        if self.from_logits:
            return self.average_by_log_weights(compute_safe_log(weights), advice)
        return super().average(weights / sum_over(advice), advice)

    def average_by_log_weights(self, log_weights: Array, advice: Array) -> Array:
        if not self.from_logits:
            return super().average_by_log_weights(log_weights, advice)
        return mix_logits(log_weights.T, advice.T).T

    def fill_forecasts(self, is_kept: Array, forecasts: Array) -> Array:
        """Logits need no placeholder, so a prediction and its update share their normalisation."""
        return forecasts if self.from_logits else super().fill_forecasts(is_kept, forecasts)

    def compute_tangent_losses(self, prediction: Array, advice: Array, outcome: Array) -> Array:
        """Of one row of logits: the tangent in the probabilities, which is 0 at `prediction`."""
        logs, prediction = _normalize_logits(advice), _normalize_logits(prediction)
        if self.has_soft_labels:
            labels, prediction = outcome[:, None] / outcome.sum(), prediction[:, None]
        else:
            labels, logs = 1, _select_class(logs, outcome[None])[None]
            prediction = _select_class(prediction, outcome)[None, None]
        is_used = (labels > 0) & (prediction > -jnp.inf)
        reference = jnp.where(is_used, prediction, 0)
        log_ratios = jnp.where(is_used, logs - reference, 0)
        # A rule that sets its own rates would magnify a difference that is only rounding.
        is_noise = abs(log_ratios) <= 16 * jnp.finfo(logs.dtype).eps * (1 + abs(reference))
        log_ratios -= jax.lax.stop_gradient(jnp.where(is_noise, log_ratios, 0))
        return -(labels * jnp.expm1(log_ratios)).sum(0)

    def compute_extreme_losses(self, forecasts: Array, scale: Array | float) -> tuple[float, Array]:
        if self.from_logits:
            logs = _normalize_logits(forecasts)
        else:
            logs = compute_safe_log(forecasts / sum_over(forecasts)[None])
        return 0.0, scale * jnp.minimum(-logs, _ZERO_PROBABILITY_LOSS)

    def compute_substitution(self, generalized: Array) -> Array:
        if self.from_logits:
            logs = _normalize_logits(-generalized)
            return jnp.where(logs < -_ZERO_PROBABILITY_LOSS / 2, -jnp.inf, logs)
        # A class with positive probability for some expert must not underflow to an infinite loss.
        floor = jnp.where(
            generalized < _ZERO_PROBABILITY_LOSS / 2, 4 * jnp.finfo(generalized.dtype).tiny, 0
        )
        return jnp.maximum(softmax(-generalized), floor)

    def _is_padding(self, outcomes: Any) -> Any:
        if self.has_soft_labels:
            return (outcomes == 0).all(0)
        return outcomes == self.ignore_index if self.ignore_index is not None else np.False_

    def _replace_label_kind(self, is_soft: bool) -> Self:
        if is_soft == self.has_soft_labels:
            return self
        return replace_static_field(self, "has_soft_labels", is_soft)


def _normalize_logits(logits: Array) -> Array:
    return normalize_logits(logits.T).T


def _select_class(values: Array, outcome: Array) -> Array:
    if len(values) <= _MAX_MASKED_CLASSES:
        return sum_over(jnp.where(encode_one_hot(outcome, len(values)), values, 0))
    return jnp.take_along_axis(values.T, outcome.T.astype(jnp.int32)[..., None], -1, mode="clip")[
        ..., 0
    ].T
