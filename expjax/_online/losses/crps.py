from typing import Any, ClassVar, final

import jax
import jax.numpy as jnp
from jaxtyping import Array, ArrayLike

from ..._core.arrays import append_axes
from ..._core.constraints import increasing
from ..._core.violations import ViolationMasks
from .mixable import AbstractMixableLoss
from .square import SquareLoss

_ARITHMETIC_TOLERANCE = 1e-6


@final
class CRPSLoss(AbstractMixableLoss):
    """The continuous ranked probability score, for forecasts of a whole distribution.

    Choose it when each expert gives a distribution function F at the points of `grid`. The loss is
    `∫ (F(u) − 1[y ≤ u])² du`, in the units of the outcome y, which may lie anywhere. The integral
    is exact for the distribution that has all its mass on the grid: F is constant between the
    points, and 1 from the last point on.

    It is mixable for η ≤ 2/(the grid's width), by the square loss's substitution at each point
    (V'yugin and Trunov 2019).

    Args:
        grid: At least two increasing numbers.
    """

    grid: Array = increasing.field()
    forecast_ndim: ClassVar[int] = 1
    has_units: ClassVar[bool] = False
    forecast_axis: ClassVar[str] = "grid"
    fixed_paths: ClassVar[tuple[str, ...]] = ("grid",)

    def __init__(self, grid: ArrayLike) -> None:
        self.grid = increasing.leaf("grid", grid)

    @property
    def mixability(self) -> Array:
        return 2 / self._width

    def exp_concavity(self, n_outcomes: Array | float) -> Array:
        return self.mixability / 4

    def evaluate(self, prediction: Array, outcome: Array) -> Array:
        below, above = self.split_cell_lengths(outcome)
        outside = jnp.maximum(self.grid[0] - outcome, 0) + jnp.maximum(outcome - self.grid[-1], 0)
        return (below * prediction[:-1] ** 2 + above * (1 - prediction[:-1]) ** 2).sum(0) + outside

    def split_cell_lengths(self, outcome: Array) -> tuple[Array, Array]:
        """How much of each cell of the grid, on a new first axis, is below and above `outcome`."""
        grid = append_axes(self.grid, outcome[None])
        cut = jnp.clip(outcome[None], grid[:-1], grid[1:])
        return cut - grid[:-1], grid[1:] - cut

    def check_shape(self, name: str, shape: tuple[int, ...]) -> None:
        if shape != self.grid.shape:
            raise ValueError(
                f"The grid has {len(self.grid)} points, so each forecast in `{name}` needs as many "
                f"values on the last axis, but has shape {shape}."
            )

    def get_forecast_violations(self, forecasts: Any) -> ViolationMasks:
        return {
            "a distribution function lies between 0 and 1 (for quantiles, see `PinballLoss`)": (
                (abs(forecasts - 0.5) > 0.5 + _ARITHMETIC_TOLERANCE).any(0)
            ),
            "a distribution function cannot fall (for probabilities, take their `cumsum`)": (
                (forecasts[1:] < forecasts[:-1] - _ARITHMETIC_TOLERANCE).any(0)
            ),
        }

    def get_placeholders(self, shape: tuple[int, ...]) -> tuple[float, float]:
        return 0.5, 0.0

    def estimate_rounding_error(self, prediction: Array, outcome: Array, relative: float) -> Array:
        return 2 * relative * self._width

    def get_extreme_outcomes(self, n_outcomes: int) -> tuple[Array, Array]:
        raise ValueError(
            "CRPSLoss mixes at each point of its grid: use `SquareLoss(0, 1)` for this."
        )

    def compute_extreme_losses(self, forecasts: Array, scale: Array | float) -> tuple[float, Array]:
        return self._pointwise_loss.compute_extreme_losses(forecasts, scale)

    def mix_losses(self, log_weights: Array, advice: Array, eta: Array) -> Array:
        def mix_at_point(values: Array) -> Array:
            return self._pointwise_loss.mix_losses(log_weights, values, eta * self._width)

        return jax.vmap(mix_at_point, out_axes=1)(advice)

    def compute_substitution(self, generalized: Array) -> Array:
        # Rounding alone could make it fall.
        values = self._pointwise_loss.compute_substitution(generalized)
        return values + jax.lax.stop_gradient(jax.lax.cummax(values) - values)

    @property
    def _width(self) -> Array:
        return self.grid[-1] - self.grid[0]

    @property
    def _pointwise_loss(self) -> SquareLoss:
        return jax.tree.map(lambda end: end.astype(self.grid.dtype), SquareLoss(0, 1))
