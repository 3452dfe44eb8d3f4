from typing import final

import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, ArrayLike, Float

from ..._core.constraints import positive, stochastic
from ..._core.log_domain import compute_log_vector_product, compute_safe_log
from ..._core.products import dot
from ..numerics.summation import CompensatedSum
from .base import validate_prior, validate_rate
from .share import AbstractShareRule


@final
class MarkovShare(AbstractShareRule):
    """Exponential weights that move between the experts by a Markov chain in every round.

    Choose it when the best expert changes, and some changes are likelier than others. After
    `Hedge`'s update to weights v, the weights are v · transition.

    Where `Hedge(eta)` has a bound, the regret against any sequence of experts is at most
    −ln(P)/eta, where P is the sequence's probability under the chain. `FixedShare` is the case (1 −
    alpha) I + alpha · prior. For K experts it takes K operations a round, and this rule K².

    Args:
        eta: The learning rate, in inverse units of loss.
        transition: Row i weighs the experts who may follow expert i. Rows may have any sum.
            `kernel_transition` makes one from the experts' positions.
        prior: The first weights, of any sum. By default they are equal. An expert with a prior of 0
            never gets weight, and weight that would move to it stays where it was.
    """

    eta: Float[Array, ""] = positive.field()
    transition: Float[Array, "experts experts"] = stochastic.field()

    def __init__(
        self, eta: ArrayLike, transition: ArrayLike, prior: ArrayLike | None = None
    ) -> None:
        self.eta = validate_rate("eta", eta)
        self.transition = stochastic.leaf("transition", transition)
        self.prior = validate_prior(prior)

    def init(self, n_experts: int, dtype: np.dtype) -> CompensatedSum:
        if (shape := self.transition.shape) != (n_experts, n_experts):
            raise ValueError(f"`transition` has shape {shape}, but there are {n_experts} experts.")
        return super().init(n_experts, dtype)

    def _share_log_weights(self, gains: CompensatedSum) -> CompensatedSum:
        is_supported = self.is_supported(len(gains.high))
        log_prior = self.get_log_prior(len(gains.high), gains.high.dtype)
        moved = compute_log_vector_product(gains.high + log_prior, self._probabilities)
        high = moved - jnp.where(is_supported, log_prior, 0)
        return CompensatedSum(high, jnp.zeros_like(high))

    def _share_weights(self, weights: Array, prior: Array) -> Array:
        return dot(weights, self._probabilities)

    def _get_log_stay_probability(self, cost: Array) -> Array:
        staying = compute_safe_log(jnp.diagonal(self._probabilities))
        if cost.ndim:
            return staying
        return jnp.where(self.is_supported(len(staying)), staying, 0).min()

    @property
    def _probabilities(self) -> Array:
        probabilities = self.transition / self.transition.sum(1, keepdims=True)
        if self.prior is None:
            return probabilities
        blocked = jnp.where(self.prior[None] > 0, 0, probabilities)
        return probabilities - blocked + jnp.diag(blocked.sum(1))
