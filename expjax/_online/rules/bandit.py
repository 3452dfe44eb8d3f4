"""Rules for `Bandit`, whose losses are estimates."""

import abc
import math
from typing import Any, ClassVar, final

import jax
import jax.numpy as jnp
from jaxtyping import Array

from .running_sum import AbstractRunningSumRule, CumulativeLosses

_MIN_NEWTON_STEPS = 6


class AbstractBanditRule(AbstractRunningSumRule):
    """A rule for estimates of losses that lie between 0 and 1. It sets its own rate."""

    # `ClassVar` removes the inherited field.
    prior: ClassVar[None] = None
    # Its expected regret after T rounds on K arms is at most this function of K, times √T.
    bound_statement: ClassVar[str]

    # The rest is for the driver.

    @abc.abstractmethod
    def get_bound_factor(self, n_arms: int) -> float: ...

    def get_implicit_exploration(self, n_arms: int, rounds: Array) -> Array | float:
        """What is added to a probability before a loss is divided by it."""
        return 0.0


@final
class TsallisINF(AbstractBanditRule):
    """The default rule of `Bandit`, which suits both random and adversarial losses.

    Choose it for the lowest expected regret. After T rounds on K arms that is at most 4√(KT) on any
    losses between 0 and 1, and it grows like ln T if the losses are drawn from a fixed distribution
    (Zimmert and Seldin 2021).

    In round t the weights are w_k = t/(L_k − x)², where L_k sums the estimated losses of arm k and
    x makes the weights sum to 1.
    """

    bound_statement: ClassVar[str] = "4√(KT)"

    def get_bound_factor(self, n_arms: int) -> float:
        return 4 * math.sqrt(n_arms)

    def score_totals(self, totals: CumulativeLosses) -> Array:
        excess = jnp.where(totals.is_candidate, totals.excess, jnp.inf).min(0, keepdims=True)
        gaps = (totals.excess - excess) / jnp.sqrt(totals.rounds + 1)[None]

        def refine_shift(_: Any, shift: Array) -> Array:
            """Newton's method on (Σ w)^(−1/2), which is concave and nearly linear."""
            roots = jnp.where(totals.is_candidate, 1 / (gaps + shift), 0)
            total = (roots**2).sum(0, keepdims=True)
            return shift + total * (jnp.sqrt(total) - 1) / (roots**3).sum(0, keepdims=True)

        step_count = _MIN_NEWTON_STEPS + len(gaps).bit_length() // 2
        shift = jax.lax.fori_loop(0, step_count, refine_shift, jnp.ones_like(excess), unroll=True)
        return -2 * jnp.log(jnp.where(totals.is_candidate, gaps + shift, 1))


@final
class Exp3IX(AbstractBanditRule):
    """A rule for `Bandit` that applies exponential weights to bounded estimates of the losses.

    Choose it when the regret should vary little between runs (Neu 2015). After T rounds on K arms
    its expected regret is at most 3√(KT ln K).

    In round t the rate is η = √(ln K/(K t)). The observed loss is divided by the arm's probability
    plus η/2, which bounds every estimate.
    """

    bound_statement: ClassVar[str] = "3√(KT ln K)"

    def get_bound_factor(self, n_arms: int) -> float:
        return 3 * math.sqrt(n_arms * math.log(n_arms))

    def get_implicit_exploration(self, n_arms: int, rounds: Array) -> Array:
        return _compute_exp3_rate(n_arms, rounds) / 2

    def score_totals(self, totals: CumulativeLosses) -> Array:
        return -_compute_exp3_rate(len(totals.excess), totals.rounds)[None] * totals.excess


def _compute_exp3_rate(n_arms: int, rounds: Array) -> Array:
    return jnp.sqrt(math.log(n_arms) / (n_arms * (rounds + 1)))
