from typing import final

import jax.numpy as jnp
from jaxtyping import Array

from ..._core.log_domain import softmax
from ..losses.base import AbstractLoss, validate_loss
from ..losses.mixable import AbstractMixableLoss, validate_mixable
from ..rules.base import AbstractRule, validate_rule
from ..rules.hedge import Hedge
from .base import AbstractRuleForecaster


@final
class AggregatingAlgorithm(AbstractRuleForecaster):
    """Combines forecasts with the smallest possible worst-case regret, for a mixable loss.

    Regret is the forecaster's total loss less that of the best expert. With the default rule and K
    experts it never exceeds ln K / mixability, where mixability is a constant of the loss, and no
    algorithm can guarantee less. Choose it when you want that guarantee and have one of the losses
    below. With `LogLoss` it is the Bayes mixture.

    This is the strong aggregating algorithm, Algorithm 1 of Vovk and Zhdanov (2009). It mixes the
    experts' losses under every outcome ω, G(ω) = −(1/η) ln Σ w_k exp(−η loss_k(ω)). The loss's
    substitution function then finds a prediction that loses at most G(ω), whichever ω occurs.

    Args:
        loss: `BrierLoss()`, `LogLoss()`, `SquareLoss(low, high)` or `CRPSLoss(grid)`.
        rule: The rule that sets the weights, by default `Hedge(loss.mixability)`. Pass
            `Hedge(eta, prior)` for another η or a prior. A rule with no fixed rate mixes at the
            loss's mixability.

    Examples:
        Two experts give the probabilities of two classes. The regret stays below ln 2.

        >>> import numpy as np
        >>> import expjax as ej
        >>> advice = np.tile([[0.8, 0.2], [0.3, 0.7]], (4, 1, 1))  # 4 rounds, 2 experts, 2 classes
        >>> trace = ej.run(ej.AggregatingAlgorithm(ej.BrierLoss()), advice, [0, 0, 1, 0])
        >>> print(f"regret {trace.regret[-1]:.2f}, bound {trace.regret_bound:.2f}")
        regret 0.48, bound 0.69
    """

    loss: AbstractMixableLoss
    rule: AbstractRule

    def __init__(self, loss: AbstractLoss, rule: AbstractRule | None = None) -> None:
        self.loss = validate_mixable(validate_loss(loss))
        self.rule = Hedge(loss.mixability) if rule is None else validate_rule(rule)

    def combine_advice(self, log_weights: Array, advice: Array) -> tuple[Array, Array]:
        rate = self.rule.fixed_rate
        eta = jnp.asarray(self.loss.mixability if rate is None else rate, advice.dtype)
        generalized = self.loss.mix_losses(log_weights, advice, eta)
        return self.loss.compute_substitution(generalized), softmax(log_weights)

    def get_max_rate(self, n_outcomes: Array | float) -> Array | float:
        return self.loss.mixability
