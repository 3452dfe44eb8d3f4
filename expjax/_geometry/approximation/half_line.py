"""Chebyshev series on the half line, for functions that converge like 1/a."""

import dataclasses
from collections.abc import Callable
from types import ModuleType
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Float

from . import chebyshev


@dataclasses.dataclass(frozen=True)
class Fold:
    """A map of [0, ∞) onto [0, 1): linear up to `scale`, and then 1 − x ∝ a^(−1/order).

    Each decade gets fewer nodes than the one before, as the function varies less there.
    """

    scale: float
    order: int

    def __call__(self, a: Any, xp: ModuleType = jnp) -> Any:
        return -xp.expm1(-xp.arcsinh(a / self.scale) / self.order)

    def invert_map(self, x: np.ndarray) -> np.ndarray:
        return self.scale * np.sinh(-self.order * np.log1p(-x))

    def compute_derivatives(self, x: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """dx/da and d²x/da², at x."""
        a = self.invert_map(x)
        radius = np.hypot(a, self.scale)
        first = (1 - x) / (self.order * radius)
        return first, -first * (1 / self.order + a / radius) / radius


def compute_chebyshev_basis(x: Float[Array, "*batch"], count: int) -> Float[Array, "count *batch"]:
    """`chebyshev.compute_basis` in JAX, with the polynomials along the first axis."""
    centred = 2 * x - 1
    return compute_chebyshev_sequence(lambda value: centred * value, jnp.ones_like(x), count)


def compute_chebyshev_sequence(
    operator: Callable[[Array], Array], start: Array, count: int
) -> Array:
    """T₀(A) start, T₁(A) start, … along a new first axis, for a linear operator A."""

    def advance_recurrence(
        last_two: tuple[Array, Array], _: None
    ) -> tuple[tuple[Array, Array], Array]:
        previous, latest = last_two
        return (latest, 2 * operator(latest) - previous), previous

    return jax.lax.scan(advance_recurrence, (start, operator(start)), length=count)[1]


def contract_basis(coefficients: Any, basis: Array) -> Array:
    """Sums the last axis of `coefficients` against the first of `basis`."""
    return jnp.tensordot(jnp.asarray(coefficients, basis.dtype), basis, 1, precision="highest")


@dataclasses.dataclass(frozen=True, eq=False)
class Modes:
    """A few functions of time, which span many."""

    fold: Callable[[Array], Array]  # onto [0, 1]
    coefficients: np.ndarray  # [mode, degree]

    @staticmethod
    def fit_to_samples(
        fold: Callable[[Array], Array], values: np.ndarray, tolerance: float
    ) -> tuple["Modes", np.ndarray]:
        """For values [node, ...] at the Chebyshev nodes, and their loadings [mode, ...]."""
        count = len(values)
        left, sizes, right = np.linalg.svd(values.reshape(count, -1), full_matrices=False)
        kept = sizes * abs(left).max(0) * abs(right).max(1) > tolerance
        coefficients = chebyshev.build_coefficient_matrix(count) @ (left * sizes)[:, kept]
        return Modes(fold, coefficients.T), right[kept].reshape(-1, *values.shape[1:])

    def __call__(self, t: Float[Array, "*batch"]) -> Float[Array, "mode *batch"]:
        return contract_basis(
            self.coefficients, compute_chebyshev_basis(self.fold(t), self.coefficients.shape[1])
        )

    def build_mixture(self, loadings: Float[Array, "mode *batch"]) -> Callable[[Array], Array]:
        """The sum of the modes times `loadings`, as a function of t."""
        series = contract_basis(self.coefficients.T, loadings)

        def evaluate_series(t: Array) -> Array:
            if t.ndim == 2 and t.shape[1] == loadings.shape[1] == 1:  # the batch shares its times
                return contract_basis(self(t[:, 0]).T, loadings[:, 0])
            centred = 2 * self.fold(t) - 1

            # Clenshaw's recurrence.
            def take_clenshaw_step(
                last_two: tuple[Array, Array], term: Array
            ) -> tuple[tuple, None]:
                previous, latest = last_two
                return (latest, term + 2 * centred * latest - previous), None

            zero = 0 * centred * series[0]
            previous, latest = jax.lax.scan(
                take_clenshaw_step, (zero, zero), series, reverse=True, unroll=8
            )[0]
            return latest - centred * previous

        return evaluate_series
