import math
from typing import ClassVar, NamedTuple, final

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, ArrayLike

from ..._core.log_domain import softmax
from ..._core.reductions import max_entry
from ..feedback import Feedback
from ..guarantee import Bound, BoundAssumptions
from ..numerics.export import serializable
from ..numerics.summation import CompensatedSum
from .base import AbstractOpenLoopRule, validate_prior
from .running_sum import Totals, center_totals, find_candidates


@serializable
class AdaHedgeState(NamedTuple):
    totals: Totals
    gap: CompensatedSum


@final
class AdaHedge(AbstractOpenLoopRule):
    """Exponential weights with a learning rate that adapts to the losses.

    Choose it when the losses have no known range and you want a regret bound. It has no rate to
    set, and is invariant to the scale and the offset of the losses.

    It is `Hedge` at the rate ln K / Δ, for K experts, where Δ sums the amounts by which the
    weighted mean loss has exceeded the mix loss. For any convex loss the regret against expert k is
    at most Δ (1 + ln(1/prior_k) / ln K). Δ grows like the square root of the losses' summed
    variance, and stops growing once one expert is clearly best.

    It is from de Rooij, van Erven, Grünwald and Koolen (2014), who have no prior. While Δ = 0 they
    follow the leader, and this rule keeps the prior. The two differ only with sleepers.

    Args:
        prior: A weight for each expert, of any sum. By default they are equal.
    """

    prefers_tangents: ClassVar[bool] = True
    has_adaptive_bound: ClassVar[bool] = True

    def __init__(self, prior: ArrayLike | None = None) -> None:
        self.prior = validate_prior(prior)

    def init(self, n_experts: int, dtype: np.dtype) -> AdaHedgeState:
        return AdaHedgeState(Totals.zeros(n_experts, dtype), CompensatedSum.zeros((), dtype))

    def compute_log_weights(self, state: AdaHedgeState, is_available: Array) -> Array:
        is_candidate = find_candidates(state.totals.losses, is_available)
        excess, _ = center_totals(state.totals.losses, is_candidate)
        return jnp.where(is_candidate, -excess / _get_temperature(state), -jnp.inf)

    def update(self, state: AdaHedgeState, feedback: Feedback) -> AdaHedgeState:
        charges, temperature = feedback.charges, _get_temperature(state)
        is_supported = self.is_supported(len(charges))
        is_counted = find_candidates(state.totals.losses, is_supported) & ~jnp.isinf(charges)
        is_available = jnp.where(is_counted.any(), is_counted, is_supported)
        log_weights = self.apply_prior(self.compute_log_weights(state, is_available), is_available)
        minimum = -max_entry(jnp.where(is_counted, -charges, -jnp.inf))
        excess = jnp.where(is_counted, charges - minimum, 0)
        mix = jax.nn.logsumexp(log_weights) - jax.nn.logsumexp(log_weights - excess / temperature)
        gap = (softmax(log_weights) * excess).sum()
        gap -= jnp.where(state.gap.high > 0, temperature * mix, 0)
        totals = state.totals.add_round(feedback.own_loss, charges)
        return AdaHedgeState(totals, state.gap.plus(jnp.maximum(gap, 0)))

    def discount(self, state: AdaHedgeState, factor: Array) -> AdaHedgeState:
        return AdaHedgeState(state.totals.discount(factor), state.gap.times(factor))

    def add_experts(self, state: AdaHedgeState, count: int) -> AdaHedgeState:
        return state._replace(totals=state.totals.add_experts(count))

    def add_own_loss(self, state: AdaHedgeState, total: Array) -> AdaHedgeState:
        return state._replace(totals=state.totals.add_own_loss(total))

    def get_bound(self, state: AdaHedgeState, assumptions: BoundAssumptions) -> Bound:
        log_count = _get_log_count(state)
        gap = jnp.where(jnp.isinf(state.totals.losses.high).any(), jnp.inf, state.gap.high)
        return Bound(
            "Δ (1 + ln(1/prior)/ln K), where Δ is the sum of the mixability gaps so far.",
            lambda cost, _: jnp.where(cost < jnp.inf, gap * (1 + cost / log_count), jnp.inf),
        )


def _get_log_count(state: AdaHedgeState) -> float:
    return math.log(max(len(state.totals.losses.high), 2))


def _get_temperature(state: AdaHedgeState) -> Array:
    """1/η. While there is no gap all totals are equal, and any value serves."""
    return jnp.where(state.gap.high > 0, state.gap.high, 1) / _get_log_count(state)
