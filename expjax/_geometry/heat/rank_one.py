"""The heat kernel of a rank-one space at every time and distance, from one table for the space.

With σ² = r² + p², for a constant p, and τ = t/σ, the kernel is

    h = (4πt)^(−n/2) exp(−r²/4t − ρ²t − ρ(σ − p)) (σ/p)^((n−1)/2) (1 + τ)^((n−3)/2) · exp(F).

The factors are the sharp estimate, so F is bounded, and smooth up to t = 0, t = ∞ and r = ∞. The
quadrant is folded onto the unit square, where F is interpolated from quadratures in float64. That
takes a fraction of a second once, and leaves JAX a few logarithms and one polynomial.
"""

import dataclasses
import functools
import math
from types import ModuleType
from typing import Any

import jax.numpy as jnp
import numpy as np
from jaxtyping import Array

from ..approximation import chebyshev
from ..approximation.special import compute_log_sinhc_of_root
from ..approximation.surface import Surface
from . import contour, fibre

# Degree and tolerance of a table, by the bytes in a float.
_PRECISION = {4: (4, 1e-8), 8: (7, 2e-15)}
DEPTH = 40  # of a quadrature, below its largest term
_MIDPOINT_OFFSET = 2.5  # σ/p − 1 at the middle of the square
_SLOWEST_TIME = 3.0  # the τ beyond which F is nearly linear in 1/τ


@dataclasses.dataclass(frozen=True)
class RankOneHeat:
    """For roots of length 1 and 2. Methods with an `xp` run in NumPy or in JAX."""

    m_alpha: int
    m_2alpha: int

    @property
    def rho(self) -> float:
        return self.m_alpha / 2 + self.m_2alpha

    @property
    def dimension(self) -> int:
        return self.m_alpha + self.m_2alpha + 1

    @property
    def is_elementary(self) -> bool:
        return (self.m_alpha, self.m_2alpha) == (2, 0)

    def compute_log_correction(self, t: Array, r_squared: Array) -> Array:
        """log h + ρ²t, less the logarithm of the Euclidean kernel of the same dimension."""
        if self.is_elementary:
            return 0 * t - compute_log_sinhc_of_root(r_squared)
        radial_offset = self._compute_radial_offset(r_squared, jnp)
        x, y, log_estimate = self._map_to_unit_square(t, radial_offset, jnp)
        return (
            _build_surface(self, t.dtype.itemsize)(x, y) + log_estimate - self.rho * radial_offset
        )

    def compute_log_excess(self, t: Any, r: Any, xp: ModuleType) -> Any:
        """`compute_log_correction` + ρr, which has no cancellation at any distance."""
        x, y, log_estimate = self._map_to_unit_square(t, self._compute_radial_offset(r * r, xp), xp)
        if xp is np:
            bounded = chebyshev.evaluate_square(_fit_coefficients(self), x, y)
        else:
            bounded = _build_surface(self, t.dtype.itemsize)(x, y)
        return bounded + log_estimate + self.rho * self._compute_offset_gap(r, xp)

    def compute_superposition(
        self, t: np.ndarray, r_squared: np.ndarray, depth: int = DEPTH
    ) -> contour.Superposition:
        """By quadrature: of Gaussians in a real space, and otherwise of a real space's kernels."""
        r = np.sqrt(abs(r_squared))
        half_sine = np.where(
            r_squared < 0, -(np.sin(r / 2) ** 2), np.sinh(np.minimum(r, 1) / 2) ** 2
        )
        ell = np.where(r_squared < 1, np.log1p(2 * half_sine), r - _compute_log_cosh_gap(r))
        if self.m_2alpha:
            return fibre.compute_superposition(
                self._compute_real_excess, self.rho, self.m_2alpha, t, ell, depth
            )
        return contour.compute_superposition(self.rho, t, ell, depth)

    @property
    def real(self) -> "RankOneHeat":
        """The real hyperbolic space with the same ρ."""
        return RankOneHeat(round(2 * self.rho), 0)

    @property
    def _pole(self) -> float:
        """p, the distance from r = 0 to the nearest singularity."""
        return math.pi / 2 if self.m_2alpha else math.pi

    @property
    def _time_ratio(self) -> float:
        """The ratio of the slowest time scale of F to the fastest."""
        return 12 * (1 + self.rho)

    def _compute_radial_offset(self, r_squared: Any, xp: ModuleType) -> Any:
        """σ − p."""
        return r_squared / (xp.sqrt(r_squared + self._pole**2) + self._pole)

    def _compute_offset_gap(self, r: Any, xp: ModuleType) -> Any:
        """r − (σ − p)."""
        return 2 * self._pole * r / (r + self._pole + xp.sqrt(r * r + self._pole**2))

    def _map_to_unit_square(
        self, t: Any, radial_offset: Any, xp: ModuleType
    ) -> tuple[Any, Any, Any]:
        """The point of the unit square, and the logarithm of the estimate's powers."""
        n, ratio, tau = self.dimension, self._time_ratio, t / (radial_offset + self._pole)
        x = xp.log1p((ratio - 1) * (tau / (_SLOWEST_TIME + tau))) / math.log(ratio)
        y = radial_offset / (radial_offset + _MIDPOINT_OFFSET * self._pole)
        return (
            x,
            y,
            (n - 1) / 2 * xp.log1p(radial_offset / self._pole) + (n - 3) / 2 * xp.log1p(tau),
        )

    def _compute_bounded_part(self, x: np.ndarray, y: np.ndarray) -> np.ndarray:
        """F, by quadrature."""
        log_ratio = math.log(self._time_ratio)
        radial_offset = _MIDPOINT_OFFSET * self._pole * y / (1 - y)
        tau = -_SLOWEST_TIME * np.expm1(-x * log_ratio) / np.expm1((1 - x) * log_ratio)
        t, r = (
            tau * (radial_offset + self._pole),
            np.sqrt(radial_offset * (radial_offset + 2 * self._pole)),
        )
        excess = self.compute_superposition(t, r * r).log_excess
        return (
            excess
            + self.rho * (_compute_log_cosh_gap(r) - self._compute_offset_gap(r, np))
            - self._map_to_unit_square(t, radial_offset, np)[2]
        )

    def _compute_real_excess(self, t: np.ndarray, ell: np.ndarray) -> np.ndarray:
        """That of `real`, from its own fit where the distance is real."""
        t, ell = np.broadcast_arrays(t, ell)
        imaginary, clipped = ell < 0, np.maximum(ell, 0)
        log_cosh_gap = np.log1p(contour.compute_tanh(clipped))
        excess = (
            self.real.compute_log_excess(t, clipped + log_cosh_gap, np) - self.rho * log_cosh_gap
        )
        direct = contour.compute_superposition(self.rho, t[imaginary], ell[imaginary], DEPTH)
        excess[imaginary] = direct.log_excess
        return excess


def _compute_log_cosh_gap(r: np.ndarray) -> np.ndarray:
    """r − log cosh r."""
    return -np.log1p(np.expm1(-2 * r) / 2)


@functools.cache
def _fit_coefficients(heat: RankOneHeat) -> np.ndarray:
    return chebyshev.fit_square(
        heat._compute_bounded_part, _PRECISION[8][1] * _estimate_magnitude(heat)
    )


@functools.cache
def _build_surface(heat: RankOneHeat, itemsize: int) -> Surface:
    degree, tolerance = _PRECISION[itemsize]
    return Surface.build_from_chebyshev(
        _fit_coefficients(heat), degree, tolerance * _estimate_magnitude(heat)
    )


def _estimate_magnitude(heat: RankOneHeat) -> float:
    """Roughly that of the terms of F, and so of its rounding errors."""
    return 4 + heat.rho * max(1, math.log(heat.rho) / 3)
