"""Chebyshev interpolation on [0, 1] and on the unit square. Set-up work, in NumPy's float64."""

from collections.abc import Callable

import numpy as np
from numpy.polynomial import chebyshev

_NODE_COUNTS = (32, 48, 64, 96, 128, 192, 256)


def compute_nodes(count: int) -> np.ndarray:
    """The roots of a Chebyshev polynomial, so never 0 or 1."""
    return np.cos(np.pi * (np.arange(count) + 0.5) / (2 * count)) ** 2


def compute_basis(x: np.ndarray, count: int) -> np.ndarray:
    """The first `count` polynomials at `x`, along a new last axis."""
    return chebyshev.chebvander(2 * x - 1, count - 1)


def build_coefficient_matrix(count: int) -> np.ndarray:
    """The matrix from values at `compute_nodes(count)` to their interpolant's coefficients."""
    order = np.arange(count)
    # Multiples of 2π are removed in integers, or the high orders would lose precision.
    angles = np.outer(order, 2 * order + 1) % (4 * count) * (np.pi / (2 * count))
    return np.cos(angles) * np.where(order == 0, 1, 2)[:, None] / count


def build_monomial_matrix(count: int) -> np.ndarray:
    """The matrix that takes coefficients to those of the powers of x − ½."""
    columns = [chebyshev.cheb2poly(unit) for unit in np.eye(count)]
    powers = np.array([np.pad(column, (0, count - len(column))) for column in columns]).T
    return powers * 2.0 ** np.arange(count)[:, None]


def fit_square(
    function: Callable[[np.ndarray, np.ndarray], np.ndarray], tolerance: float
) -> np.ndarray:
    """Coefficients for `function` of a column of x and a row of y, refined until they decay."""
    level_x = level_y = 1
    while max(level_x, level_y) < len(_NODE_COUNTS):
        rows, columns = _NODE_COUNTS[level_x], _NODE_COUNTS[level_y]
        values = function(compute_nodes(rows)[:, None], compute_nodes(columns)[None])
        result = build_coefficient_matrix(rows) @ values @ build_coefficient_matrix(columns).T
        x_converged = abs(result[-4:]).max() <= tolerance
        y_converged = abs(result[:, -4:]).max() <= tolerance
        if x_converged and y_converged:
            return result
        level_x, level_y = level_x + (not x_converged), level_y + (not y_converged)
    raise ArithmeticError(f"A Chebyshev series did not converge to {tolerance:.1e}.")


def evaluate_square(coefficients: np.ndarray, x: np.ndarray, y: np.ndarray) -> np.ndarray:
    rows, columns = coefficients.shape
    return np.einsum(
        "...j,...j->...", compute_basis(x, rows) @ coefficients, compute_basis(y, columns)
    )


def compute_derivative_basis(x: np.ndarray, count: int, order: int = 1) -> np.ndarray:
    """A derivative of `compute_basis`."""
    return compute_basis(x, count - order) @ chebyshev.chebder(np.eye(count), order, scl=2)
