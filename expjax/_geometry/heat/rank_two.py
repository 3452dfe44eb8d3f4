"""The interaction of a rank-two space at every t and H, from one table for the space.

Its equation (see `root_product`) is solved once, in NumPy, by Chebyshev collocation in the two
simple roots, each folded onto [0, 1). No node lies on a wall and none is needed: the drift away
from a wall selects the solution that is smooth there.
"""

__lazy_modules__ = ["scipy.linalg"]

import dataclasses
import functools
import itertools
import math
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Float
from scipy.linalg import lu_factor, lu_solve

from ..approximation import chebyshev, stiff
from ..approximation.half_line import Fold, Modes, compute_chebyshev_basis, contract_basis
from ..roots import RootSystem, apply_roots
from .root_product import TimeFunction, compute_drift_and_source

# Steps in log t, from the space's unit of time. Before them w ∝ t², and after them w is constant.
_EDGES, _COARSE_EDGES = np.linspace(-7.2, 14.4, 19), np.linspace(-6.9, 13, 16)
_TIME_NODES = 80
# Nodes in each simple root and the tolerance of a step, by the number of indivisible roots.
_RESOLUTION = {3: (44, 1e-11), 4: (44, 2e-10), 6: (54, 2e-10)}
_SMALL_DIMENSION = 30  # beyond which more nodes are needed
_CORNER, _CORNER_NODES, _CORNER_TOLERANCE = 0.2, 28, 1e-13


@dataclasses.dataclass(frozen=True, eq=False)
class RankTwoTable:
    roots: RootSystem
    modes: Modes
    coefficients: np.ndarray  # [mode, degree, degree], of w / ((1 − x₁)(1 − x₂))

    def build_time_function(self, H: Float[Array, "*batch 2"]) -> TimeFunction:
        heights = apply_roots(self.roots.simple, self.roots.to_chamber(H))
        x = jnp.stack(
            [fold(each) for fold, each in zip(_build_folds(self.roots), heights, strict=True)]
        )
        decay, (to_modes, corner) = (1 - x[0]) * (1 - x[1]), self._corner
        at_any_times = self.modes.build_mixture(
            jax.lax.cond(
                (x > _CORNER).any(),
                lambda: _evaluate_series(self.coefficients, x),
                lambda: contract_basis(to_modes, _evaluate_series(corner, x / _CORNER)),
            )
        )

        def compute_interaction(t: Array) -> Array:
            if t.size > 1:
                return decay * at_any_times(t)
            surface = contract_basis(
                np.moveaxis(self.coefficients, 0, -1), self.modes(t.reshape(()))
            )
            return decay * _evaluate_series(surface[None], x)[0]

        return compute_interaction

    @functools.cached_property
    def _corner(self) -> tuple[np.ndarray, np.ndarray]:
        """Near the origin, where most data lie, a quarter as many terms give the same values.

        These are a few series in x / `_CORNER`, after the matrix that mixes them into the modes.
        """
        size, nodes = self.coefficients.shape[1], _CORNER * chebyshev.compute_nodes(_CORNER_NODES)
        restrict = chebyshev.build_coefficient_matrix(len(nodes)) @ chebyshev.compute_basis(
            nodes, size
        )
        amplitudes = np.linalg.norm(self.modes.coefficients, axis=1)[:, None]
        flat = (restrict @ self.coefficients @ restrict.T).reshape(len(amplitudes), -1)
        left, sizes, right = np.linalg.svd(amplitudes * flat, full_matrices=False)
        kept = sizes > _CORNER_TOLERANCE
        return (left * sizes / amplitudes)[:, kept], right[kept].reshape(-1, *2 * [len(nodes)])


def _evaluate_series(
    coefficients: Any, x: Float[Array, "2 *batch"]
) -> Float[Array, "series *batch"]:
    first, second = compute_chebyshev_basis(x, coefficients.shape[1]).swapaxes(0, 1)
    return (contract_basis(coefficients, second) * first[None]).sum(1)


def solve_interaction(roots: RootSystem, coarse: bool) -> RankTwoTable:
    size, tolerance = _RESOLUTION[len(roots.indivisible)]
    size += 12 * (roots.dimension > _SMALL_DIMENSION)
    size, edges = (size - 6, _COARSE_EDGES) if coarse else (size, _EDGES)
    grid = _Grid(roots, size)
    unit = 1 / math.sqrt(roots.rho_squared * (roots.positive**2).sum(1).max())
    fold = Fold(3 * unit, 5)
    end = float(fold(unit * math.exp(edges[-1]), np))
    output_log_times = np.log(fold.invert_map(end * chebyshev.compute_nodes(_TIME_NODES)) / unit)

    w = grid.compute_initial_solution(unit * math.exp(edges[0]))
    values = np.exp(2 * (output_log_times - edges[0]))[:, None] * w
    for low, high in itertools.pairwise(edges):
        t = unit * np.exp(low + (high - low) * stiff.get_stage_nodes())
        # By then an error is small beside |ρ|²t.
        relaxed = tolerance * max(1, t[0] / unit / 100) ** 0.5
        solution = stiff.solve_radau_step(w, grid.build_step(t, high - low, w), relaxed)
        within = (output_log_times > low) & (output_log_times <= high)
        values[within] = (
            stiff.build_interpolation_matrix((output_log_times[within] - low) / (high - low))
            @ solution
        )
        w = solution[-1]

    modes, loadings = Modes.fit_to_samples(
        lambda t: jnp.minimum(fold(t) / end, 1), values.reshape(-1, size, size), tolerance
    )
    to_series = chebyshev.build_coefficient_matrix(size) / (1 - chebyshev.compute_nodes(size))
    return RankTwoTable(roots, modes, to_series @ loadings @ to_series.T)


def _build_folds(roots: RootSystem) -> list[Fold]:
    """Narrower where a root grows faster, as w has singularities where a root is iπ."""
    steepest = (roots.positive @ np.linalg.inv(roots.simple)).round().max(0)
    return [Fold(4.5 / math.sqrt(each), 4) for each in steepest]


class _Grid:
    """The equation at the nodes. Along an axis, w is 1 − x times a polynomial."""

    def __init__(self, roots: RootSystem, size: int) -> None:
        self.roots, self.size, self.metric = roots, size, roots.simple @ roots.simple.T
        x, to_series = chebyshev.compute_nodes(size), chebyshev.build_coefficient_matrix(size)
        once, twice = (chebyshev.compute_derivative_basis(x, size, k) @ to_series for k in (1, 2))
        in_x = ((1 - x)[:, None] * once - np.eye(size)) / (1 - x)
        twice_in_x = ((1 - x)[:, None] * twice - 2 * once) / (1 - x)

        rates = [np.array(fold.compute_derivatives(x))[..., None] for fold in _build_folds(roots)]
        self.first = [rate * in_x for rate, _ in rates]
        self.second = [
            rate**2 * twice_in_x + second_derivative * in_x for rate, second_derivative in rates
        ]
        self.simple = np.array(
            np.meshgrid(*(f.invert_map(x) for f in _build_folds(roots)), indexing="ij")
        )
        in_simple = (roots.indivisible @ np.linalg.inv(roots.simple)).round()
        self.heights = (in_simple @ self.simple.reshape(2, -1)).T

    def compute_initial_solution(self, t: float) -> np.ndarray:
        """While w ∝ t², its slope in log t is 2w."""
        zero = np.zeros((1, self.size**2))
        step = self.build_step(np.array([t]), 1, zero)
        return step.resolvent(1 / 2)(step.slopes(zero) / 2)[0]

    def build_step(self, t: np.ndarray, width: float, start: np.ndarray) -> stiff.Step:
        """Over `width` in log t, with stages at t."""
        shape, typical = (len(t), self.size, self.size), math.exp(np.log(t).mean())
        drift, source = compute_drift_and_source(self.roots, t, self.heights)
        drift = np.moveaxis(drift @ self.roots.simple.T, -1, 0).reshape(2, *shape)
        (g11, g12), (_, g22) = self.metric

        def compute_slopes(values: np.ndarray) -> np.ndarray:
            w = values.reshape(shape)
            w1, w2 = self._compute_gradient(w)
            total = g11 * (self.second[0] @ w) + g22 * (w @ self.second[1].T)
            total += 2 * g12 * (w1 @ self.first[1].T) + source.reshape(shape)
            total += w1 * (drift[0] + g11 * w1 + 2 * g12 * w2) + w2 * (drift[1] + g22 * w2)
            total = t[:, None, None] * total - self.simple[0] * w1 - self.simple[1] * w2
            return width * total.reshape(values.shape)

        gradient = np.tensordot(self.metric, self._compute_gradient(start.reshape(shape[1:])), 1)
        velocity = typical * (drift.mean(1) + 2 * gradient) - self.simple
        resolvent = functools.partial(self._build_resolvent, width * typical, width * velocity)
        return stiff.Step(compute_slopes, t / typical, resolvent)

    def _compute_gradient(self, w: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        return self.first[0] @ w, w @ self.first[1].T

    def _build_resolvent(self, diffusion: float, velocity: np.ndarray, gamma: float) -> stiff.Map:
        size, same, metric = self.size, np.arange(self.size), -gamma * diffusion * self.metric
        across, along = (2 * metric[0, 1] * self.first[0]).astype("f4"), self.first[1].astype("f4")
        matrix = across[:, None, :, None] * along[None, :, None, :]
        velocity = -gamma * velocity[..., None]
        matrix[:, same, :, same] += metric[0, 0] * self.second[0] + (
            velocity[0].swapaxes(0, 1) * self.first[0]
        )
        matrix[same, :, same, :] += metric[1, 1] * self.second[1] + velocity[1] * self.first[1]
        matrix[same, :, same, :] += np.eye(size)

        matrix, kept, spread = self._reduce_by_symmetry(matrix)
        scale = 1 / abs(matrix).max(1)
        matrix *= scale[:, None]
        matrix[abs(matrix) < 1e-12] = 0  # their products would be subnormal, which is slow
        factors = lu_factor(matrix.T, overwrite_a=True, check_finite=False)

        def apply_resolvent(rows: np.ndarray) -> np.ndarray:
            rows = rows[:, kept] * scale
            largest = abs(rows).max() + 1e-300
            solved = lu_solve(factors, np.float32(rows / largest).T, trans=1, check_finite=False)
            return largest * solved[spread].T.astype(float)

        return apply_resolvent

    def _reduce_by_symmetry(self, matrix: np.ndarray) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
        """In type A the two simple roots can be swapped, which halves the unknowns."""
        index = np.arange(self.size**2)
        if len(self.roots.indivisible) != 3:
            return matrix.reshape(len(index), -1), index, index
        i, j = np.triu_indices(self.size)
        spread = np.zeros((self.size, self.size), int)
        spread[i, j] = spread[j, i] = index[: len(i)]
        rows = matrix[i, j]
        return rows[:, i, j] + rows[:, j, i] * (i != j), i * self.size + j, spread.ravel()
