from typing import final

import jax.numpy as jnp
from jaxtyping import Array, Bool

from .regret_sums import AbstractRegretRule, RegretSums, compute_inverse_root


@final
class MLProd(AbstractRegretRule):
    """Multiplicative weights with a capped adaptive rate for each expert, after Adapt-ML-Prod.

    Choose it when no single round should change the weights much. They are w_k ∝ prior_k · h_k ·
    exp(h_k Σ ln(1 + h r)/h), where the sum is over each round's regret r against expert k. The rate
    is h_k = min(1/(2E), √(ln K / (E² + V_k))), where E is the largest absolute regret so far and
    V_k sums the squared regrets.

    Adapt-ML-Prod, of Gaillard, Stoltz and van Erven (2014), has regret of the order of √(V_k ln K)
    + ln K for losses in [0, 1]. Here E replaces 1, each round is credited at the rate after it, and
    a sleeper's V_k grows as the others' do. No bound is reported.

    Args:
        prior: A weight for each expert, of any sum. By default they are equal.
    """

    def compute_increment(self, regrets: Array, state: RegretSums) -> Array:
        rates = _compute_rates(state)
        return jnp.log1p(rates * regrets) / rates

    def compute_log_weights(
        self, state: RegretSums, is_available: Bool[Array, " experts"]
    ) -> Array:
        rates = _compute_rates(state)
        return jnp.log(rates) + rates * state.sums


def _compute_rates(state: RegretSums) -> Array:
    return jnp.minimum(0.5, state.log_count**0.5 * compute_inverse_root(1 + state.squares))
