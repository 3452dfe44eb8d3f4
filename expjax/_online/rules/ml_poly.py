from typing import ClassVar, final

import jax.numpy as jnp
from jaxtyping import Array, Float

from .base import AbstractScoringRule
from .regret_sums import AbstractRegretRule, RegretSums


@final
class MLPoly(AbstractRegretRule, AbstractScoringRule):
    """Weights in proportion to each expert's positive regret: ML-Poly, equal to opera's MLpol.

    Choose it for speed, or so that most experts have no weight. The weights are w_k ∝ prior_k ·
    max(R_k, 0)/(B + V_k), where R_k and V_k sum the regrets against expert k and their squares. If
    no R_k is positive, it uses the prior.

    Gaillard, Stoltz and van Erven (2014) bound the regret by √(K (1 + ln(1 + T)) (1 + V_k)), for
    losses in [0, 1] and B = 1. Here B is the largest squared regret so far, so that units do not
    matter, and no bound is reported.

    Args:
        prior: A weight for each expert, of any sum. By default they are equal.
    """

    imputes_squares: ClassVar[bool] = False

    def compute_scores(self, state: RegretSums, prior: Float[Array, " experts"]) -> Array:
        return prior * jnp.where(state.sums > 0, state.sums, 0) / (1 + state.squares)
