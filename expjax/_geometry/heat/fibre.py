"""The heat kernel of the other rank-one spaces, from the real one with the same ρ, in NumPy.

With b = m_2α and cosh s = cosh r cosh v, it is the positive integral

    h(r) = area(S^(b−1)) ∫ h_real(s) sinh^(b−1) v dv  over v > 0.
"""

import math
from collections.abc import Callable

import numpy as np

from ..approximation.fixed_rules import build_half_line_rule
from ..approximation.special import compute_log_sphere_area
from .contour import Superposition, compute_tanh

Excess = Callable[[np.ndarray, np.ndarray], np.ndarray]


def compute_superposition(
    real: Excess, rho: float, b: int, t: np.ndarray, ell: np.ndarray, depth: int
) -> Superposition:
    """As `contour.compute_superposition`, from the real space's `log_excess`, for odd b."""
    t, ell = t[..., None], ell[..., None]
    tanh_r = compute_tanh(ell)
    r = ell + np.log1p(tanh_r)

    def compute_log_integrand(v: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        log_cosh = np.log1p(2 * np.sinh(v / 2) ** 2)
        tanh_s = compute_tanh(ell + log_cosh)
        gap = np.arcsinh(np.sinh(v) * np.tanh(v) / (tanh_s + tanh_r))  # s − r
        squared_distance_gap = np.real(gap * (gap + 2 * r))
        powers = (b - 1) * np.log(np.sinh(v)) - rho * log_cosh
        return real(t, ell + log_cosh) + powers - squared_distance_gap / (
            4 * t
        ), squared_distance_gap

    width = np.minimum(np.sqrt(b / (rho / 2 + (1 + abs(r)) / (2 * t))), 1)
    peak = compute_log_integrand(width)[0]
    nodes, weights = build_half_line_rule(
        lambda v: compute_log_integrand(v)[0] > peak - depth, width, 1.5 * depth * width, depth + 8
    )
    log_terms, squared_distance_gap = compute_log_integrand(nodes)
    terms = weights * np.exp(log_terms - peak)
    integral = terms.sum(-1, keepdims=True)
    log_excess = (
        np.log(integral) + peak + compute_log_sphere_area(b) - b / 2 * np.log(4 * math.pi * t)
    )
    return Superposition(log_excess[..., 0], terms / integral, squared_distance_gap)
