from typing import Any, ClassVar, Self, final

import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, ArrayLike

from ..._core.arrays import AnyArray, is_traced
from ..._core.constraints import positive
from ..._core.violations import ViolationMasks, format_array
from .base import AbstractBuiltinLoss


@final
class GivenLoss(AbstractBuiltinLoss):
    """The loss of `Allocator`: an expert's advice is its loss, and there is no outcome."""

    limit: Array | None = positive.field()
    advice_name: ClassVar[str] = "losses"
    fixed_paths: ClassVar[tuple[str, ...]] = ("limit",)

    def __init__(self, greatest: ArrayLike | None = None) -> None:
        self.limit = None if greatest is None else positive.leaf("greatest", greatest)

    @property
    def greatest(self) -> Array | None:
        return self.limit

    def validate_outcomes(
        self, name: str, value: Any, shape: tuple[int, ...]
    ) -> tuple[Self, AnyArray]:
        if value is not None:
            raise ValueError(f"`Allocator` learns from the losses alone: leave out `{name}`.")
        library = np if all(isinstance(size, int) for size in shape) else jnp
        return self, library.broadcast_to(np.float32(0), shape)

    def evaluate(self, prediction: Array, outcome: Array) -> Array:
        return prediction

    def average(self, weights: Array, advice: Array) -> Array:
        return super().average(weights, jnp.where(jnp.isinf(advice) & (weights == 0), 0, advice))

    def get_forecast_violations(self, forecasts: Any) -> ViolationMasks:
        if self.limit is None:
            return {"a loss cannot be −inf": forecasts == -np.inf}
        greatest = "" if is_traced(self.limit) else f" = {format_array(self.limit)}"
        outside = (forecasts < 0) | (self.limit < forecasts.astype(self.limit.dtype))
        return {f"it must lie between 0 and `greatest`{greatest}": outside}

    def get_placeholders(self, shape: tuple[int, ...]) -> tuple[float, float]:
        return 0.0, 0.0
