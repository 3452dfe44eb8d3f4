"""A stiff system of a few thousand equations, to eleven digits, in NumPy.

Radau collocation of high order takes steps of a whole unit. Its stages are solved together, with
one dense inverse in float32 for the step, where a general solver would need hundreds in float64.
"""

import functools
from collections.abc import Callable
from typing import NamedTuple

import numpy as np
from numpy.polynomial import legendre

_STAGES = 12
_MAX_ITERATIONS = 100
_HISTORY_LENGTH = 8

Map = Callable[[np.ndarray], np.ndarray]


class Step(NamedTuple):
    """dy/dx over one step, with x from 0 to 1. Arrays have a row for each stage."""

    slopes: Map
    # The size of the stiff part of the Jacobian J at each stage, over that in `resolvent`.
    stiffness: np.ndarray
    # From γ, to the map that multiplies each row by (1 − γJ)⁻¹.
    resolvent: Callable[[float], Map]


@functools.cache
def get_stage_nodes() -> np.ndarray:
    """Radau's nodes in (0, 1]."""
    return (np.sort(legendre.legroots([0] * (_STAGES - 1) + [-1, 1]).real) + 1) / 2


def build_interpolation_matrix(x: np.ndarray) -> np.ndarray:
    """The matrix from the values at the start of a step and at its stages, to those at x."""
    known = legendre.legvander(2 * np.append(0, get_stage_nodes()) - 1, _STAGES)
    return legendre.legvander(2 * x - 1, _STAGES) @ np.linalg.inv(known)


def solve_radau_step(start: np.ndarray, step: Step, tolerance: float) -> np.ndarray:
    """The solution at the start and at each stage."""
    integration = _build_integration_matrix()
    weighted = integration * step.stiffness
    gamma = abs(np.linalg.det(weighted)) ** (1 / _STAGES)
    solve, stiff_inverse = step.resolvent(gamma), gamma * np.linalg.inv(weighted)

    def compute_correction(values: np.ndarray) -> np.ndarray:
        # Newton's, to within a third: it is exact for slow modes and for very stiff ones.
        once = solve(start - values + integration @ step.slopes(values))
        slow = solve(once)
        return slow + stiff_inverse @ (once - slow)

    stages = _iterate_to_convergence(compute_correction, np.tile(start, (_STAGES, 1)), tolerance)
    return np.vstack([start, stages])


@functools.cache
def _build_integration_matrix() -> np.ndarray:
    """The matrix from slopes at the stages to their integrals from the start."""
    x = 2 * get_stage_nodes() - 1
    to_series = np.linalg.inv(legendre.legvander(x, _STAGES - 1))
    return legendre.legvander(x, _STAGES) @ legendre.legint(to_series, lbnd=-1) / 2


def _iterate_to_convergence(correction: Map, values: np.ndarray, tolerance: float) -> np.ndarray:
    """Corrects `values` until the change is below `tolerance`, with Anderson acceleration.

    It runs in NumPy, because JAX's 64-bit mode may be disabled.
    """
    iterates, changes = np.zeros((2, _HISTORY_LENGTH, values.size))
    for count in range(_MAX_ITERATIONS):
        change = correction(values)
        if (size := abs(change).max()) < tolerance:
            return values + change
        if not size < 1e3:
            break
        slot, used = count % _HISTORY_LENGTH, min(count + 1, _HISTORY_LENGTH)
        iterates[slot], changes[slot] = (values + change).ravel(), change.ravel()
        products = changes[:used] @ changes[:used].T
        norms = np.sqrt(np.diag(products))
        scaled = products / np.outer(norms, norms) + 1e-12 * np.eye(used)
        weights = np.linalg.solve(scaled, 1 / norms) / norms
        mixed = iterates[slot] + weights / weights.sum() @ (iterates[:used] - iterates[slot])
        values = mixed.reshape(values.shape)
    raise ArithmeticError(f"A collocation step did not converge to {tolerance:.1e}.")
