"""The coefficients w that bring `rows @ w` nearest to `targets`, by SciPy's solvers.

If `convex`, they lie on the simplex, and the problem is posed in the errors `rows − targets`, which
takes out the level that all the columns share. Every solver scales each column to unit size, so
that one outlier cannot push the other columns below its tolerance.
"""

__lazy_modules__ = ["scipy.optimize", "threadpoolctl"]

import contextlib
from collections.abc import Callable
from typing import Any

import numpy as np
from scipy.optimize import LinearConstraint, linprog, minimize, minimize_scalar, nnls
from threadpoolctl import threadpool_limits

_MAX_REWEIGHTINGS = 100
_ROWS_PER_BLOCK = 400
_ENTRIES_PER_BATCH = 2**16
# Setting the number of threads costs about as much as this many batches.
_MIN_LIMITED_BATCHES = 16


def solve_least_squares(
    rows: np.ndarray, targets: np.ndarray, importance: np.ndarray, convex: bool
) -> np.ndarray:
    errors = _compute_r_factor(rows, targets, importance, convex)
    scales = compute_column_scales(errors)
    if not convex:
        columns, cutoff = errors[:, :-1] / scales[:-1], len(rows) * np.finfo(float).eps
        return np.linalg.lstsq(columns, errors[:, -1], cutoff)[0] / scales[:-1]
    # Among u ≥ 0, ‖errors u‖² + (Σu − 1)² is least at a multiple of the best point of the simplex.
    matrix = np.vstack([errors / scales, scales.min() / scales])
    weights = nnls(matrix, np.eye(len(matrix))[-1], maxiter=30 * len(scales))[0] / scales
    return weights / weights.sum()


def solve_expectile(
    rows: np.ndarray, targets: np.ndarray, importance: np.ndarray, level: float, convex: bool
) -> tuple[np.ndarray, bool]:
    """Reweighted least squares, which is exact once no error changes its sign."""

    def compute_row_weights(weights: np.ndarray) -> np.ndarray:
        return importance * np.where(rows @ weights > targets, 1 - level, level)

    def compute_total(weights: np.ndarray) -> float:
        return float(compute_row_weights(weights) @ (rows @ weights - targets) ** 2)

    weights = solve_least_squares(rows, targets, importance, convex)
    for _ in range(_MAX_REWEIGHTINGS):
        step = solve_least_squares(rows, targets, compute_row_weights(weights), convex) - weights
        if compute_total(weights + step) > compute_total(weights):
            search: Any = minimize_scalar(
                lambda t, start=weights, step=step: compute_total(start + t * step), bounds=(0, 1)
            )
            step *= search.x
        if compute_total(weights + step) >= compute_total(weights) * (1 - 1e-14):
            return weights, True
        weights = weights + step
    return weights, False


def solve_quantile(
    rows: np.ndarray, targets: np.ndarray, importance: np.ndarray, level: float, convex: bool
) -> np.ndarray:
    """By the dual linear programme, which has a constraint for each expert and not each round."""
    slopes, count = np.outer(importance / importance.max(), [-level, 1 - level]), rows.shape[1]
    if convex:
        scales = compute_column_scales(rows - targets[:, None])
        errors = np.column_stack([((targets[:, None] - rows) / scales).T, scales.min() / scales])
        costs, bounds = np.r_[np.zeros(len(rows)), -1], np.vstack([slopes, [-np.inf, np.inf]])
        problem = {"c": costs, "A_ub": errors, "b_ub": np.zeros(count), "bounds": bounds}
        weights = np.maximum(-_solve_linear_program(problem).ineqlin.marginals, 0) / scales
        return weights / weights.sum()
    # From the least-squares fit, in an orthonormal basis, since the columns are nearly parallel.
    start = solve_least_squares(rows, targets, importance, convex=False)
    scales = compute_column_scales(rows)
    basis, sizes, directions = np.linalg.svd(rows / scales, full_matrices=False)
    is_kept, residuals = sizes > sizes[0] * len(rows) * np.finfo(float).eps, targets - rows @ start
    if not (is_kept.any() and residuals.any()):
        return start
    unit, basis = np.abs(residuals).max(), basis[:, is_kept] * len(rows) ** 0.5
    problem = {
        "c": residuals / unit,
        "A_eq": basis.T,
        "b_eq": np.zeros(is_kept.sum()),
        "bounds": slopes,
    }
    change = _solve_linear_program(problem).eqlin.marginals * unit * len(rows) ** 0.5
    return start + directions[is_kept].T @ (change / sizes[is_kept]) / scales


def minimize_smooth_loss(
    compute_loss_and_gradient: Callable[[np.ndarray], Any],
    start: np.ndarray,
    scales: np.ndarray,
    convex: bool,
) -> tuple[np.ndarray, bool]:
    """Any differentiable total, by sequential quadratic programming; and whether it converged."""
    factors = scales.min() / scales
    start = start / (start @ factors)

    def compute_scaled_objective(
        point: np.ndarray, unit: float = 1.0
    ) -> tuple[np.ndarray, np.ndarray]:
        loss, gradient = compute_loss_and_gradient(point * factors)
        return np.asarray(loss) / unit, np.asarray(gradient) * factors / unit

    unit = float(np.abs(compute_scaled_objective(start)[1]).max()) or 1.0
    simplex = {"bounds": [(0, None)] * len(start), "constraints": LinearConstraint(factors, 1, 1)}
    options = {"ftol": 1e-14, "maxiter": 1000}
    result = minimize(
        compute_scaled_objective,
        start,
        (unit,),
        "SLSQP",
        True,
        options=options,
        **(simplex if convex else {}),
    )
    weights = np.maximum(result.x, 0) * factors if convex else result.x * factors
    return weights / weights.sum() if convex else weights, bool(result.success)


def compute_column_scales(array: np.ndarray) -> np.ndarray:
    """The largest magnitude of each expert, on the second axis. 0 becomes the smallest other."""
    scales = np.abs(array).max((0, *range(2, array.ndim)))
    return np.where(scales > 0, scales, scales[scales > 0].min() if scales.any() else 1)


def _compute_r_factor(
    rows: np.ndarray, targets: np.ndarray, importance: np.ndarray, convex: bool
) -> np.ndarray:
    """R in the QR factorisation of the weighted errors, or else of the rows beside the targets.

    Blocks are factorised apart to stay in the cache, and in batches to reduce calls.
    """
    width = rows.shape[1] + (not convex)
    block = min(len(rows), max(_ROWS_PER_BLOCK, 10 * width))
    batch = block * max(1, _ENTRIES_PER_BATCH // (block * width))

    def factorize_batch(part: slice) -> np.ndarray:
        part_rows, part_targets = rows[part], targets[part, None]
        columns = np.zeros((-(-len(part_rows) // block) * block, width))
        filled = columns[: len(part_rows)]
        if convex:
            np.subtract(part_rows, part_targets, filled)
        else:
            np.concatenate([part_rows, part_targets], 1, filled)
        filled *= np.sqrt(importance[part, None])
        return np.reshape(np.linalg.qr(columns.reshape(-1, block, width), "r"), (-1, width))

    # Threads gain nothing on small blocks, and on a busy machine they wait for each other.
    is_long = len(rows) > _MIN_LIMITED_BATCHES * batch
    with threadpool_limits(1, "blas") if is_long else contextlib.nullcontext():
        stacked = np.vstack(
            [factorize_batch(slice(i, i + batch)) for i in range(0, len(rows), batch)]
        )
    return np.asarray(np.linalg.qr(stacked, "r"))


def _solve_linear_program(problem: dict[str, Any]) -> Any:
    result = linprog(**problem, method="highs-ipm", options={"presolve": False})
    if not result.success:
        raise RuntimeError(f"The oracle's linear programme failed: {result.message}")
    return result
