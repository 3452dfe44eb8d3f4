from collections.abc import Callable
from typing import Any, ClassVar, Self, final

import equinox as eqx
import jax.numpy as jnp
from jaxtyping import Array, ArrayLike

from ..._core.arrays import AnyArray
from ..._core.violations import ViolationMasks
from ..component import replace_static_field
from ..numerics.packing import PytreeLayout, pack_tree
from .base import AbstractLoss


@final
class FunctionLoss(AbstractLoss):
    """Turns any JAX function of one prediction and one outcome into a loss.

    Choose it when no built-in loss fits, or when forecasts or outcomes are pytrees of arrays. Every
    array of the advice starts with the axes `[rounds, experts]`, and every array of the outcomes
    with `[rounds]`. Predictions have the structure of the advice. A NaN anywhere in an expert's
    forecast means that the expert sleeps, and one anywhere in an outcome makes the outcome unknown.

    Args:
        function: `function(prediction, outcome)` gives one number. Define it once: each new
            function compiles again. If it is an equinox module, gradients reach its arrays.
        convex: Whether you declare the function to be convex in the prediction, which is not
            checked. Without that, a weighted average reports no bound.
    """

    # The only bound for this loss needs convexity alone, so training these does not void it.
    parameters: Any = eqx.field(metadata={"affects_bound": False})
    rest: Any = eqx.field(static=True)
    declared_convex: bool = eqx.field(static=True)
    # `validate_forecasts` and `validate_outcomes` set these from the data.
    forecast_layout: PytreeLayout | None = eqx.field(static=True)
    outcome_layout: PytreeLayout | None = eqx.field(static=True)
    forecast_ndim: ClassVar[int] = 1
    outcome_ndim: ClassVar[int] = 1

    def __init__(self, function: Callable[[Any, Any], ArrayLike], convex: bool = False) -> None:
        if not callable(function):
            raise TypeError(
                f"`function` must take a prediction and an outcome: it is {function!r}."
            )
        self.parameters, self.rest = eqx.partition(function, eqx.is_array)
        self.declared_convex = convex
        self.forecast_layout = self.outcome_layout = None

    def __call__(self, prediction: Any, outcome: Any) -> Array:
        """The loss of one prediction."""
        value = jnp.asarray(eqx.combine(self.parameters, self.rest)(prediction, outcome))
        if value.shape:
            raise ValueError(
                f"The loss function must give one number for one prediction, but gave shape "
                f"{value.shape}. Sum or average it."
            )
        return value

    @property
    def convex(self) -> bool:
        return self.declared_convex

    def validate_forecasts(self, name: str, value: Any, axes: list[str]) -> tuple[Self, AnyArray]:
        layout, packed = pack_tree(name, value, axes, keep_integers=False)
        return replace_static_field(self, "forecast_layout", layout), packed

    def validate_outcomes(
        self, name: str, value: Any, shape: tuple[int, ...]
    ) -> tuple[Self, AnyArray]:
        layout, packed = pack_tree(name, value, ["series", "rounds"][2 - len(shape) :], True)
        if packed.shape[:-1] != shape:
            raise ValueError(
                f"The arrays of `{name}` must start with {shape}, as the advice does, but start "
                f"with {packed.shape[:-1]}."
            )
        return replace_static_field(self, "outcome_layout", layout), packed

    def unpack_forecasts(self, forecasts: Array) -> Any:
        assert self.forecast_layout
        return self.forecast_layout.unpack(forecasts)

    def evaluate(self, prediction: Array, outcome: Array) -> Array:
        assert self.outcome_layout
        return self(self.unpack_forecasts(prediction), self.outcome_layout.unpack(outcome))

    def get_outcome_violations(self, outcomes: Any, shape: tuple[int, ...]) -> ViolationMasks:
        return {}
