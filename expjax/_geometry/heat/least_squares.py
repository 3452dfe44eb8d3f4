"""The interaction in any rank, as the combination of `invariants` that best solves its equation.

The residual of the equation (see `root_product`) is minimised, once and in NumPy, over fixed
points and all times. By Feynman and Kac's formula, the error left is the mean of the residual's
integral along a Brownian bridge, in which most of it cancels.
"""

__lazy_modules__ = ["scipy.linalg"]

import dataclasses
import math
import os
from concurrent.futures import ThreadPoolExecutor
from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Float
from scipy.linalg import cho_factor, cho_solve

from ..approximation import chebyshev
from ..approximation.elementwise import select_primal_form
from ..approximation.half_line import Fold, Modes, contract_basis
from ..harmonic import compute_log_large_time_constant
from ..roots import RootSystem
from .invariants import Invariants
from .root_product import TimeFunction, compute_drift_and_source, list_families, sample_positions

_WIDTHS, _COARSE_WIDTHS = (2.7, 5.3, 13.0, 42.0), (3.0, 7.0, 25.0)
_POINT_COUNT, _MODE_COUNT, _TIME_COUNT = 2500, 12, 18
_GAUSS_NEWTON_STEPS = 4
_HORIZON = 200  # in the time unit of the longest root
_DIFFERENCE_STEP = 1e-2
_MIN_SINGULAR_VALUE = 1e-7  # over the largest
_MAX_THREADS = 8


@dataclasses.dataclass(frozen=True, eq=False)
class Fit:
    invariants: Invariants
    modes: Modes
    coefficients: np.ndarray  # [mode, function]

    def build_time_function(self, H: Float[Array, "*batch d"]) -> TimeFunction:
        points = H.reshape(-1, H.shape[-1])
        loadings = contract_basis(self.coefficients, self.invariants(points, jnp).T)

        def compute_interaction(t: Array) -> Array:
            general = (self.modes(t) * loadings.reshape(-1, *H.shape[:-1])).sum(0)
            if t.size > 1:
                return general
            coefficients = contract_basis(self.coefficients.T, self.modes(t.reshape(())))
            # The unrolled loops are faster, but their derivatives are slow to compile.
            value = self.invariants.combine_functions(
                *jax.lax.stop_gradient((coefficients, points))
            )
            return select_primal_form(value.reshape(general.shape), general)

        return compute_interaction


class _Basis(NamedTuple):
    """Functions that are orthonormal over the points, along the last axis."""

    values: np.ndarray
    gradients: np.ndarray  # [point, coordinate, function]
    laplacians: np.ndarray
    from_invariants: np.ndarray


def solve_interaction(roots: RootSystem, coarse: bool) -> Fit:
    invariants = Invariants(roots, _COARSE_WIDTHS if coarse else _WIDTHS)
    H = sample_positions(roots, _POINT_COUNT, seed=1 + coarse)
    basis, heights = _build_orthonormal_basis(invariants, H), H @ roots.indivisible.T
    modes, t, in_time = _build_time_basis(roots)
    drift, source = compute_drift_and_source(roots, t, heights)

    # A residual is weighted by a path's residence time near its point, and less as log h grows.
    unit = 1 / roots.squared_lengths.max()
    residence_time = roots.rank * unit / 2 / (1 / (10 + heights**2)).sum(1)
    weights = 1 / (1 + t[:, None] / residence_time) / np.sqrt(1 + t[:, None] / (5 * unit))

    # At large t the residuals hardly constrain the constant term of w, so its limit is imposed.
    at_origin = invariants(0 * H[:1], np) @ basis.from_invariants
    at_infinite_time = np.outer(modes.coefficients.sum(1), at_origin).ravel()

    coefficients = np.zeros((_MODE_COUNT, basis.values.shape[1]))
    for _ in range(_GAUSS_NEWTON_STEPS):
        moments = zip(t, in_time @ coefficients, drift, source, weights, strict=True)
        squares, slopes = zip(
            *(_linearize_residual(basis, H, *moment) for moment in moments), strict=True
        )
        mixing = np.einsum("kai,kbj->kabij", in_time, in_time)
        normal = np.tensordot(mixing, np.array(squares), ((0, 1, 2), (0, 1, 3)))
        normal = normal.swapaxes(1, 2).reshape(coefficients.size, -1)
        normal += np.outer(at_infinite_time, at_infinite_time)
        slope = np.tensordot(in_time, np.array(slopes), ((0, 1), (0, 1))).ravel()
        slope += at_infinite_time * (
            at_infinite_time @ coefficients.ravel() - _compute_large_time_limit(roots)
        )
        normal[np.diag_indices_from(normal)] *= 1 + 1e-11
        factors = cho_factor(normal.T, overwrite_a=True, check_finite=False)
        coefficients -= cho_solve(factors, slope).reshape(coefficients.shape)
    return Fit(invariants, modes, coefficients @ basis.from_invariants.T)


def _linearize_residual(
    basis: _Basis,
    H: np.ndarray,
    t: float,
    coefficients: np.ndarray,
    drift: np.ndarray,
    source: np.ndarray,
    weights: np.ndarray,
) -> tuple[np.ndarray, np.ndarray]:
    """JᵀJ and Jᵀ · residual at one time, in the coefficients of t ∂w/∂t and of w."""
    (change, current), size = coefficients, basis.values.shape[1]
    gradient = basis.gradients @ current
    velocity = t * (drift + gradient) - H
    diffusion = t * (basis.laplacians @ current + source)
    residual = basis.values @ change - (velocity * gradient).sum(1) - diffusion
    moved = ((velocity + t * gradient)[:, None] @ basis.gradients)[:, 0]
    rows = np.hstack([basis.values, -moved - t * basis.laplacians]) * weights[:, None]
    return (rows.T @ rows).reshape(2, size, 2, size), (weights * residual @ rows).reshape(2, size)


def _compute_large_time_limit(roots: RootSystem) -> float:
    """Of w at the origin, as t → ∞."""

    def compute_correction_limit(roots: RootSystem) -> float:
        return compute_log_large_time_constant(roots) + roots.dimension / 2 * math.log(4 * math.pi)

    return compute_correction_limit(roots) - sum(
        members.sum()
        * compute_correction_limit(RootSystem.rank_one(heat.m_alpha, heat.m_2alpha, square**0.5))
        for heat, square, members in list_families(roots)
    )


def _build_orthonormal_basis(invariants: Invariants, H: np.ndarray) -> _Basis:
    rank = H.shape[1]
    stencil = _DIFFERENCE_STEP * np.concatenate([np.eye(rank), -np.eye(rank), np.zeros((1, rank))])

    def compute_differences(points: np.ndarray) -> np.ndarray:
        around = invariants((points[:, None] + stencil).reshape(-1, rank), np)
        up, down, values = np.split(around.reshape(len(points), len(stencil), -1), [rank, -1], 1)
        laplacians = (up + down - 2 * values).sum(1, keepdims=True) / _DIFFERENCE_STEP**2
        return np.hstack([values, laplacians, (up - down) / (2 * _DIFFERENCE_STEP)])

    # Once it has freed a block this large, glibc stops returning each group's memory to the system.
    np.empty(30 * 2**20, np.uint8)
    with ThreadPoolExecutor(min(os.cpu_count() or 1, _MAX_THREADS)) as pool:
        each = np.concatenate(
            list(pool.map(compute_differences, np.array_split(H, len(H) * rank // 40)))
        )
    _, sizes, axes = np.linalg.svd(each[:, 0], full_matrices=False)
    change = (axes.T / sizes)[:, sizes > _MIN_SINGULAR_VALUE * sizes[0]]
    return _Basis(each[:, 0] @ change, each[:, 2:] @ change, each[:, 1] @ change, change)


def _build_time_basis(roots: RootSystem) -> tuple[Modes, np.ndarray, np.ndarray]:
    """Modes that vanish at t = 0, some times, and their slopes in log t and values there."""
    fold, x = Fold(12 / roots.ricci_bound, 2), chebyshev.compute_nodes(_TIME_COUNT)
    # Time is first mapped onto [0, horizon), as for large t, w is a series in 1/t.
    horizon = _HORIZON / float(roots.squared_lengths.max())
    end = float(fold(horizon, np))
    bounded_time = fold.invert_map(end * x)
    t = bounded_time / (1 - bounded_time / horizon)
    rates = bounded_time**2 / t * fold.compute_derivatives(end * x)[0] / end

    series = np.hstack(
        [-chebyshev.compute_basis(np.zeros(1), _MODE_COUNT + 1).T[1:], np.eye(_MODE_COUNT)]
    )
    slopes = rates[:, None] * chebyshev.compute_derivative_basis(x, _MODE_COUNT + 1)
    in_time = np.stack([slopes, chebyshev.compute_basis(x, _MODE_COUNT + 1)], 1) @ series.T
    return Modes(lambda t: fold(horizon * (t / (t + horizon))) / end, series), t, in_time
