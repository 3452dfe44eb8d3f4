"""Rules whose weights depend only on each expert's total loss, so that rounds run in parallel."""

import abc
from typing import Any, ClassVar, NamedTuple, final

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Bool, Float

from ..feedback import Feedback, zero_if_infinite
from ..numerics.export import serializable
from ..numerics.summation import CompensatedSum, from_tiles, to_tiles
from ..records import DenseChunk
from .base import AbstractOpenLoopRule


@serializable
class Totals(NamedTuple):
    losses: CompensatedSum
    # The forecaster's, which is what an expert who has yet to join has been charged.
    own: CompensatedSum
    rounds: Array

    @staticmethod
    def zeros(n_experts: int, dtype: np.dtype) -> "Totals":
        losses, own = CompensatedSum.zeros((n_experts,), dtype), CompensatedSum.zeros((), dtype)
        return Totals(losses, own, jnp.zeros((), jnp.int32))

    def add_round(self, own: Array, charges: Array) -> "Totals":
        # If every expert's total were infinite, nothing could distinguish them again.
        is_ignored = jnp.isinf(self.losses.high + charges).all()
        losses = self.losses.plus(jnp.where(is_ignored, 0, charges))
        return self._replace(losses=losses, rounds=self.rounds + 1).add_own_loss(own)

    def add_own_loss(self, loss: Array) -> "Totals":
        return self._replace(own=self.own.plus(zero_if_infinite(loss)))

    def discount(self, factor: Array) -> "Totals":
        return Totals(self.losses.times(factor), self.own.times(factor), self.rounds)

    def add_experts(self, count: int) -> "Totals":
        return self._replace(losses=self.losses.append_entries(count, self.own))


class CumulativeLosses(NamedTuple):
    """The input of `score_totals`. After the experts, arrays may have axes of rounds.

    Attributes:
        excess: Each expert's total loss less `offset`. It is finite.
        offset: A value near the smallest total, so that `excess` is precise where it matters.
        rounds: The number of updates so far, as a float.
        is_candidate: Whether an expert may have weight. Otherwise its `excess` is meaningless.
    """

    excess: Float[Array, "experts *rounds"]
    offset: Float[Array, "*#rounds"]
    rounds: Float[Array, "*rounds"]
    is_candidate: Bool[Array, "experts *#rounds"]


class AbstractRunningSumRule(AbstractOpenLoopRule):
    """The base class of rules whose weights depend only on the experts' total losses.

    Subclass it and define `score_totals` to write a rule like `Hedge`. Where no expert sleeps, a
    cumulative sum then replaces the loop over rounds, which is faster.
    """

    ignores_infinite_losses: ClassVar[bool] = False

    @abc.abstractmethod
    def score_totals(self, totals: CumulativeLosses) -> Float[Array, "experts *rounds"]:
        """Returns the logarithm of each expert's weight divided by its prior, up to a constant.

        `totals.excess` is each expert's total loss less the common `totals.offset`, and
        `totals.rounds` is the number of updates so far. An entry is meaningless where
        `totals.is_candidate` is false. The experts are on the first axis, and axes of rounds may
        follow.
        """

    # The rest is for the driver.

    @final
    def init(self, n_experts: int, dtype: np.dtype) -> Totals:
        return Totals.zeros(n_experts, dtype)

    @final
    def compute_log_weights(self, state: Totals, is_available: Bool[Array, " experts"]) -> Array:
        is_candidate = find_candidates(state.losses, is_available)
        excess, offset = center_totals(state.losses, is_candidate)
        totals = CumulativeLosses(excess, offset, state.rounds.astype(offset.dtype), is_candidate)
        return jnp.where(is_candidate, self.score_totals(totals), -jnp.inf)

    @final
    def update(self, state: Totals, feedback: Feedback) -> Totals:
        charges = feedback.charges
        if self.ignores_infinite_losses:
            charges = jnp.where(jnp.isinf(charges), 0, charges)
        return state.add_round(feedback.own_loss, charges)

    def discount(self, state: Totals, factor: Array) -> Totals:
        return state.discount(factor)

    def add_experts(self, state: Totals, count: int) -> Totals:
        return state.add_experts(count)

    def add_own_loss(self, state: Totals, total: Array) -> Totals:
        return state.add_own_loss(total)

    def scan_log_weights(self, state: Totals, chunk: DenseChunk) -> tuple[Array, Any]:
        count, dtype = len(state.losses.high), state.losses.high.dtype
        is_candidate = find_candidates(state.losses, self.is_supported(count))
        starts = chunk.losses.get_tile_offsets(state.losses)
        excess, offset = center_totals(starts, is_candidate[:, None])
        steps = chunk.is_known.astype(state.rounds.dtype)
        totals = CumulativeLosses(
            excess=excess[..., None] + chunk.losses.within_tile,
            offset=offset[:, None],
            rounds=to_tiles(state.rounds + jnp.cumsum(steps) - steps).astype(dtype),
            is_candidate=is_candidate[:, None, None],
        )
        log_prior = jnp.where(is_candidate, self.get_log_prior(count, dtype), -jnp.inf)
        log_weights = from_tiles(log_prior[:, None, None] + self.score_totals(totals))
        rounds = state.rounds + steps.sum(dtype=steps.dtype)
        return log_weights, Totals(chunk.losses.add_to(state.losses), state.own, rounds)


def find_candidates(losses: CompensatedSum, is_available: Array) -> Array:
    """An expert with an infinite total is excluded, unless no other is available."""
    is_finite = is_available & ~jnp.isinf(losses.high)
    return jnp.where(is_finite.any(), is_finite, is_available)


def center_totals(losses: CompensatedSum, is_candidate: Array) -> tuple[Array, Array]:
    is_used = is_candidate & ~jnp.isinf(losses.high)
    offset = jax.lax.stop_gradient(jnp.where(is_used, losses.high, jnp.inf)).min(0)
    return jnp.where(is_used, (losses.high - offset[None]) + losses.low, 0), offset
