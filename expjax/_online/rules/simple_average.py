from typing import ClassVar, final

import jax.numpy as jnp
from jaxtyping import Array, ArrayLike

from .base import validate_prior
from .running_sum import AbstractRunningSumRule, CumulativeLosses


@final
class SimpleAverage(AbstractRunningSumRule):
    """Keeps the weights fixed, and by default equal. It is `Hedge` as eta → 0.

    Choose it as the baseline that a learning rule should beat. It has no regret bound.

    Args:
        prior: The weights, of any sum. By default they are equal.
    """

    ignores_infinite_losses: ClassVar[bool] = True

    def __init__(self, prior: ArrayLike | None = None) -> None:
        self.prior = validate_prior(prior)

    def score_totals(self, totals: CumulativeLosses) -> Array:
        return jnp.zeros_like(totals.excess)
