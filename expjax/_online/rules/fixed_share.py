from typing import final

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, ArrayLike, Float

from ..._core.constraints import fraction, positive
from ..._core.log_domain import compute_safe_log
from ..numerics.summation import CompensatedSum
from .base import validate_prior, validate_rate
from .share import AbstractShareRule


@final
class FixedShare(AbstractShareRule):
    """Exponential weights that return a share of the weight to the prior in every round.

    Choose it when the best expert changes over time. With m changes in N rounds, a good `alpha` is
    m/N. After `Hedge`'s update to weights v, the weights are (1 − alpha) · v + alpha · prior.

    Where `Hedge(eta)` has a bound, the regret against any sequence of experts is at most
    −ln(P)/eta. P is the sequence's probability under a Markov chain that starts from the prior, and
    in each round draws from it again with probability `alpha`.

    Herbster and Warmuth share among the other experts equally. This rule shares toward the prior.

    Args:
        eta: The learning rate, in inverse units of loss.
        alpha: The share, from 0 (Hedge) to 1 (the prior).
        prior: A weight for each expert, of any sum. By default they are equal.
    """

    eta: Float[Array, ""] = positive.field()
    alpha: Float[Array, ""] = fraction.field()

    def __init__(self, eta: ArrayLike, alpha: ArrayLike, prior: ArrayLike | None = None) -> None:
        self.eta = validate_rate("eta", eta)
        self.alpha = fraction.leaf("alpha", alpha)
        self.prior = validate_prior(prior)

    def add_experts(self, state: CompensatedSum, count: int) -> CompensatedSum:
        """A new expert starts at its prior weight."""
        return state.append_entries(count, CompensatedSum.zeros((), state.high.dtype))

    def _share_log_weights(self, gains: CompensatedSum) -> CompensatedSum:
        """ln((1 − alpha) exp(gains) + alpha), with its true derivatives also at alpha = 0 and 1."""
        alpha, high = self.alpha, gains.high
        # The larger term is taken out, so that the rest neither overflows nor vanishes.
        floor = jax.lax.stop_gradient(compute_safe_log(alpha) - compute_safe_log(1 - alpha))
        is_kept = high > floor
        offset = jax.lax.stop_gradient(
            jnp.where(is_kept, high, jnp.where(alpha > 0, compute_safe_log(alpha), 0))
        )
        max_exponent = jnp.where(alpha > 0, jnp.inf, 0.4 * float(np.log(jnp.finfo(high.dtype).max)))
        drawn = alpha * jnp.exp(jnp.minimum(-offset, max_exponent))
        remainder = (1 - alpha) * jnp.exp(high - offset) + drawn
        # A share near the rounding error of 1 would be lost, or overstated, in every round.
        correction = jnp.where(
            is_kept & (remainder > 0.5), (drawn - alpha - (remainder - 1)) / remainder, 0
        )
        start = CompensatedSum(offset, jnp.where(is_kept, gains.low, 0))
        return start.plus(compute_safe_log(remainder), jax.lax.stop_gradient(correction))

    def _share_weights(self, weights: Array, prior: Array) -> Array:
        return (1 - self.alpha) * weights + self.alpha * prior

    @property
    def _has_bounded_drift(self) -> Array:
        """An error lasts for about 1/alpha rounds."""
        return self.alpha > 2**10 * jnp.finfo(self.alpha.dtype).eps

    def _get_log_stay_probability(self, cost: Array) -> Array:
        return jnp.log1p(self.alpha * jnp.expm1(-cost))
