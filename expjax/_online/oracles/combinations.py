"""Oracles that hold one mix of the experts throughout."""

from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, ArrayLike

from ..losses.base import AbstractLoss
from ..losses.brier import BrierLoss
from ..losses.categorical import AbstractCategoricalLoss
from ..losses.crps import CRPSLoss
from ..losses.pinball import PinballLoss
from ..losses.point import AbsoluteLoss, ExpectileLoss, PercentageLoss
from ..losses.square import SquareLoss
from ..validation import RoundArguments
from . import solvers
from .problem import HindsightProblem, Oracle, build_problem


def best_convex(
    loss: AbstractLoss,
    advice: Any,
    outcomes: Any,
    awake: ArrayLike | None = None,
    *,
    importance: ArrayLike | None = None,
) -> Oracle:
    """Finds the fixed weighted average that has the least total loss in hindsight.

    Use it to see how much a constant mix of the experts could have gained. The arguments are as for
    `run`. With many quantile levels, each level has its own weights.

    If some experts sleep, the weights are normalised among those awake. That problem is not convex,
    so the result is a local optimum, and its `exact` is false.
    """
    with jax.enable_x64(True):
        problem = build_problem(loss, RoundArguments(advice, outcomes, awake, importance))
        weights, exact = _solve_weights(problem.select_counted_rounds(), convex=True)
        awake = problem.awake.reshape(problem.awake.shape + (1,) * (weights.ndim - 1))
        fractions = (
            weights[None]
            if problem.is_all_awake
            else np.asarray(_normalize_among_awake(weights, awake))
        )
        return problem.build_oracle(weights, problem.mix_advice(fractions), exact)


def best_linear(
    loss: AbstractLoss, advice: Any, outcomes: Any, *, importance: ArrayLike | None = None
) -> Oracle:
    """Finds the fixed linear combination that has the least total loss in hindsight.

    Use it as the benchmark for `OnlineRidge`. The weights may have any sign and sum, and there is
    no intercept. The arguments are as for `run`, but sleeping experts are rejected.
    """
    if isinstance(loss, AbstractCategoricalLoss | CRPSLoss):
        raise ValueError("A linear combination of probabilities is none: use `best_convex`.")
    with jax.enable_x64(True):
        problem = build_problem(loss, RoundArguments(advice, outcomes, None, importance))
        if problem.has_sleepers:
            round, expert = np.argwhere((problem.awake < 1) & (problem.importance[:, None] > 0))[0]
            raise ValueError(
                f"Expert {expert} sleeps in round {round}, but a linear combination needs them all."
            )
        weights, exact = _solve_weights(problem.select_counted_rounds(), convex=False)
        return problem.build_oracle(weights, problem.mix_advice(weights[None]), exact)


def _solve_weights(problem: HindsightProblem, convex: bool) -> tuple[np.ndarray, bool]:
    loss, advice, _, awake, _ = problem
    if isinstance(loss, PinballLoss) and loss.forecast_ndim:
        result = [
            _solve_weights(
                problem._replace(loss=PinballLoss(level), advice=advice[..., index]), convex
            )
            for index, level in enumerate(np.asarray(loss.levels))
        ]
        return np.stack([weights for weights, _ in result], 1), result[0][1]
    if not problem.has_sleepers:
        return _solve_without_sleepers(problem, convex)
    was_awake = np.asarray(awake.any(0))
    filled, _ = _solve_without_sleepers(problem._replace(awake=np.ones_like(awake)), convex)
    # Near a corner, the small weights still decide the rounds in which its expert sleeps.
    corner = np.arange(len(was_awake)) == (filled * was_awake).argmax()
    starts = (
        was_awake * 1.0 * each
        for each in (filled + 1e-3, corner + 1e-3, corner + 1e-3 * filled + 1e-6, 1)
    )
    candidates = [_solve_smooth_problem(problem, start, convex)[0] for start in starts]
    weights = min(candidates, key=lambda each: _compute_loss_and_gradient(each, problem)[0])
    weights = weights * was_awake
    return weights / weights.sum(), False


def _solve_without_sleepers(problem: HindsightProblem, convex: bool) -> tuple[np.ndarray, bool]:
    loss, advice, outcomes, _, importance = problem
    n_experts = advice.shape[1]

    def solve_stacked_problem(targets: np.ndarray, weights: np.ndarray) -> np.ndarray:
        """Least squares, with a row for each entry of each forecast."""
        rows = advice[..., : targets.shape[1]].swapaxes(1, 2).reshape(-1, n_experts)
        weights = importance[:, None] * weights
        return solvers.solve_least_squares(rows, targets.ravel(), weights.ravel(), convex)

    match loss:
        case SquareLoss():
            return solvers.solve_least_squares(advice, outcomes, importance, convex), True
        case BrierLoss():
            targets = 1.0 * (outcomes[:, None] == np.arange(advice.shape[2]))
            return solve_stacked_problem(targets, np.ones_like(targets)), True
        case CRPSLoss():
            below, above = (
                np.asarray(each).T for each in loss.split_cell_lengths(jnp.asarray(outcomes))
            )
            lengths = below + above
            return solve_stacked_problem(above / lengths, lengths), True
        case ExpectileLoss():
            return solvers.solve_expectile(advice, outcomes, importance, float(loss.level), convex)
        case AbsoluteLoss():
            return solvers.solve_quantile(advice, outcomes, importance, 0.5, convex), True
        case PercentageLoss():
            return solvers.solve_quantile(
                advice, outcomes, importance / abs(outcomes), 0.5, convex
            ), True
        case PinballLoss():
            return solvers.solve_quantile(
                advice, outcomes, importance, float(loss.levels), convex
            ), True
    weights, converged = _solve_smooth_problem(problem, np.ones(n_experts), convex)
    return weights, converged and loss.convex


def _solve_smooth_problem(
    problem: HindsightProblem, start: np.ndarray, convex: bool
) -> tuple[np.ndarray, bool]:
    scales = solvers.compute_column_scales(problem.advice)
    return solvers.minimize_smooth_loss(
        lambda weights: _compute_loss_and_gradient(weights, problem, convex), start, scales, convex
    )


def _normalize_among_awake(weights: Any, awake: Any) -> Array:
    """Where all who have weight sleep, those awake count equally."""
    fractions = awake * jnp.asarray(weights)[None]
    fractions = jnp.where((fractions > 0).any(1, keepdims=True), fractions, awake)
    mass = fractions.sum(1, keepdims=True)
    return jnp.where(mass > 0, fractions / jnp.where(mass > 0, mass, 1), 1 / len(weights))


@jax.jit(static_argnames="convex")
@jax.value_and_grad
def _compute_loss_and_gradient(
    weights: Array, problem: HindsightProblem, convex: bool = True
) -> Array:
    fractions = _normalize_among_awake(weights, problem.awake) if convex else weights[None]
    predictions = (problem.expand_to_forecast(fractions) * problem.advice).sum(1)
    return (
        problem.importance
        * problem.loss.compute_losses(predictions.T, jnp.asarray(problem.outcomes).T)
    ).sum()
