"""Losses with a substitution function, which needs only a finite set of extreme outcomes."""

import abc
from typing import TypeGuard

import jax
import jax.numpy as jnp
from jaxtyping import Array, ArrayLike

from ..._core.arrays import as_real_array, cast_floats, get_working_dtype
from ..._core.log_domain import log_sum_exp
from ..._core.reductions import materialize_array
from .base import AbstractBuiltinLoss, AbstractLoss


class AbstractMixableLoss(AbstractBuiltinLoss):
    def substitute(self, generalized: ArrayLike) -> Array:
        """The forecast whose loss exceeds `generalized` by least, over the extreme outcomes.

        The last axis of `generalized` has a loss for each extreme outcome: every class, or the two
        ends of an interval. Adding a constant along it changes nothing.
        """
        generalized = as_real_array("generalized", generalized)
        count = generalized.shape[-1] if generalized.ndim else 0
        if count < 2 or len(self.get_extreme_outcomes(count)[0]) != count:
            raise ValueError(
                "`generalized` needs a loss for each extreme outcome on its last axis, but has "
                f"shape {generalized.shape}."
            )
        return _apply_substitution(self, generalized)

    # The rest is for the driver.

    @abc.abstractmethod
    def get_extreme_outcomes(self, n_outcomes: int) -> tuple[Array, Array]:
        """The extreme outcomes [m], and the perfect forecast of each [m, *forecast]."""

    @abc.abstractmethod
    def compute_extreme_losses(
        self, forecasts: Array, scale: Array | float
    ) -> tuple[Array | float, Array]:
        """`scale` times the finite loss under each extreme outcome, as two terms.

        The first is common to all outcomes. The second has the outcomes on a first axis.
        """

    @abc.abstractmethod
    def compute_substitution(self, generalized: Array) -> Array:
        """`substitute`, with the extreme outcomes on the first axis."""

    def mix_losses(self, log_weights: Array, advice: Array, eta: Array) -> Array:
        """G(ω) = −(1/η) ln Σ w_k exp(−η loss(advice_k, ω)), for each extreme outcome ω."""
        # Dividing by η magnifies rounding. Below this floor G has reached its limit, the mean loss,
        # as nearly as it can be computed; a larger η only lowers G, so every bound still holds.
        eta = jnp.maximum(eta, float(jnp.finfo(advice.dtype).eps) ** 0.5 * self.mixability)
        exponents = materialize_array(log_weights - self.compute_extreme_losses(advice, eta)[0])

        def compute_terms() -> Array:
            return exponents[None] - self.compute_extreme_losses(advice, eta)[1]

        return -log_sum_exp(compute_terms, 1) / eta


@jax.jit
def _apply_substitution(loss: AbstractMixableLoss, generalized: Array) -> Array:
    dtype = get_working_dtype(generalized)
    return cast_floats(loss, dtype).compute_substitution(generalized.astype(dtype).T).T


def is_mixable(loss: AbstractLoss) -> TypeGuard[AbstractMixableLoss]:
    mixability = loss.mixability
    return isinstance(loss, AbstractMixableLoss) and (
        not isinstance(mixability, float) or mixability > 0
    )


def validate_mixable(loss: AbstractLoss) -> AbstractMixableLoss:
    if not is_mixable(loss):
        raise ValueError(
            f"This {type(loss).__name__} is not mixable, so it has no substitution function. Use "
            "`WeightedAverage`, or give `SquareLoss(low, high)` the interval that holds the data."
        )
    return loss
