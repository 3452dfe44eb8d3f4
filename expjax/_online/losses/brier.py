from typing import ClassVar, final

from jaxtyping import Array

from ..._core.reductions import sum_over
from ..numerics.simplex import project_on_simplex
from .categorical import AbstractCategoricalLoss, encode_one_hot


@final
class BrierLoss(AbstractCategoricalLoss):
    """The Brier score: the squared error of the probabilities, summed over all classes.

    Choose it for class probabilities when a confident error should have a bounded cost. The loss is
    `Σ_o (p_o − 1[o = outcome])²`, which lies between 0 and 2. With two classes this is twice the
    usual (p − y)². It is mixable exactly for η ≤ 1 (Vovk and Zhdanov 2009, Theorem 1).
    """

    greatest: ClassVar[float] = 2.0

    def exp_concavity(self, n_outcomes: Array | float) -> Array | float:
        """Returns 1/(8R²), where R is the radius of the smallest ball that contains the simplex."""
        return 1 / (8 * (1 - 1 / n_outcomes))

    def evaluate(self, prediction: Array, outcome: Array) -> Array:
        return sum_over(
            (prediction - encode_one_hot(outcome, len(prediction)).astype(outcome.dtype)) ** 2
        )

    def compute_extreme_losses(self, forecasts: Array, scale: Array | float) -> tuple[Array, Array]:
        return scale * (sum_over(forecasts**2) + 1), (-2 * scale) * forecasts

    def compute_substitution(self, generalized: Array) -> Array:
        return project_on_simplex(-generalized / 2)
