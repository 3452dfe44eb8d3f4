from typing import Any, final

import jax.numpy as jnp
from jaxtyping import Array, ArrayLike, Float

from ..._core.constraints import positive
from ..guarantee import Bound, BoundAssumptions
from .base import validate_prior, validate_rate
from .running_sum import AbstractRunningSumRule, CumulativeLosses


@final
class WeakAggregating(AbstractRunningSumRule):
    """The weak aggregating algorithm: exponential weights with a decreasing learning rate.

    Choose it for a loss that is bounded but not mixable. In round N the weights are w_k ∝ prior_k ·
    exp(−(c/√N) · past loss of k).

    With losses of at most L, the regret against expert k is at most (c L² + ln(1/prior_k)/c) √N. At
    c = √(ln K)/L, and only there, this is formula (30) of Vovk and Zhdanov, 2L √(N ln K).

    Args:
        c: The learning rate of the first round, in inverse units of loss.
        prior: A weight for each expert, of any sum. By default they are equal.
    """

    c: Float[Array, ""] = positive.field()

    def __init__(self, c: ArrayLike, prior: ArrayLike | None = None) -> None:
        self.c = validate_rate("c", c)
        self.prior = validate_prior(prior)

    @property
    def rate(self) -> Array:
        return self.c

    def score_totals(self, totals: CumulativeLosses) -> Array:
        return (-self.c / jnp.sqrt(totals.rounds + 1))[None] * totals.excess

    def get_bound(self, state: Any, assumptions: BoundAssumptions) -> Bound:
        greatest = assumptions.max_loss
        if greatest is None:
            return Bound("WeakAggregating has a regret bound only for a bounded loss.")
        root = jnp.sqrt(jnp.maximum(assumptions.rounds, 1))
        return Bound(
            "(c L² + ln(1/prior)/c) √N, after N rounds with losses of at most L.",
            lambda cost, _: (self.c * greatest**2 + cost / self.c) * root,
        )
