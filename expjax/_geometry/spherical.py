"""Spherical functions of the rank-one spaces with roots of length 1 and 2.

φ underflows far from the origin, so it is kept as mantissa · exp(`compute_log_scale`). Both
schemes are accurate relative to φ₀, which bounds every φ_λ.
"""

import functools
import math

import jax
import jax.numpy as jnp
from jaxtyping import Array

from .approximation.elementwise import call_elementwise
from .approximation.polynomials import evaluate_polynomial
from .approximation.quadrature import integrate_in_panels
from .approximation.special import (
    compute_decay_mean,
    compute_log_cosh_of_root,
    compute_log_sphere_area,
)
from .harmonic import compute_log_g_at_rho, compute_log_g_over_z
from .roots import RootSystem

_SERIES_TERMS = 28
_RADIANS_PER_PANEL = 9


def compute_value(m_alpha: int, m_2alpha: int, lam: Array, r: Array) -> Array:
    return compute_mantissa(m_alpha, m_2alpha, lam, r) * jnp.exp(
        compute_log_scale(m_alpha, m_2alpha, r)
    )


def compute_log_scale(m_alpha: int, m_2alpha: int, r: Array) -> Array:
    """log φ₀, up to a term of the size of log r and log n."""
    half, whole = compute_log_cosh_of_root(r * r / 4), compute_log_cosh_of_root(r * r)
    return -(m_alpha + m_2alpha) * half - m_2alpha / 2 * whole


def compute_mantissa(m_alpha: int, m_2alpha: int, lam: Array, r: Array) -> Array:
    lam, r = (jnp.expand_dims(x, range(max(lam.ndim, r.ndim) - x.ndim)) for x in (lam, r))
    rho = m_alpha / 2 + m_2alpha
    # The series' terms cancel unless cosh r is large, and it has a removable pole at λ = 0.
    far = (4 * jnp.cosh(r) ** 2 >= jnp.maximum(max(rho**2, 16), abs(lam))) & (abs(lam) * r > 1)
    integral = functools.partial(_evaluate_integral, m_alpha, m_2alpha)
    series = functools.partial(_evaluate_series, m_alpha, m_2alpha)

    def mask_unused_entries(used: Array, x: Array, placeholder: float) -> Array:
        """A scalar stays a scalar, so that what depends on it alone is computed once."""
        return jnp.where(used.any() if x.size == 1 else used, x, placeholder)

    return jnp.where(
        far,
        call_elementwise(series, mask_unused_entries(far, lam, 1), mask_unused_entries(far, r, 20)),
        call_elementwise(
            integral, mask_unused_entries(~far, lam, 0), mask_unused_entries(~far, r, 0)
        ),
    )


def _evaluate_integral(m_alpha: int, m_2alpha: int, lam: Array, r: Array) -> Array:
    """Mehler's integral of cos λs against a positive kernel on |s| < r, with s = r cos θ."""
    n = m_alpha + m_2alpha + 1
    at_centre, one_less_sech = compute_decay_mean(r), jnp.tanh(r) * jnp.tanh(r / 2)
    hypergeometric = _compute_kernel_series(n, m_2alpha)

    def compute_integrand(fraction: Array) -> Array:
        angle = fraction * (math.pi / 2)
        sin, cos = jnp.sin(angle), jnp.cos(angle)
        inner, outer = 2 * jnp.sin(angle / 2) ** 2 * r[None], (1 + cos) * r[None]
        # (cosh r − cosh s) / (cosh r − 1)
        gap = (
            sin**2
            * (compute_decay_mean(inner) / at_centre[None])
            * (compute_decay_mean(outer) / at_centre[None])
        )
        kernel = sin * jnp.exp((n - 3) / 2 * jnp.log(gap))
        kernel *= evaluate_polynomial(hypergeometric, gap * one_less_sech[None] / 2)
        return kernel * jnp.cos(cos * (lam * r)[None])

    required_panels = abs(lam) * r / _RADIANS_PER_PANEL + jnp.sqrt(r * math.log(2 * n)) / 2
    max_panels = jnp.where(
        jnp.isfinite(required_panels), jax.lax.stop_gradient(required_panels), 0
    ).max(initial=0)
    panels = (max_panels + math.sqrt(n) / 3 + 1).astype(jnp.int32)
    prefactor = math.pi * math.exp(compute_log_sphere_area(n - 1) - compute_log_sphere_area(n))
    integral = integrate_in_panels(compute_integrand, panels, like=required_panels)
    return prefactor * (1 + jnp.exp(-r)) / (2 * at_centre) * integral


def _compute_kernel_series(n: int, m_2alpha: int) -> list[float]:
    """₂F₁(1 − b/2, b/2; (n − 1)/2; z) for z ≤ ½ and b = m_2α. It is 1 for the real spaces."""
    terms = [1.0]
    while abs(terms[-1]) > 1e-16 * 2 ** len(terms):
        k = len(terms) - 1
        ratio = (k + 1 - m_2alpha / 2) * (k + m_2alpha / 2) / ((k + (n - 1) / 2) * (k + 1))
        terms.append(terms[-1] * ratio)
    return terms


def _evaluate_series(m_alpha: int, m_2alpha: int, lam: Array, r: Array) -> Array:
    """Harish-Chandra's expansion: twice the real part of c(λ) (2 cosh r)^(iλ − ρ) ₂F₁(sech² r)."""
    rho, decay = m_alpha / 2 + m_2alpha, jnp.exp(-r)
    i_lam = jax.lax.complex(jnp.zeros_like(lam), lam)
    sech_squared = ((2 * decay / (1 + decay**2)) ** 2).astype(i_lam.dtype)
    first, second = (rho - i_lam) / 2, (m_alpha / 2 + 1 - i_lam) / 2

    def add_series_term(index: Array, tail: Array) -> Array:
        k = jnp.asarray(_SERIES_TERMS - index).astype(i_lam.dtype)
        return 1 + tail * sech_squared * ((first + k - 1) / (k - i_lam)) * (second + k - 1) / k

    series = jax.lax.fori_loop(
        0, _SERIES_TERMS, add_series_term, jnp.ones_like(i_lam * sech_squared)
    )
    log_size = (
        compute_log_g_at_rho(RootSystem.rank_one(m_alpha, m_2alpha))
        - (m_alpha + 1.5 * m_2alpha) * math.log(2)
        + (m_alpha + m_2alpha) * (jnp.log1p(decay) - jnp.log1p(decay**2) / 2)
    )
    exponent = jax.lax.complex(log_size, lam * (r + jnp.log1p(decay**2)))
    return (
        2 * (jnp.exp(exponent - compute_log_g_over_z(i_lam, m_alpha, m_2alpha)) * series).imag / lam
    )
