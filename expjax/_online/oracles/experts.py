"""Oracles that follow one expert at a time."""

import dataclasses
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, ArrayLike, Float

from ..._core.arrays import validate_count
from ..losses.base import AbstractLoss
from ..validation import RoundArguments
from .problem import Oracle, build_problem, compute_round_losses, compute_total_losses


def best_expert(
    loss: AbstractLoss,
    advice: Any,
    outcomes: Any,
    awake: ArrayLike | None = None,
    *,
    importance: ArrayLike | None = None,
) -> Oracle:
    """Finds the expert that has the least total loss in hindsight.

    Use it to see whether combining did better than the best single expert. The arguments are as for
    `run`. A sleeping expert is given the mean forecast of those awake, and one that is partly awake
    is given a mix of that mean and its own forecast.
    """
    with jax.enable_x64(True):
        problem = build_problem(loss, RoundArguments(advice, outcomes, awake, importance))
        forecasts, was_awake = problem.advice, True
        if problem.has_sleepers:
            fractions = problem.expand_to_forecast(problem.awake)
            was_awake = problem.select_counted_rounds().awake.any(0)
            forecasts = fractions * forecasts + (1 - fractions) * problem.average_awake_advice()
        totals = compute_total_losses(problem.loss, forecasts, problem.outcomes, problem.importance)
        best = np.where(was_awake, totals, np.inf).argmin()
        return problem.build_oracle(1.0 * (np.arange(len(totals)) == best), forecasts[:, best])


def best_sequence(
    loss: AbstractLoss,
    advice: Any,
    outcomes: Any,
    awake: ArrayLike | None = None,
    *,
    switches: int,
    importance: ArrayLike | None = None,
) -> Oracle:
    """Finds the best sequence of experts in hindsight that changes at most `switches` times.

    Use it as the benchmark for rules that track a changing best expert, such as `FixedShare`. It
    never follows an expert who is fully asleep. The other arguments are as for `run`. Its time is
    proportional to rounds · experts · switches.
    """
    with jax.enable_x64(True):
        problem = build_problem(loss, RoundArguments(advice, outcomes, awake, importance))
        losses = np.array(
            compute_round_losses(problem.loss, problem.advice, problem.outcomes, problem.importance)
        )
        rounds = np.arange(len(losses))
        losses[(problem.awake == 0) & (problem.importance[:, None] > 0)] = np.inf
        path, switches = losses.argmin(1), validate_count("switches", switches, 0)
        if np.count_nonzero(np.diff(path)) > switches:
            path = _find_best_path(losses, switches)
        weights = 1.0 * (path[:, None] == np.arange(losses.shape[1]))
        result = problem.build_oracle(weights, problem.advice[rounds, path])
        if np.isfinite(result.total_loss) and np.isinf(losses[rounds, path]).any():
            raise ValueError(f"No sequence with at most {switches} switches avoids every sleeper.")
        return dataclasses.replace(result, weights=weights * problem.awake.any(1, keepdims=True))


def _find_best_path(losses: np.ndarray, switches: int) -> np.ndarray:
    experts, starts = jax.device_get(_find_last_segments(losses, switches))
    path, end = np.empty(len(losses), int), len(losses)
    for remaining in range(switches, -1, -1):
        if end > 0:
            start = starts[end - 1, remaining]
            path[start:end], end = experts[end - 1, remaining], start
    return path


@jax.jit(static_argnames="switches")
def _find_last_segments(
    losses: Float[Array, "rounds experts"], switches: int
) -> tuple[Array, Array]:
    """For each round and limit on switches: the best sequence's last expert, and since when."""

    def extend_paths(carry: tuple[Array, Array], round: tuple[Array, Array]) -> tuple[Any, Any]:
        (totals, starts), (index, losses) = carry, round
        after_switch = jnp.concatenate([jnp.full(1, jnp.inf), totals.min(1)[:-1]])[:, None]
        starts = jnp.where(after_switch < totals, index, starts)
        totals = jnp.minimum(after_switch, totals) + losses[None]
        best = totals.argmin(1)
        return (totals, starts), (best, jnp.take_along_axis(starts, best[:, None], 1)[:, 0])

    shape, rounds = (switches + 1, losses.shape[1]), jnp.arange(len(losses), dtype=jnp.int32)
    start = jnp.zeros(shape), jnp.zeros(shape, jnp.int32)
    return jax.lax.scan(extend_paths, start, (rounds, losses))[1]
