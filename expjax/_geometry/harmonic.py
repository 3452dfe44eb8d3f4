"""The volume density and Harish-Chandra's c-function of any root system, with their constants.

c(λ) = G(ρ)/G(iλ), where G is Gindikin and Karpelevich's product over the indivisible roots of

    g(z) = Γ(z + m_α/2)/Γ(z) · Γ(z/2 + m_α/4 + m_2α/2)/Γ(z/2 + m_α/4),  z = ⟨μ, α⟩/⟨α, α⟩.
"""

import math
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Float, Inexact

from .approximation.special import compute_log_gamma_ratio, compute_log_sinhc_of_root
from .roots import RootSystem, apply_roots, broadcast_per_root

_log_gamma = np.vectorize(math.lgamma, otypes=[float])


def compute_log_jacobian(roots: RootSystem, H: Float[Array, "*batch d"]) -> Float[Array, "*batch"]:
    """Of the exponential map: Σ m_α log(sinh α(H) / α(H))."""
    heights = apply_roots(roots.positive, H)
    return (
        broadcast_per_root(roots.multiplicities, heights) * compute_log_sinhc_of_root(heights**2)
    ).sum(0)


def compute_log_volume_density(
    roots: RootSystem, H: Float[Array, "*batch d"]
) -> Float[Array, "*batch"]:
    heights = apply_roots(roots.positive, H)
    log_powers = (broadcast_per_root(roots.multiplicities, heights) * jnp.log(abs(heights))).sum(0)
    constant = roots.multiplicities.sum() * math.log(2) - compute_log_root_constant(roots)
    return (
        float(constant - compute_log_g_at_rho(roots)) + log_powers + compute_log_jacobian(roots, H)
    )


def compute_log_g(roots: RootSystem, mu: Inexact[Array, "*batch d"]) -> Inexact[Array, "*batch"]:
    """log G(μ), for μ with its real part in the closed chamber."""
    return compute_log_g_of_roots(
        roots, apply_roots(roots.indivisible / roots.squared_lengths[:, None], mu)
    )


def compute_log_g_of_roots(roots: RootSystem, z: Inexact[Array, "count *batch"]) -> Array:
    m_2alpha = broadcast_per_root(roots.m_2alpha, z) if roots.m_2alpha.any() else 0
    regular = compute_log_g_over_z(z, broadcast_per_root(roots.m_alpha, z), m_2alpha)
    return (jnp.log(z) + regular).sum(0)


def compute_log_g_over_z(z: Array, m_alpha: Any, m_2alpha: Any) -> Array:
    """One root's log(g(z)/z), which is smooth at zero."""
    first = compute_log_gamma_ratio(z + 1, m_alpha / 2 - 1)
    if isinstance(m_2alpha, int) and m_2alpha == 0:
        return first
    return first + compute_log_gamma_ratio(z / 2 + m_alpha / 4, m_2alpha / 2)


def compute_log_plancherel_density(
    roots: RootSystem, lam: Float[Array, "*batch d"]
) -> Float[Array, "*batch"]:
    """log(C₀ |c(λ)|⁻²), the measure on the whole flat for which the inversion formula holds."""
    constant = (
        compute_log_root_constant(roots) - compute_log_g_at_rho(roots) - math.log(roots.weyl_order)
    )
    modulus = compute_log_g(roots, jax.lax.complex(jnp.zeros_like(lam), lam)).real
    return constant - roots.rank * math.log(2 * math.pi) + 2 * modulus


def compute_log_root_constant(roots: RootSystem) -> float:
    """log Π (|α|²/π)^(m_α/2) over the positive roots."""
    return float(roots.multiplicities @ np.log((roots.positive**2).sum(1) / math.pi) / 2)


def compute_log_g_at_rho(roots: RootSystem) -> float:
    z = roots.indivisible @ roots.rho / roots.squared_lengths
    return float((np.log(z) + _compute_host_log_g_over_z(z, roots.m_alpha, roots.m_2alpha)).sum())


def compute_log_large_time_constant(roots: RootSystem) -> float:
    """Of t^(D/2) exp(|ρ|²t) h(t, H) / φ₀(H), as t → ∞."""
    log_slopes = _compute_host_log_g_over_z(0, roots.m_alpha, roots.m_2alpha)
    moments = np.log(roots.coroot_heights / (4 * roots.squared_lengths)) + 2 * log_slopes
    gaussian = roots.rank / 2 * math.log(4 * math.pi)
    return (
        compute_log_root_constant(roots)
        - compute_log_g_at_rho(roots)
        - gaussian
        + float(moments.sum())
    )


def _compute_host_log_g_over_z(z: Any, m_alpha: np.ndarray, m_2alpha: np.ndarray) -> np.ndarray:
    """For constants, which must be right to float64 whatever JAX's precision is."""
    half = z / 2 + m_alpha / 4
    first = _log_gamma(z + m_alpha / 2) - _log_gamma(z + 1)
    return first + _log_gamma(half + m_2alpha / 2) - _log_gamma(half)
