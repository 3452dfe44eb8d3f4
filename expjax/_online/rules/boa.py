from typing import final

import jax
import jax.numpy as jnp
from jaxtyping import Array, Float

from .base import AbstractScoringRule
from .regret_sums import AbstractRegretRule, RegretSums

_RATE = 2.2**-0.5


@final
class BOA(AbstractRegretRule, AbstractScoringRule):
    """Bernstein online aggregation: exponential weights with an adaptive rate for each expert.

    Choose it for quantiles, and for data whose distribution does not change. It has no rate to set.
    While no expert sleeps, its weights equal those of opera 1.2.2.

    The weights are w_k ∝ prior_k · h_k · exp(h_k Σ (r − h r²)). The sum is over each round's regret
    r against expert k, V_k sums their squares, and h_k = 1/√(2.2 V_k). An expert with no regret yet
    keeps its prior.

    Wintenberger (2017) proves regret of the order of √(V_k ln K), and the fast rate for random
    data. His rate also has a cap and a factor √ln(1/prior), and he penalises at the rate before the
    round. Here a sleeper's V_k grows as the others' do. No bound is reported.

    Args:
        prior: A weight for each expert, of any sum. By default they are equal.
    """

    def compute_increment(self, regrets: Array, state: RegretSums) -> Array:
        return regrets - _RATE * state.inverse_roots * regrets**2

    def compute_scores(self, state: RegretSums, prior: Float[Array, " experts"]) -> Array:
        rates, has_regret = _RATE * state.inverse_roots, (prior > 0) & (state.squares > 0)
        exponents = jnp.where(has_regret, rates * state.sums, jnp.finfo(rates.dtype).min)
        scores = prior * rates * jnp.exp(exponents - jax.lax.stop_gradient(exponents).max())
        return jnp.where(
            has_regret, scores * (jnp.where(has_regret, prior, 0).sum() / scores.sum()), prior
        )
