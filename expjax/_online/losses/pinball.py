from typing import ClassVar, final

import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, ArrayLike

from ..._core.arrays import append_axes
from ..._core.constraints import levels as levels_constraint
from .base import AbstractBuiltinLoss


@final
class PinballLoss(AbstractBuiltinLoss):
    """The pinball loss, for forecasts of one or more quantiles.

    Choose it for prediction intervals, or when errors in one direction cost more. The loss is
    `(1[y < p] − level)(p − y)`, whose expectation is least if p is the quantile at that level.

    With a vector of Q levels a forecast is Q quantiles, and the loss is the mean over them. For
    many evenly spaced levels that is about half the CRPS. `WeightedAverage` then has weights for
    each level. Combined quantiles are sorted, so they never cross; sorting never raises the loss.

    Args:
        levels: One number, or an increasing vector, strictly between 0 and 1.
    """

    levels: Array = levels_constraint.field()
    forecast_axis: ClassVar[str] = "levels"
    fixed_paths: ClassVar[tuple[str, ...]] = ("levels",)

    def __init__(self, levels: ArrayLike) -> None:
        self.levels = levels_constraint.leaf("levels", levels)

    @property
    def forecast_ndim(self) -> int:
        return np.ndim(self.levels)

    def evaluate(self, prediction: Array, outcome: Array) -> Array:
        errors = prediction - (outcome[None] if self.forecast_ndim else outcome)
        levels = append_axes(self.levels, errors)
        losses = jnp.where(errors > 0, 1 - levels, -levels) * errors
        return losses.mean(0) if self.forecast_ndim else losses

    # The rest is for the driver.

    @property
    def level_shape(self) -> tuple[int, ...]:
        return self.levels.shape

    def average(self, weights: Array, advice: Array) -> Array:
        mean = super().average(weights, advice)
        return jnp.sort(mean, 0) if self.forecast_ndim else mean

    def check_shape(self, name: str, shape: tuple[int, ...]) -> None:
        if not self.forecast_ndim:
            super().check_shape(name, shape)
        elif shape != self.levels.shape:
            raise ValueError(
                f"There are {len(self.levels)} levels, so each forecast in `{name}` needs as many "
                f"quantiles on the last axis, but has shape {shape}."
            )
