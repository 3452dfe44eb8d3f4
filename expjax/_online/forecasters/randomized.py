from typing import final

import equinox as eqx
import jax
import jax.numpy as jnp
from jaxtyping import Array, Float, Int, PRNGKeyArray

from ..._core.log_domain import compute_safe_log, softmax
from ..._core.reductions import sum_over
from ..guarantee import Bound
from ..losses.base import AbstractLoss, validate_loss
from ..records import State
from ..rules.base import AbstractRule, validate_rule
from ..rules.hedge import Hedge
from .base import AbstractRuleForecaster


@final
class Randomized(AbstractRuleForecaster):
    """Follows one expert in each round, drawn at random according to the weights.

    Choose it when forecasts cannot be averaged, as with discrete actions. Nothing that it reports
    is random: `weights` are the probabilities of following each expert, and `predictions` and
    `losses` are expectations. Call `draw` to make the random choice.

    With `Hedge(eta)` and losses of at most L it is Freund and Schapire's Hedge(β), for β = exp(−eta
    · L), and reports formula (31) of Vovk and Zhdanov. β = 0 is `FollowTheLeader()`.

    Args:
        loss: The loss that scores each forecast.
        rule: The rule that sets the weights.
        substitute: Whether to follow expert k with a probability ∝ −ln(1 − (1 − β) w_k). This is
            the strong aggregating algorithm in Hedge's game (SAA-HA), with the tighter bound (32).
            It needs `Hedge` and a bounded loss.
    """

    loss: AbstractLoss
    rule: AbstractRule
    substitute: bool = eqx.field(static=True)

    def __init__(self, loss: AbstractLoss, rule: AbstractRule, substitute: bool = False) -> None:
        self.loss = validate_loss(loss)
        self.rule = validate_rule(rule)
        self.substitute = substitute
        if substitute and self._get_log_inverse_beta() is None:
            raise ValueError("`substitute=True` needs the rule `Hedge` and a bounded loss.")

    @staticmethod
    def draw(key: PRNGKeyArray, weights: Float[Array, "*rounds experts"]) -> Int[Array, "*rounds"]:
        """Draws the index of the expert to follow in each round, or −1 if every expert sleeps."""
        chosen = jax.random.categorical(key, compute_safe_log(weights))
        return jnp.where(weights.sum(-1) > 0, chosen, -1)

    def combine_advice(self, log_weights: Array, advice: Array) -> tuple[Array, Array]:
        probabilities = softmax(log_weights)
        rate = self._get_log_inverse_beta()
        if self.substitute and rate is not None:
            almost_one = 1 - jnp.finfo(probabilities.dtype).epsneg
            probabilities = -jnp.log1p(jnp.maximum(jnp.expm1(-rate) * probabilities, -almost_one))
            probabilities = probabilities / sum_over(probabilities)[None]
        return self.loss.average(probabilities, advice), probabilities

    @property
    def blends_advice(self) -> bool:
        return False

    def get_bound(self, state: State) -> Bound:
        rate, greatest = self._get_log_inverse_beta(), self.loss.greatest
        if greatest is None and isinstance(self.rule, Hedge):
            return Bound("Randomized Hedge has a regret bound only for a bounded loss.")
        if greatest is None or rate is None:
            return super().get_bound(state)
        count = len(state.charges.high)
        if self.substitute:
            text, divisor = "(K ln(K/(K + β − 1)))", -count * jnp.log1p(jnp.expm1(-rate) / count)
        else:
            text, divisor = "(1 − β)", -jnp.expm1(-rate)
        slope = jnp.maximum(rate / divisor - 1, 0)
        return Bound(
            f"(L* ln(1/β) + L ln(1/prior))/{text} − L*, for an expert with total loss L*.",
            lambda cost, total: slope * total + greatest * cost / divisor,
        )

    def _get_log_inverse_beta(self) -> Array | None:
        greatest = self.loss.greatest
        if isinstance(self.rule, Hedge) and greatest is not None:
            return self.rule.eta * greatest
        return None
