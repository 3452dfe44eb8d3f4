from typing import Any, final

import jax.numpy as jnp
from jaxtyping import Array, ArrayLike, Float

from ..._core.constraints import positive
from ..guarantee import Bound, BoundAssumptions, is_at_most
from .base import validate_prior, validate_rate
from .running_sum import AbstractRunningSumRule, CumulativeLosses


@final
class Hedge(AbstractRunningSumRule):
    """Exponential weights at a fixed learning rate: w_k ∝ prior_k · exp(−eta · past loss of k).

    Choose it when one expert is likely to be best throughout. The regret against expert k is at
    most ln(1/prior_k)/eta, for `eta` up to the loss's mixability in `AggregatingAlgorithm` and up
    to its exp-concavity in `WeightedAverage`.

    Vovk and Zhdanov's parameters are c = 1/eta for the weighted average algorithm, and β = exp(−eta
    · L) for the randomised ones, where L is the greatest loss of a round.

    Args:
        eta: The learning rate, in inverse units of loss.
        prior: A weight for each expert, of any sum. By default they are equal.
    """

    eta: Float[Array, ""] = positive.field()

    def __init__(self, eta: ArrayLike, prior: ArrayLike | None = None) -> None:
        self.eta = validate_rate("eta", eta)
        self.prior = validate_prior(prior)

    @property
    def fixed_rate(self) -> Array:
        return self.eta

    def score_totals(self, totals: CumulativeLosses) -> Array:
        return -self.eta * totals.excess

    def get_bound(self, state: Any, assumptions: BoundAssumptions) -> Bound:
        holds = is_at_most(self.eta, assumptions.max_rate)
        return Bound(
            "ln(1/prior)/eta, if eta is at most the loss's mixability (aggregating algorithm) or "
            "exp-concavity (weighted average).",
            lambda cost, _: jnp.where(holds, cost / self.eta, jnp.inf),
        )
