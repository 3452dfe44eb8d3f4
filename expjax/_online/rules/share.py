"""Hedge's update, followed by a move of weight between the experts."""

import abc
import functools
from typing import Any

import equinox as eqx
import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Bool, Float

from ..._core.log_domain import compute_safe_log
from ..._core.reductions import all_over_vmap
from ..feedback import Feedback
from ..guarantee import Bound, BoundAssumptions, is_at_most
from ..numerics.summation import CompensatedSum
from ..records import DenseChunk
from .base import AbstractOpenLoopRule


class AbstractShareRule(AbstractOpenLoopRule):
    # The rest is for the driver.

    eta: eqx.AbstractVar[Float[Array, ""]]

    @abc.abstractmethod
    def _share_log_weights(self, gains: CompensatedSum) -> CompensatedSum:
        """The move, on the state of weights that add up to 1."""

    @abc.abstractmethod
    def _share_weights(self, weights: Array, prior: Array) -> Array:
        """The same, on the weights themselves."""

    @property
    def _has_bounded_drift(self) -> Array | bool:
        """Whether plain weights are as accurate as the state."""
        return True

    @abc.abstractmethod
    def _get_log_stay_probability(self, cost: Array) -> Array:
        """The log probability of staying with each expert, or for one `cost` the least of those."""

    @property
    def fixed_rate(self) -> Array:
        return self.eta

    def init(self, n_experts: int, dtype: np.dtype) -> CompensatedSum:
        """The logarithm of each weight over its prior."""
        return CompensatedSum.zeros((n_experts,), dtype)

    def compute_log_weights(
        self, state: CompensatedSum, is_available: Bool[Array, " experts"]
    ) -> Array:
        # Without a share, an infinite loss gives weight 0, unless no other expert is available.
        is_candidate = is_available & (state.high > -jnp.inf)
        return jnp.where(is_candidate.any(), state.high, 0)

    def update(self, state: CompensatedSum, feedback: Feedback) -> CompensatedSum:
        charges = feedback.charges
        has_weight = self.is_supported(len(charges)) & (state.high > -jnp.inf)
        keeps_weight = has_weight & ~jnp.isinf(charges)
        # If every expert's loss were infinite, nothing could tell them apart.
        keeps_weight, charges = (
            jnp.where(keeps_weight.any(), keeps_weight, has_weight),
            jnp.where(keeps_weight, charges, 0),
        )
        minimum = jax.lax.stop_gradient(jnp.where(keeps_weight, charges, jnp.inf)).min()
        change = jnp.where(keeps_weight, -self.eta * (charges - minimum), -jnp.inf)
        log_prior = self.get_log_prior(len(charges), charges.dtype)
        return self._share_log_weights(
            state.plus(change - jax.nn.logsumexp(log_prior + state.high + change))
        )

    def scan_log_weights(
        self, state: CompensatedSum, chunk: DenseChunk
    ) -> tuple[Float[Array, "experts rounds"], CompensatedSum]:
        """Scans the weights themselves, with no exponential, unless one nearly underflows."""
        is_supported = self.is_supported(len(chunk.losses.terms))
        log_prior = self.get_log_prior(len(is_supported), chunk.losses.terms.dtype)
        prior, floor = jnp.exp(log_prior), float(jnp.finfo(log_prior.dtype).tiny) ** (1 / 3)
        is_counted = is_supported[:, None]
        minimum = jax.lax.stop_gradient(jnp.where(is_counted, chunk.losses.terms, jnp.inf)).min(0)
        exponents = -self.eta * jnp.where(is_counted, chunk.losses.terms - minimum[None], 0)
        # With any other factor, the derivative in a weight of zero could overflow.
        factors = jnp.where(is_counted, jnp.exp(exponents), 0)

        def run_step(weights: Array, row: tuple[Array, Array]) -> tuple[Array, Array]:
            scores = weights * row[0]
            shared = self._share_weights(scores * (1 / jnp.maximum(scores.sum(), floor)), prior)
            return jnp.where(row[1], shared, weights), weights

        first = jnp.exp(self.apply_prior(state.high, is_supported))
        last, earlier = chunk.scan(run_step, first, (factors.T, chunk.is_known))

        def convert_to_log() -> tuple[Array, CompensatedSum]:
            gains = compute_safe_log(last) - jnp.where(is_supported, log_prior, 0)
            return compute_safe_log(earlier).T, CompensatedSum(gains, jnp.zeros_like(gains))

        lowest = jnp.where(is_supported, jnp.minimum(earlier.min(0), last), 1).min()
        scan_in_log_domain = functools.partial(super().scan_log_weights, state, chunk)
        return jax.lax.cond(
            all_over_vmap((lowest > floor) & self._has_bounded_drift),
            *map(jax.checkpoint, (convert_to_log, scan_in_log_domain)),
        )

    def get_bound(self, state: Any, assumptions: BoundAssumptions) -> Bound:
        holds = is_at_most(self.eta, assumptions.max_rate)

        def compute_bound(cost: Array, _: Array) -> Array:
            transition_count = jnp.maximum(assumptions.rounds - 1, 0)
            has_no_stay_cost = jnp.isinf(cost) | (transition_count == 0)
            log_stay = jnp.where(has_no_stay_cost, 0, self._get_log_stay_probability(cost))
            return jnp.where(holds, (cost - transition_count * log_stay) / self.eta, jnp.inf)

        return Bound(
            "(ln(1/prior) − (N − 1) ln(chance of staying with the expert))/eta after N rounds, if "
            "eta is at most the loss's mixability (aggregating algorithm) or exp-concavity "
            "(weighted average).",
            compute_bound,
        )
