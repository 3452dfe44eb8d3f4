"""What the losses of probability forecasts have in common."""

from typing import Any, ClassVar

import jax
import jax.numpy as jnp
from jaxtyping import Array

from ..._core.reductions import any_over, sum_over
from ..._core.violations import ViolationMasks
from .mixable import AbstractMixableLoss

_ARITHMETIC_TOLERANCE = 1e-6
# Probabilities that were printed to two decimals are each off by this much.
_ROUNDING_PER_CLASS = 0.005
_MAX_ROUNDING = 0.02


class AbstractCategoricalLoss(AbstractMixableLoss):
    """A forecast is a probability for each class, and an outcome is the index of a class."""

    forecast_ndim: ClassVar[int] = 1
    mixability: ClassVar[float] = 1.0
    has_units: ClassVar[bool] = False
    forecast_axis: ClassVar[str] = "classes"

    def check_shape(self, name: str, shape: tuple[int, ...]) -> None:
        if len(shape) != 1 or shape[0] < 2:
            raise ValueError(
                f"{type(self).__name__} needs a probability for each of at least two classes on "
                f"the last axis of `{name}`, but one forecast there has shape {shape}. For a "
                "probability p of class 1, pass `stack([1 - p, p], axis=-1)`."
            )

    def get_forecast_violations(self, forecasts: Any) -> ViolationMasks:
        tolerance = min(_ROUNDING_PER_CLASS * len(forecasts), _MAX_ROUNDING) + _ARITHMETIC_TOLERANCE
        is_outside = abs(forecasts - 0.5) > 0.5 + _ARITHMETIC_TOLERANCE
        return {
            "probabilities cannot be negative or above 1 (for odds, see `implied_probabilities`)": (
                any_over(is_outside)
            ),
            f"probabilities must sum to 1, within {tolerance:.3f}: divide them by their sum": (
                abs(sum_over(forecasts) - 1) > tolerance
            ),
        }

    def get_outcome_violations(self, outcomes: Any, shape: tuple[int, ...]) -> ViolationMasks:
        last = shape[0] - 1
        return {
            f"an outcome is a class index from 0 to {last}, or NaN if it is not known": (
                (outcomes < 0) | (outcomes > last) | (abs(outcomes.round() - outcomes) > 0)
            )
        }

    def get_placeholders(self, shape: tuple[int, ...]) -> tuple[float, float]:
        return 1 / shape[0], 0.0

    def estimate_rounding_error(self, prediction: Array, outcome: Array, relative: float) -> float:
        return relative

    def get_extreme_outcomes(self, n_outcomes: int) -> tuple[Array, Array]:
        return jnp.arange(n_outcomes, dtype=float), jnp.eye(n_outcomes)


def encode_one_hot(outcome: Array, n_classes: int) -> Array:
    """Whether each class, along a new first axis, is the outcome."""
    return jax.lax.broadcasted_iota(outcome.dtype, (n_classes, *outcome.shape), 0) == outcome[None]
