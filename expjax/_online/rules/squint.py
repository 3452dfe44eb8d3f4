from typing import final

import jax
import numpy as np
from jaxtyping import Array, Bool

from .regret_sums import AbstractRegretRule, RegretSums

# The least suits about 10⁸ rounds.
_RATES = 0.5 ** np.arange(1, 17)[:, None]


@final
class Squint(AbstractRegretRule):
    """Exponential weights that are averaged over many learning rates, so that none is to be set.

    Choose it when there are many experts, of whom a fair share are good. The weights are w_k ∝
    prior_k · Σ_η η exp(η R_k − η² V_k), where R_k and V_k sum the regrets against expert k and
    their squares. The 16 rates η halve from 1/(2E), where E is the largest absolute regret so far.

    Koolen and van Erven (2015) bound the regret against any set S of experts by the order of √(V
    (ln(1/prior(S)) + ln ln T)), for losses in [0, 1]. Here E replaces 1, and a sleeper's V_k grows
    as the others' do. No bound is reported.

    Args:
        prior: A weight for each expert, of any sum. By default they are equal.
    """

    def compute_log_weights(
        self, state: RegretSums, is_available: Bool[Array, " experts"]
    ) -> Array:
        rates = _RATES.astype(state.sums.dtype)
        terms = np.log(rates) + rates * state.sums[None] - rates**2 * state.squares[None]
        return jax.nn.logsumexp(terms, 0)
