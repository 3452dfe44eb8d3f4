from typing import ClassVar, final

from jaxtyping import Array, Bool

from .regret_sums import AbstractRegretRule, RegretSums


@final
class MLEWA(AbstractRegretRule):
    """Exponential weights with an adaptive rate for each expert, equal to opera's MLewa.

    Choose it for weights that move smoothly and never vanish. For K experts they are w_k ∝ prior_k
    · exp(R_k √(ln K / V_k)), where R_k and V_k sum the regrets against expert k and their squares.

    It has no proven bound. The rule of Gaillard, Stoltz and van Erven (2014) that it follows caps
    each rate, corrects each regret, and puts the rate in front; `MLProd` and `BOA` do so.

    Args:
        prior: A weight for each expert, of any sum. By default they are equal.
    """

    imputes_squares: ClassVar[bool] = False

    def compute_log_weights(
        self, state: RegretSums, is_available: Bool[Array, " experts"]
    ) -> Array:
        return state.log_count**0.5 * state.inverse_roots * state.sums
