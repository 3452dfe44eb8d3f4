"""What the oracles share: their input, and the form of their answer."""

import dataclasses
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np

from ..._core.arrays import append_axes, cast_floats, is_traced
from ..forecasters.weighted_average import WeightedAverage
from ..losses.base import AbstractLoss, validate_loss
from ..rules.simple_average import SimpleAverage
from ..validation import RoundArguments, check_values, validate_rounds

_ENTRIES_PER_CALL = 2**20


@dataclasses.dataclass(frozen=True)
class Oracle:
    """A combination of the experts that was chosen in hindsight, with every outcome known.

    `best_expert`, `best_convex`, `best_linear` and `best_sequence` return one. Use it as a
    benchmark, and not as an estimate of future accuracy.

    Attributes:
        weights: The weights, of shape `[experts]` or `[experts, levels]`. For `best_sequence` the
            shape is `[rounds, experts]`.
        predictions: The prediction for every round, also those without an outcome. It is NaN if
            every expert sleeps.
        total_loss: The loss summed over the same rounds as a trace's `total_loss`.
        mean_loss: `total_loss` divided by the number of those rounds, or by their summed
            importance.
        exact: Whether nothing of its kind does better. If not, it is a local optimum.
    """

    weights: np.ndarray
    predictions: Any
    total_loss: float
    mean_loss: float
    exact: bool


class HindsightProblem(NamedTuple):
    """Valid rounds. A sleeper's advice is the mean of those awake, and a round that does not count
    has placeholders and no importance."""

    loss: AbstractLoss
    advice: np.ndarray
    outcomes: np.ndarray
    awake: np.ndarray
    importance: np.ndarray

    @property
    def is_all_awake(self) -> bool:
        return bool(self.awake.min() == 1)

    @property
    def has_sleepers(self) -> bool:
        """In a round that counts."""
        return not self.is_all_awake and bool((self.awake[self.importance > 0] < 1).any())

    def select_counted_rounds(self) -> "HindsightProblem":
        is_kept = self.importance > 0
        return (
            self
            if is_kept.all()
            else HindsightProblem(self.loss, *(array[is_kept] for array in self[1:]))
        )

    def expand_to_forecast(self, weights: Any) -> Any:
        """[rounds, experts] or [rounds, experts, levels], to broadcast against the advice."""
        return weights.reshape(weights.shape + (1,) * (self.advice.ndim - weights.ndim))

    def average_awake_advice(self) -> np.ndarray:
        """[rounds, 1, ...], with a placeholder where all sleep."""
        fractions = self.expand_to_forecast(self.awake)
        total, mass = (each.sum(1, keepdims=True) for each in (fractions * self.advice, fractions))
        placeholder, _ = self.loss.get_placeholders(self.advice.shape[2:])
        return np.where(mass > 0, total / np.where(mass > 0, mass, 1), placeholder)

    def mix_advice(self, weights: np.ndarray) -> np.ndarray:
        """The forecasts of [rounds or 1, experts, ...] weights."""
        return np.einsum("tk...,tk...->t...", self.expand_to_forecast(weights), self.advice)

    def build_oracle(
        self, weights: np.ndarray, predictions: np.ndarray, exact: bool = True
    ) -> Oracle:
        (total,) = compute_total_losses(
            self.loss, predictions[:, None], self.outcomes, self.importance
        )
        if not self.is_all_awake:
            issued = self.awake.any(1).reshape(-1, *[1] * (predictions.ndim - 1))
            predictions = np.where(issued, predictions, np.nan)
        predictions = self.loss.unpack_forecasts(predictions)  # pyright: ignore
        return Oracle(weights, predictions, total, total / float(self.importance.sum()), exact)


@jax.jit
def compute_round_losses(
    loss: AbstractLoss, forecasts: Any, outcomes: Any, importance: Any
) -> jax.Array:
    """Of [rounds, experts, ...] forecasts, times the importance."""
    losses, scale = loss.compute_expert_losses(forecasts.T, outcomes.T).T, importance[:, None]
    return jnp.where(scale > 0, losses * scale, 0)


def compute_total_losses(
    loss: AbstractLoss, forecasts: Any, outcomes: Any, importance: Any
) -> list[float]:
    """For each expert. XLA copies what it is given, so that is a part of the rounds at a time."""
    step = max(1, _ENTRIES_PER_CALL // forecasts[0].size)
    parts = (slice(start, start + step) for start in range(0, len(forecasts), step))
    totals = [
        np.asarray(_sum_round_losses(loss, forecasts[at], outcomes[at], importance[at]))
        for at in parts
    ]
    return np.sum(totals, 0).tolist()


@jax.jit
def _sum_round_losses(*arguments: Any) -> jax.Array:
    return compute_round_losses(*arguments).sum(0)


def build_problem(loss: AbstractLoss, arguments: RoundArguments) -> HindsightProblem:
    """Call it, and use its result, in 64-bit mode."""
    if is_traced((loss, arguments)):
        raise TypeError("The oracles run on the host, so they cannot be traced.")
    if validate_loss(loss).is_logarithmic:
        raise ValueError("The oracles need probabilities: pass `softmax(logits)` and `LogLoss()`.")
    validated, rounds = validate_rounds(WeightedAverage(loss, SimpleAverage()), arguments)
    validated, rounds = cast_floats(validated, np.dtype(float)), jax.tree.map(np.float64, rounds)
    check_values(validated, rounds)
    loss, advice, outcomes = validated.loss, rounds.advice, rounds.outcomes
    length, n_experts, *shape = advice.shape
    awake = np.broadcast_to(1.0, (length, n_experts)) if rounds.awake is None else rounds.awake
    importance = np.ones(length) if rounds.importance is None else rounds.importance
    is_missing = loss.is_missing(advice.T).T
    is_missing = is_missing if rounds.awake is None else is_missing | (awake == 0)
    is_unknown, has_gaps = ~loss.is_known(outcomes.T), is_missing.any()
    importance = importance * ~is_unknown
    if has_gaps:
        awake, importance = np.where(is_missing, 0, awake), importance * ~is_missing.all(1)
    if not importance.any():
        raise ValueError("No round has both an outcome and an expert awake.")
    _, placeholder = loss.get_placeholders(tuple(shape))
    problem = HindsightProblem(
        loss,
        advice,
        np.where(append_axes(is_unknown, outcomes), placeholder, outcomes),
        awake,
        importance,
    )
    if not has_gaps:
        return problem
    is_missing = problem.expand_to_forecast(is_missing)
    mean = problem._replace(advice=np.where(is_missing, 0, advice)).average_awake_advice()
    return problem._replace(advice=np.where(is_missing, mean, advice))
