"""The heat kernel of real hyperbolic space, as one elementary contour integral, in NumPy.

In dimension 2ρ + 1 the kernel is a Weyl derivative of order ρ of the Gaussian, in cosh r. As a
Cauchy integral, with cosh(s/2) = cosh(r/2) cos θ and θ = θ₀ − iτ, that is

    h = e^(−ρ²t) (4πt)^(−1/2) Γ(ρ)/(πt) (4π cosh²(r/2))^(−ρ) Re ∫ e^(−s²/4t) (s/Q) sin^(1−2ρ)θ dτ

over τ > 0, where Q = sinh(s/2)/cosh(r/2). With θ₀ at the saddle the terms cancel little.
"""

import math
from typing import NamedTuple

import numpy as np

from ..approximation.fixed_rules import build_half_line_rule


class Superposition(NamedTuple):
    """A kernel at r as a sum of terms at other distances s, which lie along the last axis."""

    # log h + ρ²t + r²/4t + ρ ell + (n/2) log 4πt, formed without large terms.
    log_excess: np.ndarray
    term_weights: np.ndarray  # whose real parts add up to 1
    squared_distance_gap: np.ndarray  # s² − r²


def compute_superposition(rho: float, t: np.ndarray, ell: np.ndarray, depth: int) -> Superposition:
    """At ell = log cosh r, which is negative where r is imaginary.

    Terms are kept down to exp(−depth) of the largest, and there are `depth` of them.
    """
    t, ell = np.broadcast_arrays(t[..., None], ell[..., None])
    r = ell + np.log1p(compute_tanh(ell))
    tanh_half = np.tanh(r / 2)
    log_half_angle = np.log1p(np.expm1(-ell) / 2)  # log cosh²(r/2) − ell
    tan_squared = _find_saddle(rho + 0.5, t, ell + log_half_angle)
    cos0 = (1 + tan_squared) ** -0.5
    sin0 = np.sqrt(tan_squared) * cos0

    def compute_log_integrand(tau: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        sin = sin0 * np.cosh(tau) - 1j * cos0 * np.sinh(tau)
        cos = cos0 * np.cosh(tau) + 1j * sin0 * np.sinh(tau)
        q = np.sqrt(
            np.where(abs(r) < 2, tanh_half**2 - sin**2, cos**2 - np.exp(-ell - log_half_angle))
        )
        # s − r, in a form from which the Gaussian in r factors out exactly.
        gap = 2 * _compute_log1p(
            -(sin**2) * (1 / (1 + cos) + 1 / (q + tanh_half)) / (1 + tanh_half)
        )
        squared_distance_gap = gap * (gap + 2 * r)
        powers = np.log((r + gap) * sin0 / q) + (1 - 2 * rho) * np.log(sin / sin0)
        return powers - squared_distance_gap / (4 * t), squared_distance_gap

    width = sin0 / math.sqrt(rho + 0.5)
    peak = np.real(compute_log_integrand(width / 8)[0])
    upper_limit = np.full_like(width, math.asinh(math.exp((depth + 5) / (2 * rho))))
    nodes, weights = build_half_line_rule(
        lambda tau: np.real(compute_log_integrand(tau)[0]) > peak - depth, width, upper_limit, depth
    )
    log_terms, squared_distance_gap = compute_log_integrand(nodes)
    terms = weights * np.exp(log_terms - peak)
    integral = np.real(terms).sum(-1, keepdims=True)
    scale = np.log(t / sin0**2) - log_half_angle
    log_excess = np.log(integral / (np.pi * t)) + peak + math.lgamma(rho) + rho * scale
    return Superposition(log_excess[..., 0], terms / integral, squared_distance_gap)


def compute_tanh(ell: np.ndarray) -> np.ndarray:
    """tanh r, from log cosh r."""
    return np.emath.sqrt(-np.expm1(-2 * ell))


def _find_saddle(order: float, t: np.ndarray, log_cosh_squared: np.ndarray) -> np.ndarray:
    """tan²θ₀ = order · t · tanh(s/2)/(s/2), capped to keep the path off a branch point."""
    tan_squared = np.zeros_like(t)
    for _ in range(8):
        log_cosh = (log_cosh_squared - np.log1p(tan_squared)) / 2  # negative where s is imaginary
        size = np.maximum(abs(log_cosh), 1e-4)
        sine, cosine = np.sqrt(-np.expm1(-2 * size)), np.exp(-np.minimum(size, 100))
        angle = np.where(log_cosh > 0, size + np.log1p(sine), cosine * np.arctan2(sine, cosine))
        tan_squared = order * np.minimum(t * sine / angle, 0.5)
    return tan_squared


def _compute_log1p(z: np.ndarray) -> np.ndarray:
    """NumPy's own loses the real part of a small complex number."""
    small = np.where(abs(z) < 0.5, z, 0)
    modulus = np.log1p(2 * np.real(small) + abs(small) ** 2) / 2
    return np.where(abs(z) < 0.5, modulus, np.log(abs(1 + z))) + 1j * np.angle(1 + z)
