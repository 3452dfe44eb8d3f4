from typing import final

import jax.numpy as jnp
from jaxtyping import Array, ArrayLike

from .base import validate_prior
from .running_sum import AbstractRunningSumRule, CumulativeLosses


@final
class FollowTheLeader(AbstractRunningSumRule):
    """Gives all weight to the experts with the least past loss. It is `Hedge` as eta → ∞.

    Choose it as a baseline, or when one expert is clearly best. It has no regret bound. Totals that
    differ only by rounding are tied.

    Args:
        prior: How tied leaders share the weight. By default they share it equally.
    """

    def __init__(self, prior: ArrayLike | None = None) -> None:
        self.prior = validate_prior(prior)

    def score_totals(self, totals: CumulativeLosses) -> Array:
        excess = totals.excess
        minimum = jnp.where(totals.is_candidate, excess, jnp.inf).min(0)
        # Rounding errors add like a random walk, each in proportion to the mean loss of a round.
        noise = jnp.abs(totals.offset + minimum) / jnp.sqrt(totals.rounds + 1)
        is_tied = excess <= (minimum + 16 * jnp.finfo(excess.dtype).eps * noise)[None]
        return jnp.where(is_tied, jnp.zeros_like(excess), -jnp.inf)
