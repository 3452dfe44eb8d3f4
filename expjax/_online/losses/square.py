from typing import Any, final

import jax.numpy as jnp
from jaxtyping import Array, ArrayLike

from ..._core.constraints import finite
from ..._core.violations import ViolationMasks, check_interval, get_interval_violations
from .base import get_infinity_violations
from .mixable import AbstractMixableLoss


@final
class SquareLoss(AbstractMixableLoss):
    """The squared error (p − y)² of a forecast p of a number y.

    Choose it to forecast a mean. It is the usual loss for point forecasts.

    With an interval it is mixable for η ≤ 2/(high − low)², and data outside the interval are
    rejected. Without one it accepts any finite data, but cannot be used in `AggregatingAlgorithm`,
    and bounds that need a limit on the losses do not apply.

    Args:
        low: The least possible forecast and outcome.
        high: The greatest possible forecast and outcome.
    """

    low: Array | None = finite.field()
    high: Array | None = finite.field()

    def __init__(self, low: ArrayLike | None = None, high: ArrayLike | None = None) -> None:
        if (low is None) != (high is None):
            raise ValueError("Give both `low` and `high`, or neither.")
        self.low = None if low is None else finite.leaf("low", low)
        self.high = None if high is None else finite.leaf("high", high)
        if low is not None:
            check_interval(low, high)

    @property
    def accepts_any_finite(self) -> bool:
        return self.low is None

    @property
    def greatest(self) -> Array | None:
        return None if self.low is None or self.high is None else (self.high - self.low) ** 2

    @property
    def mixability(self) -> Array | float:
        greatest = self.greatest
        return 0.0 if greatest is None else 2 / greatest

    def exp_concavity(self, n_outcomes: Array | float) -> Array | float:
        return self.mixability / 4

    def evaluate(self, prediction: Array, outcome: Array) -> Array:
        return (prediction - outcome) ** 2

    def get_forecast_violations(self, forecasts: Any) -> ViolationMasks:
        violations = get_infinity_violations(forecasts)
        if self.low is not None and self.high is not None:
            violations |= get_interval_violations(forecasts, self.low, self.high, "loss")
        return violations

    def get_outcome_violations(self, outcomes: Any, shape: tuple[int, ...]) -> ViolationMasks:
        return self.get_forecast_violations(outcomes)

    def get_placeholders(self, shape: tuple[int, ...]) -> tuple[Array | float, Array | float]:
        placeholder = 0.0 if self.low is None else self.low
        return placeholder, placeholder

    def get_extreme_outcomes(self, n_outcomes: int) -> tuple[Array, Array]:
        ends = jnp.stack(self._get_interval())
        return ends, ends

    def compute_extreme_losses(self, forecasts: Array, scale: Array | float) -> tuple[float, Array]:
        return 0.0, scale * jnp.stack([(forecasts - end) ** 2 for end in self._get_interval()])

    def compute_substitution(self, generalized: Array) -> Array:
        low, high = self._get_interval()
        equalizer = (low + high) / 2 + (generalized[0] - generalized[1]) / (2 * (high - low))
        return jnp.clip(equalizer, low, high)

    def _get_interval(self) -> tuple[Array, Array]:
        if self.low is None or self.high is None:
            raise ValueError("SquareLoss is mixable only on an interval: give `low` and `high`.")
        return self.low, self.high
